"""Whether one caller can hold up the others: python -m benchmarks.strain

Each part runs at the usual size and at ten times that. The scheduler is a process of its own, on SQLite,
with 16 declared nodes unless a row says otherwise.
Throughout, one client renews a job, and its slowest renewal is recorded.
"""

import argparse
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import grpc

import gpuloom
from benchmarks.services import serving
from benchmarks.timing import print_table
from gpuloom.v1 import scheduler_pb2, scheduler_pb2_grpc
from gpuloom_placement.core import policies
from gpuloom_placement.core.cluster import Placement
from gpuloom_rpc.peers import user_name
from gpuloom_scheduler.ledger.allocations import Allocation
from gpuloom_scheduler.ledger.jobs import Job, JobState
from gpuloom_scheduler.ledger.journal import Change
from gpuloom_scheduler.ledger.requests import JobRequest
from gpuloom_scheduler.ledger.store_journal import StoreJournal
from gpuloom_store import models
from gpuloom_store.database import Database
from gpuloom_store.leader_lease import Candidate

_NODES, _GPUS = 16, 8
_YEAR_S = 365 * 86_400.0
_PAGE = 10_000
_TEAMS = "team,quota\ndefault,{}\n"
#: The scheduler notices a new policy or teams file within this time.
_NOTICED_S = 1.5


@dataclass(frozen=True)
class _Cluster:
    client: gpuloom.Client
    address: str
    folder: Path
    #: The times of another client's renewals so far.
    renewals_ms: list[float]


def _timed_ms(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1e3


@contextmanager
def _cluster(fill: Callable[[StoreJournal], None], nodes: int = _NODES) -> Iterator[_Cluster]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "nodes.csv").write_text(
            f"name,gpu,model,cpu,memory_gib,count\nn,{_GPUS},A100,64,1024,{nodes}\n"
        )
        (folder / "teams.csv").write_text(_TEAMS.format(""))
        with closing(Candidate(f"sqlite:///{folder}/db")) as candidate:
            lease = candidate.try_acquire()
            assert lease
            fill(StoreJournal(lease))
        with (
            serving(
                "scheduler", folder, "--nodes", folder / "nodes.csv", "--teams", folder / "teams.csv"
            ) as address,
            gpuloom.connect(address) as client,
            gpuloom.connect(address) as other,
        ):
            job, renewals_ms, done = other.submit(ttl_s=600, priority=1), list[float](), threading.Event()

            def renew() -> None:
                while not done.wait(0.02):
                    renewals_ms.append(_timed_ms(partial(other.renew, job.id)))

            (renewer := threading.Thread(target=renew)).start()
            try:
                yield _Cluster(client, address, folder, renewals_ms)
            finally:
                done.set()
                renewer.join()


def gang(scale: int) -> list[str]:
    count = 4096 * scale // 10
    with _cluster(lambda _: None) as cluster:
        client, renewals_ms = cluster.client, cluster.renewals_ms
        took_ms = _timed_ms(lambda: client.release(client.submit(gpu=0.01, replicas=count).id))
        time.sleep(0.2)
    return [f"Start and release a gang of {count:,} shares", f"{took_ms:,.0f}", f"{max(renewals_ms):,.0f}"]


def _backlog(nodes: int, count: int) -> Callable[[StoreJournal], None]:
    """Return a function that stores a running job for each GPU, and `count` queued jobs that all differ."""
    rng, now = random.Random(0), time.time()
    places = [Placement(f"n-{node}", (gpu,)) for node in range(nodes) for gpu in range(_GPUS)]

    def fill(journal: StoreJournal) -> None:
        whole = JobRequest(gpu=1, time_limit_s=86_400)
        running = [
            Job(at, f"job-{at}", whole, False, now, JobState.RUNNING, "", (place,), now, attempt=1)
            for at, place in enumerate(places, start=1)
        ]
        journal.write(Change(running))
        for first in range(_PAGE, _PAGE + count, _PAGE):
            jobs = []
            for at in range(first, first + _PAGE):
                gpu, limit_s = rng.choice([0.25, 0.5, 0.7, 1, 2, 4]), rng.choice([900, 3600, 86_400])
                request = JobRequest(owner=f"u{at % 50}", gpu=gpu, memory_mib=at, time_limit_s=limit_s)
                jobs.append(Job(at, f"job-{at}", request, False, now))
            journal.write(Change(jobs))

    return fill


def releases(scale: int) -> list[str]:
    count = 10_000 * scale
    with _cluster(_backlog(_NODES, count)) as cluster:
        client, renewals_ms = cluster.client, cluster.renewals_ms
        _await_start(client)
        times_ms = [_timed_ms(partial(client.release, f"job-{at + 1}")) for at in range(_NODES * _GPUS)]
        if not any(job.id.startswith("job-1") and job.state == "running" for job in client.jobs()):
            raise RuntimeError("the releases started nothing")
    figure = f"{statistics.median(times_ms):.0f} (slowest {max(times_ms):.0f})"
    return [f"A release, with {count:,} distinct requests queued", figure, f"{max(renewals_ms):,.0f}"]


def _await_start(client: gpuloom.Client) -> None:
    """Wait until a new job has started, which shows that the scheduler has caught up."""
    job = client.submit(cpu=0.1, priority=2)
    while client.job(job.id).state == "queued":
        time.sleep(0.05)
    client.release(job.id)


