"""Formats the summary of `gpuloom run`: a verdict, and then a few lines from the run's report."""

import linecache
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gpuloom._runtime.report import NOTABLE_SHARE, verdict
from gpuloom_cli.rendering.text import counted, duration, printable

_MAX_FALLBACKS, _MAX_DEVICES, _MAX_DIFFERENCES = 5, 4, 20
_MAX_LINES, _MAX_SOURCE_CHARS = 5, 56
_MAX_OBSTACLES = 3
_INDENT = " " * 13

Figures = Mapping[str, Any]


def summarise(report: Figures, checked: bool = False) -> list[str]:
    totals = report["totals"]
    has_compiled_loop = any(loop["is_compiled"] for loop in report["loops"])
    lines = [
        f"gpuloom: {verdict(totals, has_compiled_loop)}",
        *(f"  {printable(note)}" for note in report["notes"]),
    ]
    lines += _labelled("lines", _slow_lines(report["lines"], totals["wall_us"]))
    if totals["evaluations"]:
        lines.append(
            f"  kernels    {counted(totals['operations'], 'operation')} fused into "
            f"{counted(totals['kernels'], 'kernel')} in {counted(totals['evaluations'], 'evaluation')}; "
            f"{duration(totals['measured_us'])} running, {duration(totals['compile_us'])} compiling"
        )
    lines += _labelled("loops", _loops(report))
    lines += _devices(report["evaluations"], totals["evaluations"])
    if unfused := totals["unfused_operations"]:
        lines.append(
            f"  unfused    {counted(unfused, 'operation')} left to NumPy or pandas: not worth a compile"
        )
    if report["fallbacks"]:
        lines.append(f"  fallbacks  {_commonest(report['fallbacks'])}")
    return lines + (_check(totals["checked"], report["differences"]) if checked else [])


def _loops(report: Figures) -> list[str]:
    """Return what compiled loops gained, and what kept the costliest others in the interpreter."""
    loops, totals = report["loops"], report["totals"]
    if not loops:
        return []
    compiled = sum(loop["is_compiled"] for loop in loops)
    line = f"{compiled:,} of {counted(len(loops), 'hot loop')} compiled"
    if compiled:
        line += f"; {duration(totals['compiled_us'])} in place of about {duration(totals['interpreter_us'])}"
    times_us = {(each["file"], each["line"]): each["time_us"] for each in report["lines"]}
    held_back = [loop for loop in loops if loop["obstacle"]]
    held_back.sort(key=lambda loop: -times_us.get((loop["file"], loop["line"]), 0))
    return [line, *map(_obstacle, held_back[:_MAX_OBSTACLES])]


def _obstacle(loop: Figures) -> str:
    where = loop["obstacle_place"]
    at = f" ({_place(where)})" if where and _place(where) != _place(loop) else ""
    outcome = "partly compiled" if loop["is_compiled"] else "not compiled"
    return f"{_place(loop)} was {outcome}: {printable(loop['obstacle'])}{at}"


def _labelled(label: str, lines: Sequence[str]) -> list[str]:
    return [f"{f'  {label}' if at == 0 else '':{len(_INDENT)}}{line}" for at, line in enumerate(lines)]


def _slow_lines(lines: Sequence[Figures], wall_us: float) -> list[str]:
    """Return the lines on which most of the time went that was not fused."""
    shown = []
    for line in lines[:_MAX_LINES]:
        time_us, fused_us = line["time_us"], line["fused_us"]
        if time_us - fused_us >= NOTABLE_SHARE * wall_us:
            source = printable(linecache.getline(line["file"], line["line"]).strip())
            source = source if len(source) <= _MAX_SOURCE_CHARS else f"{source[: _MAX_SOURCE_CHARS - 3]}..."
            fused = f" ({duration(fused_us)} of it fused)" if fused_us >= NOTABLE_SHARE * time_us else ""
            shown.append(f"{time_us / wall_us:3.0%}  {duration(time_us)} at {_place(line)}: {source}{fused}")
    return shown


def _devices(evaluations: Sequence[Figures], total: int) -> list[str]:
    by_device: defaultdict[str, list[Figures]] = defaultdict(list)
    for evaluation in evaluations:
        by_device[evaluation["device"]].append(evaluation)
    busiest = sorted(by_device.items(), key=lambda entry: -_total(entry[1], "measured_us"))
    lines = []
    for device, ran in busiest[:_MAX_DEVICES]:
        lines += _labelled(
            "device", [f"{printable(device)}: {counted(len(ran), 'evaluation')}", _against_prediction(ran)]
        )
    if len(evaluations) < total:
        lines.append(f"{_INDENT}(devices are listed for the first {len(evaluations):,} evaluations)")
    return lines


def _place(site: Figures) -> str:
    path = site["file"]
    with suppress(OSError):  # the current folder has gone
        path = path.removeprefix(os.path.join(os.getcwd(), ""))
    return printable(f"{path}:{site['line']}")


def _check(checked: int, differences: Sequence[Figures]) -> list[str]:
    found = f"differences on {counted(len(differences), 'line')}" if differences else "all within tolerance"
    lines = [f"{counted(checked, 'result')} compared with the library's own: {found}"]
    lines += [
        f"{_place(site)}: {printable(site['name'])} {printable(site['difference'])}"
        for site in differences[:_MAX_DIFFERENCES]
    ]
    return _labelled("check", lines + ["(--report lists the rest)"] * (len(differences) > _MAX_DIFFERENCES))


def _total(evaluations: Sequence[Figures], field: str) -> float:
    return float(sum(evaluation[field] for evaluation in evaluations))


def _against_prediction(evaluations: Sequence[Figures]) -> str:
    predicted = [evaluation for evaluation in evaluations if evaluation["predicted_us"] is not None]
    if not predicted:
        return f"measured {duration(_total(evaluations, 'measured_us'))}, with no prediction"
    bases = Counter(evaluation["basis"] for evaluation in predicted)
    return (
        f"predicted {duration(_total(predicted, 'predicted_us'))} "
        f"({', '.join(basis for basis, _ in bases.most_common(3))}), "
        f"measured {duration(_total(predicted, 'measured_us'))}"
        + (f", over the {len(predicted):,} with a prediction" if len(predicted) < len(evaluations) else "")
    )


def _commonest(fallbacks: Mapping[str, int]) -> str:
    shown = [
        f"{printable(name)} x{count:,}" for name, count in Counter(fallbacks).most_common(_MAX_FALLBACKS)
    ]
    rest = len(fallbacks) - len(shown)
    return ", ".join(shown) + (f", and {rest} more" if rest else "")
