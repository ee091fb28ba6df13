"""A workload through gpuloom's public API."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import erf

import gpuloom
import gpuloom.numpy as gnp
from benchmarks.workloads import Library, Workload

NUMPY = Library(np, erf)
GPULOOM = Library(gnp, erf)


def owned(inputs: Sequence[Any]) -> list[Any]:
    return [gnp.array(array) for array in inputs]


def borrowed(inputs: Sequence[Any]) -> list[Any]:
    """The caller keeps the real arrays and may write to them, so no work on them can wait."""
    return [gnp.asarray(array) for array in inputs]


def evaluation(workload: Workload, arrays: Sequence[Any]) -> Callable[[], Any]:
    return lambda: gpuloom.evaluate(workload.function(GPULOOM, *arrays))[0]
