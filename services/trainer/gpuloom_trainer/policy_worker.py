"""The process that evolves a policy: `python -m gpuloom_trainer.policy_worker`.

It reads {"database", "settings"} as a line of JSON on stdin, and stops when stdin closes. It writes a line of
JSON for each generation, and last the outcome or {"code", "error"}.
"""

import hashlib
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

_NICENESS = 10


def evolve_and_publish(
    url: str, options: Mapping[str, Any], progress: Callable[[int, int], None]
) -> tuple[int, str]:
    """Evolve a policy on the store's history. Return the version published, or zero, and the reason."""
    # These imports are slow, so they wait until `main` has lowered the process's priority.
    from gpuloom_perf.cache import cache_directory
    from gpuloom_placement.core.policies import to_json
    from gpuloom_rpc.errors import FailedPreconditionError, InvalidArgumentError
    from gpuloom_store.models import POLICY, publish_model
    from gpuloom_store.schema import open_database
    from gpuloom_trainer.evolution import checkpoints, search
    from gpuloom_trainer.evolution.history import live_policy, read_history
    from gpuloom_trainer.evolution.settings import Settings

    try:
        settings = Settings(**options)
    except ValueError as error:
        raise InvalidArgumentError(str(error)) from None
    with closing(open_database(url)) as database:
        history, start = read_history(database), live_policy(database)
        fitted = ""
        if history.overload_rate is not None:
            start = replace(start, overload_rate=history.overload_rate)
            fitted = f" The history's overload rate is {history.overload_rate:g} crashes a day."
        folder = cache_directory("evolution")
        checkpoint = folder and folder / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.checkpoint"
        try:
            outcome = search.evolve(
                history.nodes,
                history.jobs,
                settings,
                faults=history.faults or None,
                start=start,
                checkpoint=checkpoint,
                inputs_grow=True,
                progress=progress,
            )
        except ValueError as error:
            raise FailedPreconditionError(f"the history cannot be simulated: {error}") from None
        version, reason = 0, outcome.message + fitted
        if outcome.policy is not None:
            details = {"jobs": len(history.jobs), "faults": len(history.faults), "reason": reason}
            version = publish_model(database, *POLICY, to_json(outcome.policy).encode(), details)
        if checkpoint:
            checkpoints.discard(checkpoint)
        return version, reason


def _send(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    os.nice(_NICENESS)
    # Leaving by an exception ends the pool of simulators.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("the evolution was stopped"))
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_with_parent, name="gpuloom-parent", daemon=True).start()
    from gpuloom_rpc.errors import GpuloomError, code_for

    try:
        version, reason = evolve_and_publish(
            order["database"], order["settings"], lambda done, total: _send(done=done, total=total)
        )
    except GpuloomError as error:
        _send(code=code_for(error), error=str(error))
    else:
        _send(policy_version=version, reason=reason)


if __name__ == "__main__":
    main()
