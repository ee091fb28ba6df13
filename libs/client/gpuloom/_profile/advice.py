"""What the page tells a user to change. Backquotes mark code."""

COMPILABLE = (
    "gpuloom compiles hot loops over numbers, array elements and slices, with `math` functions, common NumPy "
    "calls and your own simple functions."
)
REMOVE_OBSTACLE = f"Move that part out of the loop or function, or rewrite it. {COMPILABLE}"
BY_COLUMNS = (
    'Work on whole columns, as in `df["a"] * df["b"]`, with `np.where` for a branch and `groupby` for a '
    "total by key. Those calls fuse on large frames."
)
FEWER = "Call it less often or on less data: filter first, and move it out of any loop that repeats it."
FUSED = "Nothing on this line, which is fused already. Only less data or fewer steps would shorten it."
UNFUSED = (
    "Nothing, unless the work grows. Fusing pays for long expressions, large arrays and repeats. To compare, "
    "run with `GPULOOM_ALWAYS_FUSE=1`."
)
_PARQUET = (
    "If you read this file more than once, save it once with `to_parquet` and use `read_parquet`. gpuloom "
    "then decodes only the columns that the script uses."
)
_NPY = "Text is slow to convert. Keep the array in a `.npy` file, with `np.save` and `np.load`."
_WRITE = "If the file's reader allows it, write Parquet with `to_parquet`, which converts nothing to text."
FOR_FILES = {
    **dict.fromkeys(("read_csv", "read_table", "read_json", "read_excel", "read_fwf", "read_xml"), _PARQUET),
    **dict.fromkeys(("loadtxt", "genfromtxt", "savetxt"), _NPY),
    **dict.fromkeys(("to_csv", "to_json", "to_excel"), _WRITE),
    "to_parquet": "Write only the columns and rows that are needed later. Each must be computed first.",
    "read_parquet": "Name the columns that you need with `columns=`, and filter with a mask after the read.",
}
_FOR_CALLS = {
    ("median", "percentile", "quantile"): (
        "Ask for all the quantiles of one array in one call, as in `np.percentile(a, [5, 50, 95])`, and call "
        "it less often or on a sample."
    ),
    ("sort", "argsort"): (
        "If only the few smallest or largest are needed, `np.partition` and `np.argpartition` do less work."
    ),
    ("append", "vstack", "hstack", "concatenate", "concat"): (
        "Each call copies all of its inputs. In a loop, gather the parts in a list and join them once."
    ),
    ("dot", "matmul"): (
        "BLAS runs this in compiled code already. It is faster on `float32`, if that precision will do."
    ),
    ("inv",): "To solve a system, `np.linalg.solve(a, b)` does less work than `inv(a) @ b`.",
    ("roll",): "`roll` copies the array. Slices such as `a[1:]` and `a[:-1]` copy nothing, and they fuse.",
    ("tolist",): "Keep the values in the array. Work on a list cannot fuse.",
    ("apply_along_axis",): "It calls Python for each row. Use calls on the whole array, with `axis=`.",
    (
        "__getitem__",
    ): "An array of positions makes a copy. Take each such copy once, or use a slice or a mask.",
}


def for_call(name: str) -> str:
    """Return what to do about a call that NumPy or pandas ran, given its full name."""
    last = name.rpartition(".")[2]
    if name.startswith("pandas.") and last not in ("concat", "tolist"):
        return FEWER
    return next((text for names, text in _FOR_CALLS.items() if last in names), FEWER)


def for_dtype(dtype: str) -> str:
    if dtype == "object":
        return 'Convert the values once with `astype`: to a number type, or in pandas to `"str"` for text.'
    if dtype.startswith("complex"):
        return "If only the real part or the magnitude is needed, take it first. Work on real numbers fuses."
    return "Use another dtype if you can. Booleans, integers, `float32` and `float64` fuse."


def for_library(package: str) -> str:
    if package in ("matplotlib", "seaborn", "plotly"):
        return "Draw fewer points, by binning or sampling first, or draw fewer figures."
    return "Give it less data or call it less often, or see whether it has an option for more threads."
