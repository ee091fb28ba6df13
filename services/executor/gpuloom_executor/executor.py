"""What the executor does, with no gRPC in it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpuloom_engine.execute import Execution, Target, execute
from gpuloom_engine.plan import Plan
from gpuloom_executor.devices import Backend
from gpuloom_executor.membership import Membership
from gpuloom_executor.sessions import Session, Sessions
from gpuloom_executor.telemetry import Telemetry
from gpuloom_ir.types import Vec
from gpuloom_rpc.errors import InvalidArgumentError


class Executor:
    def __init__(
        self, backends: Sequence[Backend], sessions: Sessions, membership: Membership, telemetry: Telemetry
    ) -> None:
        self.sessions = sessions
        self._backends = {(str(backend.spec.kind), backend.index): backend for backend in backends}
        self._membership = membership
        self._telemetry = telemetry

    def open_session(self, lease_id: str, kind: str, index: int) -> Session:
        if not lease_id:
            raise InvalidArgumentError("lease_id is empty; get a lease from the scheduler first")
        if (kind, index) not in self._backends:
            present = ", ".join(f"{kind} {index}" for kind, index in self._backends)
            raise InvalidArgumentError(f"the executor has no device {kind} {index}; it has {present}")
        self._membership.check_lease(lease_id)
        return self.sessions.open(lease_id, self._backends[kind, index])

    def upload(self, session: Session, length: int, dtype: np.dtype[Any], chunks: Iterable[bytes]) -> int:
        session.check_room(1)
        return session.store(session.backend.receive(length, dtype, chunks))

    def run(
        self,
        session: Session,
        plan: Plan,
        args: Sequence[Any],
        into: Target | None,
        cancelled: Callable[[], bool],
    ) -> Execution:
        """Raises IRError, MemoryError and Cancelled."""
        vectors = sum(isinstance(output.type, Vec) for output in plan.program.outputs)
        session.check_room(vectors - (into is not None))
        backend = session.backend
        execution = execute(plan, args, backend.for_run(), into, cancelled)
        self._telemetry.record(self._membership.node_name, backend.spec, plan, args, execution.kernel_us)
        return execution
