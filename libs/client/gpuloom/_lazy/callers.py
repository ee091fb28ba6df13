"""Who is calling, for the few cases in which a library needs another answer than the user's code."""

import sys
import sysconfig
from types import FrameType

_LIBRARY_PATHS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def is_called_by_library() -> bool:
    """Whether the function that asks was called from the standard library or an installed package."""
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_code.co_filename.startswith(_LIBRARY_PATHS)


def is_called_within(name: str, levels: int) -> bool:
    """Whether a function of that name is among the nearest callers of the function that asks."""
    caller: FrameType | None = sys._getframe(1)
    for _ in range(levels):
        caller = caller and caller.f_back
        if caller is not None and caller.f_code.co_name == name:
            return True
    return False
