"""Expands Slurm's lists of hosts, such as `gpu[01-04,07],rack[1-2]n[1-8]`."""

import itertools
import math
import re

from gpuloom_placement.traces.inventory import MAX_NAME_CHARS, MAX_NODES, NAME_TOO_LONG

_HOST = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[(.*?)\]")
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)


def expand(hostlist: str) -> list[str]:
    """Return the names in order. Raise ValueError for a list that is malformed, cut short or too long."""
    between = _HOST.sub("", hostlist).replace(", ", ",").strip(",")
    if "[" in between or "]" in between:
        raise ValueError("a bracket is not matched, so the list may be cut short")
    if between:
        raise ValueError("put commas between the names")
    names: list[str] = []
    for host in _HOST.findall(hostlist):
        pieces = _BRACKETS.split(host)
        groups = [[_range(text) for text in group.split(",")] for group in pieces[1::2]]
        if len(names) + math.prod(sum(len(span) for span, _ in group) for group in groups) > MAX_NODES:
            raise ValueError(f"a cluster may have {MAX_NODES:,} nodes")
        digits = (max(max(width, len(str(span[-1]))) for span, width in group) for group in groups)
        if sum(map(len, pieces[::2])) + sum(digits) > MAX_NAME_CHARS:
            raise ValueError(NAME_TOO_LONG)
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[f"{n:0{width}}" for span, width in group for n in span] for group in groups]
        names += map("".join, itertools.product(*choices))
    return names


def _range(text: str) -> tuple[range, int]:
    """Return a range's numbers, and the width to which they are padded with zeros."""
    found = _RANGE.fullmatch(text.strip())
    if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise ValueError("write each range in brackets as in [01-04,07]")
    return span, len(found[1])
