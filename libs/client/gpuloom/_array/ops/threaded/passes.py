"""What the threaded calls share: reading arguments, cutting work into blocks, and making results."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from gpuloom._array.graph.backlog import backlog, make_room, settle
from gpuloom._array.graph.handle import Handle, dtype_of, expose, is_array, peek, release
from gpuloom._array.graph.layout import dense, is_integer
from gpuloom._array.graph.limits import MAX_RANK, Unfusable
from gpuloom._array.graph.values import Value, View, behind
from gpuloom._array.interop.fallback import note_library_call
from gpuloom._runtime.context import context
from gpuloom._runtime.runner import Outcome, Vector
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.cpu import memory
from gpuloom_compiler.cpu.workers import allowed_cores, share_items
from gpuloom_compiler.ir.types import SCALAR_OF_DTYPE

Array = NDArray[Any]
Block = tuple[slice, ...]
#: A block of this many elements stays in the cache, and takes far longer than handing over the GIL.
BLOCK_ELEMENTS = 1 << 16


def numbers(item: Any, kinds: str = "biuf") -> Any:
    """Return an array, a number or a list of numbers as an array, which may be lazy. Decline all else."""
    if type(item) in (list, tuple, range):
        if not set(map(type, item)) <= {bool, int, float, np.int64, np.float64}:
            raise Unfusable
        item = np.asarray(item)
    elif type(item) in (bool, int, float) or isinstance(item, np.generic):
        item = np.asarray(item)
    if not is_array(item) or item.ndim > MAX_RANK:
        raise Unfusable
    dtype = dtype_of(item)
    if dtype.kind not in kinds or dtype not in SCALAR_OF_DTYPE or dtype.metadata:
        raise Unfusable
    return item


def is_on_device(*items: Any) -> bool:
    """Return True if a device holds one of these arrays, or an input of one that is pending."""
    values = [item._storage.value for item in items if isinstance(item, Handle)]
    return any(
        value.is_traced or (value.vector is not None and value.vector.resident is not None)
        for value in behind(values)
    )


def prefers_kernels(*items: Any) -> bool:
    """Return True if a call on these arrays should be lowered to the IR, where it has such a form."""
    return context.costs.always_fuse or is_on_device(*items)


def computed(name: str, *items: Any) -> list[Array]:
    """Return the real arrays that the call of this name reads."""
    note_library_call(name, items)
    backlog.compute(item._storage.value for item in items if isinstance(item, Handle))
    return [peek(item) if isinstance(item, Handle) else item for item in items]


def writable(target: Any, reads: Sequence[Array]) -> Array:
    """Return the real array that a call writes, after its readers have been computed."""
    if isinstance(target, Handle):
        if target._storage.vector().is_lent:
            raise Unfusable
        target = expose(target)
    else:
        settle()
    is_plain = target.flags.num >= 0 and target.flags.writeable and target.flags.c_contiguous
    if not is_plain or any(np.may_share_memory(target, read) for read in reads):
        raise Unfusable
    return target  # type: ignore[no-any-return]


def one_axis(axis: Any, rank: int) -> int:
    if not is_integer(axis) or not -rank <= axis < rank:
        raise Unfusable
    return int(axis) % rank


def has_c_order(array: Any) -> bool:
    """Return True if NumPy would lay out a result like this array in C order."""
    strides = [abs(stride) for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1]
    return all(outer > inner for outer, inner in itertools.pairwise([*strides, 0]))


def new_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if len(shape) > MAX_RANK:
        raise Unfusable
    make_room()
    if math.prod(shape) < context.min_elements:
        return np.empty(shape, dtype)
    memory.pool.is_enabled = not context.results_own_memory
    return memory.allocate(math.prod(shape), dtype).reshape(shape)


def finished(array: Array) -> Any:
    """Return a filled `new_array` as the user gets it."""
    if array.size < context.min_elements or not array.ndim:
        return array if array.ndim else array[()]
    flat = array.reshape(-1)
    return release(View(Value.holding(Vector(flat.dtype, len(flat), flat)), dense(array.shape)))


def slices(length: int, most: int) -> list[slice]:
    """Cut a range into nearly equal parts."""
    parts = -(-length // max(most, 1))
    return [slice(length * at // parts, length * (at + 1) // parts) for at in range(parts)]


def blocks(shape: Sequence[int], width: int = 1, most: int | None = None) -> list[Block]:
    """Cut an array into blocks in C order. Each of its items stands for `width` elements."""
    left, cuts = BLOCK_ELEMENTS // max(width, 1) if most is None else most, []
    for extent in reversed(shape):
        cuts.append(slices(extent, left))
        left //= max(extent, 1)
    return list(itertools.product(*reversed(cuts)))


def lanes(shape: Sequence[int], axis: int, least: int = 1) -> list[Block]:
    """Cut an array into blocks of about `least` lanes or more. A lane is all of `axis` at one position."""
    others = [*shape[:axis], *shape[axis + 1 :]]
    cuts = blocks(others, most=max(BLOCK_ELEMENTS // shape[axis], least))
    return [(*cut[:axis], slice(None), *cut[axis:]) for cut in cuts]


def on_threads(work: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    """Return the result of the work on each part. An error in any part is raised here."""
    results: list[Any] = [None] * len(parts)

    @np.errstate(all="ignore")  # each thread has a state of its own
    def run(at: int) -> None:
        results[at] = work(parts[at])

    share_items(run, range(len(parts)), min(allowed_cores(), len(parts)), None)
    return results


@contextmanager
def replacing(library_us: float) -> Iterator[None]:
    """Report the work in this block, for which NumPy would have taken about this long."""
    started = time.perf_counter()
    with np.errstate(all="ignore"):
        yield
    wall_s = time.perf_counter() - started
    context.latest_program = None
    context.costs.note_recorded(library_us)
    context.costs.note_library_pass(library_us, is_threaded=True)
    if context.report is not None:
        outcome = Outcome([], 0, "cpu (in process, NumPy's loops)", wall_s * 1e6)
        context.report.count_evaluation(1, outcome, wall_s)
