"""Where compiled code is kept between runs."""

import os
from pathlib import Path


def cache_directory(name: str) -> Path | None:
    """None if it cannot be made. It holds machine code, so also if another user could write to it."""
    try:
        home = os.environ.get("GPULOOM_CACHE_DIR")
        base = os.environ.get("XDG_CACHE_HOME")
        path = Path(home or Path(base or Path.home() / ".cache", "gpuloom"), name)
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    return path if status.st_uid == os.geteuid() and not status.st_mode & 0o022 else None
