"""Scientific programs in plain NumPy, each in a new process under `python`, `gpuloom run` and numba."""

import argparse
import hashlib
import inspect
import pickle
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.scientific.catalog import ELEMENT_LOOP, LARGE_STENCIL, ROW_APPLY, Program, all_programs
from benchmarks.timing import print_table
from benchmarks.whole_commands import RUN, measure
from gpuloom_perf.devices.host import cpu_spec

#: The arrays that one call returned.
Result = Sequence[np.ndarray]
_LIBRARIES = ("numpy", "numba", "pandas")
#: The error allowed, by a float's size in bytes, relative to each element plus the median magnitude.
_TOLERANCE = {4: 1e-4, 8: 1e-9}
_HEADER = ["Program", "Kind", "python s", "First call s", "Later calls s", "numba s", "Result"]


class Row(NamedTuple):
    program: Program
    python_s: float
    numba_s: float | None
    #: The figures of gpuloom, which are None if it was not run or has failed.
    first_s: float | None = None
    later_s: float | None = None
    verdict: str = ""


def _write(program: Program, source: str, folder: Path) -> Path:
    path = folder / f"{program.name}.py"
    path.write_text(source)
    path.with_suffix(".inputs").write_bytes(pickle.dumps(program.inputs(), protocol=5))
    return path


def _run(
    program: Program, source: str, calls: int, launcher: Sequence[str] = ()
) -> tuple[list[float], list[Result]]:
    with tempfile.TemporaryDirectory() as folder:
        run = measure([*launcher, _write(program, source, Path(folder)), calls, folder])
        results = [pickle.loads(Path(folder, str(call)).read_bytes()) for call in range(calls)]
    return [float(line) for line in run.output.split()], results


def _peer(program: Program, source: str, options: argparse.Namespace) -> tuple[float, Result]:
    """Return the best time and the result of a script under plain Python, and save both for `--reuse`."""
    key = "\n".join([*map(version, _LIBRARIES), source, inspect.getsource(program.make_inputs)])
    saved = options.data / f"{program.name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if options.reuse and saved.exists():
        return pickle.loads(saved.read_bytes())
    seconds, results = _run(program, source, 1 if program.kind == ROW_APPLY else 1 + options.rounds)
    saved.write_bytes(pickle.dumps(figures := (min(seconds), results[-1]), protocol=5))
    return figures


def _check(result: Result, expected: Result) -> bool:
    """Require NumPy's result but for the last digits of floats. Return True if the bits are equal."""
    are_bits_equal = True
    for got, wanted in zip(result, expected, strict=True):
        if (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes()):
            continue
        are_bits_equal = False
        if wanted.dtype.kind in "fc":
            rtol = _TOLERANCE[wanted.real.itemsize]
            atol = rtol * float(np.median(np.abs(wanted)))
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
    return are_bits_equal


def _measure(program: Program, options: argparse.Namespace) -> Row:
    python_s, expected = _peer(program, program.script(), options)
    row, who = Row(program, python_s, None), "numba"
    try:
        if program.kind == ELEMENT_LOOP:
            numba_s, result = _peer(program, "import numba\n" + program.script("@numba.njit\n"), options)
            _check(result, expected)
            row = row._replace(numba_s=numba_s)
        if options.peers_only:
            return row
        who = "gpuloom"
        (first_s, *later), results = _run(program, program.script(), 1 + options.rounds, RUN)
        verdicts = {_check(result, expected) for result in results}
    except (AssertionError, RuntimeError, ValueError) as error:
        print(f"{program.name} fails under {who}: {error}", file=sys.stderr)
        return row._replace(verdict="failed")
    return row._replace(
        first_s=first_s, later_s=min(later), verdict="same bits" if all(verdicts) else "close"
    )


def _cells(row: Row) -> list[str]:
    figures = (row.first_s, row.later_s, row.numba_s)
    times = (f"{seconds:.4f} ({row.python_s / seconds:.2f}x)" if seconds else "" for seconds in figures)
    return [row.program.name, row.program.kind, f"{row.python_s:.3f}", *times, row.verdict]


def _summary(rows: Sequence[Row]) -> Iterator[list[str]]:
    def of(kind: str) -> list[Row]:
        return [row for row in rows if row.program.kind == kind]

    def later(chosen: Sequence[Row]) -> list[float]:
        return [row.python_s / row.later_s for row in chosen]

    arrays = [row for row in rows if row.program.kind != ROW_APPLY]
    firsts = [row.python_s / row.first_s for row in arrays]
    measures = {
        "Later calls against NumPy": later(arrays),
        "First calls against NumPy, compiling included": firsts,
        "Element loops against NumPy": later(of(ELEMENT_LOOP)),
        "Element loops, our time over numba's": [row.later_s / row.numba_s for row in of(ELEMENT_LOOP)],
        "Large stencils against NumPy": later(of(LARGE_STENCIL)),
        "Row-wise apply against pandas, later calls": later(of(ROW_APPLY)),
        "Row-wise apply against pandas, first call": [row.python_s / row.first_s for row in of(ROW_APPLY)],
    }
    for name, ratios in measures.items():
        if ratios:
            yield [name, f"{statistics.geometric_mean(ratios):.2f}x", str(len(ratios))]
    yield ["First calls below 0.8x", str(sum(ratio < 0.8 for ratio in firsts)), str(len(firsts))]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scientific", description=__doc__)
    add, cache = parser.add_argument, Path.home() / ".cache" / "gpuloom-benchmarks" / "scientific"
    add("names", nargs="*", help="parts of the programs' names, families or kinds")
    add("--rounds", type=int, default=2, metavar="N", help="calls after the first; default: %(default)s")
    add("--reuse", action="store_true", help="take the peers' figures and results from an earlier run")
    add("--peers-only", action="store_true", help="run NumPy, pandas and numba, and not gpuloom")
    add("--data", type=Path, default=cache, metavar="DIR", help="where the peers' runs are kept")
    add("--write", type=Path, metavar="DIR", help="write each program as a script, and time nothing")
    return parser


def main() -> None:
    options = (parser := _parser()).parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    labelled = {f"{each.family} {each.name} {each.kind}": each for each in all_programs()}
    for part in options.names:
        if not any(part in label for label in labelled):
            parser.error(f"no program has {part!r} in its name, family or kind")
    parts = options.names or [""]
    chosen = [each for label, each in labelled.items() if any(part in label for part in parts)]
    (options.write or options.data).mkdir(parents=True, exist_ok=True)
    if options.write:
        for program in chosen:
            print(_write(program, program.script(), options.write))
        return
    versions = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    reused = "; the peers' figures may be an earlier run's" if options.reuse else ""
    print(f"{cpu_spec().model}; {versions}; best of {options.rounds} later calls{reused}")
    rows = []

    def line(program: Program) -> list[str]:
        rows.append(_measure(program, options))
        return _cells(rows[-1])

    for library, is_apply in (("NumPy", False), ("pandas", True)):
        if group := [program for program in chosen if (program.kind == ROW_APPLY) == is_apply]:
            print_table(f"{library} programs. In brackets, the gain over python.", _HEADER, map(line, group))
    if timed := [row for row in rows if row.later_s]:
        title = f"Summary of {len(timed)} of {len(rows)} programs. Ratios are geometric means."
        print_table(title, ["Measure", "Figure", "Programs"], _summary(timed))
    sys.exit(any(row.verdict == "failed" for row in rows))


if __name__ == "__main__":
    main()
