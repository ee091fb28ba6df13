import itertools
import math
import platform

import numpy as np
import pytest
from hypothesis import given, settings

from gpuloom_compiler.cpu import codegen, jit
from gpuloom_compiler.cpu.device import CpuDevice
from gpuloom_compiler.cpu.launch import _prepare
from gpuloom_compiler.ir import build as ir
from gpuloom_compiler.ir.errors import IRError
from gpuloom_compiler.ir.interpreter import interpret
from gpuloom_compiler.ir.nodes import Program
from gpuloom_compiler.ir.ops import SIGNATURES, TRANSCENDENTAL, Op
from gpuloom_compiler.ir.types import Fold, Scalar, Vec
from gpuloom_compiler.lowering.plan import MAX_STEPS, prepare
from gpuloom_compiler.runtime.errors import Cancelled
from gpuloom_compiler.runtime.execute import Target, execute
from tests.support.arrays import awkward_values
from tests.support.ir_programs import assert_same_outputs, programs

F64 = Scalar.F64
PARAMS = (Vec(F64), Scalar.I64, Scalar.I64, Scalar.I64)
a, n, offset, stride = (ir.param(at, type_) for at, type_ in enumerate(PARAMS))
x = ir.element(a, [stride], offset)
DOUBLE = prepare(Program(PARAMS, (ir.collect([n], ir.apply(Op.ADD, x, x)),)))
CPU = CpuDevice(threads=2)


def device_for(cpu):
    """This machine, or an older one of its family."""
    if cpu == "host":
        return CPU
    flags = {"haswell": "+avx,+avx2,+fma", "x86-64": ""}[cpu]
    if platform.machine() != "x86_64" or "avx2" not in jit.host().features:
        pytest.skip("needs an x86 CPU with AVX2")
    return CpuDevice(2, jit.Machine(jit.host().triple, cpu, flags))


@pytest.mark.parametrize(
    ("cpu", "examples"),
    [("host", 50), pytest.param("host", 150, marks=pytest.mark.slow), ("haswell", 30), ("x86-64", 30)],
)
def test_kernels_compute_what_the_interpreter_does(cpu, examples):
    device = device_for(cpu)

    @settings(max_examples=examples)
    @given(programs())
    def agree(case):
        program, args = case
        assert_same_outputs(execute(prepare(program), args, device).values, interpret(program, args))

    agree()


@pytest.mark.parametrize("type_", Scalar, ids=str)
def test_every_exact_operation_and_cast_on_awkward_values(type_):
    left, right = (grid.ravel() for grid in np.meshgrid(*[awkward_values(type_.dtype)] * 2))
    first, second = (ir.param(at, Vec(type_)) for at in range(2))
    operands = (ir.element(first), ir.element(second))
    ops = [op for op, (_, kinds) in SIGNATURES.items() if type_.kind in kinds and op not in TRANSCENDENTAL]
    values = [ir.apply(op, *operands[: SIGNATURES[op][0]]) for op in sorted(ops)]
    if type_.kind == "f":
        values += [ir.apply(Op.FMA, *operands, last) for last in (*operands, ir.apply(Op.MUL, *operands))]
        values.append(ir.apply(Op.FMA, *operands, ir.apply(Op.NEG, ir.apply(Op.MUL, *operands))))
    values += [ir.cast(operands[0], target) for target in Scalar]
    program = Program((first.type,) * 2, tuple(ir.collect([ir.length(first)], value) for value in values))
    assert_same_outputs(
        execute(prepare(program), [left, right], CPU).values, interpret(program, [left, right])
    )


@settings(max_examples=15)
@given(programs())
def test_kernels_compile_for_arm(case):
    arm = jit.Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")

    class AlsoForArm(CpuDevice):
        def launch(self, call):
            prepared = _prepare(call.kernel, call.geometry, arm.vector_bytes, None, tuple(call.entries))
            text = codegen.generate(call.kernel, prepared.schedule, arm.features)
            assert arm.object_code(text)[18] == 183  # ELF's number for AArch64
            return super().launch(call)

    execute(prepare(case[0]), case[1], AlsoForArm())


@pytest.mark.parametrize("length", [0, 1, 63, 64, 65, 16_385, 32_768, 32_769, 300_001])
def test_tails_and_chunk_boundaries(length):
    data = np.random.default_rng(length).integers(-9, 9, length).astype(float)
    kept = ir.collect([n], x, ir.apply(Op.LT, x, ir.const(0, F64)))
    outputs = (ir.collect([n], ir.apply(Op.NEG, x)), kept, ir.reduce([n], Fold.ADD, x))
    done = execute(prepare(Program(PARAMS, outputs)), [data, length, 0, 1], CPU)
    assert_same_outputs(done.values, [-data, data[data < 0], data.sum()])


