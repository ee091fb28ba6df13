"""The nodes of a plan. A node says which rows there are and in what order; expressions say what is in them.

`Scan`, `Join`, `Aggregate` and `Union` make new rows, with fields of their own. Every other node keeps some
of its input's rows, so an expression that holds for its input holds for it too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

if TYPE_CHECKING:
    from gpuloom._frame.plan.expressions import Expr, Field

#: With nothing known of the data, a condition is taken to keep this part of the rows, and so is a group-by.
_SELECTIVITY = 0.3


class Identity:
    """Stands for a node that the script built, and for each rewritten form of that node."""

    def __init__(self) -> None:
        #: The buffer of each of the node's columns that the script still holds. Neither is kept alive,
        #: or else a computed column would hold all that it was made from.
        self._holders: WeakKeyDictionary[Expr, ref[Any]] = WeakKeyDictionary()
        #: The groups that its rows were last divided into, by their keys.
        self.groupings: dict[Any, Any] = {}
        #: Whether sums of floats over its groups are exact or have pandas' last digits, once that is decided.
        self.sums_exactly: bool | None = None
        #: Whether a discrete step will read those sums, so that not even forced fusion may change them.
        self.has_discrete_use = False

    def holder_of(self, expr: Expr) -> Any:
        held = self._holders.get(expr)
        return held and held()

    def add_holder(self, expr: Expr, buffer: Any) -> None:
        if self.holder_of(expr) is None:
            self._holders[expr] = ref(buffer)


class Memo:
    """What earlier runs have left for a node. A result refers to identities, and so this is kept apart."""

    def __init__(self) -> None:
        self.result: Any = None
        #: How many plans that had the node in them have run.
        self.runs = 0
        #: The number of rows and the gain for each that the cost model has been told of, until it is counted.
        self.expected: tuple[float, float] | None = None
        #: The filters of the node that the script still holds, by their masks.
        self.filters: WeakValueDictionary[Expr, Node] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Node:
    _: KW_ONLY
    identity: Identity = field(default_factory=Identity)
    memo: Memo = field(default_factory=Memo)
    #: Whether a rule has taken rows, their order or measures from it, so that its result must not be kept.
    is_partial: bool = False

    @property
    def inputs(self) -> Sequence[Node]:
        return ()

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        return self

    def map_inputs(self, rule: Callable[[Node], Node]) -> Node:
        return self.with_inputs([rule(each) for each in self.inputs])

    @cached_property
    def depth(self) -> int:
        return 1 + max((each.depth for each in self.inputs), default=0)

    @property
    def keeps_rows_once(self) -> bool:
        """Whether no row can be a repeat of another in the nearest node that makes new rows."""
        return not isinstance(self, Fallback) and (not isinstance(self, Unary) or self.input.keeps_rows_once)

    @cached_property
    def scanned(self) -> int:
        """The number of rows in the longest scan behind the node."""
        return self.length if isinstance(self, Scan) else max(each.scanned for each in self.inputs)

    @cached_property
    def estimate(self) -> float:
        """About how many rows the node has."""
        if self.memo.result is not None and not self.is_partial:
            return float(self.memo.result.length)
        return self._estimate()

    def _estimate(self) -> float:
        return sum(each.estimate for each in self.inputs)


@dataclass(frozen=True, eq=False)
class Unary(Node):
    input: Node

    @property
    def inputs(self) -> Sequence[Node]:
        return (self.input,)

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        return self if inputs[0] is self.input else replace(self, input=inputs[0])


@dataclass(frozen=True, eq=False)
class Scan(Node):
    """Every row of a stored frame or a file."""

    length: int
    #: The fields that are read, once they are known.
    fields: frozenset[Field] | None = None
    #: The starts and stops of the only rows that can meet the conditions above, or None for all rows.
    ranges: tuple[tuple[int, int], ...] | None = None

    def _estimate(self) -> float:
        return self.length


@dataclass(frozen=True, eq=False)
class Project(Unary):
    """The columns that a plan is asked for. It is only ever the root."""

    exprs: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    """The rows in which every condition is true. A missing value counts as false."""

    conditions: tuple[Expr, ...]

    def _estimate(self) -> float:
        return self.input.estimate * _SELECTIVITY ** min(len(self.conditions), 3)


@dataclass(frozen=True, eq=False)
class Sort(Unary):
    keys: tuple[Expr, ...]
    ascending: tuple[bool, ...]
    na_position: str
    kind: str
    #: If not None, only so many of the first rows are wanted.
    limit: int | None = None

    @property
    def is_stable(self) -> bool:
        """pandas' default sort of one key orders ties in a way that depends on all the other rows."""
        return len(self.keys) > 1 or self.kind in ("stable", "mergesort")


