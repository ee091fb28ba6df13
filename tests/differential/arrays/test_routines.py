"""Indexing, ordering and statistics give NumPy's results, layouts and errors, at the default settings."""

import textwrap
import warnings

import numpy as np
import pytest

import gpuloom.numpy as gnp
from gpuloom._array.graph import bits
from gpuloom._array.ops.threaded import passes
from gpuloom._runtime.context import context
from tests.support.arrays import assert_same, lazy
from tests.support.scripts import under_gpuloom, under_python

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")
MIN_ELEMENTS = 64
RNG = np.random.default_rng(0)
N = 12_000


def _with(values, *odd):
    values = values.copy()
    for each in odd:
        values.flat[RNG.integers(0, values.size, values.size // 50)] = each
    return values


ARRAYS = {
    "x": (x := RNG.normal(size=N) * 100),
    "w": RNG.random(N),
    "f": x.astype("f4"),
    "n": _with(x, np.nan),
    "odd": _with(x, np.nan, np.inf, -np.inf, 0.0, -0.0),
    "i": RNG.integers(-N, N, N),
    "k": RNG.integers(0, 10, N).astype("u1"),
    "b": x > 10,
    "M": (M := RNG.normal(size=(1500, 10))),
    "W": RNG.normal(size=(21, 600)),
    "L": RNG.normal(size=(3, 4001)).astype("f4"),
    "T": _with(RNG.normal(size=(40, 30, 40)), np.nan),
    "Z": np.asfortranarray(RNG.integers(-100, 100, (200, 70)).astype("i1")),
    "r": RNG.integers(-1500, 1500, N),
    "big": RNG.normal(size=200_001),
    "s": np.sort(RNG.normal(size=700).round(2) * 100),
}
AXES = [("M", 0), ("M", 1), ("W", 0), ("W", -1), ("L", 1), ("T", 0), ("T", 1), ("T", 2)]


@pytest.fixture(autouse=True)
def many_blocks(report, monkeypatch):
    monkeypatch.setattr(context.costs, "always_fuse", False)
    monkeypatch.setattr(passes, "BLOCK_ELEMENTS", 1000)
    monkeypatch.setenv("GPULOOM_THREADS", "3")


def outcome(source, module, convert):
    """Return the last expression's value or the error, and the arrays afterwards."""
    names = {name: convert(ARRAYS[name]) for name in compile(source, "", "exec").co_names if name in ARRAYS}
    *statements, last = source.split("; ")
    scope = {"np": module, **names}
    try:
        exec("\n".join(statements), scope)
        result = eval(last, scope)
    except (IndexError, ValueError, TypeError, ZeroDivisionError, MemoryError) as error:
        result = f"{type(error).__name__}: {error}"
    return result, names


def compare(source, same=assert_same):
    (ours, our_arrays), (theirs, their_arrays) = outcome(source, gnp, lazy), outcome(source, np, np.copy)
    assert isinstance(ours, tuple) == isinstance(theirs, tuple)
    for own, other in zip(ours, theirs, strict=True) if isinstance(theirs, tuple) else [(ours, theirs)]:
        same(np.asarray(own), np.asarray(other))
        assert isinstance(own, gnp.ndarray) if isinstance(other, np.ndarray) else type(own) is type(other)
        if isinstance(other, np.ndarray) and other.size > 1:
            layouts = [(each.flags.c_contiguous, each.flags.f_contiguous) for each in (own, other)]
            assert layouts[0] == layouts[1]
    for name, array in our_arrays.items():
        assert_same(array, their_arrays[name])


def along_axes(*forms, axes=AXES):
    return [form.format(a=name, axis=axis) for form in forms for name, axis in axes]


GATHERS = """
    x[i]
    odd[k]
    b[i.astype('i4').reshape(100, -1)]
    (x * 2)[i // 2]
    x[::-1][i]
    M[r]
    M[r, :]
    M[r, k]
    M[r, -1]
    M[r[:100, None], k[None, :50]]
    Z[r % 200, k]
    T[k, k, ...]
    M[M[:, 0] > 0]
    M[M[:, 0] > 99]
    T[T[:, :, 0] > 0]
    np.take(M, i)
    M.take(r, axis=0)
    np.take(T, k[:90].reshape(9, 10), -1)
    np.take_along_axis(W, np.argsort(W, 1)[:, :50], 1)
    np.take_along_axis(M, r.reshape(-1, 10), axis=0)
    np.nonzero(T > 0)
    np.where(M > 1)
    (M > 99).nonzero()
    np.flatnonzero(odd)
    np.nonzero(k)
"""
SCATTERS = """
    M[r] = np.arange(120_000.0).reshape(-1, 10); M
    M[r] = 3; M
    M[r, :] = k[:10]; M
    M[M[:, 0] > 0] = x[:10]; M
    x[b] = w[b]; x
    x[b] = w[b] * 2 - x[b] ** 2; x
    y = x[b] + 1; x[b] = y; x[b] = y * k[b]; x, y
    x[b] = np.exp(w[b]); x
    m = M > 0; M[m] += 1; M
    c = b[::-1].copy(); x[b] = w[c]; x
    m = b.copy(); y = w[m]; m[:] = b[::-1]; x[m] = y; x
    y = x + 1; x[b] = k[b]; y
    np.add.at(x, i, f); x
    np.add.at(i, k, 1); i
    np.subtract.at(M, (r, k), f); M
    np.add.at(M, r, x[:, None]); M
    np.maximum.at(M, r[:1200], x.reshape(-1, 10)); M
    y = M * 2; np.add.at(M, (r, -1), 0.1); y, M
"""
COUNTS_AND_SEARCHES = """
    np.bincount(k)
    np.bincount(r + 1500, minlength=4000)
    np.histogram(big)
    np.histogram(np.where(big > 1.4, big.round(1), big), 30, (-1, 2))
    np.histogram(big.round(), 8, (-4, 4))
    np.histogram(np.where(big > 3, np.nan, np.where(big < -3, np.inf, big)), 7, (-2.5, 2))
    np.histogram(big.astype('f4'), 33, (-1, 2.5), True)
    np.histogram(big, 20, weights=big * 3)
    np.histogram(big, [-1, 0, 0.5, 2], weights=big)
    np.histogram((big * 9).astype(int), s)
    np.searchsorted(s, odd)
    np.searchsorted(s[::20], odd, 'right')
    np.searchsorted(s[::20], i)
    s.searchsorted(np.sort(f), side='right')
    np.searchsorted([0, 2, 2, 5], k.reshape(3, -1).T)
    np.digitize(odd, [-50, 0, 0, 50])
    np.digitize(i, s, right=True)
    np.interp(odd, s, w[:700])
    np.interp(Z, [0, 10, 30], [1, 5, -2], -1, right=7.5)
"""
STATISTICS = """
    np.median(x)
    np.median(f[1:])
    np.median(n)
    np.median(i)
    np.median(Z, 0)
    np.median(big, keepdims=True)
    np.median(big[1::2])
    np.median(np.where(big > 4, np.nan, big))
    np.median(np.sort(big))
    np.percentile(big, 0)
    np.percentile(big, 100)
    np.percentile(big, 5)
    np.percentile(f, 37.3)
    np.percentile(f, [37.3, 2.5, 100])
    np.percentile(Z, [1, 50], 1, keepdims=True)
    np.percentile(i, range(101))
    np.quantile(k, 0.35)
    np.quantile(np.where(b, np.inf, x), [0.1, 0.9, 1.0])
    np.nanmedian(n)
    np.nanpercentile(n, [10, 90])
    np.nansum(n), np.nanmean(n), np.nanstd(n), np.nanvar(n.astype('f4'), ddof=1)
    np.nanmean(T, keepdims=True)
    M.sum(0), M.mean(axis=0), M.astype('f4').mean(0), f.mean(), L.mean(1, keepdims=True), (M * -0.0).sum(0)
    f.reshape(-1, 3).sum(0), T.sum((0, 2)), T[::-1, :, ::2].mean()
    np.average(x, weights=w), np.average(i, weights=k), np.average(f)
    np.average(M, 1, w[:10]), np.average(W, axis=0, weights=W * W, keepdims=True)
    np.sort(n)
    np.sort(i)
    np.cumsum(k.reshape(-1, 4), 1, 'u1')
    np.cumsum(W * 2 + 1, axis=0), np.cumsum(W > 0, 0), np.cumsum(np.exp(M), 1)
    np.logical_or.accumulate(W > 2), np.minimum.accumulate(k.reshape(-1, 600))
    np.nancumsum(T, 1)
    y = W * 2; np.cumsum(y, 0), y, np.cumsum(y[1:], 0), np.cumsum((W + 1).reshape(-1, 6), 1)
""".splitlines()
ELEMENTWISE = """
    np.select([x > 50, n < 0], [f, 2], np.nan)
    np.select([b, k > 5], [1, i], k)
    np.select([x > 50, b, n < 0], ['high', 'a longer name', ''], 'none')
    np.isclose(odd, odd + x * 1e-5), np.isclose(odd, odd, equal_nan=True), np.isclose(i, 3, atol=50)
    np.allclose(f, x), np.allclose(f, f + 1), np.allclose(n, n)
    np.polyval([2, 0.5, -1], odd), np.polyval([1, 2], k), np.polyval(w[:5], f)
    np.logaddexp(odd, x), np.logaddexp(0, f)
    np.einsum('ij,ij->i', M, M), np.einsum('ij,j', M, w[:10]), np.einsum('i,j->ij', x[:99], odd[:99])
    np.einsum('bij,bkj->bik', T, T), np.einsum('ijk->ij', T), np.einsum('ij,jk,ik->i', M, M[:10], M)
    np.arange(5000), np.arange(9000, -7, -2), np.arange(0.3, 70, 0.013), np.arange(5000, dtype=float)
    np.linspace(0.1, -7, 5001), np.linspace(0, 1, 5000, endpoint=False)
    np.arange(6000)[::2].reshape(-1, 3) * 2
    np.ones((50, 60)), np.ones(5000, bool), np.full((70, 70), -0.0), np.full(5000, 7, 'i2')
    np.meshgrid(x[:70], k[:50])
    np.meshgrid(x[:20], f[:10], i[:30], indexing='ij')
    np.mgrid[0:1:50j, -3:40], np.mgrid[:20, :10, 5:50:2]
"""


def lines(*texts):
    return [line.strip() for text in texts for line in text.splitlines() if line.strip()]


@pytest.mark.parametrize(
    "source",
    [
        *lines(GATHERS, SCATTERS, COUNTS_AND_SEARCHES, ELEMENTWISE, *STATISTICS),
        *along_axes(
            "np.sort({a}, {axis}), np.argsort({a}.round(1), {axis}), {a}.argsort({axis}, 'stable')",
            "np.median({a}, {axis}), np.percentile({a}, 30, {axis}), np.quantile({a}, [0.2, 0.75], {axis})",
            "np.nanmedian({a}, {axis}), np.nanpercentile({a}, [5, 61.5], {axis}, keepdims=True)",
        ),
        *along_axes(
            "{a}.cumsum({axis}), np.cumprod({a}, {axis}, float), np.add.accumulate({a}, {axis})",
            "np.nansum({a}, {axis}), np.nanmean({a}, {axis}), np.nanstd({a}, {axis}, ddof=1)",
            "np.nanargmax({a}, {axis}, keepdims=True), np.nanargmin({a}, {axis}), np.nanprod({a}, {axis})",
            axes=[each for each in AXES if each not in (("M", 0), ("W", -1))],
        ),
    ],
)
def test_fused_with_numpys_bits(source, report):
    compare(source)
    assert not report.fallbacks


DECLINED = """
    x[i + 5000]
    x[i - 5000]
    x[w]
    x[i[:0]]
    M[r, k + 1]
    M[r, k[:5]]
    M[r, k, k]
    M[:, k]
    M[b]
    Z[r % 200]
    x[i.reshape(100, -1).T]
    x[abs(i).astype('u8') // 2]
    np.take(x, i * 2, mode='wrap')
    np.take(M, k + 1, 1)
    np.take_along_axis(M, r, 0)
    M[np.append(r, 1500)] = 1.0; M
    M[r] = x[:9]; M
    M[r[:1500]] = M; M
    x[b] = w; x
    i[b] = x[b]; i
    np.add.at(x, np.append(i, 12_000), 1.0); x
    np.add.at(x, i, x); x
    np.add.at(f, i, w); f
    np.add.at(x, i, w[:5]); x
    np.bincount(i)
    np.bincount(k, w)
    np.bincount(x)
    np.histogram(np.append(big, np.nan))
    np.histogram(big, 0)
    np.histogram(big, [3, 1])
    np.histogram(big, 'auto')
    np.searchsorted(x[:100], x)
    np.searchsorted(np.append(s, np.nan), odd)
    np.digitize(x, s[::-1])
    np.digitize(x, [1, 5, 2])
    np.interp(x, s, w[:5])
    np.cumsum(x), np.cumsum(M), np.cumsum(Z, 1), np.cumsum(W, 1, int), np.maximum.accumulate(W, 0)
    np.cumsum(M, 2)
    np.sort(odd), np.sort(i, kind='stable'), np.sort(Z, 0), np.argsort(k), np.sort(M, None)
    np.sort(M, kind='slow')
    np.median(x.round(-3)), np.median(M.round(), 1), np.median(T, (0, 1)), np.median(b)
    np.percentile(x, 101)
    np.percentile(x, 40, method='nearest'), np.quantile(i, 1), np.percentile(x, [])
    np.average(x, weights=w * 0)
    np.average(M, weights=w[:10])
    np.select([b, k], [1, 2])
    np.select([b, k > 5], [1, k])
    np.select([b], ['text'])
    np.select([b, b[:5]], [1, 2])
    np.isclose(f, 0.1), np.isclose(x, f), np.isclose(x, x, rtol=w)
    np.einsum('ij,ij', M, M), np.einsum('ij->ji', M), np.einsum('...j,j', M, w[:10]), np.einsum('ij,ik', M, M)
    np.einsum('ij,j', M, w[:9])
    np.ones((1 << 40, 1 << 40))
    np.ones((-5000, -2))
    np.arange(1 << 50)
    np.arange(0, 9000, 0)
    np.arange(-0.0, 5000), np.arange(5000, dtype='i2'), np.linspace(1, 1, 5000), np.linspace(0, [1, 2], 5000)
    np.full(5000, 'text'), np.full((500, 10), x[:10]), np.ones((500, 10), order='F')
"""


@pytest.mark.parametrize("source", lines(DECLINED))
def test_odd_calls_give_numpys_results_and_errors(source):
    compare(source)


@pytest.mark.parametrize("call", ["nanmean(T, 1)", "nanmedian(T, 1)", "nanmax(T, 1)", "nanstd(T, 1)"])
def test_a_lane_of_nans_warns(call, monkeypatch):
    monkeypatch.setattr("gpuloom._array.api.dispatch.float_errors_matter", lambda: False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compare(f"T[3, :, 4] = np.nan; np.{call}")
    assert len(caught) == 2 and str(caught[0].message) == str(caught[1].message)


@pytest.mark.parametrize(
    "source",
    lines("""
        x[i] * w, x[::2][k.reshape(3, -1)], np.bincount(k, minlength=12)
        np.nansum(n), np.nanmean(T, 1), np.nanstd(n, ddof=1), np.nanmax(T, 0), np.nanargmin(n)
        np.average(M, 1, w[:10]), np.einsum('ij,ij->i', M, M), np.einsum('i,j', k[:99], k[:99])
        np.isclose(odd, odd + x * 1e-5, equal_nan=True), np.select([b, n < 0], [x, 1]), np.ones(9000) * 2
        m = b.copy(); x[m] = w[m] * 2; x, np.arange(9000, 0, -3) + 1, np.linspace(0.1, 7, 5000)[1:] * 2
    """),
)
def test_as_kernels(source, report, monkeypatch):
    monkeypatch.setattr(context.costs, "always_fuse", True)
    compare(source, lambda own, other: np.testing.assert_allclose(own, other, 1e-9, strict=True))
    assert not report.fallbacks and all(each["kernels"] for each in report.evaluations)


@pytest.mark.parametrize("length", [2, 3, 7, 8, 11, 16])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_short_sums_have_numpys_bits_without_storing_their_terms(length, dtype, monkeypatch):
    monkeypatch.setattr(bits, "LARGE", 100)
    monkeypatch.setattr(context, "foresees_discrete_use", True)
    points, centres = (RNG.normal(size=(rows, length)).astype(dtype) for rows in (300, 3))
    points[5] = -0.0
    ours = (lazy(points)[:, None] * abs(centres)).sum(axis=2)
    assert ours._storage.value.step.op.name == "add"
    assert_same(ours, (points[:, None] * abs(centres)).sum(axis=2))
    assert_same(
        gnp.linalg.norm(lazy(points) - centres[0], axis=1), np.linalg.norm(points - centres[0], axis=1)
    )


@pytest.mark.parametrize(
    "source",
    ["np.ones((90, 90))", "np.full(9000, 2)", "np.arange(9000)", "np.linspace(0, 1, 9000)",
     "np.mgrid[:90, :90]", "np.meshgrid(x[:90], x[:90])[1]", "x[b] = w[b] + 1; x"],
)  # fmt: skip
def test_stays_pending(source):
    assert outcome(source, gnp, lazy)[0]._storage.value.vector is None


@pytest.mark.parametrize("mode", ["default", "deferred 2"])
def test_in_a_script(mode):
    source = textwrap.dedent("""
        import numpy as np
        import pandas as pd
        def main():
            rng = np.random.default_rng(1)
            x, i = rng.random(600), rng.integers(0, 5, 600)
            small = np.zeros((5, 5))
            before = x[:, None, None] + small
            print(np.add.at(small, (i, i), x), small.sum(), before.sum())
            grid = np.ones((40, 40))
            grid[3] = 2
            a, b = np.meshgrid(x[:30], x[:40])
            print(grid.sum(), (a * b).max(), np.median(x[i]), type(np.sort(a)), np.where(a > 0.9)[1][:3])
            frame = pd.DataFrame({"v": x})
            frame["band"] = np.select([frame.v > 0.7, frame["v"] > 0.2], ["high", "mid"], default="low")
            frame["score"] = np.select([frame.v > 0.7, frame.v > 0.2], [frame.v * 2, 1], np.nan)
            print(frame.head(9), frame.dtypes)
            x[i + 598]
        main()
    """)
    output, report = under_gpuloom(source, mode)
    assert output == under_python(source)
    assert not {"numpy.select", "numpy.median", "numpy.sort", "numpy.add.at"} & report.fallbacks.keys()
