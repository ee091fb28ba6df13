"""Asks a cluster's trainer for a new placement policy."""

from collections.abc import Callable
from contextlib import closing

from gpuloom._cluster.scheduler import Scheduler
from gpuloom.v1 import scheduler_pb2, trainer_pb2, trainer_pb2_grpc
from gpuloom_rpc.channels import mapped_errors, open_channel
from gpuloom_rpc.errors import FailedPreconditionError, InternalError, InvalidArgumentError, UnavailableError


def evolve_on_cluster(
    scheduler_address: str,
    *,
    generations: int | None = None,
    population: int | None = None,
    seed: int | None = None,
    failure_budget: float | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> trainer_pb2.EvolutionOutcome:
    """Wait for the outcome. `progress` gets the generations done and in all. Leaving early stops it."""
    try:
        request = trainer_pb2.EvolvePolicyRequest(
            generations=generations, population=population, seed=seed, failure_budget=failure_budget
        )
    except ValueError as error:
        raise InvalidArgumentError(
            f"generations, population and seed are from 0 to 2**32 - 1: {error}"
        ) from None
    with closing(Scheduler(scheduler_address)) as scheduler:
        address = scheduler.call(scheduler.stub.GetCluster, scheduler_pb2.GetClusterRequest()).trainer_address
    if not address:
        raise FailedPreconditionError("the scheduler knows of no trainer; start it with --trainer ADDR")
    try:
        with open_channel(address) as channel, mapped_errors():
            for reply in trainer_pb2_grpc.TrainerServiceStub(channel).EvolvePolicy(request):
                if reply.HasField("outcome"):
                    return reply.outcome
                if progress is not None:
                    progress(reply.done, reply.total)
    except UnavailableError as error:
        raise UnavailableError(f"the trainer at {address} is unavailable: {error}") from None
    raise InternalError(f"the trainer at {address} gave no outcome")
