"""A synchronous gRPC server with health, reflection, message limits and error mapping."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import grpc
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from gpuloom_rpc.addresses import UNIX, check_address, is_local
from gpuloom_rpc.errors import FailedPreconditionError, GpuloomError, InvalidArgumentError, code_for
from gpuloom_rpc.limits import MESSAGE_OPTIONS

Servicer = TypeVar("Servicer")

# Status details travel percent-encoded in a header, and gRPC drops replies whose headers pass 8 KiB.
_MAX_DETAIL_BYTES = 2000

log = logging.getLogger(__name__)

# gRPC stops a server that is garbage collected, which would leave its service's threads running without it.
_running: set["Server"] = set()


class Server:
    """A running service. `address` has the real port, also if port 0 was asked for."""

    def __init__(
        self, address: str, server: grpc.Server, checks: health.HealthServicer, cleanup: ExitStack
    ) -> None:
        self.address = address
        self._server = server
        self._checks = checks
        self._cleanup = cleanup
        self._stopping = threading.Lock()
        _running.add(self)

    def stop(self, grace_s: float = 0.0) -> None:
        """Refuse new calls, give those in flight `grace_s` to finish, and clean up. Safe to repeat."""
        with self._stopping, self._cleanup:
            _running.discard(self)
            self._checks.enter_graceful_shutdown()
            try:
                self._server.stop(grace_s or None).wait()
            except RuntimeError:  # the grace needs a thread, and Python 3.12 may refuse one while it exits
                self._server.stop(None).wait()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def check_listen(listen: str, *, insecure: bool) -> None:
    """Refuse a malformed address, or one that other machines can reach unless that was asked for."""
    check_address(listen, "the listen address")
    if not insecure and not is_local(listen):
        raise InvalidArgumentError(
            f"refusing to listen on {listen}: anyone who can reach it could use the cluster; "
            "listen on 127.0.0.1, or pass --insecure on a network that you trust"
        )


def serve(
    servicer: Servicer,
    add_to_server: Callable[[Servicer, grpc.Server], None],
    proto: FileDescriptor,
    *,
    listen: str,
    insecure: bool = False,
    workers: int = 16,
    on_stop: Sequence[Callable[[], object]] = (),
) -> Server:
    """Serve `servicer`, given its generated `add_..._to_server` and its module's `DESCRIPTOR`.

    A `GpuloomError` that a method raises becomes its status code. The `on_stop` functions run in order
    once the server has stopped, or has failed to start.
    """
    with ExitStack() as cleanup:
        for function in reversed(on_stop):
            cleanup.callback(function)
        check_listen(listen, insecure=insecure)
        pool = ThreadPoolExecutor(workers, thread_name_prefix="gpuloom-rpc")
        cleanup.callback(pool.shutdown, wait=False)
        # With gRPC's default of SO_REUSEPORT, a second server would silently take half of a port's calls.
        options = (*MESSAGE_OPTIONS, ("grpc.so_reuseport", 0))
        server = grpc.server(pool, interceptors=[_ErrorMapper()], options=options)
        add_to_server(servicer, server)

        names = [service.full_name for service in proto.services_by_name.values()]
        checks = health.HealthServicer()
        for name in names:
            checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

        try:
            port = server.add_insecure_port(listen)
        except RuntimeError:
            raise FailedPreconditionError(
                f"cannot listen on {listen}: it is in use, or not an address of this machine"
            ) from None
        server.start()
        address = listen if listen.startswith(UNIX) else f"{listen.rpartition(':')[0]}:{port}"
        return Server(address, server, checks, cleanup.pop_all())


@contextmanager
def _reported(context: grpc.ServicerContext, method: str) -> Iterator[None]:
    try:
        yield
    except GpuloomError as error:
        context.abort(grpc.StatusCode[code_for(error)], _shorten(str(error)))
    except Exception as error:
        # `context.abort` and a caller that hangs up both raise, and gRPC deals with those itself.
        if isinstance(error, grpc.RpcError) or context.code() is not None:  # type: ignore[attr-defined]
            raise
        log.exception("%s failed", method)
        context.abort(grpc.StatusCode.INTERNAL, _shorten(f"{method} failed: {type(error).__name__}: {error}"))


def _shorten(detail: str) -> str:
    encoded = detail.encode(errors="replace")
    return encoded[:_MAX_DETAIL_BYTES].decode(errors="ignore") + "..." * (len(encoded) > _MAX_DETAIL_BYTES)


class _ErrorMapper(grpc.ServerInterceptor):
    def intercept_service(self, continuation: Any, handler_call_details: grpc.HandlerCallDetails) -> Any:
        handler, method = continuation(handler_call_details), handler_call_details.method
        if handler is None or method.startswith("/grpc."):
            return handler
        shape = "_".join(
            "stream" if s else "unary" for s in (handler.request_streaming, handler.response_streaming)
        )
        behaviour = getattr(handler, shape)

        def reply(request: Any, context: grpc.ServicerContext) -> Any:
            with _reported(context, method):
                return behaviour(request, context)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with _reported(context, method):
                yield from behaviour(request, context)

        return getattr(grpc, f"{shape}_rpc_method_handler")(
            stream if handler.response_streaming else reply,
            request_deserializer=handler.request_deserializer,
            response_serializer=handler.response_serializer,
        )
