"""Placement policies: looking one up by name, and reading and writing GFGD's weights as JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gpuloom_formats.files import decode_text
from gpuloom_placement.core.hot_path.records import TERMS
from gpuloom_placement.core.risk import MOST_CRASHES_PER_DAY

#: The kinds of policy, in the order in which `hot_path.records` numbers them.
NAMES = ("gfgd", "fgd", "power-fgd", "best-fit", "dot-product", "gpu-packing", "random")
REGIMES = ("low", "medium", "high")
FORMAT = 1
_MAX_FILE_BYTES = 16 << 20

Weights = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class QueueWeights:
    """The weights of the order in which jobs wait. `queue.order` has the formula."""

    #: How much a long time limit, and many GPUs, count against a job that has a limit.
    short: float = 1.0
    small: float = 1.0
    #: How quickly waiting makes up for both.
    ageing: float = 1.3
    #: A job with no time limit is ranked as a job of one GPU with this limit.
    assumed_limit_s: float = 14_400.0
    #: How much recent use counts against a team, and against a user within a team.
    team_share: float = 24.0
    user_share: float = 12.0


#: The lowest and highest value of each of the queue's weights.
QUEUE_BOUNDS = {
    "short": (0, 10),
    "small": (0, 10),
    "ageing": (0.1, 1000),
    "assumed_limit_s": (60, 1e6),
    "team_share": (0, 1000),
    "user_share": (0, 1000),
}


@dataclass(frozen=True)
class Policy:
    name: str
    #: One of NAMES. Every kind uses `queue`, and only GFGD uses the other fields below.
    kind: str = "gfgd"
    #: The weights of the score, by load regime and term.
    weights: Weights = ((0.0,) * len(TERMS),) * len(REGIMES)
    candidates: int = 32
    #: The allocated shares at which the medium and high regimes begin, give or take the hysteresis.
    medium_load: float = 0.33
    high_load: float = 0.59
    hysteresis: float = 0.02
    #: A free GPU counts as stranded if it has fewer free cores than this multiple of the workload's mean.
    cpu_headroom: float = 0.7
    #: Crashes a day on a full, shared GPU, fitted to a cluster's history. A rate from the user overrides it.
    overload_rate: float = 0.0
    queue: QueueWeights = QueueWeights()
    #: How the policy was made, for people to read.
    notes: dict[str, Any] = field(default_factory=dict, compare=False)


_SETTINGS = {
    "candidates": (1, 4096),
    "medium_load": (0, 1),
    "high_load": (0, 1),
    "hysteresis": (0, 0.5),
    "cpu_headroom": (0.01, 100),
    "overload_rate": (0, MOST_CRASHES_PER_DAY),
}


def _hand_set(gpu_power: float, cpu_power: float) -> tuple[float, ...]:
    """Return one regime's weights, in the order of TERMS."""
    return (1.0, 0.3, 0.1, 0.1, 1.0, 0.1, gpu_power, cpu_power, 10.0, 1000.0, 0.3, 0.1)


#: The hand-chosen weights that evolution starts from.
HAND_SET = Policy("hand-set", weights=(_hand_set(0.3, 0.09), _hand_set(0.3, 0.09), _hand_set(0, 0)))


def to_json(policy: Policy) -> str:
    rows = (dict(zip(TERMS, row, strict=True)) for row in policy.weights)
    settings = {name: getattr(policy, name) for name in _SETTINGS}
    document = {"format": FORMAT, **settings, "weights": dict(zip(REGIMES, rows, strict=True))}
    return json.dumps(document | {"queue": asdict(policy.queue), "notes": policy.notes}, indent=2) + "\n"


def from_json(text: str | bytes, name: str) -> Policy:
    """Parse a policy file. Raise a ValueError that names the field at fault."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not JSON: {error}") from None

    def number(low: float, high: float, *path: str) -> Any:
        value = document
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if type(value) not in (int, float) or not low <= value <= high:
            raise ValueError(f"{name}: {'.'.join(path)} is {value!r}; give a number from {low:g} to {high:g}")
        return value

    if (version := number(1, 1e9, "format")) != FORMAT:
        raise ValueError(f"{name} has format {version}, and this gpuloom reads {FORMAT}; upgrade gpuloom")
    weights = tuple(
        tuple(float(number(0, 1e6, "weights", regime, term)) for term in TERMS) for regime in REGIMES
    )
    settings = {key: number(*bounds, key) for key, bounds in _SETTINGS.items()}
    if settings["medium_load"] > settings["high_load"]:
        raise ValueError(f"{name}: medium_load is above high_load")
    settings["candidates"] = int(settings["candidates"])
    if "queue" in document:
        settings["queue"] = QueueWeights(
            **{key: float(number(*bounds, "queue", key)) for key, bounds in QUEUE_BOUNDS.items()}
        )
    notes = document.get("notes")
    return Policy(name, weights=weights, notes=notes if isinstance(notes, dict) else {}, **settings)


def resolve(name_or_path: str) -> Policy:
    """Return the policy with this name, or the one in this file. `gfgd` is the policy that ships."""
    if name_or_path == "gfgd":
        return from_json(Path(__file__).with_name("default_policy.json").read_bytes(), "gfgd")
    if name_or_path in NAMES:
        return Policy(name_or_path, kind=name_or_path)
    try:
        with open(name_or_path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        choices = ", ".join(NAMES)
        raise ValueError(
            f"{name_or_path} is none of {choices}, and no policy file: {error.strerror}"
        ) from None
    if len(data) > _MAX_FILE_BYTES:
        raise ValueError(f"{name_or_path} is larger than a policy file may be, {_MAX_FILE_BYTES >> 20} MiB")
    return from_json(decode_text(data) or "", Path(name_or_path).name)
