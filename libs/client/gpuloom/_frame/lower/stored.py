"""A column whose values exist: in a real frame, in a file, or as the result of a plan."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuloom._array.graph.layout import dense
from gpuloom._array.graph.values import Value, View
from gpuloom._compat.cpython import cached_property
from gpuloom._compat.pandas import Place, values_of
from gpuloom._frame.lower.kernels import columns, keys
from gpuloom._frame.lower.kernels.columns import Array, Coded, Column, Positions
from gpuloom._frame.lower.memory import Allocation, trust
from gpuloom._frame.plan.expressions import is_text
from gpuloom._runtime.runner import Vector

#: Text is dictionary-encoded first if at least one in so many of its rows is wanted.
_ENCODED_SHARE = 8
_MAX_QUICK_TESTS = 3


def frozen_view(array: Array, keeper: object = True) -> View:
    """Return a view of numbers or times that nothing will write to while `keeper` lives."""
    flat = np.require(getattr(array, "asi8", array), requirements=["C", "A"])[:]
    value = Value.holding(Vector(flat.dtype, len(flat), flat))
    value.frozen = keeper
    return View(value, dense(flat.shape))


def array_of(flat: NDArray[Any], dtype: Any) -> Array:
    """Return the IR's form of a column as pandas holds it, with no copy of numbers."""
    if dtype.kind != "M":
        return flat.view(dtype)
    naive = pd.array(flat.view(dtype.base), copy=False)
    return naive if isinstance(dtype, np.dtype) else naive.tz_localize("UTC").tz_convert(dtype.tz)


#: Every stored column that is alive.
_columns: weakref.WeakSet[Stored] = weakref.WeakSet()
#: The Series that values of the array graph keep, by id. Such a value can outlive its stored column.
_viewed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def series_in_use() -> list[Any]:
    """Return a Series for each column whose memory a pending frame may read."""
    return [*(each.series for each in list(_columns) if each.is_loaded), *_viewed.values()]


class Stored:
    """Copy-on-write keeps the values as they are for as long as this object holds its Series."""

    #: Whether `take` has work to do that is worth a thread of its own.
    is_slow = False
    _quick_tests = 0

    def __init__(self, load: Callable[[], Any] | None = None) -> None:
        self._load = load
        _columns.add(self)
        #: Where pandas holds it, if it is part of a real frame.
        self.place: Place | None = None
        #: The record of its memory, once a frame has it.
        self.allocation: Allocation | None = None

    @classmethod
    def of(cls, column: Column) -> Stored:
        """Return a computed column. Nothing else may hold its memory, unless it is encoded."""
        stored = cls()
        vars(stored).update(column=column, dtype=column.dtype)
        return stored

    @property
    def is_loaded(self) -> bool:
        return self.place is not None or "series" in vars(self)

    @cached_property
    def series(self) -> Any:
        if self._load is None:
            column = self.column
            if isinstance(column, Coded) and column.dtype == object:  # a later write must not reach them
                self.column = column.copy()
            is_arrow = isinstance(column, pd.arrays.ArrowExtensionArray)
            return trust(columns.series_of(column.copy() if is_arrow else column))
        series, self._load = self._load(), None
        return series

    @cached_property
    def column(self) -> Column:
        """An Arrow array is replaced by a write, and so ours is another object on the same bytes."""
        values = values_of(self.series)
        return values.copy() if isinstance(values, pd.arrays.ArrowExtensionArray) else values

    @cached_property
    def dtype(self) -> Any:
        return self.series.dtype

    @cached_property
    def view(self) -> View:
        """Kept, so that its copy on a GPU or an executor is too."""
        _viewed[id(self.series)] = self.series
        return frozen_view(values_of(self.series), self.series)

    @cached_property
    def is_complete(self) -> bool:
        """Whether it is known that no value is missing."""
        column = self.column
        return not pd.isna(column.values if isinstance(column, Coded) else column).any()

    @cached_property
    def _encoded(self) -> Column:
        return self.column if isinstance(self.column, Coded) else keys.encode(self.column)

    def take(self, positions: Positions | None) -> Column:
        """Return some rows, or with None all of them, in the form that is quickest to work on."""
        column = self.column
        is_most = positions is None or len(positions) * _ENCODED_SHARE >= len(column)
        if is_text(self.dtype) and (is_most or "_encoded" in vars(self)):
            column = self._encoded
        return column if positions is None else columns.take(column, positions)

    def unencoded(self) -> Column | None:
        """Return the whole column for a quick test, or None once such tests would have repaid encoding it."""
        self._quick_tests += 1
        is_ready = not self.is_slow and "_encoded" not in vars(self)
        return self.column if is_ready and self._quick_tests <= _MAX_QUICK_TESTS else None

    def part_ends(self) -> list[int]:
        """Return where each part ends that `decode` reads by itself, or none if it is best read whole."""
        return []

    def ranges_that_may_meet(self, comparison: np.ufunc, constant: Any) -> list[tuple[int, int]] | None:
        """Return the starts and stops of the rows for which a comparison can be true, or None for all."""
        return None
