"""Each workload as a user of CuPy, `cupy.fuse` or `torch.compile` would write it."""

import importlib.util
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cupy
from cupyx.scipy.special import erf

from benchmarks import workloads
from benchmarks.workloads import Library, Workload

_CUPY = Library(cupy, erf)


def finished(run: Callable[[], Any]) -> Callable[[], Any]:
    def wait() -> Any:
        result = run()
        cupy.cuda.runtime.deviceSynchronize()
        return result

    return wait


def to_host(result: Any) -> Any:
    return result.get() if isinstance(result, cupy.ndarray) else result.cpu().numpy()


def release_memory() -> None:
    cupy.get_default_memory_pool().free_all_blocks()


def copying(nbytes: int) -> Callable[[], Any]:
    """Reads and writes this many bytes each."""
    source, target = cupy.ones(nbytes, cupy.uint8), cupy.empty(nbytes, cupy.uint8)
    return finished(partial(target.data.copy_from_device, source.data, nbytes))


def _unfused(workload: Workload, inputs: Sequence[Any]) -> Callable[[], Any]:
    return partial(workload.function, _CUPY, *map(cupy.asarray, inputs))


def _fused(workload: Workload, inputs: Sequence[Any]) -> Callable[[], Any]:
    """`cupy.fuse` takes no masks, slices or `keepdims`, so those stay outside it."""
    arrays = [cupy.asarray(array) for array in inputs]
    if workload.function is workloads.stencil:
        [u] = arrays
        views = (u[1:-1, 1:-1], u[:-2, 1:-1], u[2:, 1:-1], u[1:-1, :-2], u[1:-1, 2:])
        return partial(
            cupy.fuse(kernel_name="stencil")(lambda c, n, s, w, e: 0.2 * (c + n + s + w + e)), *views
        )
    if workload.function is workloads.softmax:
        shifted = cupy.fuse(kernel_name="shifted")(lambda x, top: cupy.exp(x - top))

        def softmax(x: Any) -> Any:
            weights = shifted(x, x.max(axis=1, keepdims=True))
            return weights / weights.sum(axis=1, keepdims=True)

        return partial(softmax, *arrays)
    function = workloads.q6_without_masks if workload.function is workloads.q6 else workload.function
    return partial(cupy.fuse(kernel_name=function.__name__)(lambda *args: function(_CUPY, *args)), *arrays)


def _compiled(workload: Workload, inputs: Sequence[Any]) -> Callable[[], Any]:
    import torch

    special = {workloads.q6: workloads.q6_without_masks, workloads.softmax: lambda _, x: torch.softmax(x, 1)}
    function, library = special.get(workload.function, workload.function), Library(torch, torch.erf)
    torch.compiler.reset()
    compiled = torch.compile(lambda *args: function(library, *args), dynamic=False)
    return partial(compiled, *(torch.from_numpy(array).cuda() for array in inputs))


PEERS = {"CuPy": _unfused, "cupy.fuse": _fused}
if importlib.util.find_spec("torch") is not None:
    PEERS["torch.compile"] = _compiled
