"""Small programs, and real services to run them on, for the executor's, client's and CLI's tests."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

from gpuloom.v1 import executor_pb2, executor_pb2_grpc
from gpuloom_compiler.cuda import discovery
from gpuloom_compiler.ir import build
from gpuloom_compiler.ir.nodes import Program
from gpuloom_compiler.ir.ops import Op
from gpuloom_compiler.ir.types import Fold, Scalar, Vec
from gpuloom_executor import service as executor
from gpuloom_rpc.channels import call, open_channel
from gpuloom_scheduler import service as scheduler
from gpuloom_store.database import sqlite_url
from tests.support.cuda import workers
from tests.support.databases import fresh_database

GPULOOM = (sys.executable, "-m", "gpuloom_cli")

_VECTOR = build.param(0, Vec(Scalar.F64))
_FACTOR = build.param(1, Scalar.F64)
_COUNT = build.param(0, Scalar.I64)
_POSITION = build.cast(build.index(), Scalar.F64)

#: vector * factor
SCALE = Program(
    (_VECTOR.type, Scalar.F64),
    (build.collect([build.length(_VECTOR)], build.apply(Op.MUL, build.element(_VECTOR), _FACTOR)),),
)
#: vector.sum()
TOTAL = Program((_VECTOR.type,), (build.reduce([build.length(_VECTOR)], Fold.ADD, build.element(_VECTOR)),))
#: arange(count, dtype=float)
ARANGE = Program((Scalar.I64,), (build.collect([_COUNT], _POSITION),))
#: sin(arange(count)).sum(), which takes as long as one likes and no memory
BUSY = Program((Scalar.I64,), (build.reduce([_COUNT], Fold.ADD, build.apply(Op.SIN, _POSITION)),))
HOURS_OF_WORK = 2**44


def eventually(condition, limit_s=30):
    """The condition's first true value. The limit only keeps a failure from hanging."""
    give_up_at = time.monotonic() + limit_s
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never held"
        time.sleep(0.02)
    return value


def usage(executor_address):
    with open_channel(executor_address) as channel:
        return call(executor_pb2_grpc.ExecutorServiceStub(channel).GetUsage, executor_pb2.GetUsageRequest())


@contextmanager
def cluster_here(state, gpus=()):
    """A scheduler, and an executor with these GPUs, in this process. Heartbeats are frequent."""
    database = sqlite_url(state)
    with ExitStack() as stack:
        ledger = stack.enter_context(scheduler.start(database=fresh_database(), executor_timeout_s=3))
        stack.enter_context(workers.in_threads(all_gpus := []))

        def add_executor(name, gpus=()):
            all_gpus.extend(gpus)
            with mock.patch.object(discovery, "find_gpus", lambda: discovery.Found(tuple(gpus))):
                return stack.enter_context(
                    executor.start(
                        listen="127.0.0.1:0", database=database, scheduler=ledger.address, name=name
                    )
                )

        yield SimpleNamespace(
            address=ledger.address,
            database=database,
            scheduler=ledger,
            executor=add_executor("first", gpus),
            add_executor=add_executor,
        )


def gpuloom(*arguments, cwd=None, **environment):
    return subprocess.run(
        [*GPULOOM, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
    )


@contextmanager
def background(*command, **options):
    """A process whose stdout can be read line by line, and which is gone afterwards."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
