"""Grows and shrinks a lease's GPU memory limit with its work, within what the scheduler grants."""

import math
import time

from gpuloom_executor.programs.backends import Resize
from gpuloom_executor.programs.worker_device import WorkerDevice

#: A lease that has done nothing for this long gives back the memory that holds no array.
IDLE_S = 30.0
#: After the scheduler grants less than was asked, it is not asked for as much again for this long.
_REST_AFTER_REFUSAL_S = 1.0
_MIN_HEADROOM_BYTES = 4 << 20


def _headroom(nbytes: int) -> int:
    """Return the margin for kernels' scratch space and pool fragments. It also makes resizes rarer."""
    return nbytes // 8 + _MIN_HEADROOM_BYTES


def _mib(nbytes: int) -> int:
    return -(-nbytes >> 20)


class Allowance:
    """The memory limit of one lease's device. It is not thread-safe."""

    def __init__(self, device: WorkerDevice, resize: Resize) -> None:
        self._device = device
        self._resize = resize
        self._used_at = time.monotonic()
        self._refused_at = -math.inf
        self._refused_bytes = 0

    def make_room(self, more_bytes: int) -> bool:
        """Return whether `more_bytes` fit, after asking the scheduler for a higher limit if need be."""
        device, now = self._device, time.monotonic()
        needed = device.used_bytes + more_bytes
        resting = now - self._refused_at < _REST_AFTER_REFUSAL_S
        worth_asking = not resting or device.limit_bytes < needed < self._refused_bytes
        if needed + _headroom(needed) > device.limit_bytes and worth_asking:
            wanted = needed + 2 * _headroom(needed)
            self._ask(wanted, needed)
            if device.limit_bytes < wanted:
                self._refused_at = now
                self._refused_bytes = needed if needed > device.limit_bytes else wanted
        return needed <= device.limit_bytes

    def grow(self) -> bool:
        """Try to raise the limit for work that outgrew its estimate, and return whether the limit rose."""
        before = self._device.limit_bytes
        self._ask(before + 4 * _headroom(before), 0)
        return self._device.limit_bytes > before

    def note_use(self) -> None:
        self._used_at = time.monotonic()

    def shrink_if_idle(self) -> None:
        device = self._device
        if time.monotonic() - self._used_at >= IDLE_S:
            self.note_use()
            used = device.used_bytes
            if (enough := _mib(used + 2 * _headroom(used)) << 20) < device.limit_bytes:
                device.limit_bytes = enough
                device.trim()  # free the memory before the scheduler promises it to another lease
                self._ask(enough, 0)

    def _ask(self, wanted_bytes: int, least_bytes: int) -> None:
        most = self._device.gpu.memory_bytes
        if least_bytes <= most:
            granted_mib = self._resize(_mib(min(wanted_bytes, most)), _mib(least_bytes))
            if granted_mib is not None:
                self._device.limit_bytes = granted_mib << 20
