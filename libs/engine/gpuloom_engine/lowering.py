"""From one optimised top-level loop to a kernel, and the expressions that feed it."""

import itertools
from dataclasses import dataclass, field

from gpuloom_engine.kernel import Kernel, Loop, Sink, Step, Stream
from gpuloom_ir.loops import TRUE, unpack
from gpuloom_ir.nodes import Node, walk
from gpuloom_ir.ops import Op
from gpuloom_ir.types import Appender, Merger, Scalar


@dataclass(frozen=True)
class Lowered:
    kernel: Kernel
    #: The loop-invariant expression behind each of the kernel's scalars.
    scalars: tuple[Node, ...]
    #: The iterator behind each stream that is read.
    iterators: tuple[Node, ...]
    #: Each loop's extents.
    extents: tuple[tuple[Node, ...], ...]


def lower(result: Node) -> Lowered:
    lowerer = _Lowerer()
    root = lowerer.loop(result)
    stores = [Stream(sink.builder.elem, (0,)) for sink in root.sinks if sink.is_dense]
    kernel = Kernel(root, tuple(map(_scalar_type, lowerer.scalars)), (*lowerer.streams, *stores))
    return Lowered(kernel, tuple(lowerer.scalars), tuple(lowerer.iterators), tuple(lowerer.extents))


def _scalar_type(node: Node) -> Scalar:
    assert isinstance(node.type, Scalar)
    return node.type


@dataclass
class _Scope:
    number: int
    first_axis: int
    body: list[Step | Loop] = field(default_factory=list)
    names: dict[Node, tuple[int, ...]] = field(default_factory=dict)


class _Lowerer:
    """Places each value in the outermost loop along whose axes it varies."""

    def __init__(self) -> None:
        self.scalars: list[Node] = []
        self.iterators: list[Node] = []
        self.streams: list[Stream] = []
        self.extents: list[tuple[Node, ...]] = []
        self.scopes: list[_Scope] = []
        self.fresh = itertools.count()

    def loop(self, result: Node) -> Loop:
        source = unpack(result)
        scope = _Scope(len(self.extents), source.first_axis)
        self.extents.append(source.extents)
        self.scopes.append(scope)
        roots = [root for sink in source.sinks for root in sink.values]
        roots += [sink.guard for sink in source.sinks if sink.guard is not TRUE]
        for node in walk(roots, lambda node: bool(node.axes) and node.op not in _LEAVES):
            self.place(node)
        sinks = []
        for sink in source.sinks:
            assert isinstance(sink.builder.type, Appender | Merger)
            guard = None if sink.guard is TRUE else self.name(sink.guard)
            sinks.append(Sink(sink.builder.type, tuple(map(self.name, sink.values)), guard))
        self.scopes.pop()
        results = [next(self.fresh) for sink in sinks for _ in sink.values] if self.scopes else []
        return Loop(scope.number, tuple(scope.body), tuple(sinks), tuple(results))

    def home(self, node: Node) -> int:
        return max(at for at, scope in enumerate(self.scopes) if at == 0 or node.axes >> scope.first_axis)

    def names(self, node: Node) -> tuple[int, ...]:
        return self.scopes[self.home(node)].names[node]

    def name(self, node: Node) -> int:
        return self.names(node)[0]

    def place(self, node: Node) -> None:
        depth = self.home(node)
        scope = self.scopes[depth]
        if node in scope.names:
            return
        if node.axes and node.op is Op.RESULT:
            inner = self.loop(node)
            scope.body.append(inner)
            scope.names[node] = inner.results
        elif node.axes and node.op is Op.FIELD:
            scope.names[node] = (self.names(node.args[0])[node.attr],)
        else:
            step = self.step(node, depth)
            scope.body.append(step)
            scope.names[node] = (step.name,)

    def step(self, node: Node, depth: int) -> Step:
        name, type_ = next(self.fresh), _scalar_type(node)
        if node.op is Op.CONST:
            return Step(name, Op.CONST, type_, attr=node.attr)
        if not node.axes:
            self.scalars.append(node)
            return Step(name, Op.PARAM, type_, attr=len(self.scalars) - 1)
        if node.op in (Op.ITER, Op.RANGE):
            loops = tuple(scope.number for scope in self.scopes[: depth + 1])
            self.streams.append(Stream(type_ if node.op is Op.ITER else None, loops))
            self.iterators.append(node)
            return Step(name, node.op, type_, attr=len(self.streams) - 1)
        return Step(name, node.op, type_, tuple(map(self.name, node.args)))


_LEAVES = (Op.ITER, Op.RANGE, Op.RESULT)
