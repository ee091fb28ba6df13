"""Runs a script as `python SCRIPT` would."""

import builtins
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType, TracebackType

from gpuloom._script import loading

_OWN_FILES = (str(Path(__file__).parents[1]) + os.sep, "<frozen importlib._bootstrap")
_replaced: list[ModuleType] = []


def run_script(path: str | os.PathLike[str], argv: Sequence[str]) -> int:
    """`argv` is what follows the script's name. Returns the exit status."""
    filename = os.path.abspath(path)
    directory = Path(filename).resolve().parent
    loader = loading.Loader("__main__", filename)
    module = ModuleType("__main__")
    vars(module).update(__file__=filename, __loader__=loader, __cached__=None, __builtins__=builtins)
    _replaced.append(sys.modules["__main__"])
    sys.modules["__main__"] = module
    sys.argv[:] = [os.fspath(path), *argv]
    loading.install(directory)
    if not sys.flags.safe_path:
        sys.path[0] = str(directory)
    try:
        loader.exec_module(module)
    except SystemExit as exit_:
        if exit_.code is None or isinstance(exit_.code, int):
            return exit_.code or 0
        print(exit_.code, file=sys.stderr)
        return 1
    except BaseException as error:
        _hide_own_frames(error, set())
        sys.excepthook(type(error), error, error.__traceback__)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _hide_own_frames(error: BaseException | None, seen: set[int]) -> None:
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        if not entry.tb_frame.f_code.co_filename.startswith(_OWN_FILES):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept
    for linked in (error.__cause__, error.__context__, *getattr(error, "exceptions", ())):
        if isinstance(linked, BaseException):
            _hide_own_frames(linked, seen)
