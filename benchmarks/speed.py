"""Warm speed against NumPy and the peers, and against the memory-bandwidth floor."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from benchmarks import ours
from benchmarks.peers import PEERS, read_memory
from benchmarks.timing import best_ms, print_table
from benchmarks.workloads import Workload


def report(workloads: Sequence[Workload], rows: int, rounds: int) -> None:
    ballast = [np.ones(rows, np.int64) for _ in range(4)]
    others = ["NumPy", *PEERS]
    header = ["Workload", "gpuloom ms", "Floor ms", *others, "Borrowed inputs ms"]
    title = (
        "Warm, in process. Peers in ms (times gpuloom's). The floor is inputs + outputs at read bandwidth."
    )

    def lines() -> Iterator[list[str]]:
        for workload in workloads:
            inputs = workload.inputs(rows)
            contenders = {"NumPy": partial(workload.function, ours.NUMPY, *inputs)}
            expected = contenders["NumPy"]()
            out = np.zeros_like(expected)
            runs = {
                **contenders,
                "gpuloom": ours.evaluation(workload, ours.owned(inputs)),
                **{name: peer(workload, inputs, out) for name, peer in PEERS.items()},
                "borrowed": ours.evaluation(workload, ours.borrowed(inputs)),
            }
            for name, run in runs.items():
                out[...] = 0
                workload.check(name, run(), expected)
            ms = best_ms({**runs, "read": partial(read_memory, *ballast)}, rounds)
            bytes_per_ms = sum(array.nbytes for array in ballast) / ms["read"]
            floor = (sum(array.nbytes for array in inputs) + expected.nbytes) / bytes_per_ms
            peers = [f"{ms[name]:.1f} ({ms[name] / ms['gpuloom']:.2f}x)" for name in others]
            yield [workload.name, f"{ms['gpuloom']:.1f}", f"{floor:.1f}", *peers, f"{ms['borrowed']:.1f}"]

    print_table(title, header, lines())
