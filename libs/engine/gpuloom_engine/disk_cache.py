"""Compiled kernels on disk, shared between processes. A cache that cannot be used is just empty."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

MAX_FILES = 4096
MAX_BYTES = 256 << 20
_DIGEST_BYTES = 32


def _directory() -> Path | None:
    """The files are machine code, so a directory that another user could write to is not used."""
    try:
        home = os.environ.get("GPULOOM_CACHE_DIR")
        base = os.environ.get("XDG_CACHE_HOME")
        path = Path(home or Path(base or Path.home() / ".cache", "gpuloom"), "kernels")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    return path if status.st_uid == os.geteuid() and not status.st_mode & 0o022 else None


def _name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest() + ".kernel"


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def read(key: str) -> bytes | None:
    directory, name = _directory(), _name(key)
    if directory is None:
        return None
    try:
        data = (directory / name).read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(directory / name)  # eviction takes the least recently used
    code = data[_DIGEST_BYTES:]
    return code if data[:_DIGEST_BYTES] == _digest(name, code) else None


def write(key: str, code: bytes) -> None:
    directory, name = _directory(), _name(key)
    if directory is None:
        return
    with suppress(OSError):
        with tempfile.NamedTemporaryFile(dir=directory, suffix=".partial", delete=False) as file:
            file.write(_digest(name, code) + code)
        os.replace(file.name, directory / name)
    with suppress(OSError):
        _evict(directory)


def _evict(directory: Path) -> None:
    with os.scandir(directory) as scan:
        entries = [
            (entry.stat(), entry.path) for entry in scan if entry.name.endswith((".kernel", ".partial"))
        ]
    count, size = len(entries), sum(status.st_size for status, _ in entries)
    if count <= MAX_FILES and size <= MAX_BYTES:
        return
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
        if count <= MAX_FILES * 3 // 4 and size <= MAX_BYTES * 3 // 4:
            break
        os.unlink(path)
        count, size = count - 1, size - status.st_size
