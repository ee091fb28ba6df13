"""Says of each statement what ran it, why, and what to change. Backquotes mark code in the sentences.

Each rule yields findings, with the time that each explains. The one that explains most names the statement.
"""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from gpuloom._profile import advice
from gpuloom._profile.causes import Why
from gpuloom._profile.facts import Facts, Fallback, Run
from gpuloom._runtime.context import context
from gpuloom._runtime.line_profile import Place
from gpuloom._runtime.report import LoopVerdict
from gpuloom_formats.phrases import counted, duration

#: A cause must account for this share of a statement's time to decide what is said of it.
_MAIN_SHARE = 0.3
#: Samples say nothing of a shorter time, and recording a line's operations can take as long.
_SHORT_S = 0.005
_MAX_NAMED_LINES, _MAX_FALLBACKS = 6, 3
_ARRAY_PACKAGES = ("numpy", "ndarray", "pandas")
_ROW_ITERATORS = ("iterrows", "itertuples")
_DRAWS = (
    "standard_normal", "normal", "lognormal", "uniform", "random", "integers", "randn", "rand", "randint",
    "choice", "permutation", "shuffle", "poisson", "binomial", "exponential", "multivariate_normal",
)  # fmt: skip


class Engine(Enum):
    FUSED = "Fused"
    COMPILED = "Compiled"
    LIBRARY = "Library"
    INTERPRETER = "Interpreter"


#: A sentence is text, and places that the page links to.
Sentence = tuple[str | Place, ...]


class Finding(NamedTuple):
    engine: Engine
    why: Sentence
    change: str
    #: The part of the statement's time that it explains.
    time_s: float


def findings_of(facts: Facts, run: Run) -> list[Finding]:
    """Return what there is to say of a statement. The first finding explains most of its time."""
    found = [each for rule in _RULES for each in rule(facts, run)]
    rest_s = max(facts.unfused_s - sum(each.time_s for each in found), 0)
    found += _lazy_work(facts, rest_s)
    if not found or sum(each.time_s for each in found) < _MAIN_SHARE * facts.whole_s:
        found.append(_plain(facts))
    return sorted(found, key=lambda each: -each.time_s)


def _lines(places: Iterable[Place]) -> Sentence:
    ordered = sorted(places)
    shown: list[str | Place] = ["line " if len(ordered) == 1 else "lines "]
    for at, place in enumerate(ordered[:_MAX_NAMED_LINES]):
        shown += ["" if at == 0 else " and " if at == len(ordered) - 1 else ", ", place]
    rest = len(ordered) - _MAX_NAMED_LINES
    return (*shown, f" and {rest} more" * (rest > 0))


def _imports(facts: Facts, _: Run) -> Iterator[Finding]:
    match facts.statement.node:
        case ast.Import(names):
            modules = [name.name for name in names]
        case ast.ImportFrom(module):
            modules = [module or "."]
        case _:
            return
    change = "If only some runs need it, move the import into the function that uses it."
    if all(module.partition(".")[0] in _ARRAY_PACKAGES for module in modules):
        change = "Nothing on this line. It is paid once in each process, so give one run more of the work."
    why = f"Python loads `{', '.join(modules)}` here, and gpuloom cannot shorten an import."
    yield Finding(Engine.LIBRARY, (why,), change, facts.whole_s)


def _row_by_row(facts: Facts, run: Run) -> Iterator[Finding]:
    if facts.work.has_run_compiled or (facts.loop and facts.loop.is_compiled):
        return
    calls = facts.statement.calls()
    axes = [each.value for each in calls["apply"].keywords if each.arg == "axis"] if "apply" in calls else []
    callees = [each for place in (facts.place, *facts.parts) for each in run.facts[place].callees.items()]
    indexing_s = sum(
        seconds for name, seconds in callees if name.startswith("pandas.") and "etitem__" in name
    )
    if not calls.keys().isdisjoint(_ROW_ITERATORS):
        why = "It goes through a frame one row at a time, in the interpreter."
    elif facts.statement.is_loop and indexing_s > max(_MAIN_SHARE * facts.time_s, _SHORT_S):
        why = "Most of this loop's time goes to indexing a frame, one small piece at a time."
    elif any(isinstance(axis, ast.Constant) and axis.value in (1, "columns") for axis in axes):
        why = "pandas calls the function once for each row, in the interpreter."
    else:
        return
    yield Finding(Engine.INTERPRETER, (why,), advice.BY_COLUMNS, facts.unfused_s)


