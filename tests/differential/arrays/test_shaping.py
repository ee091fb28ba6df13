"""Slices of pending work, and the functions that move elements, give NumPy's bits, order and errors."""

import operator
import random

import numpy as np
import pytest

import gpuloom.numpy as gnp
from gpuloom._array.graph import limits
from gpuloom._runtime.context import context
from gpuloom_compiler.cpu.device import CpuDevice
from gpuloom_compiler.runtime import banding
from tests.support.arrays import assert_same, lazy

MIN_ELEMENTS = 4
GRID = np.random.default_rng(0).uniform(1, 2, (20, 37))
SHAPES = [(24,), (41,), (4, 6), (6, 19), (5, 1), (3, 4, 6), (3, 1, 18)]
STEPS = [slice(None), slice(1, None), slice(None, -1), slice(1, -1), slice(None, None, -1), slice(0, None, 2)]


def laplacian(m, z):
    return m.roll(z, 1, 0) + m.roll(z, -1, 0) + m.roll(z, 1, 1) + m.roll(z, -1, 1) - 4 * z


def limited_diffusion(m, a):
    lap = 4 * a[1:-1, 1:-1] - (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])
    flux = lap[1:] - lap[:-1]
    flux = m.where(flux * (a[2:-1, 1:-1] - a[1:-2, 1:-1]) > 0, 0, flux)
    return a[2:-2, 1:-1] - 0.1 * (flux[1:] - flux[:-1])


def costly_neighbours(m, a):
    slow = m.sqrt(a / (a + 1)) / m.sqrt(a + 2)
    return slow[2:, 1:-1] + slow[:-2, 1:-1] + slow[1:-1, 2:] + slow[1:-1, :-2]


@pytest.mark.parametrize(
    ("program", "kernels"),
    [
        (limited_diffusion, 1),
        (costly_neighbours, 2),
        (lambda m, a: a + 0.1 * laplacian(m, a), 1),
        (lambda m, a: laplacian(m, a * a), 1),
        (lambda m, a: m.roll(m.roll(a > 1.5, 1, 0), -1, 1).sum(axis=0), 1),
        (lambda m, a: (lambda p: p[2:, 1:-1] - p[1:-1, :-2])(m.pad(a + 1, 1, mode="edge")), 1),
        (lambda m, a: m.concatenate([a * 2, a[:3] - 1]).max(axis=1), 1),
        (lambda m, a: m.diff(a * a, 2, axis=0), 1),
        (lambda m, a: (a * 2).reshape(4, 5, 37).T[1:, ::-1] + 1, 1),
        (lambda m, a: (a + 1).ravel() * m.tile(a[0], 20), 1),
        (lambda m, a: m.subtract.outer(a[0], a[1]).min(axis=0), 1),
    ],
)
def test_moved_elements_fuse_with_what_is_around_them(program, kernels, report):
    assert_same(program(gnp, lazy(GRID)), program(np, GRID))
    assert ([evaluation["kernels"] for evaluation in report.evaluations], report.fallbacks) == ([kernels], {})


def test_every_time_step_of_rolls_is_one_kernel(report):
    real, ours = GRID, lazy(GRID)
    for _ in range(5):
        real, ours = real + 0.1 * laplacian(np, real), ours + 0.1 * laplacian(gnp, ours)
    assert_same(ours, real)
    assert [evaluation["kernels"] for evaluation in report.evaluations] == [1] * 5


@pytest.mark.parametrize("shape", [(900,), (60, 19), (40, 5, 7)])
@pytest.mark.parametrize("reach", [1, 7])
def test_a_stencil_overwrites_its_own_input_in_bands(shape, reach, monkeypatch):
    monkeypatch.setattr(banding, "BAND_BYTES", 256)
    copies = []
    monkeypatch.setattr(CpuDevice, "copy", lambda *args, copy=CpuDevice.copy: copies.append(copy(*args)))
    real = np.random.default_rng(1).random(shape)
    ours, inner = lazy(real), (slice(1, -1),) * (len(shape) - 1)
    for t in (real, ours):
        np.subtract(t[2 * reach :, *inner], t[: -2 * reach, *inner], out=t[reach:-reach, *inner])
    assert_same(ours, real)
    assert len(copies) >= 4


@pytest.mark.parametrize("always_fuse", [True, False])
def test_the_copy_that_a_time_step_reads_is_never_made(always_fuse, monkeypatch):
    monkeypatch.setattr(context.costs, "always_fuse", always_fuse)
    results = []
    for u in (GRID.copy(), lazy(GRID)):
        for _ in range(3):
            old = u.copy()
            u[1:-1, 2:-1] = 0.5 * (old[2:, 2:-1] + old[1:-1, :-3])
            u[0] = u[1]
        results.append((u, old))
    assert old._storage.value.vector is None or not always_fuse  # NumPy's loops store what has a name
    for real, ours in zip(*results, strict=True):
        assert_same(ours, real)


