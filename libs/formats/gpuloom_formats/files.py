"""Reads the text of a user's file, whatever encoding it was saved in."""

import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

#: The limits on a file, after decompression. JSON may have more lines, since it spends one on each value.
MAX_BYTES = 2**30
MAX_LINES = 5_000_000
#: Values are counted by the marks between them. Each of JSON's takes about 70 bytes once it is parsed.
MAX_TABLE_VALUES, MAX_JSON_VALUES = 150_000_000, 30_000_000
_TABLE_MARKS, _JSON_MARKS = b",;\t|", b",{["
_MAX_LINE_CHARS = 2**20
#: No encoding spends more than four bytes on a character.
_MAX_LINE_BYTES = 4 * _MAX_LINE_CHARS
_CHUNK = 2**16
_LINE_END = re.compile(r"\r\n?|\n")

#: Detection chooses only among these encodings, so that a short file cannot pass for an exotic one.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_GZIP = b"\x1f\x8b"
_DOS_END_OF_FILE = b"\x1a"
#: Skips white space and byte-order marks, in any of the encodings. `[Export]` is a table's title.
_JSON_START = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[{\[][\s\0]*[^\s\0A-Za-z]")


class TableError(ValueError):
    """A file cannot be used. The message says where, why and what to do."""


def decode_text(data: bytes) -> str | None:
    """Return the text that a user's file holds, or None if the file is binary."""
    import chardet  # slow to load, and most processes read no user's file

    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    return encoding and data.decode(encoding, errors="replace")


def read_text(path: Path) -> str:
    """Return the text of a table or a JSON file, which may be compressed with gzip."""
    try:
        data = _read_within_limits(path)
    except (OSError, EOFError, zlib.error) as error:
        raise TableError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if data.startswith(_WORKBOOKS):
        raise TableError(f"{path} is a workbook or an archive; save the table as CSV")
    text = decode_text(data.rstrip(_DOS_END_OF_FILE))
    if text is None or "\0" in text:
        raise TableError(f"{path} is not text; save the table as CSV in UTF-8")
    # Files that were concatenated keep a byte-order mark each.
    return text.replace("\ufeff", "")


def lines_of(text: str, path: Path) -> Iterator[str]:
    """Yield a table's lines, with plain spaces and a plain newline, without copying the whole text."""
    start = count = 0
    while start < len(text):
        furthest = start + _CHUNK + _MAX_LINE_CHARS + 1
        end = found.end() if (found := _LINE_END.search(text, start + _CHUNK, furthest)) else furthest
        for line in io.StringIO(text[start:end].replace("\xa0", " ").replace("\u202f", " "), newline=None):
            if (count := count + 1) > MAX_LINES:
                raise _over_limit(path, f"{MAX_LINES:,} lines")
            if len(line) > _MAX_LINE_CHARS:
                raise _too_long_a_line(path, count)
            yield line
        start = end


@contextmanager
def within_memory(path: str | Path) -> Iterator[None]:
    """Name the file if reading it takes more memory than the process may have."""
    try:
        yield
    except MemoryError:
        raise TableError(f"there is not enough memory to read {path}; give a part of it") from None


def _read_within_limits(path: Path) -> bytes:
    """Stop at a limit while reading, since a small gzip file can hold a thousand times its size."""
    data = io.BytesIO()
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(len(_GZIP)).startswith(_GZIP) else file
        first = stream.read(_CHUNK)
        chunks: Iterable[bytes] = chain([first], iter(partial(stream.read, _CHUNK), b""))
        if _JSON_START.match(first):
            chunks = _within_values(chunks, path, _JSON_MARKS, MAX_JSON_VALUES)
        else:
            chunks = _within_values(_within_lines(chunks, path), path, _TABLE_MARKS, MAX_TABLE_VALUES)
        for chunk in chunks:
            data.write(chunk)
            if data.tell() > MAX_BYTES:
                raise _over_limit(path, f"{MAX_BYTES >> 20:,} MiB")
    return data.getvalue()


def _within_lines(chunks: Iterable[bytes], path: Path) -> Iterator[bytes]:
    newlines = returns = line_bytes = 0
    for chunk in chunks:
        newlines, returns = newlines + chunk.count(b"\n"), returns + chunk.count(b"\r")
        line_bytes = 0 if b"\n" in chunk or b"\r" in chunk else line_bytes + len(chunk)
        if (lines := max(newlines, returns)) > MAX_LINES:
            raise _over_limit(path, f"{MAX_LINES:,} lines")
        if line_bytes > _MAX_LINE_BYTES:
            raise _too_long_a_line(path, lines + 1)
        yield chunk


def _within_values(chunks: Iterable[bytes], path: Path, marks: bytes, most: int) -> Iterator[bytes]:
    values = 0
    for chunk in chunks:
        if (values := values + len(chunk) - len(chunk.translate(None, marks))) > most:
            raise _over_limit(path, f"{most:,} values")
        yield chunk


def _over_limit(path: Path, limit: str) -> TableError:
    return TableError(f"{path} has more than the limit of {limit}; give a part of it")


def _too_long_a_line(path: Path, number: int) -> TableError:
    return TableError(f"{path} line {number}: a line may have {_MAX_LINE_CHARS:,} characters")
