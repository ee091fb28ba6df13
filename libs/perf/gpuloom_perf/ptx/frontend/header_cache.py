"""Keeps the CUDA headers that NVRTC unpacks from itself.

NVRTC trusts a folder once it has unpacked into it, and a damaged header would look like an error in the
user's kernel. The folder is therefore checked against a checksum, and unpacked again if that differs.
"""

import atexit
import fcntl
import os
import shutil
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpuloom_perf import nvrtc
from gpuloom_perf.cache import cache_directory

_HEADERS, _CHECKSUM, _LOCK = "include", "checksum", "lock"


def bundled_option() -> str | None:
    """Return NVRTC's option for a folder of sound headers, or None if there is no room for one."""
    major, minor = nvrtc.version()[:2]
    return _checked_option(cache_directory(f"nvrtc-headers-{major}.{minor}"))


@cache
def _checked_option(folder: Path | None) -> str | None:
    with suppress(OSError, nvrtc.NvrtcError):
        if folder is not None:
            if not _is_sound(folder):
                _rebuild(folder)
            return _option(folder)
    with suppress(OSError, nvrtc.NvrtcError):
        folder = Path(tempfile.mkdtemp(prefix="gpuloom-headers-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        _unpack(folder)
        return _option(folder)
    return None


def _option(folder: Path) -> str:
    return f"--use-bundled-headers={folder / _HEADERS}"


def _rebuild(folder: Path) -> None:
    with (folder / _LOCK).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_sound(folder):  # another process may have rebuilt it meanwhile
            with suppress(FileNotFoundError):
                shutil.rmtree(folder / _HEADERS)
            _unpack(folder)
            (folder / _CHECKSUM).write_bytes(_checksum(folder))


def _unpack(folder: Path) -> None:
    nvrtc.compile_ptx("", "empty.cu", "80", [_option(folder)], {}, None)


def _is_sound(folder: Path) -> bool:
    try:
        return (folder / _CHECKSUM).read_bytes() == _checksum(folder)
    except OSError:
        return False


def _checksum(folder: Path) -> bytes:
    total = 0
    for parent, _, names in sorted(os.walk(folder / _HEADERS)):
        for name in sorted(names):
            with open(os.path.join(parent, name), "rb", buffering=0) as file:
                total = zlib.crc32(file.read(), zlib.crc32(os.fsencode(name), total))
    return b"%08x" % total
