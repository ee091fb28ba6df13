"""Does the slow work that placing needs, without holding the scheduler's lock for long."""

import threading
import time

from gpuloom_placement.core import policies
from gpuloom_placement.core.cluster import Demand, Node
from gpuloom_placement.core.placer import UNCOMPILED_NODES, Placer
from gpuloom_placement.core.pricing import load_solver
from gpuloom_scheduler.ledger.ledger import Ledger
from gpuloom_scheduler.ledger.steps import PAUSE_S
from gpuloom_scheduler.queue.dispatcher import Dispatcher


def load_compiled_placer(node: Node) -> None:
    """Compile the placer, or load it from the cache, so that a large cluster's first job need not wait."""
    placer, demand = Placer([node], policies.HAND_SET, compiled=True), Demand()
    if placements := placer.place(demand):
        placer.explain(demand, placements)


class Preparation:
    """Call these methods without the lock."""

    def __init__(self, lock: threading.Lock, ledger: Ledger, dispatcher: Dispatcher) -> None:
        self._lock, self._ledger, self._dispatcher = lock, ledger, dispatcher
        self._has_solver = False

    def load_solver(self) -> None:
        """Import the solver, if the placer will need it."""
        if not self._has_solver and any(spec.kind == "gpu" for spec, _ in list(self._ledger.devices)):
            load_solver()
            self._has_solver = True

    def compile_placer(self) -> None:
        """Switch to the compiled placer, if the cluster is large enough. The first switch takes seconds."""
        with self._lock:
            nodes = self._ledger.nodes
            if self._dispatcher.is_compiled or len(nodes) <= UNCOMPILED_NODES:
                return
            sample = next(iter(nodes.values())).node
        load_compiled_placer(sample)
        with self._lock:
            self._dispatcher.use_compiled()

    def build_queue(self, most_steps: int) -> None:
        """Take some steps of building the queue, which a change of nodes or limits makes necessary."""
        for step in range(most_steps):
            if self._dispatcher.is_built:
                return
            if step:
                time.sleep(PAUSE_S)
            with self._lock:
                self._dispatcher.build_step()
