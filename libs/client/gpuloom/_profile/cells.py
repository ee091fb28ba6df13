"""Profiles one cell of a notebook, and shows the page below it."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape

from gpuloom._compat import cpython
from gpuloom._profile.page import headline, render
from gpuloom._profile.recorder import Recorder
from gpuloom._runtime.context import context
from gpuloom._runtime.report import Report

#: A frame keeps the page's styles and the notebook's apart.
_FRAME = (
    '<iframe title="gpuloom profile" sandbox srcdoc="{}" '
    'style="width: 100%; height: 42rem; border: 1px solid #8884; border-radius: 8px; resize: vertical">'
    "</iframe>"
)


@contextmanager
def profiled(name: str, source: str, publish: Callable[[dict[str, str]], object]) -> Iterator[None]:
    """Follow the block, which runs the cell that was compiled under this name, and publish its page."""
    outer, report = context.report, Report()
    for module in list(sys.modules.values()):  # the user's own modules that earlier cells have imported
        names = vars(module) if type(module) is type(sys) else {}
        if cpython.HOOKS in names and type(names.get("__file__")) is str:
            report.files.add(names["__file__"])
    recorder = Recorder(report, name, source)
    replaced_us, started = context.costs.replaced_us, time.perf_counter()
    context.report = report
    try:
        yield
    finally:
        context.report = outer
        report.totals["wall_us"] = (time.perf_counter() - started) * 1e6
        report.totals["replaced_us"] = max(context.costs.replaced_us - replaced_us, 0)
        recorder.stop()
        page = render("cell", report, recorder, is_framed=True)
        publish({"text/html": _FRAME.format(escape(page)), "text/plain": headline(report)})
