"""One value has one set of bits, and a last digit flips no discrete result, whichever path computes it."""

import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.special

import gpuloom
import gpuloom.numpy as gnp
import gpuloom.pandas as gpd
from gpuloom._array.graph import bits, evaluation
from gpuloom._runtime.context import context
from gpuloom._script import boundary
from tests.support.arrays import assert_same, assert_within_ulps, lazy
from tests.support.contexts import fresh_context

N = 70_000
RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0.5, 2, (2, N))
COUNTS = RNG.integers(1, 200, N)


@pytest.fixture(params=["small", "large", "large, by kernels", "always fused"])
def report(request, monkeypatch):
    """Each way in which the same work can be run. The test's arrays count as large in all but the first."""
    report = fresh_context(monkeypatch, 16_384, always_fuse=request.param == "always fused")
    monkeypatch.setattr(bits, "LARGE", bits.LARGE if request.param == "small" else N // 4)
    if request.param == "large, by kernels":
        monkeypatch.setattr(context.costs, "should_fuse", lambda *_, must: True)
    return report


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(bits, "LARGE", N)
    return fresh_context(monkeypatch, 16_384, always_fuse=False)


def smooth(m, x, y):
    return m.tanh(x * y) * y + m.log(x)


SHORT = {
    "log": lambda m, x: m.log(x),
    "scaled": lambda m, x: 3 - m.tanh(x * 2 + 1) / 7,
    "cube": lambda m, x: x**3,
    "power": lambda m, x: 10**x,
    "scipy": lambda m, x: scipy.special.ndtr(x),
    "float32": lambda m, x: m.exp(x.astype("f4")),
    "transposed": lambda m, x: m.cbrt(x.reshape(350, 200).T),
    "strided": lambda m, x: m.sin(x.reshape(2, -1)[:, 1:]),
    "filtered": lambda m, x: m.log(x[x > 0.6]),
    "in place": lambda m, x: m.exp(x, out=x),
    "into a shifted self": lambda m, x: (m.exp(x[:-1], out=x[1:]), x)[1],
    "into a part": lambda m, x: (x.__setitem__(slice(N // 2), m.log(x[N // 2 :])), x)[1],
}


@pytest.mark.parametrize("name", SHORT)
def test_one_function_of_data_has_numpys_bits(name, report):
    assert_same(SHORT[name](gnp, lazy(X)), SHORT[name](np, X.copy()))
    assert report.evaluations and not report.fallbacks


DISCRETE = {
    "comparison": lambda m, y, n: y >= n,
    "equality": lambda m, y, n: y == n,
    "floor": lambda m, y, n: m.floor(y),
    "round": lambda m, y, n: (y + 0.5).round(),
    "sign": lambda m, y, n: m.sign(y - n),
    "cast": lambda m, y, n: y.astype(int),
    "truth": lambda m, y, n: m.count_nonzero(y - n),
    "modulo": lambda m, y, n: y % 1,
    "floor division": lambda m, y, n: y // 1,
    "where": lambda m, y, n: m.where(y - n, 1, 0),
    "argmax": lambda m, y, n: (y - n).reshape(-1, 4).argmax(1),
    "max": lambda m, y, n: (y - n).max(),
    "search": lambda m, y, n: m.searchsorted(np.arange(200), y),
    "unique": lambda m, y, n: m.unique(y),
    "argsort": lambda m, y, n: (y - n).argsort(kind="stable"),
    "divmod": lambda m, y, n: divmod(y, 1)[0],
}


@pytest.mark.parametrize("name", DISCRETE)
def test_a_discrete_result_is_numpys(name, report):
    def program(m, n):
        return DISCRETE[name](m, m.exp((m.log(n) + m.log(n * 1.0)) / 2), n)

    assert_same(program(gnp, lazy(COUNTS)), program(np, COUNTS))


def test_a_long_smooth_expression_is_one_kernel(large):
    assert_within_ulps(smooth(gnp, lazy(X + 1), lazy(Y)), smooth(np, X + 1, Y), 8)
    assert [each["kernels"] for each in large.evaluations] == [1]


@pytest.mark.parametrize("look", [np.sum, np.max, repr, lambda y: y[5], lambda y: y.reshape(-1, 2).sum(1)])
def test_a_value_that_has_been_seen_keeps_its_bits(look, large):
    x, y = lazy(X), lazy(Y)
    value = smooth(gnp, x, y)
    first = np.array(look(value))
    assert (value == smooth(gnp, x, y)).all()
    assert (value == value[7]).any() and (value >= gnp.sort(value)[100]).sum() == N - 100
    assert_same(look(value), first)


def test_an_expression_equals_a_copy_that_other_code_holds(large):
    x, y = lazy(X), lazy(Y)
    kept = np.asarray(smooth(gnp, x, y))
    assert (smooth(gnp, x, y) == kept).all() and gnp.array_equal(kept, smooth(gnp, x, y))
    assert (smooth(gnp, x, y) == smooth(gnp, x, y).max()).any()


def test_a_foreseen_comparison_gets_numpys_bits_unless_it_is_with_a_kernels(large):
    x, y = lazy(X), lazy(Y)
    kept, copy, printed = np.asarray(smooth(gnp, x, y)), smooth(gnp, x, y), smooth(gnp, x, y)
    boundary.exact(False, copy), boundary.exact(False, printed)
    assert (copy == kept).all()
    assert printed.sum() == pytest.approx(kept.sum())
    assert_same(printed, smooth(np, X, Y))


def test_a_held_value_is_stored_if_another_device_could_compute_it_next(large, monkeypatch):
    monkeypatch.setattr(evaluation, "has_other_devices", lambda: True)
    value = smooth(gnp, lazy(X), lazy(Y))
    value.sum()
    assert "Nothing is pending" not in gpuloom.explain(value), "a sum shows no element"
    value = smooth(gnp, lazy(X), lazy(Y))
    np.asarray(value * 2)
    assert "Nothing is pending" in gpuloom.explain(value)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_large_sum_is_the_same_from_numpy_and_from_a_kernel(dtype, large, monkeypatch):
    real = (RNG.normal(size=(N // 4, 4)) * 10 ** RNG.uniform(-3, 3, (N // 4, 4))).astype(dtype)
    for layout in (real, real.T, real.reshape(4, -1)):
        for axis in (None, 0, 1):
            results = []
            for fuses in (False, True):
                monkeypatch.setattr(context.costs, "should_fuse", lambda *_, must, fuses=fuses: fuses or must)
                results.append(np.array((lazy(layout) * 2).sum(axis)))
            assert_same(*results)
    assert (lazy(real) * 1).sum() == real.dtype.type(math.fsum(real.ravel().tolist()))


@pytest.mark.parametrize("width", [2, 3, 4])
def test_sums_of_rows_that_are_compared_are_numpys(width, monkeypatch):
    fresh_context(monkeypatch, 16_384, always_fuse=False)
    monkeypatch.setattr(bits, "LARGE", N // 2)
    monkeypatch.setattr(context.costs, "should_fuse", lambda *_, must: True)
    rows = COUNTS[: N // width * width].reshape(-1, width) % 5
    for program in (lambda m: (m * 0.1).sum(1), lambda m: (m * 0.1) @ np.ones(width)):
        assert_same(program(lazy(rows)) > 0.6, program(rows) > 0.6)


def test_sums_of_small_or_stored_arrays_are_numpys(monkeypatch):
    fresh_context(monkeypatch, 16_384, always_fuse=False)
    monkeypatch.setattr(context.costs, "should_fuse", lambda *_, must: True)
    grid = (X * 1e3).reshape(350, 200).astype("f4")
    for name in ("sum", "mean", "std"):
        for axis in (None, 0, 1):
            assert_same(getattr(lazy(grid) * 3, name)(axis), getattr(grid * 3, name)(axis))
    assert_same((lazy(X) * 3) @ lazy(Y), (X * 3) @ Y)
    assert_same(gnp.linalg.norm(lazy(X) * 3), np.linalg.norm(X * 3))
    monkeypatch.setattr(bits, "LARGE", N)
    assert_same(lazy(grid).sum(0), grid.sum(0))


def test_a_frames_functions_are_numpys(report):
    def program(module):
        frame = module.DataFrame({"x": X, "y": Y})
        return (np.tanh(frame["x"] * frame["y"]) * frame["y"] + frame["x"] ** 3).to_numpy()

    assert_same(program(gpd), program(pd))


def test_numpys_loops_need_no_temporaries_of_full_size(monkeypatch):
    fresh_context(monkeypatch, always_fuse=False)
    x = lazy(np.tile(X, 25))
    tracemalloc.start()
    try:
        np.asarray(gnp.sin(x) + gnp.cos(x) * gnp.exp(x) > 1)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes * 0.75
    finally:
        tracemalloc.stop()


ZEROS = np.round(RNG.normal(0, 0.4, N + 3))
SIGNED_ZEROS = {
    "clip": lambda m, z: m.clip(z, 0.0, 1.0),
    "clip from above": lambda m, z: z.clip(-1, 0),
    "clip by arrays": lambda m, z: m.clip(z, z[::-1], 1),
    "maximum": lambda m, z: m.maximum(z, 0),
    "minimum": lambda m, z: m.minimum(z[::-1], z),
    "fmax": lambda m, z: m.fmax(z * 0, -z * 0),
    "max": lambda m, z: (z * 0).max(),
    "min of rows": lambda m, z: (z[3:].reshape(100, -1) * 0).min(1),
}


@pytest.mark.parametrize("name", SIGNED_ZEROS)
def test_zeros_keep_the_signs_that_numpy_gives(name, report):
    assert_same(SIGNED_ZEROS[name](gnp, lazy(ZEROS)), SIGNED_ZEROS[name](np, ZEROS))


@pytest.mark.parametrize("source", ["f4", "f8"])
def test_floats_out_of_range_are_cast_as_numpy_casts_them(source, report):
    real = np.resize(
        np.array([np.nan, np.inf, -np.inf, -1.5, 7e4, 3e9, -3e9, 5e9, 1e19, 1e30], source), N + 3
    )
    with np.errstate(all="ignore"):
        for target in ("u1", "i2", "u4", "u8", "i8"):
            assert_same((lazy(real) * 1).astype(target), real.astype(target))
