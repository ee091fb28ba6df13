"""Counts, exact sums and extremes of long columns, from partial results for slices that the threads share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloom._compat import pandas_groupby
from gpuloom._frame.lower.kernels.columns import Groups
from gpuloom._frame.lower.kernels.grouped import by_pandas
from gpuloom._frame.lower.kernels.threads import SLICE_ROWS, map_items, slices, true_rows

#: A slice has at least this many rows for each group, so that partial results are cheap to combine.
_ROWS_PER_GROUP = 16


def parts(groups: Groups) -> list[slice]:
    """Divide the rows into a power of two of slices, whatever the number of threads."""
    length = len(groups.codes)
    most = max(length // max(4 * SLICE_ROWS, _ROWS_PER_GROUP * groups.count), 1)
    return slices(length, max(-(-length >> (most.bit_length() - 1)), 1))


def _scatter(groups: Groups, ufunc: np.ufunc, read: Callable[[slice], Any], start: Any) -> NDArray[Any]:
    """Combine each group's values with a ufunc whose order does not matter, beginning from `start`."""

    def partial(rows: slice) -> NDArray[Any]:
        table = np.full(groups.count + 1, start)  # the last entry takes the rows that are in no group
        for at in range(rows.start, rows.stop, SLICE_ROWS):
            own = slice(at, min(at + SLICE_ROWS, rows.stop))
            ufunc.at(table, groups.codes[own].astype(np.intp, copy=False), read(own))
        return table[:-1]

    result, *others = map_items(partial, parts(groups))
    for other in others:
        ufunc(result, other, out=result)
    return result


def sizes(groups: Groups) -> NDArray[np.int64]:
    return _scatter(groups, np.add, lambda rows: 1, np.int64(0))


def count_where(groups: Groups, flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    rows = true_rows(lambda some: flags[some], len(flags))
    return sizes(Groups(groups.codes[rows], groups.count, ()))


def integer_sums(groups: Groups, values: NDArray[Any]) -> NDArray[np.int64]:
    """Return sums that wrap round, as pandas' do."""
    return _scatter(groups, np.add, lambda rows: values[rows].astype(np.int64, copy=False), np.int64(0))


def integer_extremes(groups: Groups, values: NDArray[Any], is_max: bool) -> NDArray[Any]:
    limits = np.iinfo(values.dtype)
    start = values.dtype.type(limits.min if is_max else limits.max)
    return _scatter(groups, np.maximum if is_max else np.minimum, lambda rows: values[rows], start)


def adds_exactly(values: NDArray[Any]) -> bool:
    """Return True if every sum of some of these integers is exact as a float."""
    largest = map_items(
        lambda rows: max(-int(values[rows].min()), int(values[rows].max())), slices(len(values))
    )
    return max(largest) * len(values) <= 1 << 53


def are_small_whole_numbers(values: NDArray[np.float64]) -> bool:
    """Return True if no sum of these floats is rounded, in any order. They are quantities, say.

    Zeros are left out, because the sign of a sum of negative zeros depends on how it is made.
    """
    limit = (1 << 53) // len(values)

    def within(rows: slice) -> bool:
        own = values[rows]
        return bool((np.rint(own) == own).all() and own.min() > 0 and own.max() <= limit)

    return within(slice(256)) and all(map_items(within, slices(len(values))))


def sums_of_few(
    groups: Groups, values: NDArray[np.float64], sizes: NDArray[np.int64], of_larger: Callable[..., Any]
) -> Any:
    """Return sums where most groups have a row or two, whose sum every method gives alike.

    `of_larger` takes the other groups and their values, and returns their sums or None.
    """
    is_large = np.append(sizes > 2, False)
    with np.errstate(all="ignore"):
        result = _scatter(groups, np.add, lambda rows: values[rows], np.float64(0))
    if is_large.any():
        large = np.flatnonzero(is_large)
        rows = true_rows(lambda some: is_large.take(groups.codes[some]), len(values))
        numbers = (np.cumsum(is_large, dtype=groups.codes.dtype) - 1).take(groups.codes[rows])
        if (found := of_larger(Groups(numbers, len(large), ()), values[rows])) is None:
            return None
        result[large] = found
    return result


def compensated_sums(groups: Groups, values: NDArray[np.float64]) -> Any:
    """Return the sums that pandas gives for groups whose rows are mixed with each other's."""
    by = pandas_groupby.grouper(groups.codes, groups.count, always_compensates=True)
    return by_pandas.call(by, values, "sum", {})
