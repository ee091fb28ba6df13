"""Formats numbers, and other people's text, for a terminal."""

import sys

from gpuloom_formats.phrases import counted, duration

__all__ = ["amount", "counted", "duration", "note", "printable"]


def amount(value: float, unit: str) -> str:
    """Return the value to three figures with an SI prefix, such as `12.6 mJ`."""
    value = float(f"{value:.3g}")
    prefixes = zip(("P", "T", "G", "M", "k", "", "m", "u"), range(15, -7, -3), strict=True)
    prefix, power = next((each for each in prefixes if value >= 10.0 ** each[1]), ("", 0))
    return f"{value / 10.0**power:.3g} {prefix}{unit}"


def printable(text: str) -> str:
    """Return the text with its control characters spelt out, so that a name cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)
