"""Keeps Python's garbage collector from walking a large ledger, which stops every thread while it lasts.

Long-lived objects are frozen. The collector then skips them, and they are still freed with their last
reference, as jobs and the queue's entries are in no cycle.
"""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 100_000
_LONGEST_COLLECTION_S = 0.05
_OLDEST_GENERATION = 2


@contextmanager
def collection_paused() -> Iterator[None]:
    """Disable the collector while a ledger is read, and freeze the ledger if it is large."""
    was_enabled, before = gc.isenabled(), gc.get_count()[0]
    gc.disable()
    try:
        yield
        if gc.get_count()[0] - before > _MANY_OBJECTS:
            gc.freeze()
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def short_collections(longest_s: float = _LONGEST_COLLECTION_S) -> Iterator[None]:
    """Freeze the survivors of any full collection that takes longer than this, until the block ends."""
    began_at = 0.0

    def watch(phase: str, details: dict[str, int]) -> None:
        nonlocal began_at
        if details["generation"] != _OLDEST_GENERATION:
            return
        if phase == "start":
            began_at = time.thread_time()
        elif time.thread_time() - began_at > longest_s:
            gc.freeze()

    gc.callbacks.append(watch)
    try:
        yield
    finally:
        gc.callbacks.remove(watch)
        gc.unfreeze()
