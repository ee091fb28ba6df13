"""Runs a script under gpuloom, and sums the run up at exit.

Everything that this module imports delays the script's first line, so the rest is imported when it is needed.
"""

import atexit
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpuloom_cli.running.options import RunOptions
from gpuloom_rpc.errors import FailedPreconditionError, InvalidArgumentError, UnavailableError
from gpuloom_rpc.settings import load_settings

try:
    from gpuloom._runtime.context import context
except ValueError as error:
    raise InvalidArgumentError(str(error)) from None

from gpuloom._runtime.report import Report
from gpuloom._script.main import run_module, run_script
from gpuloom_cli.rendering.summary import summarise
from gpuloom_cli.rendering.text import printable

if TYPE_CHECKING:
    from gpuloom._runtime.runner import Runner

_JOIN_WAIT_S = 2.0


def run(options: RunOptions) -> int:
    """Return the script's exit status. The summary follows at exit, after the script's own handlers."""
    script, *args = options.command
    if not options.is_module and (os.path.isdir(script) or not os.access(script, os.R_OK)):
        print(f"gpuloom: cannot read the script {script}", file=sys.stderr)
        return 2  # as Python does
    atexit.register(_Run(options).finish)
    return (run_module if options.is_module else run_script)(script, args)


class _Run:
    def __init__(self, options: RunOptions) -> None:
        # Python's start-up hardly waits, so the CPU time used so far tells when the process began.
        self._started = time.perf_counter() - time.process_time()
        settings = load_settings()
        self._pid = os.getpid()
        # The script may change its folder.
        self._state = os.path.abspath(options.state or settings.state_dir)
        self._report_path = options.report and os.path.abspath(options.report)
        self._has_own_state = options.state is not None
        # Under `gpuloom exec` the script has its share already. A lease might wait for that very share.
        self._is_in_job = bool(os.environ.get("GPULOOM_JOB_ID"))
        self._cluster = options.cluster or (None if self._is_in_job else settings.cluster)
        if self._cluster is not None:
            _check_cluster(self._cluster)
        if self._report_path:  # a bad path must fail before the script's work, and not after it
            _write("report", self._report_path, "")
        self._report = context.report = Report()
        self._profile_path = options.profile and os.path.abspath(options.profile)
        self._title = options.command[0]
        if self._profile_path:
            _write("profile", self._profile_path, "")
            self._start_profile(None if options.is_module else os.path.abspath(options.command[0]))
        context.is_checking, context.make_runner = options.check, self._make_runner
        context.runs_on_cluster = bool(self._cluster)
        context.defers_arrays = not (options.check or self._cluster or context.costs.always_fuse)
        context.check_python()
        self._report.totals["start_us"] = (time.perf_counter() - self._started) * 1e6

    def _start_profile(self, script: str | None) -> None:
        from gpuloom._profile.recorder import Recorder
        from gpuloom_cli.running.termination import before_termination

        self._recorder = Recorder(self._report, script)
        before_termination(self.finish)

    def _profile_page(self) -> str:
        from gpuloom._profile.page import render

        return render(self._title, self._report, self._recorder)

    def _make_runner(self) -> "Runner":
        if self._cluster is not None:
            from gpuloom._cluster.runner import ClusterRunner

            return ClusterRunner(self._cluster)
        from gpuloom._cluster.discovery import discover_cluster
        from gpuloom._runtime.local_runner import LocalRunner

        address = None
        if not self._is_in_job:
            with suppress(FailedPreconditionError):  # a cluster that nobody named is never an error
                address = discover_cluster(self._state, joined=not self._has_own_state)
        if address is None:
            return LocalRunner()
        from gpuloom._cluster.discovered import DiscoveredRunner

        return DiscoveredRunner(address)

    def finish(self) -> None:
        if os.getpid() != self._pid:
            return
        report = self._report
        report.profile.stop()
        if (close := getattr(context.active_runner, "close", None)) is not None:
            close()
        if report.measurements:
            try:
                from gpuloom_cli.running.learning import learn_from

                learn_from(report, self._state, may_spawn=not self._is_in_job)
            except (MemoryError, ImportError, BlockingIOError) as error:  # as under a ulimit
                report.notes.append(f"The kernels' times were not predicted or saved: {error!r}.")
        report.totals["replaced_us"] = max(context.costs.replaced_us, 0) * slowdown_from_load()
        report.totals["wall_us"] = (time.perf_counter() - self._started) * 1e6
        figures = report.to_json()
        lines = summarise(figures, checked=context.is_checking)
        try:
            if self._report_path:
                _write("report", self._report_path, _as_json(figures))
        except InvalidArgumentError as error:
            lines.append(f"gpuloom: {error}")
        try:
            if self._profile_path:
                _write("profile", self._profile_path, self._profile_page())
                lines.append(f"  profile    {printable(self._profile_path)}")
        except (InvalidArgumentError, ImportError, MemoryError) as error:
            lines.append(f"gpuloom: the profile was not written: {error}")
        _print_last(lines)


def slowdown_from_load(schedstat: str = "/proc/self/schedstat") -> float:
    """Return the factor by which waiting for a core has slowed the main thread, or 1 if that is unknown.

    The cost model estimates NumPy's time on an idle machine, but NumPy would have waited as fused work did.
    """
    with suppress(OSError, ValueError, ZeroDivisionError), open(schedstat, "rb") as file:
        running_ns, waiting_ns, *_ = map(int, file.read().split())
        return 1 + waiting_ns / running_ns
    return 1.0


def _check_cluster(address: str) -> None:
    from gpuloom._cluster.forks import no_grpc_fork_handlers
    from gpuloom_rpc.addresses import check_address

    check_address(address, "the cluster's address")
    with no_grpc_fork_handlers():
        from gpuloom_rpc.channels import why_not_serving

        reason = why_not_serving(address, wait_s=_JOIN_WAIT_S)
    if reason is not None:
        raise UnavailableError(
            f"no cluster answers at {address} ({reason}); start it, or leave out --cluster and "
            "GPULOOM_CLUSTER to run the script alone"
        )


def _as_json(figures: dict[str, Any]) -> str:
    import json

    return json.dumps(figures, indent=2) + "\n"


def _write(what: str, path: str, text: str) -> None:
    try:
        with open(path, "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        raise InvalidArgumentError(f"cannot write the {what} to {path}: {error.strerror}") from None


def _print_last(lines: Sequence[str]) -> None:
    """Write to the real stderr after all that the script printed, wherever it has pointed `sys.stderr`."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):  # closed, or no file at all
            stream.flush()
    with suppress(OSError):
        os.write(2, "".join(f"{line}\n" for line in lines).encode(errors="replace"))
