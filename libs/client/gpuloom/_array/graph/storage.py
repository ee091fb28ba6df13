"""The memory behind a lazy array and all its views.

A storage keeps the rule that makes laziness invisible: no pending value reads memory that anything is about
to write. Readers are therefore computed before a write in place, and before other code gets a real view.
"""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

from numpy.typing import NDArray

from gpuloom._array.graph import limits
from gpuloom._array.graph.backlog import backlog
from gpuloom._array.graph.buffers.ownership import has_other_holders, owns_memory, root_of
from gpuloom._array.graph.buffers.shared_reads import drop_device_copies, shared_reads
from gpuloom._array.graph.element_types import TYPE_OF_DTYPE
from gpuloom._array.graph.layout import UNSIZED, Layout, dense
from gpuloom._array.graph.recording import conversion
from gpuloom._array.graph.values import Operand, Value, refuse_traced
from gpuloom._runtime.context import context
from gpuloom._runtime.runner import Vector
from gpuloom_compiler import unpatched as np
from gpuloom_compiler.cpu.memory import address_of


class Storage:
    """Holds the current value of an array and its views. A value never changes, so a write may replace it."""

    __slots__ = ("__weakref__", "owner_layout", "pinned", "remote_accesses", "value")

    def __init__(self, value: Value, pinned: bool = False) -> None:
        #: Whether the memory is shared for good, because no array owns it or other code has its address.
        self.pinned = pinned
        #: The layout of the array that NumPy would have made this memory for, if that is known.
        self.owner_layout: Layout | None = None
        self._own(value)

    def replace(self, value: Value) -> None:
        """Overwrite every element at once. Pending readers keep the old value."""
        self.value.disown()
        backlog.note_dropped(self.value)
        self._own(value)

    def _own(self, value: Value) -> None:
        self.value, self.remote_accesses = value, 0
        value.owner = weakref.ref(self, partial(backlog.note_storage_died, weakref.ref(value)))
        backlog.add(self)

    @property
    def is_shared(self) -> bool:
        """Whether other code can write to the memory."""
        vector = self.value.vector
        if self.pinned or vector is None:
            return self.pinned
        if self.value.frozen is not None:
            return False
        return vector.is_lent or (vector.host is not None and has_other_holders(vector.host))

    @property
    def root(self) -> Any:
        """The real array that holds this memory, or None while it is pending or on a device."""
        vector = self.value.vector
        return None if vector is None or vector.host is None else vector.host.base

    @property
    def is_remote(self) -> bool:
        return self.value.vector is not None and self.value.vector.host is None

    def vector(self) -> Vector:
        """Return the elements, computing them if they are pending."""
        if self.value.vector is None:
            backlog.compute([self.value])
        assert self.value.vector is not None
        return self.value.vector

    def stays_remote(self) -> bool:
        """Return True if one more small access, such as to a grid's edge, should go to the executor."""
        if self.vector().is_lent:
            return True
        self.remote_accesses += 1
        return self.is_remote and self.remote_accesses <= limits.MAX_REMOTE_ACCESSES

    def before_write(self) -> Vector:
        """Compute this value, and all pending work that reads it."""
        value = self.value
        if value.is_traced:
            refuse_traced()
        if value.frozen is not None:
            self.replace(value := _private_copy(self.vector(), value))
        aliases = shared_reads.overlapping(self)
        readers = backlog.readers(value, *aliases) if value.is_read or aliases else []
        if readers or value.vector is None:
            backlog.compute([value, *readers])
        drop_device_copies(aliases)
        value.is_read = False
        value.version += 1
        return self.vector()

    def peek(self, layout: Layout) -> NDArray[Any]:
        """Return a real view for a caller that neither writes to it nor keeps it."""
        flat = self.vector().fetch()
        size = flat.itemsize
        strides = tuple([stride * size for stride in layout.strides])
        root = flat.base
        assert isinstance(root, np.ndarray)
        if (root.shape, root.strides, root.dtype, layout.offset) == (layout.shape, strides, flat.dtype, 0):
            return root.view()
        return np.ndarray(layout.shape, flat.dtype, flat, layout.offset * size, strides)

    def expose(self, layout: Layout) -> NDArray[Any]:
        """Return a real view for any use. Memory that is lent on a GPU comes as a read-only copy."""
        self.hand_out()
        return self.peek(layout)

    def hand_out(self) -> None:
        """Prepare for other code to get this memory on the host, and to write to it."""
        vector = self.before_write()
        if not vector.is_lent:
            vector.fetch()
            vector.resident = None
            _by_root[id(self.root)] = self

    def move_to_own_array(self) -> None:
        """Give a private result an array that owns its memory, as NumPy's own result would have."""
        layout, vector = self.owner_layout, self.before_write()
        if layout is not None and not self.is_shared:
            old = self.peek(layout if layout is not UNSIZED else dense((len(vector),)))
            root = self.root
            is_alike = root.flags.c_contiguous and old.flags.c_contiguous and root.size == old.size
            if root.flags.owndata and is_alike:
                root.resize(old.shape, refcheck=False)  # of the same size, so the memory stays where it is
            if not (root.flags.owndata and (root.shape, root.strides) == (old.shape, old.strides)):
                vector.host = old.copy("K").ravel("K")[:]

    def layout_of(self, real: NDArray[Any]) -> Layout | None:
        """Return where a real array lies in this storage, or None if it lies elsewhere."""
        vector = self.value.vector
        if vector is None or vector.host is None or real.dtype != vector.dtype:
            return None
        if root_of(real) is not vector.host.base:
            return None
        places = (address_of(real) - address_of(vector.host), *real.strides)
        if any(place % real.itemsize for place in places):
            return None
        offset, *strides = (place // real.itemsize for place in places)
        return Layout(offset, real.shape, tuple(strides))


def _private_copy(vector: Vector, value: Value) -> Value:
    """Return a writable copy of a value that a frame relies on. One on a device is copied there."""
    if vector.host is not None:
        return Value.holding(Vector(vector.dtype, len(vector), vector.host.copy()[:]))
    op = conversion(TYPE_OF_DTYPE[vector.dtype])
    return Value.pending(op, (len(vector),), [Operand(value, 0, (1,))])


def storage_over(real: NDArray[Any]) -> tuple[Storage, Layout] | None:
    """Return a new storage on a real array's own memory, if the engine can address it."""
    root = root_of(real)
    if real.dtype not in TYPE_OF_DTYPE or real.dtype.metadata or real.ndim > limits.MAX_RANK:
        return None
    if type(root) is not np.ndarray or not (root.flags.forc and real.flags.aligned):
        return None
    is_part = root.dtype.kind == "c" and root.dtype in TYPE_OF_DTYPE and root.real.dtype == real.dtype
    if root.dtype != real.dtype and not is_part:
        return None
    warns_on_write = real.flags.num < 0  # as a result of `broadcast_arrays` does, even when asked if it can
    if warns_on_write or (real.flags.writeable and not root.flags.writeable):
        return None
    flat = root.ravel("K").view(real.dtype)
    storage = Storage(Value.holding(Vector(flat.dtype, len(flat), flat)), not owns_memory(root))
    layout = storage.layout_of(real)
    return None if layout is None else (storage, layout)


def shared_storage_over(real: NDArray[Any]) -> tuple[Storage, Layout] | None:
    """As `storage_over`, but every call for one block of memory returns the same storage while that lives."""
    root = root_of(real)
    storage = _by_root.get(id(root))
    is_current = storage is not None and storage.root is root and storage.value.nbytes == root.nbytes
    if storage is not None and is_current and (layout := storage.layout_of(real)) is not None:
        return storage, layout
    if (found := storage_over(real)) is not None:
        _by_root[id(root)] = found[0]
        if real is root:
            found[0].owner_layout = found[1]
    return found


def has_storage(root: NDArray[Any]) -> bool:
    """Return True if a lazy array or pending work may be on this array's memory."""
    return id(root) in _by_root


#: The storage of each block of memory that other code has seen, by the id of the array that holds it.
_by_root: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
context.check_python()
