"""Assembles the scheduler service: its leadership, background threads and gRPC server."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import compress

from gpuloom.v1 import scheduler_pb2, scheduler_pb2_grpc
from gpuloom_placement.core.cluster import Node
from gpuloom_placement.core.placer import UNCOMPILED_NODES
from gpuloom_placement.core.risk import NO_OVERLOAD, Overload
from gpuloom_rpc.addresses import ANY_LOOPBACK_PORT, check_address, host_of, with_host
from gpuloom_rpc.channels import is_serving
from gpuloom_rpc.errors import UnavailableError
from gpuloom_rpc.monitoring import publish
from gpuloom_rpc.periodic import Periodic
from gpuloom_rpc.server import Server, check_listen, serve
from gpuloom_scheduler.api.gauges import gauges
from gpuloom_scheduler.api.servicer import SchedulerServicer
from gpuloom_scheduler.leadership import Leadership
from gpuloom_scheduler.ledger.clock import AwakeClock
from gpuloom_scheduler.ledger.gc_pause import short_collections
from gpuloom_scheduler.ledger.journal import Journal
from gpuloom_scheduler.queue.limits import Limits
from gpuloom_scheduler.queue.predictions import Predictions
from gpuloom_scheduler.queue.predictor_client import PredictorClient
from gpuloom_scheduler.queue.preparation import load_compiled_placer
from gpuloom_scheduler.queue.teams import TeamsFile
from gpuloom_scheduler.scheduler import Scheduler
from gpuloom_scheduler.usage.store_history import StoreHistory
from gpuloom_store.database import Database

_SWEEP_INTERVAL_S = 0.2
_REFRESH_INTERVAL_S = 1.0
_SAVE_ENERGY_INTERVAL_S = 10.0
_FORGET_INTERVAL_S = 2.0
#: Each executor keeps one call waiting for commands. Threads start on demand.
_WORKERS = 8192
_HEALTH_CHECKS_AT_ONCE = 32


def start(
    *,
    database: str,
    predictor: str | None = None,
    trainer: str | None = None,
    advertise: str | None = None,
    listen: str = ANY_LOOPBACK_PORT,
    insecure: bool = False,
    nodes: Sequence[Node] = (),
    limits: Limits | None = None,
    teams: TeamsFile | None = None,
    overload: Overload = NO_OVERLOAD,
    executor_timeout_s: float = 15.0,
    extender: Callable[[Callable[[], Scheduler], ExitStack], None] | None = None,
) -> Server:
    """Serve the ledger in `database`, or stand by while another scheduler serves it.

    Without a `predictor` address it places by the roofline. The `trainer` address is only passed on to
    clients. `nodes` are machines without executors. `teams` is followed as it changes. `extender` starts the
    placing of Kubernetes' pods.
    """
    check_listen(listen, insecure=insecure)
    settings = limits or Limits()
    # A node must be out of service before its jobs are requeued, or they could be sent to it again.
    executor_timeout_s = min(executor_timeout_s, settings.lost_after_s * 2 / 3)
    if advertise:
        check_address(advertise, "the advertised address", several=False)
    if trainer:
        check_address(trainer, "the trainer's address")
    with ExitStack() as cleanup:
        cleanup.enter_context(short_collections())
        client = PredictorClient(predictor) if predictor else None
        if client:
            cleanup.callback(client.close)
        # Usage has connections of its own, so that a long report delays no job.
        history = StoreHistory(cleanup.enter_context(closing(Database(database))))

        def recover(journal: Journal) -> Scheduler:
            scheduler = Scheduler(
                journal,
                history,
                Predictions(client.predict if client else None),
                AwakeClock(),
                declared=nodes,
                executor_timeout_s=executor_timeout_s,
                limits=replace(settings, teams=teams.teams) if teams else settings,
                overload=overload,
            )
            scheduler.follows_pods = extender is not None
            return scheduler

        if len(nodes) > UNCOMPILED_NODES:  # now, so that a takeover does not wait for it
            load_compiled_placer(nodes[0])
        leadership = Leadership(database, recover)
        cleanup.callback(leadership.close)
        current = leadership.current
        cleanup.callback(publish(lambda: gauges(current)))
        cleanup.callback(_if_serving(current, lambda scheduler: scheduler.usage_meter.save_if_possible()))
        cleanup.callback(_if_serving(current, lambda scheduler: scheduler.timelines.save_before_stopping()))
        for name, interval_s, chore in (
            ("gpuloom-timelines", _SAVE_ENERGY_INTERVAL_S, lambda scheduler: scheduler.timelines.save()),
            ("gpuloom-energy", _SAVE_ENERGY_INTERVAL_S, lambda scheduler: scheduler.usage_meter.save()),
            ("gpuloom-scheduler", _SWEEP_INTERVAL_S, Scheduler.sweep),
            ("gpuloom-policy", _REFRESH_INTERVAL_S, Scheduler.refresh),
            ("gpuloom-limits", _REFRESH_INTERVAL_S, Scheduler.enforce_limits),
            ("gpuloom-lost", _REFRESH_INTERVAL_S, lambda scheduler: scheduler.requeue_lost(_answering)),
            ("gpuloom-retention", _FORGET_INTERVAL_S, Scheduler.forget_ended),
        ):
            cleanup.callback(Periodic(name, interval_s, _if_serving(current, chore)).stop)
        if teams:
            follow = _if_serving(current, lambda scheduler: scheduler.set_teams(teams.poll()))
            cleanup.callback(Periodic("gpuloom-teams", _REFRESH_INTERVAL_S / 2, follow).stop)
        if extender:
            extender(current, cleanup)
        servicer = SchedulerServicer(
            current, _for_clients(trainer, advertise), _for_clients(predictor, advertise)
        )
        return serve(
            servicer,
            scheduler_pb2_grpc.add_SchedulerServiceServicer_to_server,
            scheduler_pb2.DESCRIPTOR,
            listen=listen,
            insecure=insecure,
            workers=_WORKERS,
            holders=servicer.holder,
            before_stop=[servicer.stop_waiting],
            on_stop=[cleanup.pop_all().close],
        )


def _answering(addresses: Collection[str]) -> list[str]:
    with ThreadPoolExecutor(_HEALTH_CHECKS_AT_ONCE) as pool:
        return list(compress(addresses, pool.map(is_serving, addresses)))


def _for_clients(peer: str | None, advertise: str | None) -> str:
    """Return a peer's address for clients: on the advertised host if there is one, as outside compose."""
    return with_host(peer, host_of(advertise)) if peer and advertise else peer or ""


def _if_serving(current: Callable[[], Scheduler], chore: Callable[[Scheduler], None]) -> Callable[[], None]:
    def run() -> None:
        try:
            scheduler = current()
        except UnavailableError:
            return
        chore(scheduler)

    return run
