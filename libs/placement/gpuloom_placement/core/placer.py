"""The placer: tracks a cluster's free capacity and places jobs, for the scheduler and the simulator."""

import copy
import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloom_placement.core import fit, pricing, risk
from gpuloom_placement.core.cluster import WHOLE, Demand, Node, Placement, tally
from gpuloom_placement.core.free_capacity import FreeCapacity
from gpuloom_placement.core.gpu_groups import GpuGroups
from gpuloom_placement.core.hot_path import decisions, gfgd, records
from gpuloom_placement.core.hot_path.records import TERMS
from gpuloom_placement.core.policies import NAMES, Policy
from gpuloom_placement.core.workload_distribution import WorkloadDistribution

#: Up to this many nodes, Python is quick enough, and numba is not loaded.
UNCOMPILED_NODES = 16
_MAX_REQUESTS = 4096
#: When more nodes than this open or close together, it is quicker to index the whole cluster again.
_MOST_REOPENED = 200
#: This is subtracted from a withdrawn GPU's free memory, so that nothing fits on the GPU.
_WITHDRAWN = 1 << 60

#: A job's predicted time, in any unit, and watts on each GPU model. Watts are zero if unknown.
Profile = Mapping[str, tuple[float, float]]


class Placer:
    """Places jobs on a fixed set of nodes; build a new placer when they change. Not thread-safe."""

    def __init__(
        self,
        nodes: Sequence[Node],
        policy: Policy,
        workload: WorkloadDistribution | None = None,
        *,
        overload: risk.Overload = risk.NO_OVERLOAD,
        seed: int = 0,
        compiled: bool | None = None,
    ) -> None:
        self.groups = GpuGroups(nodes)
        self.workload = workload or WorkloadDistribution()
        self.core: ModuleType = decisions
        if len(nodes) > UNCOMPILED_NODES if compiled is None else compiled:
            self.use_compiled()
        self.state = self.groups.empty_state()
        self.shared = self.state.shared[0]
        self.shared["random"] = 1 + seed % 2_147_483_646
        self.shared["overload_knee"], self._overload_rate = overload.knee, overload.per_day
        self._requests: dict[tuple[Demand, int, bool], tuple[NDArray[Any], NDArray[Any] | None]] = {}
        self.held: frozenset[str] = frozenset()
        #: The nodes that are down or cordoned.
        self.closed: set[str] = set()
        self._unreserved_use: dict[str, Mapping[int, int]] = {}
        self._withdrawn: dict[str, frozenset[int]] = {}
        self.set_policy(policy)

    @property
    def regime(self) -> int:
        return int(self.shared["regime"])

    def use_compiled(self) -> None:
        """Switch to the compiled hot path, which makes the same decisions on the same state."""
        self.core = importlib.import_module("gpuloom_placement.core.hot_path.compiled")

    def copy(self) -> "Placer":
        """Return a placer in the same state, on which to try placements. It shares the workload."""
        other = copy.copy(self)
        changing = ("shared", "groups", "gpus", "models", "links", "heads", "occupied")
        other.state = self.state._replace(**{name: getattr(self.state, name).copy() for name in changing})
        other.shared, other.closed = other.state.shared[0], set(self.closed)
        other._unreserved_use, other._withdrawn = dict(self._unreserved_use), dict(self._withdrawn)
        return other

    def free_capacity(self) -> FreeCapacity:
        return FreeCapacity(self.groups, self.state)

    def set_policy(self, policy: Policy) -> None:
        self.policy = policy
        self.shared["policy"] = NAMES.index(policy.kind)
        self.shared["overload_per_day"] = self._overload_rate or policy.overload_rate
        for name in ("candidates", "medium_load", "high_load", "hysteresis"):
            self.shared[name] = getattr(policy, name)
        self.reprice()

    def observe(self, demand: Demand, replicas: int = 1) -> None:
        """Add an arriving job to the workload distribution, and reprice if that is due."""
        if self.workload.observe(demand, replicas):
            self.reprice()

    def reprice(self) -> None:
        """Recompute the scoring tables from the workload distribution and the policy."""
        self.set_prices(self.pricer()())

    def pricer(self) -> Callable[[], pricing.Prices]:
        """Return the slow part of `reprice`. It works on a copy of the workload, so any thread may run it."""
        groups = self.state.groups
        gpus = np.bincount(groups["model"], groups["count"], len(self.groups.models))
        workload, most_gpus = WorkloadDistribution(self.workload.counts), int(groups["count"].max(initial=0))
        cluster = self.groups.models, gpus, self.groups.kinds, most_gpus
        return partial(pricing.prices, workload, *cluster, is_gfgd=self.policy.kind == "gfgd")

    def set_prices(self, prices: pricing.Prices) -> None:
        """Take up the result of a `pricer` that was made under the present policy."""
        steps, takers, whole_takers = prices.fragmentation
        state = self.state._replace(cpu_steps=steps, takers=takers, whole_takers=whole_takers)
        if self.policy.kind == "gfgd":
            state.models["price"] = prices.models
            cpu, self.shared["memory_per_gpu"] = prices.per_gpu
            self.shared["cpu_per_gpu"] = cpu * self.policy.cpu_headroom
            weights = np.array(self.policy.weights, float)
            waste = state.waste if prices.waste is None else prices.waste
            order = pricing.search_order(weights, waste, state.models)
            state = state._replace(weights=weights, waste=waste, order=order)
        self.state = state
        self.core.refresh(state, -1)

    def set_node(self, name: str, *, is_open: bool, hazard: float = risk.NEVER_FAILED) -> None:
        """Open or close a node to new work, and set its `hazard` in faults per 1,000 days."""
        (self.closed.discard if is_open else self.closed.add)(name)
        for at in self.groups.of_node[name]:
            self.state.groups[at]["tier"], self.state.groups[at]["hazard"] = risk.tier(hazard), hazard
        self._reopen([name])

    def hold(self, names: Iterable[str]) -> None:
        """Make `names` the set of held nodes, which take no new work even if they are open."""
        before, self.held = self.held, frozenset(names)
        if before != self.held:
            self._reopen(sorted(before ^ self.held))

    def emptiest(self, demand: Demand) -> Iterator[str]:
        """Yield the open nodes that a demand allows, the least used first."""
        groups, among = self.state.groups, self._request(demand, 1, False)[1]
        if among is None:
            return
        cpu, gpu = groups["cpu"] - groups["free_cpu"], groups["count"] * WHOLE - groups["free_milli"]
        order, seen = np.lexsort((cpu, gpu)), set(self.closed)
        for at in (order[np.isin(order, among)] if len(among) else order).tolist():
            if (name := self.groups.groups[at][0].name) not in seen:
                seen.add(name)
                yield name

    def rooms_when_empty(self, demand: Demand, names: Iterable[str]) -> Iterator[tuple[str, float]]:
        """Yield each node that could hold a replica on its GPUs in service, and how many when empty."""
        by_kind: dict[object, float] = {}
        for name in names:
            if demand.allows_node(node := self.groups.nodes[name]):
                withdrawn = self._withdrawn.get(name, frozenset())
                if (room := by_kind.get(kind := (self.groups.kind_of[name], withdrawn))) is None:
                    in_service = (gpu for gpu in node.gpus if gpu.index not in withdrawn)
                    room = by_kind[kind] = fit.room_when_empty(node, demand, in_service)
                if room:
                    yield name, room

    def room_for(self, demand: Demand, replicas: int, names: Iterable[str] | None = None) -> list[str]:
        """Return the first of `names` that could hold a job between them, or none if all never could.

        By default the open nodes are taken, the emptiest first.
        """
        found, total = [], 0.0
        for name, room in self.rooms_when_empty(demand, self.emptiest(demand) if names is None else names):
            found.append(name)
            if (total := total + room) >= replicas:
                return found
        return []

    def _reopen(self, names: Sequence[str]) -> None:
        is_open, is_many = self.state.groups["is_open"], len(names) > _MOST_REOPENED
        for name in names:
            for at in self.groups.of_node[name]:
                is_open[at] = name not in self.closed and name not in self.held
                if not is_many:
                    self.core.refresh(self.state, at)
        if is_many:
            self.core.refresh(self.state, -1)

    def set_gpu(self, name: str, index: int, *, withdrawn: bool) -> None:
        """Withdraw one GPU from service or return it. The calls for one GPU must alternate."""
        self._gpu(name, index)["free_memory"] += -_WITHDRAWN if withdrawn else _WITHDRAWN
        self._withdrawn[name] = self._withdrawn.get(name, frozenset()) ^ {index}

    def set_unreserved_use(self, name: str, used_mib: Mapping[int, int]) -> None:
        """Set, for each of a node's GPUs, the memory that is in use though no job reserved it."""
        before, self._unreserved_use[name] = self._unreserved_use.get(name, {}), used_mib
        for index in {*before, *used_mib}:
            if index < len(self.groups.nodes[name].gpus):
                freed_mib = before.get(index, 0) - used_mib.get(index, 0)
                self._gpu(name, index)["free_memory"] += freed_mib * WHOLE

    def _gpu(self, name: str, index: int) -> Any:
        at, bit = self.groups.locate(Placement(name, (index,)))
        return self.state.gpus[self.state.groups[at]["first"] + bit.bit_length() - 1]

    def place(
        self, demand: Demand, replicas: int = 1, profile: Profile | None = None
    ) -> tuple[Placement, ...] | None:
        """Reserve room for every replica, or return None and change nothing."""
        requests, among = self._request(demand, replicas, self._load_profile(demand, profile))
        if among is None or (
            replicas > 1 and self.core is decisions and not self._has_room(demand, replicas)
        ):
            return None
        out = np.empty((replicas, 2), np.int64)
        if demand.allowed_gpus:
            barred = _WITHDRAWN * ~np.isin(self.groups.gpu_indices, list(demand.allowed_gpus))
            self.state.gpus["free_memory"] -= barred
        try:
            if not self.core.place(self.state, requests, 0, among, out):
                return None
        finally:
            if demand.allowed_gpus:
                self.state.gpus["free_memory"] += barred
        return tuple(self.groups.placement(at, chosen) for at, chosen in out.tolist())

    def _has_room(self, demand: Demand, replicas: int) -> bool:
        """Count the room for a gang, which in Python is far quicker than placing and undoing it."""
        free, names = self.free_capacity(), self.groups.nodes.keys() - self.closed - self.held
        return sum(free[name].room(demand) for name in names) >= replicas

    def reserve(self, demand: Demand, placements: Iterable[Placement]) -> None:
        """Count work that was placed by other means, or before a restart."""
        self._add(demand, placements, 1)

    def free(self, demand: Demand, placements: Iterable[Placement]) -> None:
        self._add(demand, placements, -1)

    def explain(
        self, demand: Demand, placements: Sequence[Placement], profile: Profile | None = None
    ) -> dict[str, float]:
        """Return GFGD's weighted terms for the first replica. Call it straight after `place`."""
        requests = self._request(demand, 1, self._load_profile(demand, profile))[0]
        at, chosen = self.groups.locate(placements[0])
        self.free(demand, placements)
        alone, terms = np.diag(self.state.weights[self.regime]), np.empty(len(TERMS))
        if self.core is decisions:  # in Python, one pass over all the weights beats a pass for each
            terms = gfgd.score_of(self.state, alone, at, requests[0], chosen)
        else:
            self.core.score_each(self.state, alone, requests, at, chosen, terms)
        self.reserve(demand, placements)
        return dict(zip(TERMS, terms.tolist(), strict=True))

    def _add(self, demand: Demand, placements: Iterable[Placement], sign: int) -> None:
        requests = self._request(demand, 1, False)[0]
        for placement, count in tally(placements):
            self.core.reserve(self.state, requests, 0, *self.groups.locate(placement), sign * count)

    def _request(
        self, demand: Demand, replicas: int, has_profile: bool
    ) -> tuple[NDArray[Any], NDArray[Any] | None]:
        key = (demand, replicas, has_profile)
        if key not in self._requests:
            if len(self._requests) >= _MAX_REQUESTS:
                self._requests.clear()
            requests = np.array([self.groups.request(demand, replicas, has_profile)], records.REQUEST)
            self._requests[key] = (requests, self.groups.among(demand))
        return self._requests[key]

    def _load_profile(self, demand: Demand, profile: Profile | None) -> bool:
        """Store the job's costs by model, and return whether it has any. A missing model gets the worst."""
        if not (profile and demand.gpu_count):
            return False
        models = self.state.models
        known = np.array([profile.get(model, (np.nan, 0.0)) for model in self.groups.models])
        if np.isnan(known[:, 0]).all():
            return False
        watts = np.where(known[:, 1], known[:, 1], models["max_w"])
        for name, cost in (("time", known[:, 0]), ("energy", known[:, 0] * watts)):
            models[name] = np.nan_to_num(cost, nan=np.nanmax(cost)) / max(np.nanmin(cost), 1e-300) - 1
        return True