@dataclass(frozen=True, eq=False)
class Limit(Unary):
    """A slice of the rows."""

    rows: slice

    def _estimate(self) -> float:
        return len(range(int(self.input.estimate))[self.rows])


@dataclass(frozen=True, eq=False)
class Distinct(Unary):
    """The rows that `drop_duplicates` keeps."""

    keys: tuple[Expr, ...]
    keep: str | bool


@dataclass(frozen=True, eq=False)
class Fallback(Unary):
    """The rows that a function picks, in the order that it gives, having read only some columns."""

    name: str
    reads: tuple[Expr, ...]
    #: Takes the number of rows and then each column, and returns positions.
    pick: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Join(Node):
    """The pairs of rows with equal keys, in the order that `merge` gives them. With no keys, every pair."""

    sides: tuple[Node, Node]
    keys: tuple[tuple[Expr, ...], tuple[Expr, ...]]
    #: One of inner, left, right and outer.
    how: str
    #: The side that runs first, and whether its keys then filter the other side.
    build: int = 1
    reduces: bool = False

    @property
    def inputs(self) -> Sequence[Node]:
        return self.sides

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        return self if tuple(inputs) == self.sides else replace(self, sides=(inputs[0], inputs[1]))

    def is_nullable(self, side: int) -> bool:
        """Return True if a result row can lack this side, because every row of the other is kept."""
        return self.how in ("outer", ("right", "left")[side])

    def _estimate(self) -> float:
        """Take the longer scan to refer to the shorter one, as facts refer to a dimension."""
        few, many = sorted(self.sides, key=lambda side: side.scanned)
        return many.estimate * (min(few.estimate / max(few.scanned, 1), 1) if self.how == "inner" else 1)


class Measure(NamedTuple):
    """One of a group-by's methods, by pandas' name, with the columns that it reads and its options."""

    name: str
    inputs: tuple[Expr, ...]
    options: Mapping[str, Any] = {}


@dataclass(frozen=True, eq=False)
class Aggregate(Unary):
    """A row for each group. Its outputs are the keys and then the measures, of which a pruned one is None."""

    keys: tuple[Expr, ...]
    measures: tuple[Measure | None, ...]
    sort: bool = True
    dropna: bool = True
    #: The input that the script built, whatever the rules have since made of it.
    source: Identity = field(default_factory=Identity)

    def _estimate(self) -> float:
        return self.input.estimate * _SELECTIVITY


@dataclass(frozen=True, eq=False)
class Union(Node):
    """The rows of each part in turn."""

    parts: tuple[Node, ...]

    @property
    def inputs(self) -> Sequence[Node]:
        return self.parts

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        return self if tuple(inputs) == self.parts else replace(self, parts=tuple(inputs))


@dataclass(frozen=True, eq=False)
class Shared(Node):
    """A node that runs whole, as a plan of its own, and whose result is kept. No rule reaches into it."""

    node: Node
    fields: frozenset[Field] = frozenset()

    @cached_property
    def scanned(self) -> int:
        return self.node.scanned

    def _estimate(self) -> float:
        return self.node.estimate if self.node.memo.result is None else float(self.node.memo.result.length)


@dataclass(frozen=True, eq=False)
class Window(Shared):
    """A node with fields that depend on all of its rows, such as their numbers or a running sum."""
