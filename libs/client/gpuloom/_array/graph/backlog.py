"""The arrays whose values are pending, and the rules for when they can wait no longer.

Pending work keeps its inputs alive after the script has dropped them, where NumPy would hold the result
instead. That costs nothing if the result can later be computed in the dropped buffer. Other dropped buffers
are freed by computing their readers, but only when something is about to allocate, so that a chain such as
`(fresh() * fresh()).sum()` stays fused and work that dies first is never done.
"""

import itertools
import sys
import weakref
from collections.abc import Iterable
from types import FrameType

from gpuloom._array.graph import limits
from gpuloom._array.graph.buffers.reuse import heirs, is_dropped
from gpuloom._array.graph.buffers.shared_reads import Owner, shared_reads
from gpuloom._array.graph.evaluation import compute
from gpuloom._array.graph.values import Value, behind, pending_behind
from gpuloom._compat import cpython
from gpuloom._runtime.context import context
from gpuloom_compiler.cpu import memory


class Backlog:
    """The storages whose values are pending, oldest first. It keeps their number and their inputs bounded."""

    _is_closing = staticmethod(sys.is_finalizing)

    def __init__(self) -> None:
        self._storages: weakref.WeakKeyDictionary[Owner, None] = weakref.WeakKeyDictionary()
        #: Large arrays with too many operations behind them. See `cut_long_chains`.
        self._overdue: weakref.WeakSet[Owner] = weakref.WeakSet()
        #: What the script has dropped since the last count, and the dropped memory that it found.
        self._uncounted_bytes = self._held_bytes = 0

    def add(self, storage: Owner) -> None:
        value = storage.value
        if value.vector is not None or value.is_traced:
            return
        self._storages[storage] = None
        if value.operations > limits.MAX_PENDING_OPERATIONS:  # an upper bound, so count properly
            value.operations = len(pending_behind([value]))
            can_wait = value.nbytes >= limits.MIN_REUSED_BYTES
            if value.operations > limits.MAX_PENDING_OPERATIONS * (2 if can_wait else 1):
                compute([value])
            elif value.operations > limits.MAX_PENDING_OPERATIONS:
                self._overdue.add(storage)
        if len(self._storages) > limits.MAX_PENDING_ARRAYS:
            compute(itertools.islice(self._values(), len(self._storages) // 2))

    def discard(self, storage: Owner) -> None:
        """Let a pending array's inputs be written without computing it first. Nothing may use it later."""
        self._storages.pop(storage, None)
        self._overdue.discard(storage)

    def cut_long_chains(self) -> None:
        """Compute the overdue arrays. This waits for a gap between operations, when inputs can be reused."""
        while self._overdue:
            compute([self._overdue.pop().value])

    def note_dropped(self, value: Value) -> None:
        """Note that no storage has this value any more. The collector may call this between any two lines."""
        if value.is_read if value.vector is not None else self._held_bytes:
            self._uncounted_bytes += value.likely_length * value.dtype.itemsize
            if self._uncounted_bytes > limits.MAX_DROPPED_BYTES // 2:
                _note_spare_memory()

    def note_storage_died(self, held: weakref.ref[Value], _: object) -> None:
        """Code that is not instrumented never says that it will allocate, but its `del` asks for room."""
        if self._is_closing() or (value := held()) is None:  # at shutdown, the module's globals may be gone
            return
        self.note_dropped(value)
        frame = cpython.caller_of() if context.holds_spare_memory else None
        if frame and _is_plain_deletion(frame) and cpython.ends_deletions(frame):
            with context.lock:
                self.release_dropped()
            memory.pool.release_surplus()

    def readers(self, *sources: Value) -> list[Value]:
        """Return the pending values that the script holds and that need any of these."""
        pending = self._values()
        reading = set(sources)
        for value in behind(pending):
            if not reading.isdisjoint(value.sources):
                reading.add(value)
        return [value for value in pending if value in reading]

    def frame_readers(self) -> list[Value]:
        """Return the pending values that the script holds and that need a frame's memory."""
        return self.readers(*[value for value in behind(self._values()) if value.frozen is not None])

    def compute(self, values: Iterable[Value]) -> None:
        """Compute values that the script needs now, without holding more memory than NumPy would."""
        values = [value for value in values if value.vector is None]
        if any(value.likely_length * value.dtype.itemsize >= limits.MIN_REUSED_BYTES for value in values):
            values += self._costly_readers() + self._smaller_co_readers(values)
        compute(values)
        if values and self._held_bytes > limits.MAX_DROPPED_BYTES:  # their heirs may be among these values
            self._uncounted_bytes += self._held_bytes
            _note_spare_memory()

    def release_dropped(self) -> None:
        """Compute the pending work that holds too much dropped memory."""
        compute(self._costly_readers())

    def _costly_readers(self) -> list[Value]:
        if context.reads_shared_memory:
            shared_reads.release_dropped()
        if self._uncounted_bytes <= limits.MAX_DROPPED_BYTES // 2:
            return []
        graph = behind(pending := self._values())
        dropped = set(filter(is_dropped, graph))
        self._uncounted_bytes, self._held_bytes = 0, _bytes(dropped)
        if self._held_bytes <= limits.MAX_DROPPED_BYTES:
            return []
        due: list[Value] = []
        while True:  # a value that is computed now cannot take over a buffer that another still reads
            waiting = [value for value in pending if value not in due]
            graph = behind(waiting)
            held = dropped.intersection(graph)
            excess = held - heirs(graph, waiting, held).keys()
            readers = [value for value in self.readers(*excess) if value not in due]
            if _bytes(excess) <= limits.MAX_DROPPED_BYTES:
                return due
            if _bytes(readers) >= limits.NEGLIGIBLE_INPUT_RATIO * _bytes(excess):
                return due
            due += readers

    def _smaller_co_readers(self, values: list[Value]) -> list[Value]:
        """Return the smaller results, such as masks, that would keep a dropped input from being reused."""
        dropped = [v for v in behind(values) if v.nbytes > limits.MAX_DROPPED_BYTES and is_dropped(v)]
        others = [reader for reader in self.readers(*dropped) if reader not in values] if dropped else []
        return others if _bytes(others) < _bytes(dropped) else []

    def _values(self) -> list[Value]:
        for storage in [storage for storage in self._storages if storage.value.vector is not None]:
            del self._storages[storage]
        return [storage.value for storage in self._storages]


def _bytes(values: Iterable[Value]) -> int:
    return sum(value.nbytes for value in values)


def _note_spare_memory() -> None:
    context.holds_spare_memory = True


def _is_plain_deletion(frame: FrameType) -> bool:
    """Return True if code that is not instrumented is running a `del`, outside gpuloom's own work."""
    is_plain = cpython.HOOKS not in frame.f_globals
    return is_plain and cpython.is_deleting(frame) and not cpython.holds_lock(context.lock)


def _note_idle_blocks() -> None:
    """A block that plain code deletes goes back to the system, since no hook will release it later."""
    _note_spare_memory()
    if _is_plain_deletion(cpython.first_caller_outside("gpuloom")[0]):
        memory.pool.release_surplus()


backlog = Backlog()
memory.pool.on_surplus = _note_idle_blocks


def make_room() -> None:
    """Free what NumPy would not be holding, because NumPy or other code may be about to allocate."""
    if context.holds_spare_memory or context.reads_shared_memory:
        with context.lock:
            backlog.release_dropped()
            context.holds_spare_memory = False
            memory.pool.release_surplus()


def settle() -> None:
    """Compute all pending work on shared memory, because other code is about to run."""
    with context.lock:
        if shared := shared_reads.still_shared():
            backlog.compute(backlog.readers(*shared))
        shared_reads.clear()
