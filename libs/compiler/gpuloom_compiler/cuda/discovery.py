"""Finds the GPUs that this process can use, or the reason why there is none."""

import importlib
import importlib.util
import os
import re
import sys
from functools import cache
from typing import TYPE_CHECKING

from gpuloom_compiler.cuda.compiler import architecture_for
from gpuloom_compiler.record import Record
from gpuloom_perf import nvrtc

if TYPE_CHECKING:  # every script that compiles asks this module, and most find no GPU
    from gpuloom_compiler.cuda.driver import Gpu

_DRIVER = "gpuloom_compiler.cuda.cupy_driver"
#: Before this release, a sort that runs out of memory returns wrong results and raises no error.
_OLDEST_CUPY = (14, 1)


class Found(Record):
    gpus: tuple["Gpu", ...] = ()
    #: Why there is no GPU, or why some are left out, and what to do about it.
    reason: str = ""


@cache
def _has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def would_start_cuda() -> bool:
    """Return True if `find_gpus` has yet to import CuPy, which is slow and bars later forks from CUDA."""
    return _DRIVER not in sys.modules and _has_cupy()


@cache
def find_gpus() -> Found:
    if importlib.util.find_spec("cupy") is None:
        return Found(reason="CuPy is not installed; install gpuloom with its `cuda12` or `cuda13` extra")
    try:
        nvrtc.bypass_unusable_cupy_cache()
        driver = importlib.import_module(_DRIVER)
        visible = driver.gpus()
        if visible and (reason := _unsuitable(driver.cupy_version(), driver.newest_cuda())):
            return Found(reason=reason)
        usable = tuple(gpu for gpu in visible if architecture_for(gpu.capability) is not None)
    except Exception as error:  # whatever is wrong with CUDA, the CPU still works
        return Found(reason=_explain(error))
    reasons = [_cannot_compile(gpu) for gpu in visible if gpu not in usable]
    return Found(usable, "; ".join(reasons) if visible else _no_device())


def _unsuitable(cupy_version: str, newest_cuda: int) -> str:
    """Return why the installed libraries must not be used, or an empty string."""
    if tuple(map(int, re.findall(r"\d+", cupy_version)[:2])) < _OLDEST_CUPY:
        return (
            f"CuPy {cupy_version} can sort wrongly when memory is short; upgrade it to "
            f"{_OLDEST_CUPY[0]}.{_OLDEST_CUPY[1]} or newer, as gpuloom's `cuda12` and `cuda13` extras do"
        )
    if (major := nvrtc.version()[0]) > newest_cuda:
        return (
            f"NVRTC {major} is loaded, but the driver runs code only up to CUDA {newest_cuda}; install "
            f"gpuloom's `cuda12` extra and import no library that loads NVRTC {major}, or update the driver"
        )
    return ""


def _cannot_compile(gpu: "Gpu") -> str:
    major, minor = gpu.capability
    too_old = 10 * major + minor < min(nvrtc.architectures())
    advice = "use the `cuda12` extra" if too_old else "install a newer NVRTC, as with the `cuda13` extra"
    return f"NVRTC {nvrtc.version()[0]} cannot compile for the {gpu.name} (sm_{major}{minor}); {advice}"


def _no_device() -> str:
    if (hidden := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA sees no device, with CUDA_VISIBLE_DEVICES={hidden!r}; unset it, or name a GPU there"
    return "the NVIDIA driver sees no GPU; check `nvidia-smi`, and that a container was given its GPUs"


def _explain(error: Exception) -> str:
    text = " ".join(str(error).split())
    if "cudaErrorNoDevice" in text:
        return _no_device()
    if "cudaErrorInsufficientDriver" in text:
        return (
            "the NVIDIA driver is missing, or older than this CuPy's CUDA; install or update it, "
            "or use the `cuda12` extra with an older driver"
        )
    if isinstance(error, ImportError):
        return f"CuPy does not load ({text}); reinstall gpuloom's `cuda12` or `cuda13` extra, and only one"
    return text if isinstance(error, nvrtc.NvrtcError) else f"CUDA failed to start: {text}"


def _after_fork() -> None:
    """Hide the GPUs from a child: CUDA does not survive a fork, and siblings would compete for the card."""
    global find_gpus
    find_gpus = cache(lambda: Found(reason="a forked process computes on the CPU"))


os.register_at_fork(after_in_child=_after_fork)
