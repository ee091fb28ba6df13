"""A connection to a scheduler."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import grpc

from gpuloom._cluster.discovery import discover_cluster, require_cluster
from gpuloom.v1 import batch_pb2, scheduler_pb2, scheduler_pb2_grpc
from gpuloom_rpc import peers
from gpuloom_rpc.addresses import is_local, split_addresses
from gpuloom_rpc.channels import authority_for, call, open_channel
from gpuloom_rpc.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    UnauthenticatedError,
    UnavailableError,
)
from gpuloom_rpc.settings import load_settings

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_RETRY_S = 5.0
#: Enough for a standby to notice a silent scheduler, and to read a large ledger.
_TAKEOVER_S = 20.0
_SILENCE_S = 10.0
_OPTIONAL_TIMEOUT_S = 2.0


class Scheduler:
    def __init__(self, address: str, *, is_optional: bool = False, token: str | None = None) -> None:
        """With `is_optional` the caller can do without the cluster, so each call is tried once, briefly.

        `token` is someone else's, to use in place of this user's own.
        """
        # An empty token must not fall back on this user's.
        if token is not None and not (token and token.isascii() and token.isprintable()):
            raise UnauthenticatedError("the token is empty, or has a character that no token has")
        self.token = token
        #: Whether the user gave the address. False means that it was discovered.
        self.is_named = True
        self._is_optional = is_optional
        #: The state folder of the `gpuloom up` that this is, which may come back on another port.
        self._state: str | None = None
        self._channels: list[grpc.Channel] = []
        self._connect(address)

    @classmethod
    def find(cls, address: str | None, state: Path | None = None, *, token: str | None = None) -> Self:
        """Connect to the scheduler that `require_cluster` finds, and follow a `gpuloom up` if it moves."""
        scheduler, settings = cls(require_cluster(address, state), token=token), load_settings()
        if address is None and settings.cluster is None:
            scheduler.is_named, folder = False, str(state or settings.state)
            if discover_cluster(folder, joined=False) == scheduler.address:
                scheduler._state = folder
        return scheduler

    def channel_to(self, address: str) -> grpc.Channel:
        """Open a channel to one of the cluster's services, on which `token` may safely be sent."""
        addresses = split_addresses(address)
        is_plain = authority_for(addresses[0], load_settings()) is None
        if self.token and is_plain and not all(map(is_local, addresses)):
            raise FailedPreconditionError(f"a token cannot go to {address} without TLS; run `gpuloom join`")
        return open_channel(address)

    def _connect(self, address: str) -> None:
        self._channels.append(self.channel_to(address))  # other threads may still be using the last one
        self.address, self._has_standby = address, len(split_addresses(address)) > 1
        self.stub = scheduler_pb2_grpc.SchedulerServiceStub(self._channels[-1])

    def call(
        self,
        method: "grpc.UnaryUnaryMultiCallable[Request, Reply]",
        request: Request,
        *,
        timeout_s: float = 30.0,
        retry_s: float | None = None,
        token: str | None = None,
    ) -> Reply:
        """Make a call. Without `retry_s`, wait for a standby to take over from a dead or silent leader."""
        ask = partial(call, method, request, token=token or self.token)
        if self._is_optional:
            timeout_s, retry_s = min(timeout_s, _OPTIONAL_TIMEOUT_S), 0
        try:
            if retry_s is None and self._has_standby:
                retry_s = _TAKEOVER_S
                with suppress(DeadlineExceededError):
                    return ask(timeout_s=min(timeout_s, _SILENCE_S), retry_s=retry_s)
            retry_s = _RETRY_S if retry_s is None else retry_s
            return ask(timeout_s=timeout_s, retry_s=retry_s)
        except UnavailableError as error:
            address = self.address
            if self._state and (moved := discover_cluster(self._state, joined=False)) and moved != address:
                self._connect(moved)
            raise UnavailableError(f"the cluster at {address} is unavailable: {error}") from None

    def job(self, job_id: str, *, timeout_s: float = 30.0, retry_s: float | None = None) -> scheduler_pb2.Job:
        request = scheduler_pb2.GetJobRequest(job_id=job_id)
        return self.call(self.stub.GetJob, request, timeout_s=timeout_s, retry_s=retry_s).job

    def allocations(self, job_id: str) -> list[batch_pb2.Allocation]:
        request = scheduler_pb2.ListAllocationsRequest(job_id=job_id)
        return list(self.call(self.stub.ListAllocations, request).allocations)

    def jobs(self, *, include_ended: bool, array_id: str = "") -> Iterator[scheduler_pb2.Job]:
        request = scheduler_pb2.ListJobsRequest(include_ended=include_ended, array_id=array_id)
        while True:
            page = self.call(self.stub.ListJobs, request)
            yield from page.jobs
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def nodes(self) -> list[scheduler_pb2.NodeStatus]:
        return list(self.call(self.stub.ListNodes, scheduler_pb2.ListNodesRequest(), retry_s=1.0).nodes)

    def close(self) -> None:
        for channel in self._channels:
            channel.close()


def user_name() -> str:
    """Return the account's name, as servers see it. $USER can differ, as it does after `su`."""
    return _as_utf8(peers.user_name())


def team_name() -> str:
    """Return the default team. Empty means the token's team, or none."""
    return _as_utf8(os.environ.get("GPULOOM_TEAM", "").strip())


def _as_utf8(text: str) -> str:
    """Read as UTF-8 the bytes that the locale could not decode, which no message can carry."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