def test_a_sum_is_nearly_exact_whatever_the_threads():
    rng = np.random.default_rng(0)
    data = rng.normal(size=2_000_003) * 10 ** rng.uniform(-6, 6, 2_000_003)
    plan = prepare(Program(PARAMS, (ir.reduce([n], Fold.ADD, x),)))
    sums = {execute(plan, [data, len(data), 0, 1], CpuDevice(threads)).values[0] for threads in (1, 2, 5)}
    assert sums == {math.fsum(data)}


@pytest.mark.parametrize("start", [0, 1, 5])
def test_outputs_that_bypass_the_cache_are_complete(start):
    data = np.arange(3_300_000.0)
    out = np.full(len(data) + 9, -1.0)
    execute(DOUBLE, [data, len(data), 0, 1], CPU, Target(out, start, data.shape, (1,)))
    assert np.array_equal(out, np.concatenate([[-1] * start, 2 * data, [-1] * (9 - start)]))


@pytest.mark.parametrize("source", [(0, 1), (1, 1), (999, -1)])
@pytest.mark.parametrize("target", [(0, 1), (1, 1), (999, -1)])
def test_a_target_may_overlap_the_inputs(source, target):
    data = np.arange(1001.0)
    expected = data.copy()
    expected[target[0] :: target[1]][:1000] = 2 * data[source[0] :: source[1]][:1000]
    done = execute(DOUBLE, [data, 1000, *source], CPU, Target(data, target[0], (1000,), (target[1],)))
    assert done.values == [None] and np.array_equal(data, expected)


@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_a_run_that_is_short_of_memory_leaves_its_target_alone(monkeypatch, allowed):
    doubled, squared = (ir.collect([n], ir.apply(op, x, x)) for op in (Op.ADD, Op.MUL))
    plan = prepare(Program(PARAMS, (doubled, squared, squared)))
    data, device, calls = np.arange(10.0), CpuDevice(threads=1), itertools.count()

    def allocate(length, dtype):
        if next(calls) >= allowed:
            raise MemoryError
        return np.empty(length, dtype)

    monkeypatch.setattr(device, "allocate", allocate)
    with pytest.raises(MemoryError):
        execute(plan, [data, 10, 0, 1], device, Target(data, 0, (10,), (1,)))
    assert np.array_equal(data, np.arange(10.0))


@pytest.mark.parametrize(
    ("args", "into", "cause"),
    [
        ((11, 0, 1), None, "elements 0 to 10 of a vector of 10"),
        ((3, 1, -1), None, "elements -1 to 1"),
        ((3, 0, 2**62), None, "of a vector of 10"),
        ((-1, 0, 1), None, "negative extent"),
        ((2**60, 0, 0), None, "too large"),
        ((3, 0, 1), Target(np.zeros(2), 0, (3,), (1,)), "elements 0 to 2 of a vector of 2"),
        ((3, 0, 1), Target(np.zeros(9), 0, (4,), (1,)), r"3 elements does not fit the shape \(4,\)"),
        ((3, 0, 1), Target(np.zeros(9, "f4"), 0, (3,), (1,)), "destination holds float32"),
    ],
)
def test_no_argument_can_take_a_kernel_out_of_bounds(args, into, cause):
    with pytest.raises(IRError, match=cause):
        execute(DOUBLE, [np.zeros(10), *args], CPU, into)


def test_a_strided_array_is_no_vector():
    with pytest.raises(IRError, match="contiguous"):
        execute(DOUBLE, [np.zeros(10)[::-1], 10, 0, 1], CPU)


def test_an_output_never_aliases_an_argument_or_another_output():
    data, copy = np.arange(5.0), ir.collect([n], x)
    values = execute(prepare(Program(PARAMS, (a, copy, copy))), [data, 5, 0, 1], CPU).values
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([data, *values], 2))
    assert all(np.array_equal(value, data) for value in values)


def test_a_run_is_cancelled_between_chunks():
    endless = prepare(Program(PARAMS, (ir.reduce([n], Fold.ADD, ir.index()),)))
    polls = itertools.count()
    with pytest.raises(Cancelled):
        execute(endless, [np.zeros(1), 2**44, 0, 0], CPU, cancelled=lambda: next(polls) > 2)
    assert execute(endless, [np.zeros(1), 5, 0, 0], CPU).values == [10]


def test_kernels_too_large_to_compile_are_refused():
    value = x
    for _ in range(MAX_STEPS):
        value = ir.apply(Op.NEG, value)
    with pytest.raises(IRError, match=f"more than {MAX_STEPS} operations"):
        prepare(Program(PARAMS, (ir.collect([n], value),)))
