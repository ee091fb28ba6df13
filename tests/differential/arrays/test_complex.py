"""Complex arrays are lazy, and have NumPy's bits."""

import operator
import platform
import random
import warnings

import numpy as np
import pandas as pd
import pytest

import gpuloom
import gpuloom.numpy as gnp
import gpuloom.pandas as gpd
from gpuloom._array.api import dispatch
from gpuloom._array.api.lazy_array import LazyArray
from gpuloom._array.graph import limits
from gpuloom._array.graph.execution import blocks
from gpuloom._runtime.context import context
from tests.support.arrays import assert_same, awkward_values, lazy

MIN_ELEMENTS = 4
CALLS = [
    *(lambda m, a, b, f=f: f(a, b) for f in (operator.add, operator.sub, operator.mul, operator.truediv)),
    *(lambda m, a, b, f=f: f(a, b) for f in (operator.iadd, operator.imul, operator.eq, operator.mul)),
    *(
        lambda m, a, b, f=f: getattr(m, f)(a)
        for f in ("abs", "conj", "exp", "square", "isnan", "real", "imag")
    ),
    lambda m, a, b: (0.3 - 1.1j) * a,
    lambda m, a, b: a + np.complex128(1j),
    lambda m, a, b: a**2,
    lambda m, a, b: a**3,
    lambda m, a, b: -a.conj(),
    lambda m, a, b: a.real * b.imag,
    lambda m, a, b: m.where(abs(a) < 1, a, b),
    lambda m, a, b: m.where(abs(a) > abs(b), 1j, 2),
    lambda m, a, b: a.astype("c8"),
    lambda m, a, b: a.copy(),
    lambda m, a, b: a[::-1, ::-1],
    lambda m, a, b: a[:1] * b,
    lambda m, a, b: m.roll(a, 1, 0),
    lambda m, a, b: (a * (1 + 1j)).sum(axis=0) + b,
    lambda m, a, b: operator.setitem(a, slice(1, None), b[:-1] * 2) if a.dtype.kind == "c" else None,
    lambda m, a, b: operator.setitem(a, abs(a) > 1, 0),
    lambda m, a, b: operator.setitem(a.real, 0, 1),
]


def numbers(seed, dtype="c16", order="C"):
    parts = np.random.default_rng(seed).normal(size=(2, 6, 19))
    return (parts[0] + 1j * parts[1] if dtype[0] == "c" else parts[0]).astype(dtype, order)


def assert_same_parts(ours, real):
    ours = np.asarray(ours)
    assert (ours.dtype, ours.strides) == (real.dtype, real.strides)
    assert_same(ours.real, real.real)
    assert_same(ours.imag, real.imag)


def test_complex_arithmetic_is_one_pass(report):
    def program(m, z, x):
        w = m.exp(1j * x) * z + z.conj()
        return m.where(abs(w) > 1, w, 0)

    ours = program(gnp, lazy(numbers(0)), lazy(numbers(1, "f8")))
    assert isinstance(ours, LazyArray) and not report.evaluations
    assert_same_parts(ours, program(np, numbers(0), numbers(1, "f8")))
    assert (len(report.evaluations), report.fallbacks) == (1, {})


@np.errstate(all="ignore")
@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_a_kernel_has_numpys_bits_on_awkward_numbers(dtype, monkeypatch, report):
    def program(m, a, b):
        return a * b, a / b, abs(a), m.square(a), a**3, a**6, m.where(a != b, -a, b.conj() - 1j)

    use_small_blocks(monkeypatch)
    parts = awkward_values(np.dtype(dtype).char.lower())
    a = np.stack(np.meshgrid(parts, parts), axis=-1).view(dtype).ravel()
    a, b = (np.concatenate([each, numbers(0, dtype).ravel()]) for each in (a, np.roll(a, 7)[::-1]))
    for ours, real in zip(gpuloom.evaluate(*program(gnp, lazy(a), lazy(b))), program(np, a, b), strict=True):
        assert_same_parts(ours, real)
    # Elsewhere a compiler may have contracted NumPy's scalar loops, which then stay NumPy's.
    assert report.totals["kernels"] == 1 or platform.machine() != "x86_64"


def use_small_blocks(monkeypatch):
    monkeypatch.setattr(limits, "MIN_BLOCKED_ELEMENTS", 8)
    monkeypatch.setattr(blocks, "_MIN_THREADED_ELEMENTS", 8)
    monkeypatch.setattr(blocks, "_BLOCK_ELEMENTS", 40)


@np.errstate(all="ignore")
@pytest.mark.parametrize(("way", "programs"), [("whole", 100), ("blocks", 100), ("kernels", 15)])
def test_random_programs(way, programs, monkeypatch):
    monkeypatch.setattr(context.costs, "always_fuse", False)
    monkeypatch.setattr(context.costs, "should_fuse", lambda *_, must: must or way == "kernels")
    if way != "whole":
        use_small_blocks(monkeypatch)
    for seed in range(programs):
        rng = random.Random(seed)
        reals = [numbers(seed + at, rng.choice(["c16", "c8", "f8"]), rng.choice("CCF")) for at in range(3)]
        pairs = [(real, lazy(real)) for real in reals]
        for _ in range(8):
            call, results = rng.choice(CALLS), []
            for module, a, b in zip((np, gnp), rng.choice(pairs[-3:]), rng.choice(pairs), strict=True):
                try:
                    results.append(call(module, a, b))
                except (TypeError, ValueError) as error:
                    results.append(str(error))
            if isinstance(results[0], np.ndarray):
                pairs.append(results)
            else:
                assert results[0] == results[1], seed
        for real, ours in reversed(pairs):
            assert_same_parts(ours, real)


@pytest.mark.parametrize("arguments", [lambda z: (z,), lambda z: (z, 1), lambda z: (z[0], z[1])])
def test_no_fused_form_drops_the_imaginary_part(arguments):
    calls = [*dispatch.FUNCTIONS, *map(operator.attrgetter, dispatch.METHODS)]
    for call in calls:
        results = []
        for z in (numbers(0) * 2, lazy(numbers(0)) * 2):
            args = arguments(z)
            try:
                with warnings.catch_warnings(action="ignore"):
                    result = call(z)(*args[1:]) if isinstance(call, operator.attrgetter) else call(*args)
            except (TypeError, ValueError, IndexError, AttributeError) as error:
                result = type(error)
            results.append(result)
        if "empty" not in getattr(call, "__name__", ""):
            real, ours = results
            np.testing.assert_equal(
                np.asarray(ours) if isinstance(ours, LazyArray) else ours, real, str(call)
            )


def test_a_frame_takes_a_complex_column():
    column = numbers(0).ravel()
    real, ours = pd.DataFrame({"x": column.real}), gpd.DataFrame({"x": column.real})
    real["z"], ours["z"] = column * 2, lazy(column) * 2
    real["r"], ours["r"] = abs(column), abs(lazy(column))
    assert real.to_dict("list") == ours.to_dict("list")