def changes(scale: int) -> Iterator[list[str]]:
    """Change the cluster under a long queue. At the usual size, the joins make the scheduler load numba."""
    count, nodes, tasks = 10_000 * scale, _NODES if scale == 1 else 1000, 500 * scale
    with (
        _cluster(_backlog(nodes, count), nodes) as cluster,
        grpc.insecure_channel(cluster.address) as channel,
    ):
        client, stub = cluster.client, scheduler_pb2_grpc.SchedulerServiceStub(channel)

        def row(name: str, change: Callable[[], object], noticed_s: float = 0.0) -> list[str]:
            _await_start(client)
            first, started = len(cluster.renewals_ms), time.perf_counter()
            change()
            time.sleep(noticed_s)
            _await_start(client)
            took_ms = (time.perf_counter() - started) * 1e3
            time.sleep(0.3)
            return [name, f"{took_ms:,.0f}", f"{max(cluster.renewals_ms[first:]):,.0f}"]

        def join(number: int) -> None:
            node = scheduler_pb2.NodeSpec(name=f"e{number}", executor_address=f"127.0.0.1:{number + 1}")
            node.cpu, node.memory_mib, node.command_user = tasks, 1, user_name()
            stub.RegisterExecutor(scheduler_pb2.RegisterExecutorRequest(executor_id=node.name, node=node))

        def join_together() -> None:
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(join, range(4)))

        def publish() -> None:
            content = policies.to_json(policies.resolve("gfgd")).encode()
            with closing(Database(f"sqlite:///{cluster.folder}/db")) as database:
                models.publish_model(database, *models.POLICY, content, {})

        yield row(f"Four nodes join {nodes:,}, with {count:,} distinct requests queued", join_together)
        leave = scheduler_pb2.DeregisterExecutorRequest(executor_id="e1")
        yield row("A node leaves", partial(stub.DeregisterExecutor, leave))
        yield row("A node is drained", partial(stub.DrainNode, scheduler_pb2.DrainNodeRequest(node="n-1")))
        yield row("A policy is published", publish, _NOTICED_S)
        teams = cluster.folder / "teams.csv"
        yield row("A quota changes", partial(teams.write_text, _TEAMS.format(10**5)), _NOTICED_S)

        submission = scheduler_pb2.SubmitJobRequest()
        submission.request.priority = 1
        submission.request.array.ranges.add(first=1, last=100_000)
        submission.request.array.max_running = tasks
        submission.command.arguments.append(b"true")
        submission.command.folder = b"/"
        join(0)
        array = scheduler_pb2.GetJobRequest(job_id=stub.SubmitJob(submission).job.id)
        while stub.GetJob(array).job.array.running < tasks:
            join(0)  # which counts as a heartbeat
            time.sleep(0.1)

        def cancel() -> None:
            stub.CancelJob(scheduler_pb2.CancelJobRequest(job_id=array.job_id, force=True))
            while not stub.GetJob(array).job.HasField("end_time"):
                time.sleep(0.05)

        yield row(f"An array of 100,000 tasks, of which {tasks:,} run, is cancelled", cancel)


def usage(scale: int) -> Iterator[list[str]]:
    count, rng, start = 100_000 * scale, random.Random(0), time.time() - _YEAR_S

    def fill(journal: StoreJournal) -> None:
        for first in range(0, count, _PAGE):
            rows = []
            for at in range(first, first + _PAGE):
                user, ended_at = rng.randrange(200), start + _YEAR_S * at / count
                times = 0.0, ended_at - rng.expovariate(1 / 7200), ended_at
                rows.append(
                    Allocation(f"job-{at}", 1, 0, f"u{user}", f"t{user % 9}", "n-1", (0,), 1.0, 400.0, *times)
                )
            journal.write(Change(new_allocations=rows))
            journal.sum_usage(time.time(), _PAGE)  # as a scheduler does every 10 s

    period = scheduler_pb2.ListUsageRequest()
    period.start_time.FromSeconds(int(start + 86_400))
    with _cluster(fill) as cluster, grpc.insecure_channel(cluster.address) as channel:
        client, renewals_ms = cluster.client, cluster.renewals_ms
        ask = partial(scheduler_pb2_grpc.SchedulerServiceStub(channel).ListUsage, period)
        yield [
            f"`usage` of {count:,} ended jobs",
            f"{_timed_ms(ask):,.0f}",
            f"{max(renewals_ms, default=0):,.0f}",
        ]

        def abandon() -> None:
            with suppress(grpc.RpcError):
                ask(timeout=0.05)

        with ThreadPoolExecutor(20) as pool:
            for _ in range(20):
                pool.submit(abandon)
            times_ms = [_timed_ms(partial(client.submit, cpu=0.1)) for _ in range(100)]
        figure = f"{statistics.median(times_ms):.0f} (slowest {max(times_ms):.0f})"
        yield [
            "A submission, during and after 20 abandoned `usage` calls",
            figure,
            f"{max(renewals_ms):,.0f}",
        ]


def main() -> None:
    parts: dict[str, Callable[[int], list[list[str]]]] = {
        "gang": lambda scale: [gang(scale)],
        "releases": lambda scale: [releases(scale)],
        "changes": lambda scale: list(changes(scale)),
        "usage": lambda scale: list(usage(scale)),
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.strain", description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    rows = (row for name, part in parts.items() if only in (None, name) for n in (1, 10) for row in part(n))
    print_table("The scheduler under strain, in ms.", ["Work", "Its time", "Slowest renewal meanwhile"], rows)


if __name__ == "__main__":
    main()
