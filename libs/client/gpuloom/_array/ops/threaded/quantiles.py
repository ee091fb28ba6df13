"""`median`, `percentile` and `quantile`, and their forms that skip NaNs.

NumPy partitions about several ranks at once, which only its scalar routine can do. Here each partition is
about one rank, and so uses the vector routine. A long vector is first narrowed to the values near the ranks.
The elements that are found are the same, and they are combined by NumPy's arithmetic.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from gpuloom._array.graph.handle import dtype_of, is_array
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.interop.fallback import adopt
from gpuloom._array.ops.threaded import passes, sorting
from gpuloom._array.ops.threaded.passes import Array, Block, computed, on_threads
from gpuloom_compiler import unpatched as np

_ELEMENT_US = 12e-3
#: Sorting is quicker for a lane of up to this length, or for more ranks than this.
_SHORT_LANE, _MOST_PARTITIONS = 128, 24
#: A vector is narrowed by a sample of this size, with a margin of four standard deviations on each side.
_SAMPLE, _MARGIN = 8192, 181


class _Question(NamedTuple):
    #: The quantiles, or None for the median.
    fractions: Array | None
    #: Whether the quantile was a Python number, and so leaves float32 as it is.
    is_weak: bool
    skips_nans: bool


def median(skips_nans: bool, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _statistic(_Question(None, False, skips_nans), a, axis, keepdims)


def quantile(
    skips_nans: bool,
    whole: int,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: Any = "linear",
    keepdims: Any = False,
) -> Any:
    """`whole` is the `q` of the greatest element: 1, or 100 for a percentile."""
    given = passes.numbers(q, "if" if whole > 1 else "f")
    if type(given) is not np.ndarray or given.ndim > 1 or given.dtype.itemsize < 8 or not given.size:
        raise Unfusable
    if type(method) is not str or method != "linear" or not ((given >= 0) & (given <= whole)).all():
        raise Unfusable
    question = _Question(np.asarray(given / whole), type(q) in (int, float), skips_nans)
    if not is_array(a) or not _agrees_with_numpy(dtype_of(passes.numbers(a, "iuf")), question.is_weak):
        raise Unfusable
    return _statistic(question, a, axis, keepdims)


@cache
def _agrees_with_numpy(dtype: np.dtype[Any], is_weak: bool) -> bool:
    """Versions of NumPy differ in the precision that they interpolate float32 in."""
    if dtype != np.float32:
        return True
    rows = (np.arange(1.0, 73).reshape(6, 12) ** 2.3).astype(dtype)
    for q in (13.7, 42.1, 77.7):
        ours = _answers(_Question(np.asarray(q / 100), is_weak, False), rows.copy())[:, 0]
        for function in (np.percentile, np.nanpercentile):
            theirs = function(rows, q if is_weak else np.float64(q), 1)
            if ours.dtype != theirs.dtype or (ours != theirs).any():
                return False
    return True


def _statistic(question: _Question, a: Any, axis: Any, keepdims: Any) -> Any:
    if not is_array(a) or type(keepdims) is not bool:
        raise Unfusable
    passes.numbers(a, "f" if question.skips_nans else "iuf")
    axis = None if axis is None else passes.one_axis(axis, a.ndim)
    [source] = computed("quantile", a)
    if not source.size or (source.ndim > 2 and axis is not None and not passes.has_c_order(source)):
        raise Unfusable
    kept = [] if axis is None else [*source.shape[:axis], *source.shape[axis + 1 :]]
    with passes.replacing(source.size * _ELEMENT_US):
        answers = (
            _of_lanes(question, source, axis) if kept and axis is not None else _of_all(question, source)
        )
    if keepdims:
        kept = [1 if axis in (None, at) else extent for at, extent in enumerate(source.shape)]
    answers = answers.reshape((*kept, -1))
    if question.fractions is None or not question.fractions.ndim:
        return adopt(answers[..., 0].copy()) if kept else answers[0]
    answers = answers.transpose((-1, *range(len(kept))))
    return adopt(answers.copy("K" if question.skips_nans else "C"))


def _of_lanes(question: _Question, source: Array, axis: int) -> Array:
    def answer(block: Block) -> Array:
        rows = np.moveaxis(source[block], axis, -1).copy()
        return _answers(question, rows.reshape((-1, source.shape[axis])))

    return np.concatenate(on_threads(answer, sorting.lanes(source.shape, axis)))


def _of_all(question: _Question, source: Array) -> Array:
    if question.skips_nans:
        question = question._replace(skips_nans=False)
        if (is_nan := np.isnan(source)).any():
            if not len(kept := source[np.logical_not(is_nan, out=is_nan)]):
                raise Unfusable
            return _answers(question, kept[None])
    if source.size >= 8 * passes.BLOCK_ELEMENTS and (source.ndim == 1 or source.flags.forc):
        flat = source if source.ndim == 1 else source.ravel("K")
        lower, upper, weights = _neighbours(question, np.asarray(len(flat)))
        if (narrowed := _narrowed(flat, int(lower.min()), int(upper.max()))) is not None:
            below, near = narrowed
            return _combined(question, near[None], lower - below, upper - below, weights, len(flat))
    scratch = passes.new_array(source.shape, source.dtype)
    scratch[...] = source
    return _answers(question, scratch.reshape((1, -1)))


def _narrowed(flat: Array, first: int, last: int) -> tuple[int, Array] | None:
    """Return a small part of the elements that holds these ranks, after the number of those below it."""
    sample = flat[:: max(len(flat) // _SAMPLE, 1)].copy()
    sample.sort()
    start, stop = first * len(sample) // len(flat) - _MARGIN, last * len(sample) // len(flat) + _MARGIN
    limits = (
        (-np.inf, np.inf) if flat.dtype.kind == "f" else (np.iinfo(flat.dtype).min, np.iinfo(flat.dtype).max)
    )
    low, high = sample[start] if start >= 0 else limits[0], sample[stop] if stop < len(sample) else limits[1]
    if sample[-1] != sample[-1] or np.count_nonzero((sample >= low) & (sample <= high)) > len(sample) // 5:
        return None

    def sift(block: Block) -> tuple[int, Array]:
        values = flat[block]
        below = values < low
        # A NaN is kept, since it is not above either.
        return int(np.count_nonzero(below)), values.compress(below == (values > high))

    counts, parts = zip(*on_threads(sift, passes.blocks(flat.shape)), strict=True)
    below = sum(counts)
    return (below, np.concatenate(parts)) if below <= first and last < below + sum(map(len, parts)) else None


def _neighbours(question: _Question, counts: Array) -> tuple[Array, Array, Array]:
    """Return the two ranks on either side of each quantile, and the weight of the upper one."""
    fractions = 0.5 if question.fractions is None else question.fractions
    place = (counts - 1) * np.reshape(fractions, -1)
    lower = np.floor(place).astype(np.intp)
    upper = (
        counts // 2 + np.zeros_like(lower)
        if question.fractions is None
        else np.minimum(lower + 1, counts - 1)
    )
    return lower, upper, np.where(place >= counts - 1, 1.0, place - lower)


def _answers(question: _Question, rows: Array) -> Array:
    """Return a row of answers for each row of elements, which are reordered."""
    length = rows.shape[1]
    if not question.skips_nans:
        return _combined(question, rows, *_neighbours(question, np.asarray(length)), length)
    is_signed = sorting.has_negative_zero(rows)
    rows.sort()
    counts = length - np.count_nonzero(np.isnan(rows), axis=1, keepdims=True)
    if not counts.all():  # NumPy warns
        raise Unfusable
    lower, upper, weights = _neighbours(question, counts)
    low, high = np.take_along_axis(rows, lower, 1), np.take_along_axis(rows, upper, 1)
    answers: Array = _between(question, low, high, weights, is_odd=False)
    # For an odd count, NumPy doubles the middle element only in short lanes, and that can overflow.
    if (is_signed and not (low.all() and high.all())) or not np.isfinite(answers).all():
        raise Unfusable
    return answers


def _combined(
    question: _Question, rows: Array, lower: Array, upper: Array, weights: Array, count: int
) -> Array:
    ranks = sorted({*lower.tolist(), *upper.tolist()})
    if rows.shape[1] <= _SHORT_LANE or len(ranks) > _MOST_PARTITIONS:
        is_signed = sorting.has_negative_zero(rows)
        rows.sort()
        low, high, greatest = rows[:, lower], rows[:, upper], rows[:, -1]
    else:
        greatest, found = rows.max(axis=1), _select(rows, 0, ranks)
        low, high = (np.stack([found[rank] for rank in side.tolist()], 1) for side in (lower, upper))
        is_signed = not (low.all() and high.all()) and sorting.has_negative_zero(rows)
    if is_signed and not (low.all() and high.all()):  # which zero NumPy finds depends on its routine
        raise Unfusable
    answers: Array = _between(question, low, high, weights, is_odd=count % 2 == 1)
    if (is_nan := greatest != greatest).any():
        answers[is_nan] = math.nan
    return answers


def _select(rows: Array, start: int, ranks: Sequence[int]) -> dict[int, Array]:
    """Return each row's elements of these ranks. The rows' least elements have the rank `start`."""
    if not ranks:
        return {}
    if len(ranks) == 1 and ranks[0] - start in (0, rows.shape[1] - 1):
        return {ranks[0]: rows.min(axis=1) if ranks[0] == start else rows.max(axis=1)}
    middle = len(ranks) // 2
    at = ranks[middle] - start
    rows.partition(at)
    before = _select(rows[:, :at], start, ranks[:middle])
    return (
        before
        | {ranks[middle]: rows[:, at]}
        | _select(rows[:, at + 1 :], start + at + 1, ranks[middle + 1 :])
    )


def _between(question: _Question, low: Array, high: Array, weights: Array, is_odd: bool) -> Any:
    """NumPy's mean of the middle elements, or its interpolation from the nearer of two."""
    dtype = (
        low.dtype
        if low.dtype.kind == "f" and (question.is_weak or question.fractions is None)
        else np.float64
    )
    if question.fractions is None:
        return low.astype(dtype) if is_odd else np.add(low, high, dtype=dtype) / 2
    gap = high - low
    return np.where(
        weights >= 0.5, high - gap * (1 - weights).astype(dtype), low + gap * weights.astype(dtype)
    )
