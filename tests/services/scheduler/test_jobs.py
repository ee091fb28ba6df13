import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuloom_perf.features import KernelFeatures
from gpuloom_rpc import errors
from gpuloom_scheduler.clock import AwakeClock
from gpuloom_scheduler.jobs import JobRequest
from gpuloom_scheduler.journal import MemoryJournal
from tests.services.scheduler.clusters import FAST_CPU, Clock, node, scheduler


class FullDisk(MemoryJournal):
    writes_left = math.inf

    def insert(self, job):
        self.spend()
        super().insert(job)

    def update(self, jobs):
        self.spend()
        super().update(jobs)

    def spend(self):
        if self.writes_left <= 0:
            raise errors.UnavailableError("the disk is full")
        self.writes_left -= 1


def states(cluster, *jobs):
    return [cluster.get(job.id).state for job in jobs]


def test_a_job_waits_until_a_release_makes_room():
    cluster = scheduler(node("a", gpus=1))
    first, second = (cluster.submit(JobRequest(gpu=0.6)) for _ in range(2))
    assert (first.state, second.state, second.placements) == ("running", "queued", ())
    assert "waiting" in second.reason
    released = cluster.release(first.id)
    assert states(cluster, first, second) == ["released", "running"]
    assert cluster.release(first.id) == released
    assert cluster.submit(JobRequest(gpu=0.6)).state == "queued"


def test_the_queue_goes_by_priority_and_a_job_that_does_not_fit_blocks_no_other():
    cluster = scheduler(node("a", gpus=2))
    first, _ = (cluster.submit(JobRequest(gpu=1)) for _ in range(2))
    large = cluster.submit(JobRequest(gpu=2, priority=9))
    cancelled = cluster.release(cluster.submit(JobRequest(gpu=1, priority=5)).id)
    normal, urgent, later = (cluster.submit(JobRequest(gpu=1, priority=p)) for p in (0, 1, 1))
    cluster.release(first.id)
    assert states(cluster, large, normal, urgent, later) == ["queued", "queued", "running", "queued"]
    assert cluster.get(cancelled.id).placements == ()


def test_tenths_fill_a_gpu_despite_floating_point():
    cluster = scheduler(node("a", gpus=1))
    jobs = [cluster.submit(JobRequest(gpu=share)) for share in (0.1 + 0.2, 0.7, 1e-12)]
    assert states(cluster, *jobs) == ["running", "running", "queued"]


def test_a_request_id_names_one_job_for_each_owner():
    cluster = scheduler(node("a", gpus=1))
    request = JobRequest(request_id="r1", owner="ada", gpu=0.5)
    job = cluster.submit(request)
    assert cluster.submit(request) == job
    assert cluster.submit(JobRequest(request_id="r1", owner="bob", gpu=0.5)).id != job.id
    with pytest.raises(errors.AlreadyExistsError, match=job.id):
        cluster.submit(JobRequest(request_id="r1", owner="ada", gpu=0.25))
    cluster.release(job.id)
    assert cluster.submit(request).state == "released"


def test_what_can_never_fit_is_refused_and_not_recorded():
    cluster = scheduler(node("a", gpus=2))
    with pytest.raises(errors.FailedPreconditionError, match="never fit: it asks for 4 GPUs"):
        cluster.submit(JobRequest(gpu=4))
    assert cluster.page(0, 10, include_ended=True) == []


