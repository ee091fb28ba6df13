"""The state of a lazy array, and the functions that move arrays into and out of the graph of pending work.

`capture` makes an array an input, and `release` makes a result an array. `peek` and `expose` give a lazy
array's real elements.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

from numpy.typing import NDArray

from gpuloom._array.graph import bits, limits
from gpuloom._array.graph.backlog import backlog
from gpuloom._array.graph.buffers.shared_reads import shared_reads
from gpuloom._array.graph.element_types import TYPE_OF_DTYPE
from gpuloom._array.graph.evaluation import compute_early
from gpuloom._array.graph.layout import UNSIZED, Layout, dense
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.graph.storage import Storage, shared_storage_over, storage_over
from gpuloom._array.graph.values import Value, View
from gpuloom._array.handle_slots import HandleSlots
from gpuloom._runtime.context import context
from gpuloom._runtime.runner import Vector
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.cpu.memory import allocate
from gpuloom_compiler.ir.nodes import Program


class Handle(HandleSlots):
    """A layout on a storage. `LazyArray` adds NumPy's interface, and is the only kind ever made."""

    __slots__ = ()
    _concrete: ClassVar[type[Handle]]
    _storage: Storage
    _layout: Layout
    _writeable: bool
    #: How often small parts have been indexed since the array was last used whole. After many, `_real` holds
    #: the real array, and the storage then counts as shared with other code.
    _picks: int
    _real: NDArray[Any] | None
    #: Returns the real array that a script knows it by, once there is one. See `identities.py`.
    _identity: Callable[[], Any] | None
    #: Whether NumPy would have made the memory for this array, so that it is no view.
    _is_owner: bool

    def __init_subclass__(cls) -> None:
        Handle._concrete = cls


class TakesLazyArrays:
    """An object whose methods and subscripts need no real arrays."""

    __slots__ = ()


class Labelled(TakesLazyArrays):
    """A lazy frame or Series, as the array front end sees it."""

    __slots__ = ()

    def _as_array(self) -> Any:
        """Return its values as a lazy array if they can be one, or else itself."""
        return self

    def _plans(self) -> tuple[str, str] | None:
        """Return its plan as text, before and after optimisation, or None if nothing is pending."""
        raise NotImplementedError

    def _compute(self) -> None:
        raise NotImplementedError

    def _real_copy(self) -> Any:
        """Return its contents now, as a plain object. Pending work stays pending."""
        raise NotImplementedError


def unlabelled(item: Any) -> Any:
    return item._as_array() if isinstance(item, Labelled) else item


def new_handle(storage: Storage, layout: Layout, writeable: bool = True) -> Handle:
    handle = object.__new__(Handle._concrete)
    point(handle, storage, layout, writeable)
    return handle


def point(handle: Handle, storage: Storage, layout: Layout, writeable: bool) -> None:
    """Make the handle stand for this layout on this storage, and forget all else about it."""
    handle._storage, handle._layout, handle._writeable = storage, layout, writeable
    handle._picks, handle._real, handle._identity, handle._is_owner = 0, None, None, False


def layout_of(handle: Handle) -> Layout:
    """Return the layout. For a filter whose length is not yet known, that runs the filter."""
    if handle._layout is UNSIZED:
        handle._layout = handle._storage.owner_layout = dense((len(handle._storage.vector()),))
    return handle._layout


def dtype_of(array: Any, takes_complex: bool = False) -> np.dtype[Any]:
    """Raises Unfusable for a lazy array of complex numbers, unless the caller says that it takes them."""
    if not isinstance(array, Handle):
        return array.dtype  # type: ignore[no-any-return]
    if array._storage.value.dtype.kind == "c" and not takes_complex:
        raise Unfusable
    return array._storage.value.dtype


def peek(handle: Handle) -> NDArray[Any]:
    """Return the real array, for a caller that neither writes to it nor keeps it."""
    with context.lock:
        return handle._storage.peek(layout_of(handle))


def expose(handle: Handle) -> NDArray[Any]:
    """Return the real array, on the same memory, for any use."""
    with context.lock:
        real = handle._storage.expose(layout_of(handle))
    if not handle._writeable:
        real.flags.writeable = False
    return real


def picked(handle: Handle) -> None:
    """Note that an element or a small part has been read or written."""
    handle._picks += 1
    if handle._picks > limits.MAX_PICKS and not handle._storage.vector().is_lent:
        handle._storage.before_write()  # memory shared with a frame is copied now, not after `_real` is set
        handle._real = expose(handle)


def used_whole(handle: Handle) -> None:
    """Note work on the whole array, which ends a run of `picked` elements."""
    handle._picks, handle._real = 0, None


