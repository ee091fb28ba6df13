"""Predictions for placement: from the predictor, cached, and from the roofline while it is down."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence

from gpuloom_perf.devices import DeviceSpec
from gpuloom_perf.features import KernelFeatures
from gpuloom_perf.prediction import Prediction, predict_by_roofline
from gpuloom_rpc.errors import GpuloomError

Kernels = tuple[KernelFeatures, ...]
Ask = Callable[[Kernels, Sequence[DeviceSpec]], list[list[Prediction]]]
"""Returns a list for each device, with a prediction for each kernel."""

_FRESH_S = 5.0
_REST_AFTER_FAILURE_S = 5.0
_CACHED_PREDICTIONS = 20_000

log = logging.getLogger(__name__)


class Predictions:
    def __init__(self, ask: Ask | None, clock: Callable[[], float] = time.monotonic) -> None:
        self._ask = ask
        self._clock = clock
        self._lock = threading.Lock()
        self._cache: OrderedDict[tuple[KernelFeatures, DeviceSpec], tuple[float, Prediction]] = OrderedDict()
        self._resting_until: float | None = None

    def get(self, kernels: Kernels, devices: Collection[DeviceSpec]) -> dict[DeviceSpec, list[Prediction]]:
        """A prediction for each kernel on each device. Never fails, but may wait for the predictor."""
        found = {
            device: cached for device in devices if (cached := self._cached(kernels, device)) is not None
        }
        if missing := [device for device in devices if device not in found]:
            answers = self._fetch(kernels, missing) or [
                [predict_by_roofline(kernel, device) for kernel in kernels] for device in missing
            ]
            found.update(zip(missing, answers, strict=True))
        return found

    def _cached(self, kernels: Kernels, device: DeviceSpec) -> list[Prediction] | None:
        now = self._clock()
        with self._lock:
            entries = [self._cache.get((kernel, device)) for kernel in kernels]
        fresh = [entry[1] for entry in entries if entry and now - entry[0] < _FRESH_S]
        return fresh if len(fresh) == len(kernels) else None

    def _fetch(self, kernels: Kernels, devices: list[DeviceSpec]) -> list[list[Prediction]] | None:
        resting_until = self._resting_until
        if self._ask is None or (resting_until is not None and self._clock() < resting_until):
            return None
        try:
            answers = self._ask(kernels, devices)
        except GpuloomError as error:
            if resting_until is None:
                log.warning("placing by the roofline until the predictor answers: %s", error)
            # Otherwise a predictor that hangs would cost every request its timeout.
            self._resting_until = self._clock() + _REST_AFTER_FAILURE_S
            return None
        self._resting_until = None
        now = self._clock()
        with self._lock:
            for device, predictions in zip(devices, answers, strict=True):
                for kernel, prediction in zip(kernels, predictions, strict=True):
                    self._cache[kernel, device] = now, prediction
                    self._cache.move_to_end((kernel, device))
            while len(self._cache) > _CACHED_PREDICTIONS:
                self._cache.popitem(last=False)
        return answers
