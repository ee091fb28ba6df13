"""The objects that `rolling`, `expanding` and `ewm` return, within groups or over all rows."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from gpuloom._array.api.dispatch import DECLINED
from gpuloom._array.checking.repeat import Reference
from gpuloom._frame.api.calls import attempt, call_pandas
from gpuloom._frame.api.contents import levels
from gpuloom._frame.api.contents.buffers import Buffer
from gpuloom._frame.api.contents.operands import listed, require
from gpuloom._frame.api.contents.rows import running
from gpuloom._frame.api.contents.state import Function, Lazy, is_pending, pending, table_of
from gpuloom._frame.api.contents.table import Table
from gpuloom._frame.api.groupby.grouping import Grouping
from gpuloom._frame.api.groupby.over import over
from gpuloom._frame.api.groupby.picks import picked, under_keys
from gpuloom._frame.api.groupby.proxies import Counted, Proxy, method_like
from gpuloom._frame.api.methods.delegation import or_unfusable
from gpuloom._frame.lower import costs
from gpuloom._frame.lower.kernels import windows
from gpuloom._frame.lower.kernels.columns import Array, Column
from gpuloom._frame.lower.kernels.grouped.rolling import ascends_within
from gpuloom._frame.plan.expressions import Expr

#: The arguments of each kind of window that fuse. The first few may be given by position.
KINDS = {
    "rolling": ("window", "min_periods", "center", "closed", "on"),
    "expanding": ("min_periods",),
    "ewm": ("com", "span", "halflife", "alpha", "min_periods", "adjust", "ignore_na"),
}
_MAX_POSITIONAL = 3
STATISTICS = frozenset((
    "count", "sum", "mean", "median", "quantile", "min", "max", "var", "std", "sem", "skew", "kurt", "first",
    "last", "rank", "nunique",
))  # fmt: skip
_PLAIN = (bool, int, float, str, type(None), pd.Timedelta)


@dataclass(frozen=True)
class Spec:
    """A call to `rolling`, `expanding` or `ewm`."""

    item: Any
    grouping: Grouping | None
    #: The columns of a frame that the call was made on, or None for all.
    columns: list[Any] | None
    kind: str
    options: dict[str, Any]
    #: Takes whether to work on copies, as `run --check` does, and returns pandas' own object.
    make_real: Callable[[bool], Any]
    #: What the script then gave in square brackets, if anything.
    chosen: Any = None

    @property
    def is_timed(self) -> bool:
        return type(self.options.get("window", 0)) is not int

    def times(self, table: Table) -> Expr:
        if (on := self.options.get("on")) is not None:
            require(table.names is not None, self.columns is None or on in self.columns)
            return table.column(on)
        require(len(table.rows.level_names) == 1)
        return levels.level(table.rows, 0)

    def real(self, of_copies: bool = False) -> Any:
        whole = self.make_real(of_copies)
        return whole if self.chosen is None else call_pandas(operator.getitem, (whole, self.chosen), {})


def windows_of(spec: Spec, /, *args: Any, **kwargs: Any) -> Windows:
    """Return the windows, having made every check that pandas makes at this call."""
    keywords, table, grouping = KINDS[spec.kind], table_of(spec.item), spec.grouping
    given = dict(zip(keywords, args, strict=False))
    require(len(args) == len(given) <= _MAX_POSITIONAL, given.keys().isdisjoint(kwargs))
    spec = replace(spec, options=given | kwargs)
    require(spec.options.keys() <= set(keywords), all(type(e) in _PLAIN for e in spec.options.values()))
    require(table.names is None or table.has_plain_names, grouping is None or grouping.has_only_observed)
    sample = pd.Series([0.0], pd.DatetimeIndex([0]))
    with or_unfusable():
        source = sample if grouping is None else sample.groupby(np.zeros(1, int))
        class_ = type(getattr(source, spec.kind)(**{k: v for k, v in spec.options.items() if k != "on"}))
    if spec.is_timed or spec.options.get("on") is not None:
        times = spec.times(table)
        require(times.kind == "M")
        groups = None if grouping is None else grouping.observed_groups(table.rows)
        require(not spec.is_timed or ascends_within(groups, *table.rows.columns([times])))
    return Windows(spec, class_)


def _statistic(spec: Spec, name: str, /, *args: Any, **kwargs: Any) -> Any:
    require(len(args) <= (name == "quantile" and "q" not in kwargs), "numeric_only" not in kwargs)
    kwargs = {**kwargs, **({"q": args[0]} if args else {})}
    require(all(type(each) in _PLAIN for each in kwargs.values()), "engine" not in kwargs)
    table = table_of(spec.item)
    is_series = table.names is None or type(spec.chosen) is str
    require(is_series or spec.options.get("on") is None)
    part = table if table.names is None else table.select([*map(table.place, _columns(spec, table))])
    require(part.exprs, all(expr.dtype.kind in "biuf" for expr in part.exprs))
    times = [spec.times(table)] if spec.is_timed else []
    options = {key: value for key, value in spec.options.items() if key != "on"}

    def kernel(groups: Any, column: Column, *on: Column) -> tuple[Any, Array]:
        return windows.rolling(groups, column, options | ({"on": on[0]} if on else {}), name, kwargs)

    if spec.grouping is None:
        rows, wait = table.rows, not times
        results = [over(rows, None, name, lambda *a: kernel(*a)[1], [e, *times], wait) for e in part.exprs]
    else:
        rows, results = _within_groups(spec, spec.grouping, table, kernel, [*times, *part.exprs])
    if is_series:
        return pending(Table(rows, results), spec.item.name if table.names is None else spec.chosen)
    block = object()
    return pending(Table(rows, results, part.names, [Buffer(block) for _ in results]))


def _columns(spec: Spec, table: Table) -> list[Any]:
    keys = [] if spec.grouping is None else spec.grouping.names
    names = [name for name in (table.names if spec.columns is None else spec.columns) if name not in keys]
    require(spec.chosen is None or all(name in names for name in listed(spec.chosen)))
    require(spec.chosen is None or spec.chosen != spec.options.get("on"))
    return names if spec.chosen is None else listed(spec.chosen)


def _within_groups(
    spec: Spec, grouping: Grouping, table: Table, kernel: Function, reads: list[Expr]
) -> tuple[Any, list[Expr]]:
    """Return the rows in the order of their groups, and each column's result."""
    rows, is_single = table.rows, len(grouping.keys) == 1
    require(grouping.option("as_index"), is_single or grouping.option("sort"))
    groups, by, columns = grouping.observed_groups(rows), grouping.by(rows), rows.columns(reads)
    require(groups.count, is_single or groups.codes.min() >= 0)
    require(not any(pd.isna(key).any() for key in groups.keys))
    times, columns = columns[: spec.is_timed], columns[spec.is_timed :]
    with running(is_evaluation=False), or_unfusable():
        found = [kernel(groups, column, *times) for column in columns]
    costs.gain(len(groups.codes) * (costs.GROUP_NS + len(columns) * costs.GROUPED_ROLLING_NS))
    if (on := spec.options.get("on")) is not None:
        rows = levels.indexed_by(rows, [spec.times(table)], [on])
    order = found[0][0]
    ordered = under_keys(picked(rows, "by_group", order), grouping, by, groups, order)
    return ordered, [ordered.attach(spec.kind, values) for _, values in found]