def is_array(item: Any) -> bool:
    """Return True for a lazy array or a plain ndarray. A subclass has behaviour of its own."""
    return isinstance(item, Handle) or type(item) is np.ndarray


def is_worth_fusing(array: Any) -> bool:
    if not isinstance(array, Handle):
        return type(array) is np.ndarray and array.size >= context.min_elements
    if array._storage.value.vector is None or array._storage.is_remote:
        return True
    return layout_of(array).size >= context.min_elements


def capture(array: Any, can_wait: bool = False, takes_complex: bool = False) -> View:
    """Return an array as an input to pending work.

    A view of memory that other code can write is volatile: whatever reads it is computed before other code
    runs. Outside instrumented code that is at once, so an array of moderate size is copied instead if the
    work `can_wait`. A small array is always copied.
    """
    if is_array(array) and dtype_of(array, takes_complex).kind == "c" and not takes_complex:
        raise Unfusable
    if isinstance(array, Handle):
        storage = array._storage
        used_whole(array)
        if not storage.is_shared:
            storage.value.is_volatile &= storage.value.vector is None
            return View(storage.value, array._layout if storage.value.vector is None else layout_of(array))
        if storage.vector().is_lent:
            value = Value.holding(dataclasses.replace(storage.vector()))
            value.is_volatile = True
            return View(value, layout_of(array))
        if context.is_guarded:
            return _shared_view(storage, layout_of(array))
        array = peek(array)
    if type(array) is not np.ndarray or array.dtype not in TYPE_OF_DTYPE or array.ndim > limits.MAX_RANK:
        raise Unfusable
    if context.is_guarded and array.size >= context.min_elements and (found := shared_storage_over(array)):
        return _shared_view(*found)
    is_copied = array.size < context.min_elements or (can_wait and array.nbytes <= limits.MAX_DROPPED_BYTES)
    found = None if is_copied else storage_over(array)
    if found is None:
        return _copy(array)
    found[0].value.is_volatile = True
    return View(found[0].value, found[1])


def _shared_view(storage: Storage, layout: Layout) -> View:
    storage.value.is_volatile = True
    shared_reads.add(storage)
    return View(storage.value, layout)


def _copy(real: NDArray[Any]) -> View:
    """Return a private copy with the same order of axes, in which a broadcast axis stays broadcast."""
    compact = real[(*(slice(None) if stride else slice(1) for stride in real.strides), ...)]
    layout = dense(compact.shape, sorted(range(real.ndim), key=lambda axis: -abs(real.strides[axis])))
    flat = allocate(compact.size, real.dtype)[:]
    np.ndarray(layout.shape, flat.dtype, flat, 0, [s * flat.itemsize for s in layout.strides])[...] = compact
    value = Value.holding(Vector(flat.dtype, len(flat), flat))
    bits.note_copy(real, value.memory)
    value.is_read = True
    backlog.note_dropped(value)
    return View(value, Layout(0, real.shape, layout.broadcast_strides(real.shape)))


def release(view: View) -> Any:
    """Return new work as the user gets it: lazy if it is large, or else as a plain array or scalar."""
    value, layout = view
    if layout is UNSIZED or value.is_traced or (layout.shape and layout.size >= context.min_elements):
        if context.memory_error_handlers:
            _check_allocation(value)
        if value.is_volatile and not value.is_traced and not context.is_guarded:
            compute_early(value)
        handle = new_handle(Storage(value), layout)
        handle._is_owner, handle._storage.owner_layout = True, layout
        return handle
    real = Storage(value).peek(layout)
    return explainable(real.copy("K") if layout.shape else real[()])


def _check_allocation(value: Value) -> None:
    """Leave to NumPy a result that it could not allocate, so that the script catches NumPy's own error."""
    if value.vector is None and value.nbytes >= limits.MIN_CHECKED_BYTES:
        try:
            np.empty(value.nbytes, np.uint8)  # no page is touched
        except MemoryError:
            raise Unfusable from None


def explainable(result: Any) -> Any:
    """Note that the program that ran last made this result."""
    held = weakref.ref(result) if getattr(result, "ndim", 0) else lambda: result
    context.latest_result = held, context.latest_program
    return result


def program_behind(result: Any) -> Program | None:
    """Return the program that computed a scalar or small array, if it was the latest."""
    held, program = context.latest_result
    return program if held() is result else None


def view_of(handle: Handle, layout: Layout) -> Any:
    """Return another layout on the same storage: lazy if it is large, real if it is small."""
    view = new_handle(handle._storage, layout, handle._writeable)
    if (
        layout.shape
        and layout.size
        and (layout.size >= context.min_elements or handle._storage.stays_remote())
    ):
        return view
    return expose(view)
