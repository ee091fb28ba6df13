"""Turns the workload distribution into scoring tables: what leftovers waste, and which models are scarce."""

import importlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloom_placement.core.cluster import WHOLE, Demand
from gpuloom_placement.core.hot_path import records
from gpuloom_placement.core.hot_path.gfgd import NO_GPU
from gpuloom_placement.core.hot_path.records import BUCKETS, GRAIN, HOST_BUCKETS, SIZES, WHOLE_BUCKETS
from gpuloom_placement.core.workload_distribution import WorkloadDistribution

Array = NDArray[Any]
_FULL = SIZES - 1


class Prices(NamedTuple):
    """The results of the functions below. The baselines need only the first."""

    fragmentation: tuple[Array, ...]
    models: Array | None = None
    per_gpu: tuple[float, float] = (0.0, 0.0)
    waste: Array | None = None


def prices(
    workload: WorkloadDistribution,
    models: Sequence[str],
    gpus: Array,
    kinds: Array,
    most_gpus: int,
    *,
    is_gfgd: bool,
) -> Prices:
    counts, tables = workload.counts, fragmentation_tables(workload.typical(), models, most_gpus)
    if not is_gfgd:
        return Prices(tables)
    waste = leftover_waste(counts) if most_gpus else None
    return Prices(tables, model_prices(counts, models, gpus, kinds), per_gpu(counts), waste)


def load_solver() -> None:
    """Import SciPy's solver now. Otherwise the first pricing of a cluster with GPUs waits for that."""
    importlib.import_module("scipy.optimize")


