"""Interleaved timing, so that a change in the machine's mood reaches every contender alike."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

#: Long enough for the previous contender's threads to stop spinning.
_PAUSE_S = 0.03


def best_ms(
    contenders: Mapping[str, Callable[[], object]], rounds: int, pause_s: float = _PAUSE_S
) -> dict[str, float]:
    best = dict.fromkeys(contenders, math.inf)
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(pause_s)
            start = time.perf_counter()
            result = run()
            best[name] = min(best[name], (time.perf_counter() - start) * 1e3)
            del result
    return best


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header)):
        print("| " + " | ".join(row) + " |")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
