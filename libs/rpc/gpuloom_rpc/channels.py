"""The calling side: channels, retries, and gRPC failures as gpuloom's exceptions."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from gpuloom_rpc.addresses import check_address
from gpuloom_rpc.errors import GpuloomError, UnavailableError, error_for
from gpuloom_rpc.limits import MESSAGE_OPTIONS

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 0.5
_OPTIONS = (
    *MESSAGE_OPTIONS,
    # A machine's web proxy is no route to its own cluster.
    ("grpc.enable_http_proxy", 0),
    # gRPC's own back-off grows to two minutes, and channels to one address would share it.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
)


def open_channel(address: str) -> grpc.Channel:
    """A channel that connects on first use, and again after a failure. The caller closes it."""
    check_address(address)
    return grpc.insecure_channel(address, options=_OPTIONS)


@contextmanager
def mapped_errors() -> Iterator[None]:
    """Raise gpuloom's exception for a failed call. Wrap streaming calls in this; `call` does so itself."""
    try:
        yield
    except grpc.RpcError as error:
        raise error_for(error.code().name, error.details() or error.code().name) from None


def retry(attempt: Callable[[], Reply], *, retry_s: float) -> Reply:
    """Call `attempt`, and again for up to `retry_s` seconds while it fails with UNAVAILABLE."""
    give_up_at = time.monotonic() + retry_s
    pause_s = _FIRST_PAUSE_S
    # Jitter must not draw from the global generator, which a user's script may have seeded.
    jitter = random.SystemRandom()
    while True:
        try:
            with mapped_errors():
                return attempt()
        except UnavailableError:
            left_s = give_up_at - time.monotonic()
            if left_s <= 0:
                raise
        time.sleep(min(left_s, pause_s * jitter.uniform(0.5, 1.0)))
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def call(
    method: "grpc.UnaryUnaryMultiCallable[Request, Reply]",
    request: Request,
    *,
    timeout_s: float | None = 30.0,
    retry_s: float = 5.0,
) -> Reply:
    """Make a unary call, such as `call(stub.GetJob, request)`. `timeout_s` bounds each attempt.

    A failed attempt may have taken effect, so pass `retry_s=0` unless repeating the request is harmless.
    """
    return retry(lambda: method(request, timeout=timeout_s), retry_s=retry_s)


def is_serving(address: str, *, wait_s: float = 0.0) -> bool:
    """Whether a healthy server answers at `address`, giving it `wait_s` seconds to come up."""
    with open_channel(address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check  # type: ignore[attr-defined]
        try:
            reply = call(check, health_pb2.HealthCheckRequest(), timeout_s=max(wait_s, 2.0), retry_s=wait_s)
        except GpuloomError:
            return False
    return bool(reply.status == health_pb2.HealthCheckResponse.SERVING)