def leftover_waste(counts: Mapping[Demand, float]) -> Array:
    """Return, for each size of free share left on a GPU, the milli-GPU that is expected to go unused."""
    sizes: Counter[int] = Counter()
    for demand, count in counts.items():
        if demand.gpu_count and 0 < demand.gpu_milli < WHOLE:
            sizes[-(-demand.gpu_milli // GRAIN)] += count  # type: ignore[assignment]
    return _waste(tuple(sorted(sizes.items())))


@lru_cache(maxsize=256)
def _waste(sizes: tuple[tuple[int, int], ...]) -> Array:
    """Compute the waste from the duals of the linear program that packs these sizes into the fewest GPUs.

    The duals give each size a worth, such that no GPU can hold more than one in all. A leftover is worth the
    most that fits in it, and the rest is waste.
    """
    worth = np.zeros(SIZES)
    if sizes:
        priced = list(zip(sizes, _duals(sizes), strict=True))
        for room in range(1, SIZES):
            fitting = (worth[room - size] + price for (size, _), price in priced if size <= room)
            worth[room] = max(worth[room - 1], max(fitting, default=0.0))
    waste: Array = np.arange(SIZES) * GRAIN - worth * WHOLE
    waste[_FULL] = 0
    return waste


def _duals(sizes: Sequence[tuple[int, int]]) -> Array:
    """Return each size's worth, by solving the dual of bin packing as a flow through a GPU's fill levels."""
    from scipy.optimize import linprog
    from scipy.sparse import coo_array

    steps = [(level, size, SIZES + at) for at, (size, _) in enumerate(sizes) for level in range(SIZES - size)]
    level, size, item = np.array(steps).T
    arcs, rises = np.arange(len(steps)), len(steps) + np.arange(_FULL)
    rows = np.concatenate([arcs, arcs, arcs, rises, rises])
    columns = np.concatenate([level, item, level + size, np.arange(_FULL), np.arange(1, SIZES)])
    signs = np.repeat([1.0, 1, -1, 1, -1], [len(steps)] * 3 + [_FULL] * 2)
    demand = np.array([count for _, count in sizes], float)
    solution = linprog(
        np.concatenate([np.zeros(SIZES), -demand / demand.sum()]),
        A_ub=coo_array((signs, (rows, columns))),
        b_ub=np.zeros(len(steps) + _FULL),
        bounds=(0, 1),
    )
    prices: Array = solution.x[SIZES:]
    return prices


def _allowed(demand: Demand, models: Sequence[str]) -> Array:
    return np.array([not demand.allowed_models or model in demand.allowed_models for model in models])


def fragmentation_tables(
    typical: Mapping[Demand, float], models: Sequence[str], most_gpus: int
) -> tuple[Array, ...]:
    """Return `cpu_steps`, `takers` and `whole_takers`, as `records.State` describes them."""
    wanting = {shape: share for shape, share in typical.items() if shape.gpu_count}
    cpus = sorted({shape.cpu_milli for shape in wanting})
    takers = np.zeros((len(models), len(cpus) + 1, SIZES))
    whole_takers = np.zeros((len(models), len(cpus) + 1, most_gpus + 1))
    for shape, share in wanting.items():
        is_one = shape.gpu_count == 1
        table, start = (takers, -(-shape.gpu_milli // GRAIN)) if is_one else (whole_takers, shape.gpu_count)
        table[_allowed(shape, models), cpus.index(shape.cpu_milli) + 1 :, start:] += share
    steps = np.full(1 << len(cpus).bit_length(), np.iinfo(np.int64).max)
    steps[: len(cpus)] = cpus
    return steps, takers, whole_takers


def model_prices(counts: Mapping[Demand, float], models: Sequence[str], gpus: Array, kinds: Array) -> Array:
    """Return how full each GPU model would be, in a full cluster, from only the jobs that need it.

    A job needs a model if it names it, or if other models' nodes are too small. `kinds` has a row for each
    kind of GPU group: its model, GPUs, cores and memory.
    """
    demands = [demand for demand in counts if demand.gpu_count and demand.gpu_milli]
    if not demands:
        return np.zeros(len(models))
    needs = np.array([(demand.gpu_count, demand.cpu_milli, demand.memory_mib) for demand in demands])
    usable = (needs[:, None] <= kinds[:, 1:]).all(axis=2) @ (kinds[:, :1] == np.arange(len(models)))
    for row, demand in zip(usable, demands, strict=True):
        if demand.allowed_models:
            row &= _allowed(demand, models)
    amounts = np.array([counts[demand] * demand.gpu_count * demand.gpu_milli for demand in demands], float)
    offered, appeal = usable * gpus, np.ones(len(models))
    # A job that could use over half of the GPUs weighs less, and a job that could use them all weighs zero.
    amounts *= np.minimum(2 * (gpus.sum() - offered.sum(axis=1)), gpus.sum()) / amounts.sum()
    for _ in range(20):  # each job drifts to the less loaded of its models
        shares = offered * appeal
        load: Array = (amounts / np.maximum(shares.sum(axis=1), 1e-300)) @ shares / np.maximum(gpus, 1)
        appeal = appeal / (load + 0.1)
    return np.minimum(load, 2.0)


def per_gpu(counts: Mapping[Demand, float]) -> tuple[float, float]:
    """Return the milli-cores and MiB requested per GPU. Jobs with no GPU compete for both, so they count."""
    jobs = counts.items()
    gpus = max(sum(count * demand.gpu_count * demand.gpu_milli for demand, count in jobs), 1) / WHOLE
    cpu = sum(count * demand.cpu_milli for demand, count in jobs)
    memory = sum(count * demand.memory_mib for demand, count in jobs)
    return max(cpu / gpus, 1e-6), max(memory / gpus, 1e-6)


def search_order(weights: Array, waste: Array, models: Array) -> Array:
    """Rank the index's buckets and models, for each regime and size, by the score terms that they fix."""
    bucket = np.arange(BUCKETS)[None, :, None]
    size = np.arange(SIZES + 1)[:, None, None]
    has_gpu = (np.arange(len(models)) > 0)[None, None, :]
    room, is_whole = np.minimum(bucket, _FULL), bucket >= WHOLE_BUCKETS
    valid = np.where(
        size == NO_GPU, bucket >= HOST_BUCKETS, (bucket < HOST_BUCKETS) & (room >= size) & has_gpu
    )
    tightest_first = np.where(is_whole, bucket - WHOLE_BUCKETS + 1, bucket / _FULL)
    order = []
    for w in weights:
        cost = w[records.LEFTOVERS] * (waste[np.maximum(room - size, 0)] - waste[room])
        cost = cost + w[records.GPU_POWER] * is_whole * (models["max_w"] - models["idle_w"])
        cost = cost + w[records.CONTESTED] * models["price"] * size * GRAIN
        cost = np.where(valid, np.where(size == NO_GPU, 0, cost) + tightest_first, np.inf).reshape(
            SIZES + 1, -1
        )
        ranked = np.argsort(cost, axis=1, kind="stable")
        order.append(np.where(np.take_along_axis(cost, ranked, 1) < np.inf, ranked, -1))
    return np.array(order, np.int16)
