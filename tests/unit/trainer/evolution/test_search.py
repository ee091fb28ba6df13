import dataclasses

import pytest

from gpuloom_placement.core import policies
from gpuloom_placement.core.cluster import Demand, Node
from gpuloom_placement.core.hot_path.records import TERMS
from gpuloom_placement.simulation.inputs import TraceJob
from gpuloom_placement.traces.gpu_models import declared_gpus
from gpuloom_trainer.evolution import checkpoints, trials
from gpuloom_trainer.evolution.search import evolve
from gpuloom_trainer.evolution.settings import Settings
from tests.support.clusters import gpuloom

pytestmark = pytest.mark.slow
NODES = [
    Node(f"n{at}", 64_000, 1 << 18, declared_gpus(model, 2)) for at, model in enumerate(["A100", "T4"] * 2)
]
JOBS = [TraceJob(f"j{at}", Demand(1, (300, 500, 1000)[at % 3]), duration_s=40_000.0) for at in range(9)]
UNTIMED = [dataclasses.replace(job, duration_s=None) for job in JOBS]
#: All but blind to power and leftovers, so there is something to learn.
POOR = policies.Policy("poor", weights=(tuple(100.0 if term == "free_gpus" else 0.01 for term in TERMS),) * 3)
SMALL = Settings(generations=3, population=6, workers=1)


@pytest.fixture(scope="module")
def outcome():
    return evolve(NODES, UNTIMED, SMALL, start=POOR)


def test_the_winner_beats_its_start_on_fresh_seeds(outcome):
    trial = trials.Trial(NODES, [UNTIMED], None, (0, 1))
    assert trial.evaluate(outcome.policy, 0.5, 0.2).gain > trial.evaluate(POOR, 0.5, 0.2).gain
    assert "failures not tested" in outcome.message


def test_the_result_does_not_depend_on_the_workers(outcome):
    assert evolve(NODES, UNTIMED, dataclasses.replace(SMALL, workers=2), start=POOR) == outcome


def test_a_killed_run_resumes_to_the_same_result(outcome, tmp_path):
    def die(done, _):
        if done == 2:
            raise KeyboardInterrupt

    options, seen = {"start": POOR, "checkpoint": tmp_path / "saved"}, []
    with pytest.raises(KeyboardInterrupt):
        evolve(NODES, UNTIMED, SMALL, progress=die, **options)
    assert evolve(NODES, UNTIMED, SMALL, progress=lambda done, _: seen.append(done), **options) == outcome
    assert seen == [3, 4]
    other = Settings(generations=0, population=2, workers=1)
    evolve(NODES, UNTIMED, other, progress=lambda done, _: seen.append(done), **options)
    assert seen[2:] == [1]  # the checkpoint was of other settings


def test_a_checkpoint_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "saved.partial").symlink_to("/dev/full")
    checkpoints.save(tmp_path / "saved", "fingerprint", 0, [[1.0]])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("inputs_grow", "expected"), [(True, [2]), (False, [1, 2])])
def test_only_a_history_may_grow_under_a_checkpoint(inputs_grow, expected, tmp_path):
    def die(*_):
        raise KeyboardInterrupt

    settings, seen = Settings(generations=1, population=2, workers=1), []
    options = {"checkpoint": tmp_path / "saved", "inputs_grow": inputs_grow}
    with pytest.raises(KeyboardInterrupt):
        evolve(NODES, UNTIMED[:5], settings, progress=die, **options)
    evolve(NODES, UNTIMED, settings, progress=lambda done, _: seen.append(done), **options)
    assert seen == expected


def test_nothing_is_published_beyond_the_budget(monkeypatch):
    monkeypatch.setattr(trials, "_REPLAY_JOBS", 40)
    outcome = evolve(NODES, JOBS, Settings(generations=0, population=2, workers=1, failure_budget=0))
    assert outcome.policy is None and outcome.message.startswith("No policy kept to 0 of FGD's failure rate")


def test_the_command_writes_a_policy_that_simulate_takes(tmp_path):
    (tmp_path / "nodes.csv").write_text("name,gpu,model\na,1,A100\nb,2,T4\nc,1,A100\nd,2,T4\n")
    (tmp_path / "jobs.csv").write_text("name,gpu\nx,0.3\ny,0.5\nz,1\n")
    (tmp_path / "poor.json").write_text(policies.to_json(POOR).replace("100.0", "5.0"))
    files = ["--nodes", "nodes.csv", "--jobs", "jobs.csv"]
    search = ["--start", "poor.json", "--generations", 3, "--population", 6, "--workers", 1]
    done = gpuloom("evolve", *files, *search, "--out", "best.json", cwd=tmp_path)
    assert done.returncode == 0 and "Generation 4 of 4" in done.stderr, done.stdout + done.stderr
    assert not list(tmp_path.glob("*.checkpoint"))
    assert "best.json" in gpuloom("simulate", *files, "--policy", "best.json", cwd=tmp_path).stdout
    refused = gpuloom("evolve", *files, "--out", "best.json", "--population", 1, cwd=tmp_path)
    assert refused.returncode == 1 and "population is 1" in refused.stderr


def test_the_queues_weights_evolve_to_shorten_waits(monkeypatch):
    monkeypatch.setattr(trials, "_QUEUE_JOBS", 120)
    jobs = [TraceJob("j", Demand(1, 1000), duration_s=s, time_limit_s=s) for s in (600.0, 600.0, 40_000.0)]
    hasty = dataclasses.replace(POOR, queue=policies.QueueWeights(ageing=20))
    settings = dataclasses.replace(SMALL, generations=1, population=4)
    winner = evolve(NODES[:1], jobs, settings, start=hasty, queue_only=True).policy
    assert winner.weights == hasty.weights and "of oldest-first's" in winner.notes["on_unseen_seeds"]
    assert winner.queue.short / winner.queue.ageing > hasty.queue.short / hasty.queue.ageing
    with pytest.raises(ValueError, match="durations and time limits"):
        evolve(NODES, JOBS, settings, queue_only=True)