def _works_in_bulk(facts: Facts) -> bool:
    """Return True if a statement spends its time on large arrays, or inside another library."""
    is_large = facts.operands is not None and facts.operands.size >= context.min_elements
    is_indexed = any(isinstance(part, ast.Subscript) for part in facts.statement.expressions())
    has_met_gpuloom = facts.work.fused or facts.work.unfused or facts.work.planned or facts.fallbacks
    return bool(has_met_gpuloom or (is_large and not is_indexed) or _foreign_callee(facts) or _draw(facts))


def _as_written(facts: Facts, run: Run) -> Iterator[Finding]:
    """Explain a loop or call whose time is in bulk work on other lines, which no compiler would shorten."""
    bulk = {place: time_s for place, time_s in facts.parts.items() if _works_in_bulk(run.facts[place])}
    is_mostly_bulk = sum(bulk.values()) > max(facts.whole_s / 2, _SHORT_S)
    if is_mostly_bulk and not facts.work.has_run_compiled:
        costliest = run.facts[max(bulk, key=bulk.__getitem__)]
        # Two functions may call each other, so the inner line's own parts are left out.
        inner = findings_of(replace(costliest, parts=defaultdict(float)), run)[0]
        why = "Fusing gained too little here, so the code went on as written. Its time is in library calls."
        change = f"Start with line {costliest.place[1]}. {inner.change}"
        yield Finding(Engine.LIBRARY, (why,), change, facts.unfused_s)


def _obstacle(loop: LoopVerdict, here: Place, run: Run) -> Sentence:
    where = loop.obstacle_place
    is_elsewhere = where is not None and where[0] in run.sources and run.start_of(where) != here
    if not loop.obstacle:
        return (".",)
    return (f": {loop.obstacle}", *((" (line ", where, ")") if where and is_elsewhere else ()), ".")


def _loops(facts: Facts, run: Run) -> Iterator[Finding]:
    loop, is_first, whole_s = facts.loop, facts.loop_place == facts.place, facts.whole_s
    subject = "This loop" if facts.statement.is_loop else "The function on this line"
    why: Sentence
    if facts.obstructs is not None and not is_first:
        extent = "This line stays" if facts.obstructs.is_compiled else "This line keeps its loop or function"
        why = (f"{extent} in the interpreter: {facts.obstructs.obstacle}.",)
        time_s = 0 if _works_in_bulk(facts) else whole_s
        yield Finding(Engine.INTERPRETER, why, advice.REMOVE_OBSTACLE, time_s)
    elif loop is not None and loop.is_compiled and is_first and loop.obstacle:
        why = (f"{subject} was compiled, but part of it stays in the interpreter",)
        why += _obstacle(loop, facts.place, run)
        yield Finding(Engine.COMPILED, why, advice.REMOVE_OBSTACLE, whole_s)
    elif loop is not None and loop.is_compiled and not is_first and facts.loop_place:
        yield Finding(Engine.COMPILED, ("Compiled together with line ", facts.loop_place, "."), "", whole_s)
    elif (loop is not None and loop.is_compiled) or facts.work.has_run_compiled:
        why = (f"{subject if is_first else 'A loop or function that this line runs'} ran as machine code.",)
        yield Finding(Engine.COMPILED, why, "Nothing. Only less work would shorten it.", whole_s)
    elif loop is not None and is_first:
        why = (f"{subject} was not compiled", *_obstacle(loop, facts.place, run))
        change = advice.REMOVE_OBSTACLE if loop.obstacle else advice.COMPILABLE
        yield Finding(Engine.INTERPRETER, why, change, facts.unfused_s)
    else:
        inner = [run.facts[place] for place in sorted(facts.parts, key=lambda place: -facts.parts[place])]
        held = next((each for each in inner if each.loop and each.loop.obstacle and each.loop != loop), None)
        if held is not None and held.loop is not None and held.loop_place is not None:
            outcome = "only partly compiled" if held.loop.is_compiled else "not compiled"
            why = ("It runs the code at line ", held.loop_place, f", which was {outcome}")
            why += _obstacle(held.loop, facts.place, run)
            yield Finding(Engine.INTERPRETER, why, advice.REMOVE_OBSTACLE, facts.unfused_s)


