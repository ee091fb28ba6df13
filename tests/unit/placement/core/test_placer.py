import dataclasses
import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuloom_placement.core import policies, pricing, risk
from gpuloom_placement.core.cluster import Demand, Node, Placement
from gpuloom_placement.core.hot_path import gfgd
from gpuloom_placement.core.hot_path.records import REQUEST, TERMS
from gpuloom_placement.core.node_state import NodeState
from gpuloom_placement.core.placer import Placer
from gpuloom_placement.core.workload_distribution import WorkloadDistribution
from gpuloom_placement.traces.gpu_models import declared_gpus

GFGD = policies.resolve("gfgd")


def node(name, gpus=2, model="T4", cores=64):
    return Node(name, cores * 1000, 1 << 18, declared_gpus(model, gpus))


def share(milli, **more):
    return Demand(1, milli, **more)


def only(**weights):
    return policies.Policy("test", weights=(tuple(weights.get(term, 0.0) for term in TERMS),) * 3)


MIXED = dataclasses.replace(
    node("mixed"), gpus=(*declared_gpus("T4", 2), dataclasses.replace(declared_gpus("A10", 1)[0], index=2))
)
NODES = [node("a"), node("b", 4, "A10", cores=16), node("c", 1, cores=4), node("d", 0), node("e"), MIXED]
DEMANDS = st.builds(
    lambda gpu, cpu, memory, models, nodes: Demand(
        *gpu, cpu, memory, nodes, models if gpu[0] else frozenset()
    ),
    st.sampled_from(
        [
            (0, 0, 0),
            (1, 5, 0),
            (1, 333, 0),
            (1, 500, 0),
            (1, 667, 2000),
            (1, 0, 9000),
            (1, 1000, 0),
            (2, 1000, 0),
        ]
    ),
    st.sampled_from([0, 2500, 7000, 15_000]),
    st.sampled_from([0, 100_000]),
    st.sampled_from([frozenset(), frozenset(), frozenset({"A10"})]),
    st.sampled_from([frozenset(), frozenset(), frozenset({"a", "mixed", "gone"})]),
)


def fits(state, demand):
    """Check a demand against the ledger's counts, which are kept apart from the placer's arrays."""
    if not (demand.allows_node(state.node) and state.fits_host(demand)):
        return False
    usable = [
        gpu.spec.model for gpu in state.node.gpus if demand.allows_device(gpu) and state.fits_gpu(demand, gpu)
    ]
    return max(map(usable.count, usable), default=0) >= demand.gpu_count


@pytest.mark.parametrize("name", policies.NAMES)
@settings(max_examples=20)
@given(steps=st.lists(st.tuples(DEMANDS, st.integers(1, 3), st.integers(0, 3)), min_size=20, max_size=40))
def test_a_job_is_placed_exactly_when_it_fits(name, steps):
    placer = Placer(NODES, dataclasses.replace(policies.resolve(name), candidates=2))
    ledger, running = {each.name: NodeState(each) for each in NODES}, []
    empty_watts = float(placer.shared["watts"])
    for demand, replicas, leaves in steps:
        before = placer.state.gpus.copy()
        placements = placer.place(demand, replicas)
        if placements is None:
            assert replicas > 1 or not any(fits(state, demand) for state in ledger.values())
            assert (placer.state.gpus == before).all()
            continue
        for placement in placements:
            state = ledger[placement.node]
            assert fits(state, demand) and len(placement.gpus) == demand.gpu_count
            gpus = [state.node.gpus[index] for index in placement.gpus]
            assert all(state.fits_gpu(demand, gpu) and demand.allows_device(gpu) for gpu in gpus)
            state.reserve(demand, placement.gpus)
        running.append((demand, placements))
        if not leaves:
            demand, placements = running.pop(0)
            placer.free(demand, placements)
            for placement in placements:
                ledger[placement.node].free(demand, placement.gpus)
    for demand, placements in running:
        placer.free(demand, placements)
    assert placer.shared["allocated"] == 0 and placer.shared["watts"] == pytest.approx(empty_watts)


def test_the_one_node_that_fits_is_found_among_many_that_look_alike():
    nodes = [dataclasses.replace(node(f"n{at}"), memory_mib=100 + (at == 37)) for at in range(50)]
    assert Placer(nodes, GFGD, compiled=False).place(share(500, memory_mib=101))[0].node == "n37"


