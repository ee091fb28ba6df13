"""Writes CSV in which users' text can neither run as a formula nor drive a terminal."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

from gpuloom_formats.phrases import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

Cell = str | int | float | None


def write_table(file: TextIO, headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Write to a file opened with `newline=""`. Text that a spreadsheet would run gets a leading quote."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_escape, headings))
    writer.writerows(map(_escape, row) for row in rows)


def _escape(cell: Cell) -> Cell:
    if not isinstance(cell, str):
        return cell
    # Before Python 3.13, the writer leaves a lone carriage return unquoted, and it would end the row.
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    if not text.isprintable():
        text = "".join(letter if letter in "\t\n" else printable(letter) for letter in text)
    return "'" + text if text.startswith(_FORMULA_STARTS) else text
