"""Tells whether a script acts on floating-point errors, which fused and compiled code never reports."""

import warnings

from gpuloom._compat.cpython import warnings_are_recorded
from gpuloom_compiler import unpatched as np

_SILENT = frozenset(("ignore", "warn"))


def float_errors_matter() -> bool:
    modes = np.geterr().values()
    return not _SILENT.issuperset(modes) or ("warn" in modes and _warnings_matter())


def _warnings_matter() -> bool:
    """Return True if floating-point warnings are errors, are all wanted, or are being recorded."""
    for action, message, category, module, _ in warnings.filters:
        if issubclass(RuntimeWarning, category):
            if action in ("error", "always"):
                return True
            if message is None and module is None:
                return action != "ignore" and warnings_are_recorded()
    return warnings_are_recorded()