def test_a_decision_scores_no_more_than_the_candidates(monkeypatch):
    nodes = [node(f"n{at}", 1 + at % 8, cores=4 + at % 90) for at in range(400)]
    placer, scored, evaluate = Placer(nodes, GFGD, compiled=False), [], gfgd.evaluate
    monkeypatch.setattr(gfgd, "evaluate", lambda *args: scored.append(args[2]) or evaluate(*args))
    assert placer.place(share(500)) and len(scored) == GFGD.candidates


def test_fragmentation_is_as_the_fgd_paper_defines_it():
    shapes = [
        share(300, cpu_milli=1000),
        share(700, cpu_milli=1000),
        share(100, cpu_milli=99_000),
        Demand(2, 1000),
    ]
    placer = Placer([node("a", 3)], policies.resolve("fgd"), WorkloadDistribution(shapes))
    placer.reserve(share(500), [Placement("a", (0,))])
    placer.reserve(share(800), [Placement("a", (1,))])
    assert placer.shared["fragment"] == pytest.approx((200 + 700 + 1700 + 1700) / 4)


def test_power_counts_busy_gpus_and_sockets_at_their_maximum():
    placer = Placer([node("a")], GFGD)
    assert placer.shared["watts"] == 2 * 10 + 2 * 15
    placer.place(share(100, cpu_milli=1000))
    assert placer.shared["watts"] == 70 + 10 + 120 + 15


def test_leftovers_are_priced_by_what_can_fill_them():
    waste = pricing.leftover_waste({share(300): 10, share(700): 5})
    assert (waste[0], waste[100], waste[20]) == (0, 0, 200) and waste[30] < 0 < waste[50]
    placer = Placer([node("a")], only(leftovers=1), WorkloadDistribution([share(300)]))
    placer.reserve(share(600), [Placement("a", (0,))])
    placer.reserve(share(500), [Placement("a", (1,))])
    assert placer.place(share(200)) == (Placement("a", (1,)),)  # leaves 0.3, where best fit would leave 0.2


def test_a_model_that_constrained_jobs_need_is_left_for_them():
    workload = WorkloadDistribution([share(1000, allowed_models=frozenset({"T4"})), share(1000)])
    assert (
        Placer([node("a"), node("b", model="A10")], only(contested_model=1), workload)
        .place(share(1000))[0]
        .node
        == "b"
    )


def test_a_model_whose_nodes_alone_are_large_enough_is_left_for_large_jobs():
    nodes, workload = (
        [node("large", 4), node("small", 2, "A10")],
        WorkloadDistribution([Demand(4, 1000), share(1000)]),
    )
    assert Placer(nodes, only(contested_model=1), workload).place(share(1000))[0].node == "small"


def test_a_wanted_model_is_lent_until_only_what_is_wanted_is_left():
    workload = WorkloadDistribution([share(1000, allowed_models=frozenset({"T4"})), *[share(1000)] * 7])
    nodes = [node("frugal", 8), node("hungry", 8, "A10")]
    placer = Placer(nodes, only(contested_model=1, gpu_power=5), workload)
    taken = [placer.place(share(1000))[0].node for _ in range(10)]
    assert taken == ["frugal"] * 7 + ["hungry"] * 3


def test_the_explanation_adds_up_to_the_score():
    placer = Placer([node("a", 4, cores=16)], GFGD, overload=risk.ASSUMED_OVERLOAD)
    placer.reserve(share(450), [Placement("a", (0,))])
    for demand in (share(500, cpu_milli=9000), Demand(2, 1000, cpu_milli=4000), Demand(cpu_milli=1000)):
        request = np.array([placer.groups.request(demand, 1)], REQUEST)[0]
        weights = placer.state.weights[gfgd.update_regime(placer.shared)]
        score = gfgd.evaluate(placer.state, weights, 0, request)[0]
        assert sum(placer.explain(demand, placer.place(demand)).values()) == pytest.approx(score, abs=0.01)


def test_a_risky_node_is_found_among_many_models():
    placer = Placer([node(f"n{at}", 1, f"M{at}") for at in range(16)], GFGD)
    placer.set_node("n15", is_open=True, hazard=risk.fault_hazard(60))
    assert placer.place(share(1000, allowed_models=frozenset({"M15"}))) == (Placement("n15", (0,)),)


