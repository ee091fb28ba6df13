"""`to_datetime`, `to_timedelta` and `to_numeric`. They can raise errors, and so run at the call."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuloom._compat.pandas import values_of
from gpuloom._frame.api.contents.operands import require
from gpuloom._frame.api.contents.rows import Rows
from gpuloom._frame.api.contents.state import Function
from gpuloom._frame.api.methods.delegation import computed_now, constants, immediate, on_arrays, or_unfusable
from gpuloom._frame.api.methods.elementwise import of_series
from gpuloom._frame.lower.kernels.threads import filled
from gpuloom._frame.plan.expressions import Expr, is_text

_DAY_BYTES, _SECOND_BYTES = len("2000-01-01"), len("2000-01-01 00:00:00")
#: Every unit can hold the times between these.
_EARLIEST, _LATEST = np.datetime64("1678-01-01"), np.datetime64("2262-01-01")


def _parse(name: str, parser: Function, arg: Any, **options: Any) -> Any:
    def change(rows: Rows, expr: Expr) -> Expr:
        if name == "to_datetime" and expr.kind == "M" and not options:
            return expr
        is_number = expr.dtype.kind in "iuf"
        require(is_number or is_text(expr.dtype) or expr.dtype == object or expr.dtype.kind == "M")
        function = partial(parser, **constants(options))
        if is_text(expr.dtype):
            return immediate(rows, name, function, expr)
        return computed_now(rows, name, partial(on_arrays, function), [expr])

    return of_series(arg, change, is_edit=name != "to_numeric")


def _to_datetime(series: Any, **options: Any) -> Any:
    """Have Arrow parse text that is all in one of the two commonest forms of ISO 8601."""
    with or_unfusable():  # a warning about the format that it guesses comes before most of the work
        dtype = pd.to_datetime(series[:1], **options).dtype
    if is_text(series.dtype) and options.keys() <= {"errors", "format"} and len(series):
        with suppress(pa.ArrowInvalid):
            text = values_of(series).__arrow_array__()
            if (form := _iso_form(text)) and options.get("format") in (None, "ISO8601", form):
                times = filled(lambda rows: text[rows].cast(pa.timestamp("s")).to_numpy(), len(text), "M8[s]")
                if not ((times < _EARLIEST).any() or (times > _LATEST).any()):
                    return pd.Series(times.astype(dtype), copy=False)
    return pd.to_datetime(series, **options)


def _iso_form(text: pa.ChunkedArray) -> str | None:
    """Return the format that every value has if Arrow can read it as a time with no zone, or else None."""
    first = text[0].as_py() or ""
    lengths = {each.as_py() for each in pc.min_max(pc.binary_length(text)).values()}
    if not first or lengths not in ({_DAY_BYTES}, {_SECOND_BYTES}):
        return None
    if lengths == {_DAY_BYTES}:
        return "%Y-%m-%d"
    between = first[_DAY_BYTES : _DAY_BYTES + 1]
    own = pc.binary_slice(text.cast(pa.large_binary()), _DAY_BYTES, _DAY_BYTES + 1)
    return f"%Y-%m-%d{between}%H:%M:%S" if pc.all(pc.equal(own, between.encode())).as_py() else None


_PARSERS = {"to_datetime": _to_datetime, "to_numeric": pd.to_numeric, "to_timedelta": pd.to_timedelta}
FUNCTIONS: dict[str, Function] = {name: partial(_parse, name, each) for name, each in _PARSERS.items()}
