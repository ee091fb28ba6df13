"""The indices of an array's tasks, and how far the array has come."""

from dataclasses import dataclass
from itertools import chain

from gpuloom_rpc.errors import InvalidArgumentError

MAX_TASKS = 1_000_000


@dataclass(frozen=True, slots=True)
class ArraySpec:
    #: The first index, the last and the step of each range.
    ranges: tuple[tuple[int, int, int], ...]
    #: Zero means no limit.
    max_running: int = 0

    def __len__(self) -> int:
        return sum(map(len, self._ranges()))

    def __bool__(self) -> bool:
        return True

    def check(self) -> None:
        if not self.ranges:
            raise InvalidArgumentError("the array has no index")
        for first, last, _ in self.ranges:
            if last < first:
                raise InvalidArgumentError(f"the array's range {first}-{last} ends before it starts")
        if len(self) > MAX_TASKS:
            raise InvalidArgumentError(f"the array has {len(self):,} tasks; the limit is {MAX_TASKS:,}")
        if len(self.ranges) > 1 and len(set(chain.from_iterable(self._ranges()))) < len(self):
            raise InvalidArgumentError("the array's ranges overlap; give each index once")

    def indices(self, start: int, count: int) -> list[int]:
        """Return up to `count` indices, from position `start` in the order that they were given."""
        found: list[int] = []
        for indices in self._ranges():
            found += indices[start : start + count - len(found)]
            start = max(0, start - len(indices))
        return found

    def position(self, index: int) -> int | None:
        before = 0
        for indices in self._ranges():
            if index in indices:
                return before + indices.index(index)
            before += len(indices)
        return None

    def _ranges(self) -> list[range]:
        return [range(first, last + 1, step) for first, last, step in self.ranges]


@dataclass(frozen=True, slots=True)
class ArrayProgress:
    """Tasks become jobs of their own only as their turns come, so a large array costs one row."""

    #: The tasks before this position have been made.
    next_position: int = 0
    #: The indices of later tasks that were cancelled before their turns.
    cancelled_early: tuple[int, ...] = ()
    queued: int = 0
    running: int = 0
    succeeded: int = 0
    unsuccessful: int = 0
    #: Whether the array was cancelled with force.
    is_forced: bool = False


def task_id(array_id: str, index: int) -> str:
    return f"{array_id}_{index}"


def split_task_id(job_id: str) -> tuple[str, int] | None:
    """Return the array and the index that a task's id names, or None for any other id."""
    array_id, _, digits = job_id.rpartition("_")
    is_index = digits.isascii() and digits.isdigit() and task_id(array_id, int(digits)) == job_id
    return (array_id, int(digits)) if is_index else None
