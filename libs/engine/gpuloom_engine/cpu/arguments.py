"""The block of 64-bit words through which a kernel gets everything, and its threads share work."""

from dataclasses import dataclass

from gpuloom_engine.kernel import Kernel

#: The next chunk that nobody has claimed, and the number of chunks.
NEXT_CHUNK, CHUNKS = 0, 1
#: The outer iterations in a chunk, and in all.
CHUNK_SIZE, SIZE = 2, 3
#: A thread claims this fraction of the chunks that are left.
CLAIM_DIVISOR = 4
#: Whether outputs are so large that stores should bypass the cache.
STREAMING = 5
HEADER_WORDS = 6


@dataclass(frozen=True)
class Words:
    """Where the rest begins, in this order."""

    #: For each axis of each loop: its extent, then every stream's stride.
    axes: tuple[tuple[int, ...], ...]
    #: For each stream: the address of its first element, or a range's first value.
    starts: int
    scalars: int
    #: For each merger of the outer loop, the address of each partial state's array. For each filter,
    #: the addresses of its output and of the chunks' positions in it.
    sinks: int


def words(kernel: Kernel, ranks: tuple[int, ...]) -> Words:
    step, at = 1 + len(kernel.streams), HEADER_WORDS
    axes = []
    for rank in ranks:
        axes.append(tuple(range(at, at + rank * step, step)))
        at += rank * step
    scalars = at + len(kernel.streams)
    return Words(tuple(axes), at, scalars, scalars + len(kernel.scalars))
