"""A scheduler that does only what a test tells it to, and executors and jobs that are real."""

import itertools
import os
import sys
import threading
from contextlib import ExitStack, suppress

import psutil
import pytest

from gpuloom.v1 import batch_pb2, executor_pb2, executor_pb2_grpc, scheduler_pb2_grpc
from gpuloom.v1 import scheduler_pb2 as pb
from gpuloom_executor import service
from gpuloom_rpc.channels import call, open_channel
from gpuloom_rpc.errors import AlreadyExistsError, NotFoundError
from gpuloom_rpc.peers import user_name
from gpuloom_rpc.server import serve
from tests.support.clusters import background, eventually

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]

_EXECUTOR = """
import pathlib, signal, sys
from gpuloom_executor.service import start
signal.signal(signal.SIGHUP, signal.SIG_IGN)
scheduler, state = sys.argv[1], pathlib.Path(sys.argv[2])
with start(listen="127.0.0.1:0", database=None, scheduler=scheduler, name="box", state=state):
    signal.sigwait([])
"""


class Scheduler(scheduler_pb2_grpc.SchedulerServiceServicer):
    def __init__(self):
        self.nodes, self.jobs, self.stops, self.reports, self.ends = {}, {}, {}, {}, {}
        #: The assignments that no executor has listed yet.
        self.waiting = {}
        #: The allocations that the latest AwaitCommands listed.
        self.listed = set()
        self.retention_s = 0
        #: Reports are refused with this, unless it is None.
        self.refusal = None
        self.changed = threading.Event()
        self.has_answered = False

    def WhoAmI(self, request, context):
        self.has_answered = True
        return pb.WhoAmIResponse()

    def RegisterExecutor(self, request, context):
        for other in self.nodes.values():
            if (
                other.name == request.node.name != "box"
                and other.executor_address != request.node.executor_address
            ):
                raise AlreadyExistsError("the name is taken")
        self.nodes[request.executor_id] = request.node
        return pb.RegisterExecutorResponse(heartbeat_interval_s=0.1)

    def Heartbeat(self, request, context):
        return pb.HeartbeatResponse()

    def DeregisterExecutor(self, request, context):
        self.nodes.pop(request.executor_id)
        return pb.DeregisterExecutorResponse()

    def GetJob(self, request, context):
        if request.job_id not in self.jobs:
            raise NotFoundError("no such job")
        return pb.GetJobResponse(job=self.jobs[request.job_id])

    def AwaitCommands(self, request, context):
        self.listed = {*request.running_ids, *request.stopping_ids}
        for each in self.listed:
            self.waiting.pop(each, None)
        self.changed.wait(0.05)
        self.changed.clear()
        if (node := self.nodes.get(request.executor_id)) is None:
            raise NotFoundError("it has deregistered")
        name = node.name
        mine = [each for node, each in list(self.waiting.values()) if node == name]
        return pb.AwaitCommandsResponse(
            assignments=[each for each in mine if each.allocation_id not in self.ends],
            stops=[order for key, order in list(self.stops.items()) if key not in self.ends],
            retention_s=self.retention_s,
        )

    def ReportAllocations(self, request, context):
        if self.refusal:
            raise self.refusal
        for report in request.reports:
            self.reports.setdefault(report.allocation_id, []).append(report)
            if report.HasField("end"):
                self.ends.setdefault(report.allocation_id, report.end)
        live = [each.allocation_id for each in request.reports if not each.HasField("end")]
        return pb.ReportAllocationsResponse(stops=[self.stops[key] for key in live if key in self.stops])


class Rig:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.scheduler = folder, stack, Scheduler()
        self.state = folder / ("state-with-a-path-too-long-for-a-socket-" * 3)
        self._numbers = itertools.count()
        self.serve("127.0.0.1:0")
        stack.callback(self._kill_supervisors)

    def serve(self, address):
        add = scheduler_pb2_grpc.add_SchedulerServiceServicer_to_server
        self.server = self.stack.enter_context(serve(self.scheduler, add, pb.DESCRIPTOR, listen=address))

    def executor(self, **options):
        """Start an executor in this process."""
        options = {"name": "box", "state": self.state} | options
        started = service.start(listen="127.0.0.1:0", database=None, scheduler=self.server.address, **options)
        return self.stack.enter_context(started)

    def executor_process(self):
        return self.stack.enter_context(
            background(sys.executable, "-c", _EXECUTOR, self.server.address, self.state)
        )

    def node(self, executor):
        return next(
            each for each in self.scheduler.nodes.values() if each.executor_address == executor.address
        )

    def submit(self, *arguments, node="box", folder=None, environment=None, umask=None, **fields):
        """Assign a command, or a line for sh, and return the id of both the allocation and its job."""
        key = f"job-{os.getpid()}-{self.folder.name[-8:]}_{next(self._numbers)}"
        arguments = ("sh", "-c", *arguments) if " " in arguments[0] else arguments
        command = batch_pb2.Command(
            arguments=map(os.fsencode, arguments),
            folder=os.fsencode(folder or self.folder),
            environment=map(os.fsencode, environment or ["PATH=/usr/bin:/bin"]),
            umask=umask,
        )
        fields = {"owner": user_name(), "attempt": 1, "grace_s": 30, "lost_after_s": 45} | fields
        assignment = batch_pb2.Assignment(allocation_id=key, job_id=key, command=command, **fields)
        self.scheduler.waiting[key] = node, assignment
        self.scheduler.changed.set()
        return key

    def stop(self, key, at_once=False):
        self.scheduler.stops[key] = batch_pb2.StopOrder(allocation_id=key, reason="told to", at_once=at_once)

    def end(self, key):
        """Return the outcome and the status, once they have been reported."""
        eventually(lambda: key in self.scheduler.ends)
        end = self.scheduler.ends[key]
        outcome = "declined" if end.declined else batch_pb2.Outcome.Name(end.outcome)[8:].lower()
        return outcome, end.exit_status if end.HasField("exit_status") else None

    def log(self, key):
        return "".join(path.read_text(errors="replace") for path in self.state.glob(f"*/logs/*/{key}.1.0"))

    def processes(self, key, count=1):
        """Return the processes whose ids the job printed."""
        eventually(lambda: self.log(key).count("\n") >= count)
        return [psutil.Process(int(line)) for line in self.log(key).splitlines()[:count]]

    def records(self):
        return sorted(self.state.glob("*/nodes/*/job-*"))

    def call(self, executor, method, **fields):
        with open_channel(executor.address) as channel:
            stub = executor_pb2_grpc.ExecutorServiceStub(channel)
            return call(getattr(stub, method), getattr(executor_pb2, f"{method}Request")(**fields))

    def _kill_supervisors(self):
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/fd/1").startswith(f"{self.state}/"):
                    process.kill()


@pytest.fixture
def rig(tmp_path):
    with ExitStack() as stack:
        yield Rig(tmp_path, stack)
