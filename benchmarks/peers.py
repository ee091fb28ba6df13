"""Each workload as a user of numexpr, numba or JAX would write it. The first two get a ready output."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numba
import numexpr
import numpy as np
from scipy.special import erf

from benchmarks import workloads
from benchmarks.workloads import EARTH_KM, HOME_LAT, HOME_LON, RADIAN, RATE, ROOT_HALF, Library, Workload

jax.config.update("jax_enable_x64", True)
_parallel = numba.njit(parallel=True, error_model="numpy")


def with_jax(workload: Workload, inputs: Sequence[Any], _: Any) -> Callable[[], Any]:
    function = workloads.q6_without_masks if workload.function is workloads.q6 else workload.function
    compiled = jax.jit(partial(function, Library(jnp, jax.scipy.special.erf)))
    arrays = [jnp.asarray(array) for array in inputs]
    return lambda: compiled(*arrays).block_until_ready()


def with_numexpr(workload: Workload, inputs: Sequence[Any], out: Any) -> Callable[[], Any]:
    return partial(globals()[f"_numexpr_{workload.function.__name__}"], out, *inputs)


def _numexpr_black_scholes(out: Any, s: Any, k: Any, t: Any, v: Any) -> Any:
    """numexpr has no erf, so SciPy's runs between its passes."""
    number = s.dtype.type
    names = {"s": s, "k": k, "t": t, "v": v, "r": number(RATE), "h": number(0.5), "q": number(ROOT_HALF)}
    a = names["a"] = numexpr.evaluate("(log(s / k) + (r + h * v * v) * t) / (v * sqrt(t)) * q", names)
    b = names["b"] = numexpr.evaluate("a - v * sqrt(t) * q", names)
    erf(a, out=a)
    erf(b, out=b)
    return numexpr.evaluate("s * (h + h * a) - k * exp(-r * t) * (h + h * b)", names, out=out)


def _numexpr_haversine(out: Any, lat: Any, lon: Any) -> Any:
    along = f"sin((lat * {RADIAN} - {HOME_LAT}) * 0.5) ** 2"
    across = f"{math.cos(HOME_LAT)} * cos(lat * {RADIAN}) * sin((lon * {RADIAN} - {HOME_LON}) * 0.5) ** 2"
    return numexpr.evaluate(f"{2 * EARTH_KM} * arcsin(sqrt({along} + {across}))", out=out)


def _numexpr_chain(out: Any, a: Any, b: Any, c: Any) -> Any:
    return numexpr.evaluate("2.0 * a + 3.0 * b - a * c", out=out)


def _numexpr_q6(out: Any, date: Any, discount: Any, quantity: Any, price: Any) -> Any:
    """NumPy sums, because numexpr's own `sum` runs on one thread."""
    rows = "(date >= 8766) & (date < 9131) & (discount >= 0.05) & (discount <= 0.07) & (quantity < 24)"
    return numexpr.evaluate(f"where({rows}, price * discount, 0.0)").sum()


def _numexpr_stencil(out: Any, u: Any) -> Any:
    views = {"c": u[1:-1, 1:-1], "n": u[:-2, 1:-1], "s": u[2:, 1:-1], "w": u[1:-1, :-2], "e": u[1:-1, 2:]}
    return numexpr.evaluate("0.2 * (c + n + s + w + e)", views, out=out)


def _numexpr_softmax(out: Any, x: Any) -> Any:
    numexpr.evaluate("exp(x - top)", {"x": x, "top": x.max(axis=1, keepdims=True)}, out=out)
    return numexpr.evaluate("w / total", {"w": out, "total": out.sum(axis=1, keepdims=True)}, out=out)


def with_numba(workload: Workload, inputs: Sequence[Any], out: Any) -> Callable[[], Any]:
    return partial(globals()[f"_numba_{workload.function.__name__}"], out, *inputs)


@_parallel
def _numba_black_scholes(out: Any, s: Any, k: Any, t: Any, v: Any) -> Any:
    rate, half, root = out.dtype.type(RATE), out.dtype.type(0.5), out.dtype.type(ROOT_HALF)
    for i in numba.prange(len(out)):
        spread = v[i] * math.sqrt(t[i])
        d1 = (math.log(s[i] / k[i]) + (rate + half * v[i] * v[i]) * t[i]) / spread
        cdf1, cdf2 = half + half * math.erf(d1 * root), half + half * math.erf((d1 - spread) * root)
        out[i] = s[i] * cdf1 - k[i] * math.exp(-rate * t[i]) * cdf2
    return out


@_parallel
def _numba_haversine(out: Any, lat: Any, lon: Any) -> Any:
    for i in numba.prange(len(out)):
        y, x = lat[i] * RADIAN, lon[i] * RADIAN
        along = math.sin((y - HOME_LAT) * 0.5) ** 2
        across = math.cos(HOME_LAT) * math.cos(y) * math.sin((x - HOME_LON) * 0.5) ** 2
        out[i] = 2 * EARTH_KM * math.asin(math.sqrt(along + across))
    return out


@_parallel
def _numba_chain(out: Any, a: Any, b: Any, c: Any) -> Any:
    for i in numba.prange(len(out)):
        out[i] = 2.0 * a[i] + 3.0 * b[i] - a[i] * c[i]
    return out


@_parallel
def _numba_q6(out: Any, date: Any, discount: Any, quantity: Any, price: Any) -> Any:
    total = 0.0
    for i in numba.prange(len(date)):
        day, off = date[i], discount[i]
        kept = (day >= 8766) & (day < 9131) & (off >= 0.05) & (off <= 0.07) & (quantity[i] < 24)
        total += price[i] * off * kept  # with no branch, so that it vectorises
    return total


@_parallel
def _numba_stencil(out: Any, u: Any) -> Any:
    for i in numba.prange(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0.2 * (
                u[i + 1, j + 1] + u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
            )
    return out


@_parallel
def _numba_softmax(out: Any, x: Any) -> Any:
    for i in numba.prange(x.shape[0]):
        top, total = -np.inf, 0.0
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        for j in range(x.shape[1]):
            out[i, j] = math.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total
    return out


@_parallel
def read_memory(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Reads four arrays and does next to nothing, to measure the bandwidth."""
    total = 0
    for i in numba.prange(len(a)):
        total += a[i] + b[i] + c[i] + d[i]
    return total


PEERS = {"numexpr": with_numexpr, "JAX": with_jax, "numba": with_numba}
