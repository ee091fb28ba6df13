"""Runs a plan on a device: host steps, bounds checks, outputs and launches."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir.check import check_arguments
from gpuloom_compiler.ir.errors import IRError
from gpuloom_compiler.ir.ops import MAX_AXES, Op
from gpuloom_compiler.ir.types import SCALAR_OF_DTYPE, Appender, Vec
from gpuloom_compiler.lowering.kernel import Kernel, Loop, Sink, Step, Stream
from gpuloom_compiler.lowering.plan import HostStep, Iteration, Launch, Plan, VectorStep, held
from gpuloom_compiler.runtime.banding import bands_for, launch_banded
from gpuloom_compiler.runtime.device import Call, Device, HostDevice
from gpuloom_compiler.runtime.errors import Cancelled
from gpuloom_compiler.runtime.geometry import Geometry, measure, row_major
from gpuloom_compiler.runtime.hash_aggregate import launch_with_tables
from gpuloom_compiler.runtime.tiling import launch_tiled


@dataclass(frozen=True, slots=True)
class Target:
    """The strided part of a flat array that takes the first output. Units are elements."""

    array: Any
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(slots=True)
class Execution:
    #: A buffer or a NumPy scalar for each output; None for the one that went to a target.
    values: list[Any] = field(default_factory=list)
    #: For each of the plan's launches, over all its runs, and then for each sort, scan and index.
    kernel_us: list[float] = field(default_factory=list)
    compile_us: float = 0.0


def execute(
    plan: Plan,
    args: Sequence[Any],
    device: Device,
    into: Target | None = None,
    cancelled: Callable[[], bool] | None = None,
    spare: list[Any] | None = None,
) -> Execution:
    """Run a plan. Every output is computed from the arguments as they were, whatever `into` overlaps.

    `spare` lists arguments that the caller no longer needs. Results may be stored in them, and those that
    have been overwritten are removed from the list, so that the caller can tell after an error.

    Raises IRError for arguments that do not suit the program, MemoryError, and Cancelled.
    """
    check_arguments(plan.program, args)
    if into is not None:
        _check_target(plan, into)
    run = _Run(plan, plan.slots(args), device, into, cancelled, spare if spare and not into else [])
    run.take_steps()
    return run.finish(args)


def execute_map(
    plan: Plan, args: Sequence[Any], device: Device, targets: Sequence[Target]
) -> Execution | None:
    """Run a plan of one map, with each output going to its target. Return None for any other plan.

    A target may overlap an argument only where each iteration writes the elements that it alone reads.
    """
    check_arguments(plan.program, args)
    if len(plan.launches) != 1 or sorted(plan.launches[0].results) != sorted(plan.outputs):
        return None
    run = _Run(
        plan, plan.slots(args), device, None, None, places=dict(zip(plan.outputs, targets, strict=True))
    )
    run.take_steps()
    return run.execution


def _check_target(plan: Plan, into: Target) -> None:
    wanted = plan.program.outputs[0].type
    if not isinstance(wanted, Vec) or wanted.elem.dtype != into.array.dtype:
        raise IRError(f"the first output is {wanted}, but its destination holds {into.array.dtype}")
    if not 0 < len(into.shape) == len(into.strides) <= MAX_AXES:
        raise IRError(f"a destination needs 1 to {MAX_AXES} extents, and a stride for each")
    if isinstance(into.array, np.ndarray) and not into.array.flags.writeable:
        raise IRError("the destination is read-only")


def _check_bounds(geometry: Geometry, buffers: Sequence[Any], offsets: Sequence[int]) -> None:
    for reach, buffer, offset in zip(geometry.reach, buffers, offsets, strict=True):
        if reach and buffer is not None and not -reach[0] <= offset < len(buffer) - reach[1]:
            first, last = offset + reach[0], offset + reach[1]
            raise IRError(f"an iterator reaches elements {first} to {last} of a vector of {len(buffer)}")


@dataclass(slots=True)
class _Run:
    plan: Plan
    slots: list[Any]
    device: Device
    into: Target | None
    cancelled: Callable[[], bool] | None
    spare: list[Any] = field(default_factory=list)
    #: The targets of outputs, by their slots, that the caller knows can be written directly.
    places: dict[int, Target] = field(default_factory=dict)
    execution: Execution = field(default_factory=Execution)
    written: bool = False
    vector_us: list[float] = field(default_factory=list)

    def take_steps(self) -> None:
        slots = self.slots
        for step, freed in self.plan.steps:
            if isinstance(step, HostStep):
                slots[step.result] = step.evaluate(slots)
            elif isinstance(step, Launch):
                self.launch(step)
            elif isinstance(step, VectorStep):
                self.work_on_vectors(step)
            else:
                self.iterate(step)
            for slot in freed:
                slots[slot] = None

    def work_on_vectors(self, step: VectorStep) -> None:
        started = time.perf_counter()
        with self.device.arrays() as arrays:
            values = step.function(arrays, *[self.slots[slot] for slot in step.inputs])
        for slot, value in zip(step.results, values, strict=True):
            self.slots[slot] = value
        self.vector_us.append((time.perf_counter() - started) * 1e6)

    def iterate(self, step: Iteration) -> None:
        limit, *args = [self.slots[slot] for slot in step.inputs]
        body, size = step.body, len(step.body.outputs) - 1
        runs, more, kernel_us, vector_us = 0, True, np.zeros(len(body.launches)), 0.0
        while more and runs < limit:
            if self.cancelled is not None and self.cancelled():
                raise Cancelled("the run was cancelled")
            run = _Run(body, body.slots(args), self.device, None, self.cancelled)
            run.take_steps()
            more, *args[:size] = [run.slots[slot] for slot in body.outputs]
            runs += 1
            kernel_us += run.execution.kernel_us
            vector_us += sum(run.vector_us)
            self.execution.compile_us += run.execution.compile_us
        self.slots[step.result] = (*args[:size], runs)
        self.execution.kernel_us += kernel_us.tolist()
        self.vector_us += [vector_us] if vector_us else []

    def launch(self, launch: Launch) -> None:
        slots, kernel = self.slots, launch.kernel
        extents = tuple([tuple([slots[slot] for slot in loop]) for loop in launch.extents])
        buffers = [None if read.vector is None else slots[read.vector] for read in launch.reads]
        offsets = [slots[read.offset] for read in launch.reads]
        strides = [tuple([slots[slot] for slot in read.strides]) for read in launch.reads]
        sinks = list(zip(kernel.root.sinks, launch.results, strict=False))
        dense = [(sink, slot) for sink, slot in sinks if sink.is_dense]
        targets = dict(self.places)
        into = self.into if launch is self.plan.steps[-1][0] else None
        if into and self.can_write_directly(into, launch, extents[0], buffers, offsets, strides):
            targets = {slot: into for _, slot in dense if slot == self.plan.outputs[0]}
            self.written = bool(targets)
        elif into and self.write_in_bands(into, launch, extents, buffers, offsets, strides):
            return
        spare, taken = self.spare_after(launch) if dense else [], []
        for sink, slot in dense if spare else ():
            wanted = (math.prod(extents[0]), sink.builder.elem.dtype)
            for at, buffer in enumerate(spare):
                target = Target(buffer, 0, extents[0], row_major(extents[0]))
                fits = (len(buffer), buffer.dtype) == wanted
                if fits and self.can_write_directly(target, launch, extents[0], buffers, offsets, strides):
                    targets[slot], slots[slot] = target, buffer[:]
                    taken.append(id(spare.pop(at)))
                    break
        strides += [targets[slot].strides if slot in targets else row_major(extents[0]) for _, slot in dense]
        geometry = measure(kernel, extents, tuple(strides))
        for sink, slot in dense:
            if slot not in targets:
                slots[slot] = self.device.allocate(geometry.size, sink.builder.elem.dtype)
            buffers.append(targets[slot].array if slot in targets else slots[slot])
            offsets.append(targets[slot].offset if slot in targets else 0)
        _check_bounds(geometry, buffers, offsets)
        scalars = [slots[slot] for slot in launch.scalars]
        scalars = [self.device.address(x) if getattr(x, "ndim", 0) else x for x in scalars]
        call = Call(kernel, launch.counter, geometry, scalars, buffers, offsets, self.cancelled)
        returned = (launch_with_tables if kernel.tables else launch_tiled)(self.device, call)
        self.spare[:] = [buffer for buffer in self.spare if id(buffer) not in taken]
        others = [*(slot for sink, slot in sinks if not sink.is_dense), *launch.results[len(sinks) :]]
        for slot, value in zip(others, returned.values, strict=True):
            slots[slot] = held(value)
        self.execution.kernel_us.append(returned.kernel_us)
        self.execution.compile_us += returned.compile_us

    def write_in_bands(
        self,
        into: Target,
        launch: Launch,
        extents: tuple[tuple[int, ...], ...],
        buffers: Sequence[Any],
        offsets: Sequence[int],
        strides: Sequence[tuple[int, ...]],
    ) -> bool:
        """Run a map that reads its own target at other places, in bands. Return False if it cannot."""
        kernel, array = launch.kernel, into.array
        scalars = [self.slots[slot] for slot in launch.scalars]
        is_map = extents == (into.shape,) and len(kernel.streams) == kernel.reads + 1
        if not (is_map and launch.results == self.plan.outputs and isinstance(self.device, HostDevice)):
            return False
        if any(getattr(each, "ndim", 0) and self.overlaps(each, array) for each in scalars):
            return False
        own = [at for at, buffer in enumerate(buffers) if buffer is not None and self.overlaps(buffer, array)]
        start = self.device.address(array), array.dtype
        if not own or any((self.device.address(buffers[at]), buffers[at].dtype) != start for at in own):
            return False
        geometry = measure(kernel, extents, (*strides, into.strides))
        _check_bounds(geometry, [*buffers, array], [*offsets, into.offset])
        size = array.itemsize
        place = np.ndarray(
            into.shape, array.dtype, array, into.offset * size, [s * size for s in into.strides]
        )
        bands = bands_for(place, [(offsets[at] - into.offset, strides[at]) for at in own])
        if bands is None:
            return False
        scalars = [self.device.address(x) if getattr(x, "ndim", 0) else x for x in scalars]
        call = Call(kernel, None, geometry, scalars, buffers, offsets, self.cancelled)
        returned = launch_banded(self.device, call, strides, place, bands)
        self.execution.kernel_us.append(returned.kernel_us)
        self.execution.compile_us += returned.compile_us
        self.written = True
        return True

    def spare_after(self, launch: Launch) -> list[Any]:
        """Return the spare buffers that no step after this launch reads."""
        if not self.spare:
            return []
        steps = [step for step, _ in self.plan.steps]
        later = steps[next(at for at, step in enumerate(steps) if step is launch) + 1 :]
        needed = [*self.plan.outputs, *(slot for step in later for slot in step.inputs)]
        vectors = [self.slots[slot] for slot in needed if getattr(self.slots[slot], "ndim", 0)]
        return [buffer for buffer in self.spare if not any(self.overlaps(buffer, v) for v in vectors)]

    def can_write_directly(
        self,
        into: Target,
        launch: Launch,
        extents: tuple[int, ...],
        buffers: Sequence[Any],
        offsets: Sequence[int],
        strides: Sequence[tuple[int, ...]],
    ) -> bool:
        """Return True if this launch may store straight into the target, with no read seeing the change."""
        outputs = self.plan.outputs
        if extents != into.shape:
            return False
        if launch.kernel.tables:  # a kernel that fills tables may run twice
            return False
        whole = [self.slots[slot] for slot in launch.scalars if getattr(self.slots[slot], "ndim", 0)]
        if self.plan.iterates or any(self.overlaps(vector, into.array) for vector in whole):
            return False
        # `finish` copies an output that is repeated or an argument, and no allocation may follow the write.
        if len(set(outputs)) < len(outputs) or min(outputs) < len(self.plan.program.params):
            return False
        for stream, buffer, offset, own in zip(
            launch.kernel.streams, buffers, offsets, strides, strict=False
        ):
            if buffer is not None and self.overlaps(buffer, into.array):
                same = (buffer.dtype, offset, own) == (into.array.dtype, into.offset, into.strides)
                in_step = same and self.device.address(buffer) == self.device.address(into.array)
                if not in_step or len(stream.loops) > 1:
                    return False
        return True

    def overlaps(self, first: Any, second: Any) -> bool:
        gap = self.device.address(first) - self.device.address(second)
        return bool(-first.nbytes < gap < second.nbytes)

    def finish(self, args: Sequence[Any]) -> Execution:
        values = self.execution.values
        self.execution.kernel_us += self.vector_us
        taken = set(map(id, args))
        for output, slot in zip(self.plan.program.outputs, self.plan.outputs, strict=True):
            value = self.slots[slot]
            if isinstance(output.type, Vec) and id(value) in taken:  # every output is a buffer of its own
                fresh = self.device.allocate(len(value), value.dtype)
                self.copy(value, Target(fresh, 0, (len(value),), (1,)))
                value = fresh
            taken.add(id(value))
            values.append(np.int64(value) if type(value) is int else value)
        if self.into is not None and not self.written:
            self.copy(values[0], self.into)
            values[0] = None
        return self.execution

    def copy(self, source: Any, into: Target) -> None:
        if len(source) != math.prod(into.shape):
            raise IRError(f"an output of {len(source)} elements does not fit the shape {into.shape}")
        elem = SCALAR_OF_DTYPE[source.dtype]
        root = Loop(0, (Step(0, Op.ITER, elem),), (Sink(Appender(elem), (0,)),))
        kernel = Kernel(root, (), (Stream(elem, (0,)),) * 2)
        geometry = measure(kernel, (into.shape,), (row_major(into.shape), into.strides))
        buffers, offsets = (source, into.array), (0, into.offset)
        _check_bounds(geometry, buffers, offsets)
        returned = self.device.launch(Call(kernel, None, geometry, (), buffers, offsets))
        self.execution.compile_us += returned.compile_us