def _files(facts: Facts, _: Run) -> Iterator[Finding]:
    for name in sorted(facts.statement.calls().keys() & advice.FOR_FILES.keys()):
        is_write = name.startswith(("to_", "save"))
        why = f"`{name}` writes a file." if is_write else f"`{name}` reads a file."
        has_fallen_back = any(each.name.endswith(name) for each in facts.fallbacks)
        is_ours = (facts.work.planned or facts.fused_s > facts.unfused_s) and not has_fallen_back
        if is_ours and name == "read_parquet":
            why = "`read_parquet` copies the file's bytes. Columns are decoded when later lines need them."
        engine, time_s = (Engine.FUSED, facts.whole_s) if is_ours else (Engine.LIBRARY, facts.unfused_s)
        yield Finding(engine, (why,), advice.FOR_FILES[name], time_s)


def _fallbacks(facts: Facts, _: Run) -> Iterator[Finding]:
    """A line that went on as written is taken to have divided its time as it did before."""
    scale = facts.whole_s / facts.time_s if facts.time_s else 1
    for each in facts.fallbacks[:_MAX_FALLBACKS]:
        if each.name.rpartition(".")[2] not in (*advice.FOR_FILES, *_ROW_ITERATORS):
            why, change = _fallback(each)
            count = f" That happened {each.calls:,} times." * (each.calls > 1 and not facts.part_of)
            yield Finding(Engine.LIBRARY, (why + count,), change, min(each.time_s * scale, facts.unfused_s))


def _fallback(fallback: Fallback) -> tuple[str, str]:
    """Return why the library took a call, and what to change."""
    name, (why, detail) = fallback.name, fallback.cause
    package, last = name.partition(".")[0], name.rpartition(".")[2]
    match why:
        case Why.WARNINGS:
            return (
                f"`{name}` fell back, because floating-point warnings are errors or are being recorded here, "
                "and fused code gives none.",
                "Keep `np.errstate`, `np.seterr` or the warnings filter to the lines that need it.",
            )
        case Why.KEYWORD:
            return (
                f"`{name}` fell back, because its fused form does not take `{detail}=`.",
                f"Leave `{detail}=` out if you can, and do that part in a step of its own.",
            )
        case Why.DTYPE:
            return f"`{name}` fell back on values of dtype `{detail}`.", advice.for_dtype(detail)
    given = f" It was given `{detail}`." * bool(detail)
    if package == "pandas" and last in ("apply", "map"):
        return f"`{name}` was left to pandas, which takes one value or row at a time.", advice.BY_COLUMNS
    if package == "pandas":
        text = f"`{name}` was left to pandas, so its inputs were computed first.{given}"
    elif package not in _ARRAY_PACKAGES:
        return _foreign(name)
    elif last.endswith("etitem__"):
        text = "NumPy did the indexing, because gpuloom did not fuse this kind of index."
    elif last in ("dot", "matmul"):
        text = "The product was left to BLAS."
    elif why is Why.ARGUMENTS:
        text = f"`{name}` fell back, because gpuloom did not fuse it with these arguments.{given}"
    else:
        text = f"`{name}` has no fused form, so its inputs were computed and NumPy ran it."
    return text, advice.for_call(name)


def _foreign(name: str) -> tuple[str, str]:
    why = f"The time goes to `{name}`, and gpuloom does not change the code of other libraries."
    return why, advice.for_library(name.partition(".")[0])


