"""A time forest in ONNX form. It predicts log(measured time / roofline time).

Training and serving share this one definition of its inputs.
"""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloom_perf.devices import DeviceSpec
from gpuloom_perf.features import FEATURE_NAMES, KernelFeatures
from gpuloom_perf.prediction import Prediction
from gpuloom_perf.roofline import Terms, roofline_terms, roofline_us

STORE_KIND = "time-forest"
FORMAT = 1
"""Raise it whenever the inputs or the roofline change: older forests are then refused and refitted."""
INPUT_NAME = "inputs"

_LAUNCH = ("blocks", "threads_per_block", "shared_bytes")
_PER_THREAD = tuple(name for name in FEATURE_NAMES if name not in _LAUNCH)
_DEVICE = ("compute_units", "clock_mhz", "fp32_gflops", "memory_gbps")
INPUT_WIDTH = len(FEATURE_NAMES) + len(_DEVICE) + 2 + len(Terms._fields)
_MAX_LOG_RATIO = 50.0


class BadForestError(ValueError):
    """The bytes or their details are not a forest that this version can serve."""


def forest_inputs(launches: Sequence[tuple[KernelFeatures, DeviceSpec]]) -> NDArray[np.float32]:
    """A row for each launch. Sizes are logarithms, because extra trees draw their thresholds uniformly."""
    rows = []
    for kernel, device in launches:
        threads = max(kernel.blocks, 1.0) * max(kernel.threads_per_block, 1.0)
        total_us = roofline_us(kernel, device)
        sizes = [
            *(getattr(kernel, name) for name in _LAUNCH),
            *(getattr(kernel, name) / threads for name in _PER_THREAD),
            *(getattr(device, name) for name in _DEVICE),
            kernel.global_read_bytes + kernel.global_write_bytes,
            total_us,
        ]
        rows.append([*map(math.log1p, sizes), *(term / total_us for term in roofline_terms(kernel, device))])
    return np.array(rows, dtype=np.float32).reshape(-1, INPUT_WIDTH)


def forest_details(held_out_errors: NDArray[np.float64]) -> dict[str, Any]:
    """What must be stored beside a forest, given its log(measured / predicted) on held-out samples."""
    low, high = np.quantile(held_out_errors, [0.1, 0.9])
    return {"format": FORMAT, "log_interval": [min(float(low), 0.0), max(float(high), 0.0)]}


class Forest:
    """Safe to use from several threads."""

    def __init__(self, onnx: bytes, details: Mapping[str, Any], version: int = 0) -> None:
        """Raises BadForestError unless the forest loads and answers a trial row."""
        self.version = version
        self.details = details
        try:
            if details["format"] != FORMAT:
                raise BadForestError(f"it has format {details['format']}, and this gpuloom reads {FORMAT}")
            self._low, self._high = (math.exp(bound) for bound in details["log_interval"])
            self._session = _open_session(onnx)
            self.log_ratios(np.zeros((1, INPUT_WIDTH), dtype=np.float32))
        except BadForestError:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise BadForestError(f"it does not load: {type(error).__name__}: {error}") from error

    def log_ratios(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        [output] = self._session.run(None, {INPUT_NAME: inputs})
        ratios = np.asarray(output, dtype=np.float64).ravel()
        if len(ratios) != len(inputs) or not np.all(np.abs(ratios) < _MAX_LOG_RATIO):
            raise BadForestError("it does not give one plausible number for each row")
        return ratios

    def predict(self, kernels: Sequence[KernelFeatures], device: DeviceSpec) -> list[Prediction]:
        if not kernels:
            return []
        ratios = self.log_ratios(forest_inputs([(kernel, device) for kernel in kernels]))
        times = [roofline_us(k, device) * math.exp(ratio) for k, ratio in zip(kernels, ratios, strict=True)]
        return [
            Prediction(t, "measurements", t * self._low, t * self._high, model_version=self.version)
            for t in times
        ]


def _open_session(onnx: bytes) -> Any:
    # Its official builds report usage to Microsoft unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime  # slow to load, and not needed until a device has a forest

    options = onnxruntime.SessionOptions()
    # Its pools would spin on the cores that kernels need, and a row takes microseconds.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures are raised, so need not be printed too
    return onnxruntime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])
