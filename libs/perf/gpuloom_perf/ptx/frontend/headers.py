"""Classifies #include names, and finds CUDA's own headers, which NVRTC can read but does not look for."""

import os
import re
import shutil
import sys
from pathlib import Path

from gpuloom_perf import nvrtc
from gpuloom_perf.ptx.frontend import header_cache

_DEVICE_HEADER = re.compile(
    r"(cuda_(fp\d+|bf16|tf32|pipeline\w*|awbarrier\w*)|mma|cuComplex|math_constants|cooperative_groups(/\w+)?)\.h"
    r"|cuda/.*|cub/(block|warp|thread)/.*"
)
_BUNDLED_SINCE = (13, 3)


def is_device_header(name: str) -> bool:
    return bool(_DEVICE_HEADER.fullmatch(name))


def is_host_header(name: str) -> bool:
    """Return True for a toolkit header that NVRTC has built in or cannot read, even if -I leads to it."""
    pattern = (
        r"(cuda|cudaTypedefs|cuda_(runtime|profiler|device_runtime|texture)\w*|(device|vector|driver|texture)_\w+"
        r"|(builtin|library)_types|math_functions|sm_\d+_\w+|cu(blas|fft|rand|sparse|solver|dnn)\w*)\.h"
        r"|(thrust|cub|torch|ATen|c10|pybind11|nvtx3)/.*"
    )
    return bool(re.fullmatch(pattern, name))


def is_standard(name: str) -> bool:
    """Return True for a standard header of C, C++ or POSIX."""
    stems = r"std\w+|sys/\w+|assert|ctype|errno|fcntl|float|getopt|inttypes|limits|malloc|math|omp|strings?"
    return "." not in name or bool(re.fullmatch(rf"({stems}|time|unistd|pthread|memory|bits/.*)\.h", name))


def header_options() -> list[str]:
    """Return the options that find CUDA's headers: NVRTC's own if it has them, or a wheel's or toolkit's."""
    version = nvrtc.version()
    if version >= _BUNDLED_SINCE and (option := header_cache.bundled_option()):
        return [option]
    wheels = [
        Path(entry, "nvidia", name)
        for entry in sys.path
        for name in (f"cu{version[0]}", "cuda_runtime", "cuda_cccl")
    ]
    toolkits = [Path(home) for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))]
    toolkits += [Path(nvcc).resolve().parent.parent] if (nvcc := shutil.which("nvcc")) else []
    roots = [*wheels, *toolkits, Path("/usr/local/cuda")]
    return [
        f"-I{path}" for root in roots for path in (root / "include", root / "include/cccl") if path.is_dir()
    ]
