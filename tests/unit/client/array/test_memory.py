"""Lazy arrays need no more memory than NumPy's. `tracemalloc` sees every array and every pooled block."""

import signal
import tracemalloc

import numpy as np
import pytest

import gpuloom.numpy as gnp
from benchmarks import memory_programs
from gpuloom._array.graph import evaluation, limits
from gpuloom._array.graph.execution import blocks
from gpuloom._array.graph.values import pending_behind
from gpuloom._runtime.context import context
from gpuloom._runtime.cost_model import CostModel
from gpuloom_compiler.cpu import device, memory
from gpuloom_compiler.runtime.errors import CompilerUnavailable

N = 400_000
#: Half of one array, which covers NumPy's blocks and the compiler's own objects.
MARGIN = 4 * N


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name in ("MAX_DROPPED_BYTES", "MIN_REUSED_BYTES", "MIN_BLOCKED_ELEMENTS"):
        monkeypatch.setattr(limits, name, 1 << 17)
    monkeypatch.setattr(memory, "pool", memory._Pool())
    monkeypatch.setattr(memory, "_POOLED_BYTES", 1 << 40)
    monkeypatch.setattr(blocks, "_BLOCK_ELEMENTS", 4096)


@pytest.fixture(params=["kernels", "numpy"])
def path(request, monkeypatch, report):
    monkeypatch.setattr(context, "costs", CostModel(always_fuse=True))
    context.costs.can_compile = request.param == "kernels"


def _peak(program):
    tracemalloc.start()
    try:
        return program(N), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _fresh(seed=0):
    return gnp.random.default_rng(seed).random(N)


def _is_pending(array):
    return array._storage.value.vector is None


@pytest.mark.parametrize(
    "name",
    [
        "running_sums", "in_place_chain", "long_in_place_loop", "expression_of_a_temporary", "partial_writes",
        "kept_masks", "small_results_of_dropped_inputs", "dropped_input_then_other_code", "reversed_input",
        "named_intermediates", "mixed_types", "right_leaning_sum", "attributes_and_lists", "particles",
        "statistics_after_an_update",
    ],
)  # fmt: skip
def test_peak_memory_is_numpys(name, path, monkeypatch):
    program = getattr(memory_programs, name)
    expected, plain = _peak(program)
    monkeypatch.setattr(memory_programs, "np", gnp)
    program(N)  # imports and compiles
    result, ours = _peak(program)
    assert result == pytest.approx(expected, rel=1e-9)
    assert ours <= plain + MARGIN


def test_a_chain_on_temporaries_stays_fused(report):
    (_fresh(0) * _fresh(1) + 1).sum()
    assert report.totals["evaluations"] == 1


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_del_computes_only_what_is_left(report):
    a = _fresh()
    mask, unused = a > 0.5, a * 2
    del a, unused
    assert not _is_pending(mask)
    assert report.totals["operations"] == 1


def test_a_del_empties_the_pool_that_a_loop_has_filled(monkeypatch, request):
    monkeypatch.undo()  # the other tests have no pool
    monkeypatch.setattr(context, "results_own_memory", False)
    request.addfinalizer(memory.release_idle)
    a = gnp.ones(4_000_000)
    for step in range(4):
        b = a + step
        assert b[0] == step + 1
    b = a * 3
    assert sum(map(len, memory.pool.idle)) > memory.MIN_IDLE_BYTES
    assert b[0] == 3
    del a, b
    assert sum(map(len, memory.pool.idle)) <= memory.MIN_IDLE_BYTES


def test_dead_work_is_not_computed(report):
    for seed in range(3):
        x = _fresh(seed)
        y = _fresh(seed + 3)
        radius = x * x + y * y
        inside = radius < 1
        inside.sum()
    assert report.totals["evaluations"] == 3


@pytest.mark.parametrize("keep", [lambda a: a + 0, np.asarray, lambda a: a[:5], lambda a: a[::-1] * 1])
def test_an_input_that_is_still_needed_is_not_overwritten(keep, path):
    a = _fresh()
    kept, expected = keep(a), keep(np.random.default_rng(0).random(N))
    a = a * 2
    assert a[0] == 2 * np.random.default_rng(0).random()
    assert np.array_equal(kept, expected)


def test_an_input_that_is_read_out_of_step_is_not_overwritten(path):
    def program(a):
        return a + a[::-1], a.reshape(500, -1) / a.reshape(500, -1)[0]

    for at in range(2):
        result = program(_fresh())[at]
        assert np.array_equal(result, program(np.random.default_rng(0).random(N))[at])


def test_an_interrupt_waits_for_work_in_place(monkeypatch):
    def interrupted(*args, compute=blocks.compute):
        compute(*args)
        signal.raise_signal(signal.SIGINT)

    context.costs.can_compile = False
    a = _fresh()
    a *= 2
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(blocks, "compute", interrupted)
        a[0]
    assert np.array_equal(a, np.random.default_rng(0).random(N) * 2)


def test_an_interrupt_waits_for_a_kernel_that_writes_to_part_of_an_array(monkeypatch):
    def interrupted(*args, run_program=evaluation.run_program):
        signal.raise_signal(signal.SIGINT)
        return run_program(*args)

    a = gnp.zeros(N)
    monkeypatch.setattr(context.costs, "should_fuse", lambda *_, must: True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(evaluation, "run_program", interrupted)
        a[1:] += 1
    assert a.sum() == N - 1


def test_numpy_takes_over_when_llvm_cannot_load(monkeypatch, report):
    def fail():
        raise CompilerUnavailable("LLVM did not load")

    monkeypatch.setattr(device, "_back_end", fail)
    assert np.array_equal(_fresh() * 2 + 1, np.random.default_rng(0).random(N) * 2 + 1)
    assert report.notes == ["NumPy and pandas took over, because LLVM did not load."]
    assert not context.costs.can_compile


def test_a_chain_of_stencils_does_not_keep_its_first_input(path):
    def program(_):
        x = _fresh()
        for _ in range(8):
            x = x[1:] - x[:-1]
        assert len(pending_behind([x._storage.value])) <= 2
        return x[0]

    _peak(program)
    assert _peak(program)[1] <= 2 * 8 * N + MARGIN