def test_a_job_submitted_before_any_node_starts_when_one_joins():
    cluster = scheduler()
    job = cluster.submit(JobRequest(gpu=1))
    cluster.register("e1", node("a", gpus=1, cpu=FAST_CPU))
    assert states(cluster, job) == ["running"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gpu": 1.5}, "gpu is 1.5; ask for a fraction below 1 or a whole number"),
        ({"gpu": math.nan}, "gpu is nan"),
        ({"cpu": -1}, "cpu is -1"),
        ({"ttl_s": math.inf}, "ttl_s is inf"),
        ({"replicas": 10**6}, "replicas is 1000000"),
        ({"owner": "x" * 300}, "owner has 300 characters"),
        ({"allowed_nodes": ("a", "b\0")}, r"allowed_nodes\[1\]"),
        ({"kernels": (KernelFeatures(), KernelFeatures(flop32=-1))}, r"kernels\[1\]: flop32 is -1"),
    ],
)
def test_a_bad_request_names_its_field(fields, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        scheduler(node("a", gpus=1)).submit(JobRequest(**fields))


def test_a_time_to_live_runs_from_the_start_or_the_last_renewal():
    clock = Clock()
    cluster = scheduler(node("a", gpus=1), clock=clock)
    first, second = (cluster.submit(JobRequest(gpu=1, ttl_s=10)) for _ in range(2))
    clock.now = 9
    cluster.renew(first.id)
    for clock.now, expected in [
        (18, ["running", "queued"]),
        (19, ["expired", "running"]),
        (29, ["expired"] * 2),
    ]:
        cluster.sweep()
        assert states(cluster, first, second) == expected
    with pytest.raises(errors.FailedPreconditionError, match="is expired"):
        cluster.renew(first.id)


def test_time_spent_suspended_hardly_counts():
    wall = Clock()
    awake = AwakeClock(wall)
    wall.now = 0.25
    assert awake() == 0.25
    wall.now = 3600
    assert awake() == 1.25


def test_a_failed_write_changes_nothing_and_the_queue_catches_up():
    journal = FullDisk()
    cluster = scheduler(node("a", gpus=1), journal=journal)
    journal.writes_left = 0
    with pytest.raises(errors.UnavailableError):
        cluster.submit(JobRequest(gpu=1))
    journal.writes_left = 2
    first, second = (cluster.submit(JobRequest(gpu=1)) for _ in range(2))
    with pytest.raises(errors.UnavailableError):
        cluster.release(first.id)
    assert states(cluster, first, second) == ["running", "queued"]
    journal.writes_left = 1
    assert cluster.release(first.id).state == "released"
    assert states(cluster, second) == ["queued"]
    journal.writes_left = 1
    cluster.sweep()
    assert states(cluster, second) == ["running"]


requests = st.builds(
    JobRequest,
    replicas=st.integers(1, 2),
    priority=st.integers(0, 1),
    gpu=st.sampled_from([0, 0.25, 0.4, 0.6, 1]),
    gpu_memory_mib=st.sampled_from([0, 0, 5000, 20_000]),
    cpu=st.sampled_from([0, 1.5, 4]),
    memory_mib=st.sampled_from([0, 30_000]),
)


@settings(max_examples=60)
@given(st.lists(requests | st.integers(0, 20) | st.just("restart"), min_size=15, max_size=40))
def test_nothing_is_ever_over_committed_or_leaked(steps):
    nodes, journal = (node("a", gpus=2), node("b", gpus=1)), MemoryJournal()
    cluster = scheduler(*nodes, journal=journal)
    empty = cluster.nodes()
    for step in steps:
        if step == "restart":
            cluster = scheduler(*nodes, journal=journal)
        elif isinstance(step, JobRequest):
            cluster.submit(step)
        elif jobs := journal.open_jobs():
            cluster.release(jobs[step % len(jobs)].id)
        used = Counter()
        for job in journal.open_jobs():
            request = job.request
            assert len(job.placements) == (request.replicas if job.state == "running" else 0)
            for placement in job.placements:
                used[placement.node, "cpu"] += request.cpu / 8
                used[placement.node, "memory"] += request.memory_mib / 65_536
                for gpu in placement.gpus:
                    used[placement.node, gpu, "share"] += request.gpu
                    used[placement.node, gpu, "memory"] += request.gpu_memory_mib / 24_576 or request.gpu
        assert max(used.values(), default=0) <= 1 + 1e-9
    for job in journal.open_jobs():
        cluster.release(job.id)
    assert cluster.nodes() == empty
