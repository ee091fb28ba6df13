"""Work on many jobs is done in steps, between which other callers have the lock."""

import gc
import random
import weakref

import pytest

from gpuloom_scheduler import scheduler as scheduler_module
from gpuloom_scheduler.batch import rounds
from gpuloom_scheduler.ledger import steps
from gpuloom_scheduler.ledger.arrays import ArraySpec
from gpuloom_scheduler.ledger.gc_pause import short_collections
from gpuloom_scheduler.ledger.requests import JobRequest
from tests.unit.scheduler.clusters import SLOW_CPU, Clock, Lab, node, scheduler, states, with_quotas


def take_small_steps(patch):
    """Make a step two jobs, and let a call take one step."""
    patch.setattr(steps, "JOBS_PER_STEP", 2)
    for name in ("_SWEEP_STEPS", "_SUBMISSION_STEPS"):
        patch.setattr(scheduler_module, name, 1)
    patch.setattr(rounds, "_LONGEST_RUN_S", -1)


def sweep(cluster, times=30):
    for _ in range(times):
        cluster.sweep()


def test_a_queue_that_is_built_in_steps_starts_the_same_jobs(monkeypatch):
    def outcome(*, in_steps):
        rng, cluster = random.Random(0), scheduler(node("a", 2), limits=with_quotas(ml=3))
        jobs = [cluster.submit(JobRequest(gpu=1, team="ml")) for _ in range(2)]
        for _ in range(20):
            request = JobRequest(gpu=rng.choice([0.3, 0.5, 1]), priority=rng.randrange(3), team="ml")
            jobs.append(cluster.submit(request))
        if in_steps:
            take_small_steps(monkeypatch)
        cluster.register("e", node("b", 4, SLOW_CPU))
        sweep(cluster)
        return [cluster.get(job.id).placements for job in jobs]

    at_once = outcome(in_steps=False)
    assert any(at_once[2:]) and outcome(in_steps=True) == at_once


def test_calls_are_answered_between_the_steps_and_nobody_jumps_the_line(monkeypatch):
    cluster = scheduler(node("a", 4), clock=(clock := Clock()), limits=with_quotas(ml=9))
    running = [cluster.submit(JobRequest(gpu=1, team="ml", owner=owner)) for owner in "aaab"]
    waiting = [cluster.submit(JobRequest(gpu=1)) for _ in range(9)]
    urgent = cluster.submit(JobRequest(gpu=1, priority=1))
    take_small_steps(monkeypatch)
    cluster.register("e", node("b", 1, SLOW_CPU))
    cluster.sweep()
    clock.now = 10
    cluster.release(running[3].id)
    recent_use = cluster._dispatcher._recent_use
    assert recent_use.gpu_s(recent_use.accounts("ml", "b")[1], clock.now) == pytest.approx(10)
    assert [held for _, held in cluster.teams()] == [3000, 0]
    cluster.cancel(waiting[0].id)
    cluster.heartbeat("e", [])
    newcomer = cluster.submit(JobRequest(gpu=1))
    assert set(states(cluster, *waiting[1:], urgent, newcomer)) == {"queued"}
    assert cluster.explain(urgent.id)[0].place_in_line == 0
    sweep(cluster)
    assert states(cluster, urgent, *waiting[:3], newcomer) == [
        *("running", "cancelled", "running", "queued", "queued")
    ]
    assert len(cluster._dispatcher.queue) == 8


def test_the_collector_skips_a_long_lived_queue_which_is_freed_all_the_same():
    cluster = scheduler(node("a", 1))
    jobs = [cluster.submit(JobRequest(gpu=1, time_limit_s=60)) for _ in range(3)]
    assert cluster.explain(jobs[1].id)[0].estimated_start_at == 60
    lanes = weakref.ref(cluster._dispatcher.queue._state.lanes)
    with short_collections(longest_s=-1):
        gc.collect()
        assert not any(each is lanes() for each in gc.get_objects())
        cluster.register("e", node("b", 1, SLOW_CPU))
        assert lanes() is None
    assert gc.get_freeze_count() == 0


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("restart", [False, True])
def test_a_large_array_is_reprioritised_and_cancelled_in_steps(monkeypatch, force, restart):
    lab = Lab()
    array = lab.submit(array=ArraySpec(((0, 99, 1),)))
    take_small_steps(monkeypatch)
    lab.cluster.set_priority(array, -1)

    def tasks():
        return [view.job for view in lab.cluster.page(0, 200, include_ended=False, array_id=array)]

    assert {task.request.priority for task in tasks()} == {-1}
    assert lab.cluster.cancel(array, force=force).state == "stopping"
    assert any(task.state == "running" for task in tasks())
    if restart:
        lab.restart()
    sweep(lab.cluster)
    assert [task.state for task in tasks()] == ([] if force else ["stopping"] * 8)
    assert lab[array].state == ("cancelled" if force else "stopping")


def test_a_step_takes_fewer_jobs_if_they_are_large_gangs(monkeypatch):
    monkeypatch.setattr(rounds, "_LONGEST_RUN_S", -1)
    monkeypatch.setattr(steps, "JOBS_PER_STEP", 64)
    cluster = scheduler(node("a", 4))
    blocker = cluster.submit(JobRequest(gpu=4))
    gangs = [cluster.submit(JobRequest(gpu=0.001, replicas=600)) for _ in range(3)]
    cluster.release(blocker.id)
    assert states(cluster, *gangs) == ["running", "queued", "queued"]
    sweep(cluster)
    assert set(states(cluster, *gangs)) == {"running"}
    commits = []
    cluster._ledger.job_watchers.append(lambda _: commits.append("stop"))
    monkeypatch.setattr(scheduler_module.time, "sleep", lambda _: commits.append("pause"))
    assert [job.state for job in cluster.drain("a")] == ["cancelled"] * 3
    assert commits == ["stop", "pause"] * 3


def test_an_executors_unknown_runs_are_looked_up_outside_the_lock(monkeypatch):
    cluster = scheduler()
    cluster.register("e", node("a", 1, SLOW_CPU))
    by_id, held = cluster._journal.by_id, []
    monkeypatch.setattr(cluster._journal, "by_id", lambda i: held.append(cluster._lock.locked()) or by_id(i))
    _, stops, _ = cluster.orders("e", ["job-1.1.0", "job-2.1.0", "\0.1.0"], [])
    assert [stop.at_once for stop in stops] == [True] * 3 and held == [False] * 2
