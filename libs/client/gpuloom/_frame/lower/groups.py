"""What all group-bys of one node's rows share: the groups of the same keys, and the way to add floats."""

import weakref
from collections.abc import Sequence
from functools import partial

from gpuloom._frame.lower.kernels import keys
from gpuloom._frame.lower.kernels.columns import Column, Groups
from gpuloom._frame.lower.kernels.grouped.moments import EXACT_ROWS
from gpuloom._frame.plan.expressions import Expr
from gpuloom._frame.plan.nodes import Identity
from gpuloom._runtime.context import context

#: A node keeps the group numbers of only its latest groupings, since each takes as much memory as a column.
_MAX_KEPT = 2


def groups_of(
    identity: Identity | None, by: Sequence[Expr], columns: Sequence[Column], sort: bool, dropna: bool
) -> Groups:
    """Return the groups of key columns. They hold all the rows of the node with this identity, if any."""
    if identity is None:
        return keys.group(columns, sort, dropna)
    kept, forget = identity.groupings, partial(_forget, weakref.ref(identity))
    key = tuple(weakref.ref(expr, forget) for expr in by), sort, dropna  # a column holds its node
    found: Groups = kept.pop(key, None) or keys.group(columns, sort, dropna)
    kept[key] = found
    for old in [*kept][:-_MAX_KEPT]:
        kept.pop(old, None)
    return found


def _forget(identity: "weakref.ref[Identity]", gone: "weakref.ref[Expr]") -> None:
    """Let go of the groups of a key that no frame has any longer, since they hold its values."""
    kept = getattr(identity(), "groupings", {})
    for key in [*kept]:
        if any(each is gone for each in key[0]):
            kept.pop(key, None)


def foresee_use_of_sums(identity: Identity) -> None:
    """Give the groups of a node's rows pandas' last digits, if a discrete step will read this result."""
    if context.foresees_discrete_use and identity.sums_exactly is None:
        identity.sums_exactly, identity.has_discrete_use = False, True


def sums_exactly(identity: Identity, rows: int) -> bool:
    """Return whether the groups of a node's rows get exact sums, or else those with pandas' last digits.

    The number of rows decides. A filter that a rule has pushed down can lower that number, and so the first
    answer for a node stands for all later ones.
    """
    if identity.sums_exactly is None:
        identity.sums_exactly = rows > EXACT_ROWS
    return identity.sums_exactly