class Windows(Proxy):
    _own_attributes = frozenset(("_spec", "_real", "_type"))

    def __init__(self, spec: Spec, class_: type) -> None:
        self._spec, self._type = spec, class_

    @property
    def _class(self) -> type:
        return self._type

    @cached_property
    def _real(self) -> Any:
        return self._spec.real()

    def __getitem__(self, chosen: Any) -> Any:
        spec, names = self._spec, listed(chosen)
        if spec.chosen is None and spec.item.ndim == 2 and all(type(name) is str for name in names):
            keys = [] if spec.grouping is None else spec.grouping.names
            if all(name in (spec.columns or spec.item.columns) and name not in keys for name in names):
                return Windows(replace(spec, chosen=names if type(chosen) is list else chosen), self._type)
        return call_pandas(operator.getitem, (self._real, chosen), {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_spec" not in vars(self):
            raise AttributeError(name)
        is_member, item = hasattr(self._type, name), self._spec.item
        if is_member and name in STATISTICS:
            return method_like(getattr(self._type, name), partial(self._call, name))
        is_attribute = is_member or name in (
            "obj",
            "on",
            "method",
            "step",
            "win_type",
            *KINDS[self._spec.kind],
        )
        if not is_attribute and item.ndim == 2 and name in item.columns:
            return self[name]
        return getattr(Counted(self._real), name)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        spec = self._spec
        real = Reference(name, lambda *a, **k: getattr(spec.real(of_copies=True), name)(*a, **k), spec.item)
        result = attempt(partial(_statistic, spec, name), spec.item, args, kwargs, real)
        return getattr(Counted(self._real), name)(*args, **kwargs) if result is DECLINED else result

    def __iter__(self) -> Any:
        return iter(self._real)


def _over_all_rows(kind: str, item: Any, /, *args: Any, **kwargs: Any) -> Windows:
    """There is nothing to gain on an object that is real already."""
    require(is_pending(item))

    def make_real(of_copies: bool) -> Any:
        source = item._real_copy() if of_copies and isinstance(item, Lazy) else item
        return call_pandas(
            getattr(pd.Series if item.ndim == 1 else pd.DataFrame, kind), (source, *args), kwargs
        )

    return windows_of(Spec(item, None, None, kind, {}, make_real), *args, **kwargs)


SHARED: dict[str, Function] = {kind: partial(_over_all_rows, kind) for kind in KINDS}