def test_a_recently_repaired_node_is_used_last():
    placer = Placer([node("a", 1), node("b", 1), node("c", 1), node("d", 1)], GFGD)
    placer.set_node("a", is_open=True, hazard=risk.fault_hazard(60))
    placer.set_node("b", is_open=True, hazard=risk.fault_hazard(10 * risk.DAY_S))
    placer.set_node("c", is_open=True, hazard=risk.fault_hazard(60 * risk.DAY_S))
    placer.set_node("d", is_open=True, hazard=risk.fault_hazard(200 * risk.DAY_S))
    assert [placer.place(share(1000))[0].node for _ in range(4)] == ["d", "c", "b", "a"]


@pytest.mark.parametrize(("model", "gpu"), [(risk.Overload(), 0), (risk.ASSUMED_OVERLOAD, 1)])
def test_gpus_are_shared_tightly_unless_that_crashes_jobs(model, gpu):
    placer = Placer([node("a")], GFGD, overload=model)
    placer.reserve(share(500), [Placement("a", (0,))])
    assert placer.place(share(500))[0].gpus == (gpu,)


@pytest.mark.parametrize(("term", "winner"), [("time", "fast"), ("energy", "frugal")])
def test_a_profile_steers_a_job_and_the_explanation_shows_it(term, winner):
    placer = Placer([node("frugal", 1), node("fast", 1, "A100")], only(**{term: 1.0}))
    profile = {"T4": (2.0, 0.0), "A100": (1.0, 0.0)}
    assert placer.place(share(1000), profile=profile)[0].node == winner
    terms = placer.explain(share(1000), placer.place(share(1000), profile=profile), profile)
    assert terms.pop(term) > 0 and not any(terms.values()) and placer.shared["allocated"] == 2000


def test_a_regime_is_left_only_when_the_load_is_clearly_past_its_edge():
    placer, regimes = Placer([node("a", 1)], policies.HAND_SET), []
    for milli in (340, 360, 320, 300, 700):
        placer.reserve(share(milli), [Placement("a", (0,))])
        placer.place(Demand())
        regimes.append(placer.regime)
        placer.free(share(milli), [Placement("a", (0,))])
    assert regimes == [0, 1, 1, 0, 2]


def test_the_mix_moves_from_the_prior_to_the_jobs_seen():
    workload = WorkloadDistribution()
    updates = sum(workload.observe(share(123)) for _ in range(1000))
    assert list(workload.typical()) == [share(123)] and updates == 6


@pytest.mark.slow
def test_compiled_code_decides_as_python_does():
    draw = random.Random(0)
    nodes = [
        node(f"n{at}", draw.choice([1, 2, 8]), draw.choice(["T4", "A10"]), draw.choice([16, 96]))
        for at in range(12)
    ]
    demands = [share(draw.choice([130, 470, 810, 1000]), cpu_milli=draw.randrange(9000)) for _ in range(140)]
    for name in policies.NAMES:
        placers = [Placer(nodes, policies.resolve(name), compiled=compiled) for compiled in (False, True)]
        plain, fast = ([placer.place(demand) for demand in demands] for placer in placers)
        assert plain == fast and None in plain
        assert np.array_equal(placers[0].state.gpus, placers[1].state.gpus)


def test_a_policy_file_round_trips(tmp_path):
    (tmp_path / "mine.json").write_text(policies.to_json(GFGD))
    assert policies.resolve(str(tmp_path / "mine.json")) == dataclasses.replace(GFGD, name="mine.json")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "has format 2"),
        ({"candidates": "many"}, "candidates is 'many'"),
        ({"weights": {"low": {"leftovers": float("nan")}}}, "weights.low.leftovers is nan"),
        ({"medium_load": 0.9}, "medium_load is above high_load"),
    ],
)
def test_a_bad_policy_file_is_refused_by_field(change, cause):
    with pytest.raises(ValueError, match=cause):
        policies.from_json(json.dumps(json.loads(policies.to_json(GFGD)) | change), "p.json")


def test_an_endless_policy_file_is_refused():
    with pytest.raises(ValueError, match="larger than a policy file may be"):
        policies.resolve("/dev/zero")
