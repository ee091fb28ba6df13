"""Runs programs in this process."""

from collections.abc import Sequence

import numpy as np

from gpuloom._runner import Argument, Destination, Outcome, Vector
from gpuloom_engine.cpu.device import shared_device
from gpuloom_engine.execute import Target, execute
from gpuloom_engine.plan import prepare
from gpuloom_ir.nodes import Program


class LocalRunner:
    def run(self, program: Program, args: Sequence[Argument], into: Destination | None = None) -> Outcome:
        arrays = [arg.fetch() if isinstance(arg, Vector) else arg for arg in args]
        target = None
        if into is not None:
            target = Target(into.vector.fetch(), into.offset, into.shape, into.strides)
            into.vector.resident = None
        done = execute(prepare(program), arrays, shared_device(), target)
        values = [Vector(v.dtype, len(v), v) if isinstance(v, np.ndarray) else v for v in done.values]
        return Outcome(values, len(done.kernel_us), "cpu (in process)", sum(done.kernel_us), done.compile_us)
