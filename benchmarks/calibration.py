"""python -m benchmarks.calibration [PART...]: the CPU's error after `calibrate`, and a call's cost."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.ours import evaluation, owned
from benchmarks.pipelines import PIPELINES
from benchmarks.timing import print_table
from gpuloom._runtime.context import context
from gpuloom._runtime.report import Report
from gpuloom.v1 import common_pb2, predictor_pb2, predictor_pb2_grpc
from gpuloom_cli.running.learning import learn_from
from gpuloom_perf.workloads.features import KernelFeatures
from gpuloom_rpc.channels import open_channel
from gpuloom_rpc.records import to_message
from gpuloom_store.database import sqlite_url

GPULOOM = (sys.executable, "-m", "gpuloom_cli")
SIZES = (500_000, 2_000_000, 10_000_000)
PASSES, RUNS_IN_A_ROW = 3, 3
CALLS = 3000


def calibrate(state: Path) -> None:
    subprocess.run([*GPULOOM, "calibrate", "--state", str(state)], check=True)


def error(state: Path) -> None:
    """Each prediction is the one in a script's report, from a model that has never seen the pipeline."""
    context.costs.always_fuse = True
    context.report = report = Report()
    runs = []
    for pipeline in PIPELINES * PASSES:
        for rows in SIZES:
            run = evaluation(pipeline, owned(pipeline.inputs(rows)))
            for _ in range(RUNS_IN_A_ROW):
                first = len(report.evaluations)
                run()
                runs.append(((pipeline.name, rows), report.evaluations[first:]))
    learn_from(report, str(state), may_spawn=False)
    predicted_us, measured_us = {}, defaultdict(list)
    for key, entries in runs:
        # A pass of NumPy's own loops is no kernel, and gets no prediction.
        if kernels := [entry for entry in entries if entry["predicted_us"] is not None]:
            predicted_us[key] = sum(entry["predicted_us"] for entry in kernels)
            measured_us[key].append(sum(entry["measured_us"] for entry in kernels))
    bases = {entry["basis"] for entry in report.evaluations if entry["basis"]}
    errors = {key: predicted_us[key] / np.median(times) - 1 for key, times in measured_us.items()}
    cells = defaultdict(lambda: "no kernel", {key: f"{each:+.0%}" for key, each in errors.items()})
    print_table(
        f"Predicted over measured, by {' and '.join(sorted(bases))}",
        ["Pipeline", *(f"{rows:,} rows" for rows in SIZES)],
        [[each.name, *(cells[each.name, rows] for rows in SIZES)] for each in PIPELINES],
    )
    median, high = np.percentile(np.abs(list(errors.values())), [50, 90])
    noise = np.median([np.abs(np.divide(times, np.median(times)) - 1) for times in measured_us.values()])
    print(
        f"\nMedian error {median:.1%}, 90th percentile {high:.0%}; a run is {noise:.1%} from its own median"
    )


def call(state: Path) -> None:
    """To a predictor in another process, over loopback TCP, with the shipped model."""
    rng = np.random.default_rng(0)
    command = [*GPULOOM, "serve", "predictor", "--listen", "127.0.0.1:0", "--database", sqlite_url(state)]
    times_us, bare_us = [], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with open_channel(server.stdout.readline().split()[-1]) as channel:
                method = predictor_pb2_grpc.PredictorServiceStub(channel).Predict
                check = health_pb2_grpc.HealthStub(channel).Check
                for blocks, work in (10 ** rng.uniform((1, 2), (6, 5), (CALLS, 2))).tolist():
                    kernel = KernelFeatures(blocks, 256, flop32=blocks * work, global_read_bytes=blocks * 2e3)
                    start = time.perf_counter()
                    message = to_message(kernel, common_pb2.KernelFeatures)
                    method(predictor_pb2.PredictRequest(kernels=[message], gpus=["a100"]))
                    times_us.append((time.perf_counter() - start) * 1e6)
                    start = time.perf_counter()
                    check(health_pb2.HealthCheckRequest())
                    bare_us.append((time.perf_counter() - start) * 1e6)
        finally:
            server.terminate()
    median, slow = np.percentile(times_us[1:], [50, 99])
    print(f"\nOne prediction over gRPC: p50 {median:.0f} us, p99 {slow:.0f} us")
    print(f"The first, which loads the model: {times_us[0] / 1e3:.0f} ms")
    print(f"A health check on the same channel: p50 {np.median(bare_us):.0f} us")


PARTS = {"calibrate": calibrate, "error": error, "call": call}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--state", type=Path, help="keeps the store, which `error` adds its pipelines to")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for part in args.parts or PARTS:
            PARTS[part](args.state or Path(scratch))


if __name__ == "__main__":
    main()