def _callee(facts: Facts) -> str:
    """Return the library's function in which most samples fell, if libraries took much of the time."""
    if facts.whole_s < _SHORT_S or sum(facts.callees.values()) < _MAIN_SHARE * facts.whole_s:
        return ""
    module, _, function = max(facts.callees, key=facts.callees.__getitem__).partition(":")
    return f"{module.partition('.')[0]}.{function.removesuffix('.__init__')}"


def _foreign_callee(facts: Facts) -> str:
    name = _callee(facts)
    return "" if name.partition(".")[0] in (*_ARRAY_PACKAGES, "importlib") else name


def _other_libraries(facts: Facts, _: Run) -> Iterator[Finding]:
    package = (name := _foreign_callee(facts)).partition(".")[0]
    is_import = isinstance(facts.statement.node, ast.Import | ast.ImportFrom)
    if name and not is_import and not any(each.name.startswith(f"{package}.") for each in facts.fallbacks):
        why, change = _foreign(name)
        yield Finding(Engine.LIBRARY, (why,), change, min(sum(facts.callees.values()), facts.unfused_s))


def _draw(facts: Facts) -> str:
    calls = facts.statement.calls()
    return next((name for name in _DRAWS if name in calls and type(calls[name].func) is ast.Attribute), "")


def _random(facts: Facts, _: Run) -> Iterator[Finding]:
    if (name := _draw(facts)) and not (facts.loop and facts.loop.is_compiled) and not facts.parts:
        why = f"`{name}` draws random numbers. gpuloom leaves that to the library, so a seed gives the same."
        change = "Draw fewer numbers, or draw them once and use them again."
        if facts.statement.loop is not None:
            change = "If each call draws only a few numbers, draw them all in one call before the loop."
        own_s = facts.unfused_s - sum(each.time_s for each in facts.fallbacks)
        yield Finding(Engine.LIBRARY, (why,), change, max(own_s, 0))


def _lazy_work(facts: Facts, rest_s: float) -> Iterator[Finding]:
    """`rest_s` is the unfused time that nothing else explains. It is NumPy's, or else that of recording."""
    work = facts.work
    fused_s = facts.fused_s - work.compiled_loop_s
    has_run = fused_s > 1e-9
    if facts.sampled_s > facts.time_s and (work.fused or work.unfused or work.planned):
        text = "Fusing gained too little in its first runs, so the library ran the rest as written."
        callee = _callee(facts)
        yield Finding(Engine.LIBRARY, (text,), advice.for_call(callee) if callee else advice.UNFUSED, rest_s)
        return
    if facts.statement.is_loop and sum(facts.parts.values()) > facts.time_s / 2:
        return
    later: Sentence = ()
    if elsewhere := work.computed_at - {facts.place}:
        later = (" Computed on ", *_lines(elsewhere), ", where the time is shown.")
        if facts.place in work.computed_at:
            later = (" Computed here and on ", *_lines(elsewhere), ".")
    earlier = (
        (" The time here includes work from ", *_lines(work.computed_for), ".") if work.computed_for else ()
    )
    ran_unfused = bool(work.unfused or (work.computed_for and not has_run))
    is_numpys = (
        ran_unfused and (work.unfused > work.fused or not has_run) and (rest_s > _SHORT_S or not work.fused)
    )
    why: Sentence = ()
    if work.fused:
        why = (f"{counted(work.fused, 'operation')} fused.", *later, *earlier)
    elif has_run and work.computed_for:
        why = ("It needs a result, so the fused work of ", *_lines(work.computed_for), " ran here.")
    elif has_run and facts.statement.calls().keys().isdisjoint(_READERS):
        why = ("It needs a result, so the query plan ran here, with what it needed from earlier lines.",)
    elif work.planned and not has_run:
        why = ("Added to a query plan, which runs when a later line needs a result.",)
    elif work.pending and not work.unfused:
        why = ("Recorded for fusing. Nothing has needed the result, so it has not run.",)
    if why:
        change = advice.FUSED
        if work.compile_s > _MAIN_SHARE * facts.time_s:
            why += (f" Compiling took {duration(work.compile_s * 1e6)} of it.",)
            change = "Nothing. A process compiles each kernel once, so a longer run gains more."
        yield Finding(Engine.FUSED, why, change, fused_s + (0 if is_numpys else rest_s))
    if work.unfused:
        reason = "a compile would not have paid, or the result needed NumPy's own digits"
        text = f"NumPy ran {counted(work.unfused, 'operation')}: {reason}."
        why = (text, *(() if work.fused else (*later, *earlier)))
    elif ran_unfused:
        why = ("It needs a result, so NumPy ran the work of ", *_lines(work.computed_for), " here.")
    if ran_unfused:
        yield Finding(Engine.LIBRARY, why, advice.UNFUSED, rest_s if is_numpys else 0)


