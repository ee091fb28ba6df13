"""Runs `gpuloom submit`, which hands a command to the cluster and prints the job's id."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing, suppress

from gpuloom._cluster.client import Client
from gpuloom._cluster.jobs import JobState
from gpuloom._cluster.scheduler import Scheduler
from gpuloom_cli.execution.options import parse_options
from gpuloom_cli.execution.work import work_of
from gpuloom_cli.rendering.text import counted, say
from gpuloom_rpc.errors import GpuloomError
from gpuloom_supervisor.job import FAILED, NO_ROOM


def submit(arguments: Sequence[str]) -> int:
    options = parse_options(arguments, "submit")
    try:
        with Client(options.cluster, state=options.state) as client, warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(str(message))
            return _submit(client, options)
    except GpuloomError as error:
        say(str(error))
        return FAILED


def _submit(client: Client, options: Namespace) -> int:
    job = client.submit(
        options.command,
        name=options.name,
        gpu=options.gpu,
        gpu_memory_mib=options.gpu_memory or None,
        cpu=options.cpu,
        memory_mib=options.memory,
        time_limit_s=options.time,
        array=options.array,
        after=options.after,
        nodes=options.nodes,
        retries=options.retries,
        preemptible=options.preemptible,
        priority=options.priority,
        allowed_nodes=options.node,
        allowed_models=options.gpu_model,
        team=options.team,
        work=work_of(options),
    )
    if options.no_wait and job.state is JobState.QUEUED:
        client.cancel(job)
        say(f"{job.id} cannot start now, and --no-wait was given" + (job.reason and f": {job.reason}"))
        return NO_ROOM
    print(job.id)
    sys.stdout.flush()
    if job.has_ended and job.outcome != "succeeded":
        say(f"{job.id} will not run: {job.reason or job.outcome}")
    elif job.replicas > 1:
        with suppress(GpuloomError):  # the job is accepted, whatever becomes of this advice
            if (nodes := _nodes_for(job.owner, options)) < job.replicas:
                say(f"only {counted(nodes, 'node')} can run this job, so its replicas will share nodes")
    return 0


def _nodes_for(owner: str, options: Namespace) -> int:
    """Return how many of the allowed nodes run this user's commands."""
    with closing(Scheduler.find(options.cluster, options.state)) as scheduler:
        nodes = [
            each.node for each in scheduler.nodes() if each.node.name in (options.node or [each.node.name])
        ]
    return sum(node.runs_as_owner or node.command_user == owner for node in nodes)
