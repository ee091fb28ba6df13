"""Compiles a kernel on first use, packs its arguments and runs it over chunks."""

import itertools
import time
from array import array
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gpuloom_engine import partials
from gpuloom_engine.cpu import codegen, jit, workers
from gpuloom_engine.cpu.memory import address_of, allocate
from gpuloom_engine.cpu.schedule import MAX_LANES, Schedule, choose
from gpuloom_engine.device import Call, Returned
from gpuloom_engine.geometry import Geometry
from gpuloom_engine.kernel import Kernel
from gpuloom_engine.words import axis_words, scalar_words, start_words
from gpuloom_ir.types import Merger

#: The innermost iterations in a chunk. Results depend on it, so it never follows the thread count.
CHUNK_ITERATIONS = 1 << 15
MAX_CHUNKS = 1 << 24
#: Kernels kept in memory; the least recently used is unloaded.
MAX_LOADED_KERNELS = 512
#: Operations that repay waking a thread, and operations between two checks for cancellation.
_WORK_PER_THREAD = 1 << 20
_WORK_PER_CALL = 1 << 27
#: An output of this size would have left the cache before anything read it.
_STREAMING_BYTES = 24 << 20


@lru_cache(maxsize=MAX_LOADED_KERNELS)
def compiled(kernel: Kernel, schedule: Schedule, machine: jit.Machine) -> jit.Loaded:
    return jit.load(codegen.generate(kernel, schedule, machine.features), codegen.SYMBOL, machine)


@dataclass(frozen=True)
class _Prepared:
    """All of a launch that its geometry decides."""

    schedule: Schedule
    chunk_size: int
    chunks: int
    chunk_work: int
    large_outputs: bool
    axis_words: list[int]


@lru_cache(maxsize=1024)
def _prepare(kernel: Kernel, geometry: Geometry, vector_bytes: int, chunk_size: int | None) -> _Prepared:
    schedule = choose(kernel, geometry, vector_bytes)
    if chunk_size is None:
        grain = MAX_LANES if 0 in schedule.vectorised else 1
        wanted = max(CHUNK_ITERATIONS // geometry.weight, geometry.size // MAX_CHUNKS, 1)
        chunk_size = -(-wanted // grain) * grain
    steps = 1 + sum(len(loop.body) + 8 * loop.transcendentals for loop in kernel.loops)
    written = geometry.size * sum(
        stream.elem.bits // 8 for stream in kernel.streams[kernel.reads :] if stream.elem
    )
    return _Prepared(
        schedule,
        chunk_size,
        -(-geometry.size // chunk_size),
        chunk_size * geometry.weight * steps,
        written >= _STREAMING_BYTES,
        axis_words(kernel, geometry),
    )


def launch(call: Call, machine: jit.Machine, threads: int) -> Returned:
    run = _Run(call, machine, threads)
    prepared = _prepare(call.kernel, call.geometry, machine.vector_bytes, None)
    counts = iter(run.count(prepared) if call.counter is not None else ())
    sinks = []
    for sink in call.kernel.root.sinks:
        if isinstance(sink.builder, Merger):
            sinks.append([np.empty(prepared.chunks, t.dtype) for t in partials.state_types(sink.builder)])
        elif not sink.is_dense:
            bounds = np.concatenate([[0], np.cumsum(next(counts))])
            sinks.append([allocate(int(bounds[-1]), sink.builder.elem.dtype), bounds])
    run.run(call.kernel, prepared, list(itertools.chain.from_iterable(sinks)))
    builders = [sink.builder for sink in call.kernel.root.sinks if not sink.is_dense]
    values = [
        partials.finish(builder, arrays) if isinstance(builder, Merger) else arrays[0]
        for builder, arrays in zip(builders, sinks, strict=True)
    ]
    return Returned(values, run.kernel_us, run.compile_us)


@dataclass(slots=True)
class _Run:
    call: Call
    machine: jit.Machine
    threads: int
    kernel_us: float = 0.0
    compile_us: float = 0.0

    def count(self, main: _Prepared) -> list[Any]:
        """For each filter, how many elements each chunk keeps."""
        counter = self.call.counter
        assert counter is not None
        counts = [np.empty(main.chunks, np.int64) for _ in counter.root.sinks]
        self.run(
            counter, _prepare(counter, self.call.geometry, self.machine.vector_bytes, main.chunk_size), counts
        )
        return counts

    def run(self, kernel: Kernel, prepared: _Prepared, sink_arrays: list[Any]) -> None:
        if not prepared.chunks:
            return
        call, started = self.call, time.perf_counter()
        misses = compiled.cache_info().misses
        code = compiled(kernel, prepared.schedule, self.machine)
        if compiled.cache_info().misses != misses:
            self.compile_us += (time.perf_counter() - started) * 1e6
            started = time.perf_counter()
        starts = start_words(kernel, call, address_of)
        # A line that the kernel has just read is already in the cache.
        streaming = prepared.large_outputs and set(starts[kernel.reads :]).isdisjoint(starts[: kernel.reads])
        threads = max(
            1, min(self.threads, prepared.chunks, prepared.chunks * prepared.chunk_work // _WORK_PER_THREAD)
        )
        header = [0, prepared.chunks, prepared.chunk_size, call.geometry.size, 2 * threads, streaming]
        tail = [*scalar_words(call), *map(address_of, sink_arrays)]
        words = array("Q", header + prepared.axis_words + starts + tail)
        budget = max(1, _WORK_PER_CALL // prepared.chunk_work)
        workers.share(partial(code.call, words.buffer_info()[0], budget), threads, call.cancelled)
        self.kernel_us += (time.perf_counter() - started) * 1e6