def random_call(rng, shape):
    """Return a call on an array of this shape and on another like it. A few have bad arguments."""
    rank = len(shape)
    axis = rng.randrange(-rank, rank + (rng.random() < 0.1))
    some_axis = rng.choice([axis, axis, None])
    key = tuple(rng.choice(STEPS) for _ in shape)
    shift, count, h = rng.randint(-9, 9), rng.randint(1, 3), rng.choice([1, 0.3, np.float64(0.7)])
    mode = rng.choice(["edge", "wrap", "reflect", "symmetric"])
    widths = rng.choice([1, 2, (0, 2), [(rng.randint(0, 3), rng.randint(0, 2)) for _ in shape], -1])
    constants = rng.choice([0, 7, (1, 2), 0.5, [(at, -at) for at in range(rank)]])
    name = rng.choice(["hstack", "vstack", "column_stack", "dstack"])
    reps, order = rng.choice([2, (2, 1), (1, 3), (2, 1, 2)]), rng.sample(range(rank), rank)
    calls = [
        lambda m, a, b: a[key],
        lambda m, a, b: a[key] * 2,
        lambda m, a, b: a[1:] - b[:-1],
        lambda m, a, b: m.where(a > b, a, 1) + b,
        lambda m, a, b: a * b,
        lambda m, a, b: a.transpose(order) + 1,
        lambda m, a, b: a.reshape(-1, 2) + 1,
        lambda m, a, b: a[key].reshape(count, -1),
        lambda m, a, b: a.ravel() + b.ravel(),
        lambda m, a, b: a.max(axis, keepdims=True),
        lambda m, a, b: operator.setitem(a, key, b[key][::-1] * 2),
        lambda m, a, b: operator.setitem(a, slice(1, None), b[:-1] * 2 + a[1:]),
        lambda m, a, b: m.roll(a, shift, some_axis),
        lambda m, a, b: m.roll(a, shift, axis) + b,
        lambda m, a, b: m.roll(a, (shift, count), (axis, 0)),
        lambda m, a, b: m.pad(a, widths, mode),
        lambda m, a, b: m.pad(a, widths, constant_values=constants),
        lambda m, a, b: m.concatenate([a, b[key[:1]], a], some_axis),
        lambda m, a, b: m.stack((a, b), axis),
        lambda m, a, b: getattr(m, name)([a, b]),
        lambda m, a, b: m.append(a, [1, 2]),
        lambda m, a, b: m.repeat(a, count, some_axis),
        lambda m, a, b: m.tile(a, reps),
        lambda m, a, b: m.diff(a, count, axis),
        lambda m, a, b: m.diff(a, axis=axis, prepend=shift, append=b),
        lambda m, a, b: m.gradient(a, h, axis=axis, edge_order=min(count, 2)),
        lambda m, a, b: m.flip(a, some_axis),
        lambda m, a, b: m.broadcast_to(a, (count, *shape)),
        lambda m, a, b: m.squeeze(a[:, None], some_axis),
        lambda m, a, b: m.moveaxis(a, axis, 0),
        lambda m, a, b: m.outer(a[key], b[0]),
        lambda m, a, b: m.subtract.outer(a[key], b[0]),
    ]
    return rng.choice(calls)


def moving_strides(array):
    return [stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1]


def run_random_program(seed, steps):
    rng, pairs = random.Random(seed), []
    shape = rng.choice(SHAPES)
    for order in "C", rng.choice("CCF"):
        dtype = rng.choice(["f8", "f8", "f4", "i8", "i2", "?"])
        real = np.random.default_rng(rng.randrange(99)).uniform(-9, 9, shape).astype(dtype, order)
        pairs.append((real, lazy(real)))
    for _ in range(steps):
        first = rng.choice(pairs[-3:])
        second = rng.choice([pair for pair in pairs if pair[0].shape == first[0].shape])
        call, results = random_call(rng, first[0].shape), []
        for module, a, b in zip((np, gnp), first, second, strict=True):
            try:
                results.append(call(module, a, b))
            except (ValueError, TypeError, IndexError, OverflowError) as error:
                results.append((type(error), str(error)))
        real, ours = results
        if not isinstance(real, np.ndarray):
            assert ours == real, (seed, call)
            continue
        assert (ours.shape, ours.dtype) == (real.shape, real.dtype), (seed, call)
        assert not real.size or moving_strides(ours) == moving_strides(real), (seed, call)
        if real.ndim and 0 < real.size < 4000:
            pairs.append((real, ours))
        if len(pairs) > 2 and rng.random() < 0.3:
            del pairs[rng.randrange(len(pairs) - 1)]
    for real, ours in reversed(pairs[-3:]):
        assert_same(ours, real)
        assert ours.flags.writeable == real.flags.writeable


@np.errstate(all="ignore")
def test_random_programs_in_kernels(report):
    for seed in range(25):
        run_random_program(seed, steps=7)
    assert report.totals["operations"] > 3 * report.fallbacks.total()


@np.errstate(all="ignore")
@pytest.mark.parametrize("blocked", [8, limits.MIN_BLOCKED_ELEMENTS])
def test_random_programs_when_nothing_is_worth_compiling(blocked, monkeypatch):
    monkeypatch.setattr(limits, "MIN_BLOCKED_ELEMENTS", blocked)
    monkeypatch.setattr(context.costs, "always_fuse", False)
    monkeypatch.setattr(context.costs, "should_fuse", lambda *_, must: must)
    for seed in range(300):
        run_random_program(seed + blocked, steps=9)
