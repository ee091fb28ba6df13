"""Saves the last finished generation to disk, so that a killed evolution can resume."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any


def save(path: Path, fingerprint: str, generation: int, population: list[Any]) -> None:
    """Save a generation if the disk allows. A search does not need its checkpoint in order to finish."""
    partial = path.with_name(path.name + ".partial")
    saved = {"fingerprint": fingerprint, "generation": generation, "population": population}
    try:
        partial.write_text(json.dumps(saved))
        partial.replace(path)
    except OSError:
        discard(partial)


def discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def load(path: Path, fingerprint: str) -> tuple[int, list[Any]] | None:
    """Return the saved generation number and population, or None if none matches the fingerprint."""
    try:
        saved = json.loads(path.read_text())
        return (saved["generation"], saved["population"]) if saved["fingerprint"] == fingerprint else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
