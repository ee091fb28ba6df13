"""Copies between host and device through two pinned buffers, so that one fills while the other travels."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from gpuloom_compiler import unpatched as np
from gpuloom_compiler.cpu import workers
from gpuloom_compiler.cuda.driver import Stream
from gpuloom_compiler.ir.errors import IRError

PIECE_BYTES = 1 << 20
#: One core copies to pinned memory more slowly than the bus carries it, so threads share a large array.
SPAN_BYTES = 8 << 20
_MAX_THREADS = 8


def upload(stream: Stream, address: int, data: NDArray[Any]) -> None:
    """Copy an array of bytes to an address on the device."""
    _in_spans(lambda start, span: write(stream, address + start, len(span), [span]), data)


def download(stream: Stream, address: int, data: NDArray[Any]) -> None:
    """Fill an array of bytes from an address on the device."""

    def fill(start: int, rest: NDArray[Any]) -> None:
        for piece in read(stream, address + start, len(rest)):
            rest[: len(piece)], rest = piece, rest[len(piece) :]

    _in_spans(fill, data)


def _in_spans(copy: Callable[[int, NDArray[Any]], None], data: NDArray[Any]) -> None:
    starts = range(0, len(data), SPAN_BYTES)
    threads = min(len(starts), _MAX_THREADS, workers.allowed_cores()) if len(starts) > 1 else 1
    workers.share_items(lambda start: copy(start, data[start : start + SPAN_BYTES]), starts, threads, None)


def pieces(chunks: Iterable[Any], nbytes: int, piece_bytes: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """Cut bytes-like chunks, which must add up to `nbytes`, into pieces. Yield each with its offset."""
    done = 0
    for chunk in chunks:
        data = np.frombuffer(chunk, np.uint8)
        if done + len(data) > nbytes:
            raise IRError(f"an array of {nbytes} bytes was sent more than that")
        for start in range(0, len(data), piece_bytes):
            yield done + start, data[start : start + piece_bytes]
        done += len(data)
    if done != nbytes:
        raise IRError(f"an array of {nbytes} bytes was sent only {done}")


def write(stream: Stream, address: int, nbytes: int, chunks: Iterable[Any]) -> None:
    """Copy bytes-like chunks, which must add up to `nbytes`, to an address on the device."""
    staging = _staging(stream, nbytes)
    in_flight: list[Any] = [None] * len(staging)
    try:
        for turn, (offset, piece) in enumerate(pieces(chunks, nbytes, PIECE_BYTES)):
            slot = turn % len(staging)
            if in_flight[slot] is not None:
                stream.wait(in_flight[slot])
            staging[slot][: len(piece)] = piece
            stream.copy_to_device(address + offset, staging[slot][: len(piece)])
            in_flight[slot] = stream.record()
    finally:
        stream.wait(stream.record())  # nothing may still be reading the staging buffers when they are freed


def read(stream: Stream, address: int, nbytes: int) -> Iterator[NDArray[Any]]:
    """Yield device memory in pieces. Each piece is valid until the next is asked for."""
    staging = _staging(stream, nbytes)
    earlier: tuple[Any, NDArray[Any]] | None = None
    try:
        for turn, start in enumerate(range(0, nbytes, PIECE_BYTES)):
            piece = staging[turn % len(staging)][: nbytes - start]
            stream.copy_to_host(piece, address + start)
            latest = (stream.record(), piece)
            if earlier is not None:
                stream.wait(earlier[0])
                yield earlier[1]
            earlier = latest
    finally:
        stream.wait(stream.record())
    if earlier is not None:
        yield earlier[1]


def _staging(stream: Stream, nbytes: int) -> list[NDArray[Any]]:
    return [stream.pinned(min(nbytes, PIECE_BYTES)) for _ in range(min(-(-nbytes // PIECE_BYTES), 2))]