_NEVER_TRIED = (
    "The interpreter ran this loop. A loop is not compiled if its runs are brief, or if it runs over "
    "anything but a range, list, tuple, array, text or bytes. Nor is one that has an `else`, `try`, "
    "`lambda` or `yield`, or that builds a dictionary or a set."
)


def _plain(facts: Facts) -> Finding:
    """Explain a statement in which gpuloom took no part."""
    operands, callee, time_s = facts.operands, _callee(facts), facts.unfused_s
    calls, parts = facts.statement.calls(), facts.statement.expressions()
    if facts.statement.is_loop and not callee:
        change = f"{advice.COMPILABLE} Keep the body to those, or use calls on whole arrays."
        return Finding(Engine.INTERPRETER, (_NEVER_TRIED,), change, time_s)
    if sum(facts.parts.values()) > _MAIN_SHARE * facts.whole_s:
        why = ("Much of its time is in your own code, which ran as written, on ", *_lines(facts.parts), ".")
        change = f"Call that code less often, or on whole arrays. {advice.COMPILABLE}"
        return Finding(Engine.INTERPRETER, why, change, time_s)
    computes = any(isinstance(part, ast.BinOp | ast.Call | ast.Compare | ast.Subscript) for part in parts)
    if not (computes or isinstance(facts.statement.node, ast.AugAssign)):
        operands = None
    if "sleep" in calls or "input" in calls:
        text, change = "The script waits here.", "Wait less. Nothing is being computed."
    elif callee.startswith("importlib."):
        text, change = "A library loads more modules here.", "Nothing. It is paid once in each process."
    elif operands is not None and operands.size < context.min_elements:
        kind, unit = ("frame or Series", "row") if operands.has_frame else ("array", "element")
        size = counted(operands.size, unit)
        text = f"The largest {kind} that it names has {size}, and fusing starts at {context.min_elements:,}."
        change = "If it repeats, stack the small pieces and work on them all in one call."
    elif operands is not None and operands.odd_dtype:
        text = f"NumPy ran it, on an array of dtype `{operands.odd_dtype}`."
        change = advice.for_dtype(operands.odd_dtype)
    elif callee:
        text, change = f"The time goes to `{callee}`, which ran unfused.", advice.for_call(callee)
    elif any(_is_librarys(call) for call in calls.values()) or (operands and _works_in_bulk(facts)):
        text, change = "The library ran it as written.", advice.FEWER
    else:
        change = f"Keep numbers in NumPy arrays, and work on those whole or in a loop. {advice.COMPILABLE}"
        return Finding(Engine.INTERPRETER, (), change, time_s)
    return Finding(Engine.LIBRARY, (text,), change, time_s)


def _is_librarys(call: ast.Call) -> bool:
    root = call.func
    while isinstance(root, ast.Attribute):
        root = root.value
    return isinstance(root, ast.Name) and root.id in ("np", "numpy", "pd", "pandas")


_READERS = [name for name in advice.FOR_FILES if name.startswith("read_")]
#: Of findings that explain the same time, the earlier rule's comes first.
_RULES: tuple[Callable[[Facts, Run], Iterator[Finding]], ...] = (
    _imports, _row_by_row, _as_written, _loops, _files, _fallbacks, _other_libraries, _random,
)  # fmt: skip
