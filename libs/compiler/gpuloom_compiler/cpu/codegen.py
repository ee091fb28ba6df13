"""Writes a kernel, vectorised as its schedule says, as an LLVM module.

The module exports `i64 kernel(ptr words, i64 budget, ptr scratch)`. Each thread that calls it claims chunks
of the outer loop until none is left or it has done `budget` of them. It returns 1 if any is left.

A loop's body is written once. Only its loads and stores have a second, masked form for the end of a row.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from gpuloom_compiler.cpu import vmath
from gpuloom_compiler.cpu.emitters import access, compaction, random_reads, transpose
from gpuloom_compiler.cpu.emitters.accumulator import Accumulator
from gpuloom_compiler.cpu.emitters.arithmetic import cast, operate
from gpuloom_compiler.cpu.llvm_builder import (
    BUDGET,
    WORDS,
    Function,
    Value,
    Variable,
    constant,
    i64,
    memory_type,
    register_type,
)
from gpuloom_compiler.cpu.schedule import Access, Schedule
from gpuloom_compiler.cpu.tables import direct, partition_code
from gpuloom_compiler.ir.build import const_value
from gpuloom_compiler.ir.nodes import make
from gpuloom_compiler.ir.ops import RANDOM_READS, TRANSCENDENTAL, Op
from gpuloom_compiler.ir.types import Merger, Scalar
from gpuloom_compiler.lowering.kernel import Kernel, Loop, Sink, Step
from gpuloom_compiler.lowering.partials import state_types
from gpuloom_compiler.record import Record
from gpuloom_compiler.runtime.kernel_abi import lay_out

SYMBOL = "kernel"
# The words before the axes: the next chunk that nobody has claimed, and the number of chunks; the outer
# iterations in a chunk and in all; what a thread divides the chunks left by to size its claim; and whether
# stores should bypass the cache. After the scalars, each merger has the address of an array for each field
# of its state, and each filter those of its output and of the chunks' places in it. Each table's
# words come last.
_NEXT_CHUNK, _CHUNKS, _CHUNK_SIZE, _SIZE, _CLAIM_DIVISOR, _STREAMING, _HEADER_WORDS = range(7)
#: With more calls to math functions than this, inlining them costs more compile time than it saves.
MAX_INLINED_CALLS = 6

#: The current position of each stream: a pointer, or a range's value.
Cursors = Sequence[Value]
#: Writes the code that hands values to a sink, given the cursors and the mask of active lanes.
Consumer = Callable[[Sequence[Value], Cursors, Value | None], None]


def generate(kernel: Kernel, schedule: Schedule, features: frozenset[str]) -> str:
    f = Function(features)
    return f.module(SYMBOL, _Generator(f, kernel, schedule).claim_chunks())


class _Lanes(Record):
    """The number of a vector's lanes in use, and whether that is all. `full` is None if it always is."""

    count: Value
    full: Value | None
    #: Whether the row ends with this vector.
    is_last: Value | None = None


class _Generator:
    def __init__(self, f: Function, kernel: Kernel, schedule: Schedule) -> None:
        self.f, self.kernel, self.schedule = f, kernel, schedule
        self.words = lay_out(kernel, schedule.ranks, _HEADER_WORDS)
        self.tiles = {stream: (height, width) for stream, height, width in schedule.tiles}
        self.values: dict[int, Value] = {}
        self.types: dict[int, Scalar] = {}
        self.loaded: dict[tuple[int, str], Value] = {}
        self.writers: list[direct.Writer | partition_code.Writer] = []
        self.split = compaction.split(kernel)
        #: The stream of each range that counts up from lane to lane.
        self.counters = {
            step.name: step.attr
            for loop in kernel.loops
            for step in loop.steps
            if step.op is Op.RANGE and schedule.access[step.attr] is Access.NEXT and self.split is None
        }
        self.queue = None if self.split is None else compaction.Queue(f, schedule.lanes[0], f.features)
        self.inline = sum(loop.transcendentals for loop in kernel.loops) <= MAX_INLINED_CALLS
        self.streaming = f.compare("ne", self.word(_STREAMING), 0)

    def word(self, at: int, elem: str = "i64") -> Value:
        """Load an argument once, on entry, so that LLVM need not fear that a store changes it."""
        if (at, elem) not in self.loaded:
            with self.f.on_entry():
                self.loaded[at, elem] = self.f.load(self.f.advance(WORDS, "i64", i64(at)), elem)
        return self.loaded[at, elem]

    def extent(self, loop: int, axis: int) -> Value:
        return self.word(self.words.axes[loop][axis])

    def stride(self, loop: int, axis: int, stream: int) -> Value:
        if stream in self.tiles:
            return i64(self.schedule.lanes[0]) if loop else self.word(self.words.axes[0][axis] + 1 + stream)
        if (
            axis == -1
            and loop in self.schedule.vectorised
            and self.schedule.access[stream] is not Access.STRIDED
        ):
            return i64(self.schedule.access[stream].value)
        return self.word(self.words.axes[loop][axis] + 1 + stream)

    def lane_stride(self, stream: int) -> Value:
        along = self.schedule.vectorised.intersection(self.kernel.streams[stream].loops)
        return self.stride(min(along), -1, stream) if along else i64(0)

    def moved(self, cursors: Cursors, loop: int, axis: int, index: Value) -> Cursors:
        """Return the cursors after `index` steps along one axis of a loop."""
        f, moved = self.f, list(cursors)
        for at, stream in enumerate(self.kernel.streams):
            if loop in stream.loops:
                distance = f.binary("mul", index, self.stride(loop, axis, at))
                if stream.elem is None:
                    moved[at] = f.binary("add", cursors[at], distance)
                else:
                    moved[at] = f.advance(cursors[at], memory_type(stream.elem), distance)
        return moved

    def claim_chunks(self) -> Value:
        """Write the loop in which a thread claims chunks, and return whether any is left.

        Claims shrink: long ones keep threads off each other's pages, and short ones let them finish together.
        """
        f, chunks = self.f, self.word(_CHUNKS)
        counter = f.advance(WORDS, "i64", i64(_NEXT_CHUNK))

        def left() -> Value:
            return f.binary("sub", chunks, f.emit("i64", 0, f"load atomic i64, {counter} monotonic, align 8"))

        spent = f.variable(i64(0))
        with f.while_below(spent, BUDGET) as so_far:
            share = f.intrinsic("smax", f.binary("sdiv", left(), self.word(_CLAIM_DIVISOR)), i64(1))
            share = f.intrinsic("smin", share, BUDGET)
            first = f.emit("i64", 0, f"atomicrmw add {counter}, {share} monotonic, align 8")
            end = f.intrinsic("smin", f.binary("add", first, share), chunks)
            with f.count(first, end) as chunk:
                self.chunk(chunk)
            f.set(spent, f.select(f.compare("slt", end, chunks), f.binary("add", so_far, share), BUDGET))
        f.lines.append("fence seq_cst")  # makes streaming stores visible
        return f.convert("zext", f.compare("sgt", left(), 0), "i64")

    def chunk(self, chunk: Value) -> None:
        f, root = self.f, self.kernel.root
        start = f.binary("mul", chunk, self.word(_CHUNK_SIZE))
        end = f.intrinsic("smin", f.binary("add", start, self.word(_CHUNK_SIZE)), self.word(_SIZE))
        consumers: list[Consumer] = []
        partials = []
        word, stream = self.words.sinks, self.kernel.reads
        for sink in root.sinks:
            if isinstance(sink.builder, Merger):
                accumulator = Accumulator(f, sink.builder, self.schedule.lanes[0])
                consumers.append(_merging(accumulator))
                partials.append((accumulator, word))
                word += len(state_types(sink.builder))
            elif sink.is_dense:
                consumers.append(self.storing(stream))
                stream += 1
            else:
                consumers.append(self.filtering(sink, word, chunk))
                word += 2
        self.writers = list(self.table_writers(word, chunk))
        for cursors, first, last in self.rows(start, end):
            self.row(root, cursors, first, last, consumers, None)
        for writer in self.writers:
            if isinstance(writer, partition_code.Writer):
                writer.close()
        for accumulator, word in partials:
            for at, value in enumerate(accumulator.state(1)):
                f.store(f.advance(self.word(word + at, "ptr"), value.elem, chunk), value)

    def table_writers(self, word: int, chunk: Value) -> Iterator[direct.Writer | partition_code.Writer]:
        for table, copies in zip(self.kernel.tables, self.schedule.copies, strict=True):
            words = [self.word(word + at) for at in range((direct if copies else partition_code).TABLE_WORDS)]
            word += len(words)
            size = None if table.size is None else self.word(self.words.scalars + table.size)
            if copies and size is not None:
                yield direct.Writer(self.f, table, copies, words, size, chunk)
            else:
                shape = partition_code.shape_of(self.kernel, table)
                yield partition_code.Writer(self.f, shape, words, size, chunk, self.word(_CHUNK_SIZE))

    def rows(self, start: Value, end: Value) -> Iterator[tuple[Cursors, Value, Value]]:
        """Yield the runs along the last axis that cover the outer loop from one flat position to another."""
        f, rank = self.f, self.schedule.ranks[0]
        starts = [
            self.word(self.words.starts + at, "i64" if stream.elem is None else "ptr")
            for at, stream in enumerate(self.kernel.streams)
        ]
        if rank == 1:
            yield starts, start, end
            return
        indices: list[Variable] = []
        rest = start
        for axis in reversed(range(rank)):
            indices.insert(0, f.variable(f.binary("urem", rest, self.extent(0, axis))))
            rest = f.binary("udiv", rest, self.extent(0, axis))
        position = f.variable(start)
        with f.while_below(position, end) as here:
            cursors: Cursors = starts
            for axis in range(rank - 1):
                cursors = self.moved(cursors, 0, axis, f.get(indices[axis]))
            first = f.get(indices[-1])
            length = f.intrinsic(
                "smin", f.binary("sub", self.extent(0, -1), first), f.binary("sub", end, here)
            )
            yield cursors, first, f.binary("add", first, length)
            f.set(position, f.binary("add", here, length))
            f.set(indices[-1], i64(0))
            carry = i64(1)
            for axis in reversed(range(rank - 1)):
                index = f.binary("add", f.get(indices[axis]), carry)
                wraps = f.compare("eq", index, self.extent(0, axis))
                f.set(indices[axis], f.select(wraps, i64(0), index))
                carry = f.convert("zext", wraps, "i64")

    def row(
        self,
        loop: Loop,
        cursors: Cursors,
        first: Value,
        last: Value,
        consumers: list[Consumer],
        outer: _Lanes | None,
    ) -> None:
        f, lanes = self.f, self.schedule.lanes[loop.number]
        if loop.number not in self.schedule.vectorised:
            with f.count(first, last) as index:
                self.body(
                    loop,
                    self.moved(cursors, loop.number, -1, index),
                    consumers,
                    outer or _Lanes(i64(1), None),
                )
            return
        position = f.variable(first)
        step = f.variable(self.first_step(loop, self.moved(cursors, loop.number, -1, first), last))
        with f.while_below(position, last) as index:
            count = f.intrinsic("smin", f.get(step), f.binary("sub", last, index))
            is_last = None if self.split is None else f.compare("eq", f.binary("add", index, count), last)
            in_use = _Lanes(count, f.compare("eq", count, lanes), is_last)
            self.body(loop, self.moved(cursors, loop.number, -1, index), consumers, in_use)
            f.set(position, f.binary("add", index, f.get(step)))
            f.set(step, i64(lanes))

    def first_step(self, loop: Loop, cursors: Cursors, last: Value) -> Value:
        """Return the length of a row's first vector, which is short if that aligns streaming stores.

        A loop with a merger always starts with a full vector, since its result must not depend on addresses.
        """
        f, lanes, stream = self.f, self.schedule.lanes[loop.number], self.kernel.reads
        if (
            self.kernel.tables
            or not all(sink.is_dense for sink in loop.sinks)
            or self.schedule.access[stream] is not Access.NEXT
        ):
            return i64(lanes)
        gap = f.binary("udiv", access.bytes_to_line(f, cursors[stream]), loop.sinks[0].builder.elem.bits // 8)
        worthwhile = f.binary("and", self.streaming, f.compare("sgt", last, 16 * lanes))
        wanted = f.binary("and", worthwhile, f.compare("ne", gap, 0))
        return f.select(wanted, f.intrinsic("smin", gap, i64(lanes)), lanes)

    def masks(self, in_use: _Lanes, lanes: int) -> Iterator[Value | None]:
        """Write two branches: yield None in the one for full vectors, and the lanes' mask in the other."""
        f = self.f
        if in_use.full is None:
            yield None
            return
        for full in f.cases(in_use.full):
            yield None if full else f.first_lanes(in_use.count, lanes)

    def body(self, loop: Loop, cursors: Cursors, consumers: list[Consumer], in_use: _Lanes) -> None:
        f, lanes = self.f, self.schedule.lanes[loop.number]
        loads = {step: f.declare(memory_type(step.type), lanes) for step in loop.steps if step.op is Op.ITER}
        for active in self.masks(in_use, lanes) if loads else ():
            for step, variable in loads.items():
                how, stride = self.schedule.access[step.attr], self.lane_stride(step.attr)
                is_whole = active is None or loop.number not in self.schedule.vectorised
                if how is Access.NEXT and is_whole and step.attr not in self.tiles:
                    self.prefetch(loop, step, cursors)
                f.set(variable, access.load(f, cursors[step.attr], step.type, lanes, how, stride, active))
        for item in loop.body:
            if isinstance(item, Loop):
                self.inner(item, cursors, in_use, lanes)
                continue
            if self.split is not None and item in self.split.late:
                continue
            if item.op is Op.ITER:
                value = f.get(loads[item])
                value = f.compare("ne", value, 0) if item.type is Scalar.BOOL else value
            else:
                value = self.compute(item, cursors, lanes)
            self.values[item.name], self.types[item.name] = value, item.type
        # Lanes that belong to the outer loop are dropped there, so an inner merger need not mask them.
        own = loop.number in self.schedule.vectorised
        for active in self.masks(in_use, lanes) if own else (None,):
            for sink, consume in zip(loop.sinks, consumers, strict=True):
                names = sink.values if sink.guard is None else (*sink.values, sink.guard)
                consume([f.splat(self.values[name], lanes) for name in names], cursors, active)
        if self.split is not None:
            self.fill_compacted(self.split, cursors, in_use, lanes)
        elif loop.number == 0 and self.writers:
            self.fill_tables(in_use, lanes)

    def fill_compacted(self, split: compaction.Split, cursors: Cursors, in_use: _Lanes, lanes: int) -> None:
        f, [table], [writer] = self.f, self.kernel.tables, self.writers
        assert self.queue is not None and in_use.is_last is not None

        def splat(names: Iterable[int]) -> list[Value]:
            return [f.splat(self.values[name], lanes) for name in names]

        [test] = splat([table.keys[0] if table.guard is None else table.guard])
        keep = f.compare("sge", test, 0) if table.guard is None else test
        keep = f.binary("and", keep, f.first_lanes(in_use.count, lanes))
        for queued, active in self.queue.vectors(splat(split.queued), keep, in_use.is_last):
            self.values.update(zip(split.queued, queued, strict=True))
            for step in split.late:
                self.values[step.name], self.types[step.name] = self.compute(step, cursors, lanes), step.type
            row = splat(table.keys), splat(column.value for column in table.columns), active
            if isinstance(writer, direct.Writer):
                writer.merge(*row)
            else:
                writer.merge(*row, f.count_true(active))

    def fill_tables(self, in_use: _Lanes, lanes: int) -> None:
        f, active = self.f, self.f.first_lanes(in_use.count, lanes)
        for table, writer in zip(self.kernel.tables, self.writers, strict=True):
            key = [f.splat(self.values[name], lanes) for name in table.keys]
            values = [f.splat(self.values[column.value], lanes) for column in table.columns]
            if isinstance(writer, direct.Writer):
                writer.merge(key, values, active)
            else:
                guard = active.like(True) if table.guard is None else f.splat(self.values[table.guard], lanes)
                writer.merge(key, values, f.binary("and", active, guard), in_use.count)

    def prefetch(self, loop: Loop, step: Step, cursors: Cursors) -> None:
        """Prefetch a stream. The CPU's prefetcher lags behind a long body, and cannot follow a column."""
        f, size = self.f, step.type.bits // 8
        if loop.number in self.schedule.vectorised:
            ahead = i64(access.PREFETCH_BYTES // size)
        else:
            ahead = self.prefetch_down(self.stride(loop.number, -1, step.attr), size)
        pointer = f.advance(cursors[step.attr], memory_type(step.type), ahead)
        access.prefetch(f, pointer, size * self.schedule.lanes[loop.number])

    def prefetch_down(self, stride: Value, size: int) -> Value:
        """Return how far ahead to prefetch in a walk down columns.

        If rows are short, the target is a later row. If they are long, it is the next columns to be walked.
        """
        f = self.f
        is_short = f.compare("ult", stride, access.PREFETCH_BYTES // size)
        return f.select(is_short, i64(2 * access.PREFETCH_BYTES // size), 4 * self.schedule.lanes[0])

    def inner(self, loop: Loop, cursors: Cursors, in_use: _Lanes, outer_lanes: int) -> None:
        f, number = self.f, loop.number
        mergers = [sink.builder for sink in loop.sinks if isinstance(sink.builder, Merger)]
        accumulators = [Accumulator(f, merger, self.schedule.lanes[number]) for merger in mergers]

        def over(axis: int, cursors: Cursors) -> None:
            if axis == self.schedule.ranks[number] - 1:
                self.row(
                    loop, cursors, i64(0), self.extent(number, -1), list(map(_merging, accumulators)), in_use
                )
                return
            with f.count(i64(0), self.extent(number, axis)) as index:
                over(axis + 1, self.moved(cursors, number, axis, index))

        cursors = list(cursors)
        for at, tile in self.tiles.items():
            if (stream := self.kernel.streams[at]).loops[-1] == number and stream.elem is not None:
                shape = self.stride(0, -1, at), in_use.count, self.extent(number, -1)
                cursors[at] = transpose.transposed(f, cursors[at], stream.elem, *shape, outer_lanes, tile)
        over(0, cursors)
        names = iter(loop.results)
        for accumulator in accumulators:
            types = (accumulator.merger.elem, Scalar.I64)
            for value, type_ in zip(accumulator.result(outer_lanes), types, strict=False):
                name = next(names)
                self.values[name], self.types[name] = value, type_

    def compute(self, step: Step, cursors: Cursors, lanes: int) -> Value:
        f = self.f
        if step.op in RANDOM_READS:
            return self.random_read(step, cursors, lanes)
        args = [f.splat(self.values[name], lanes) for name in step.args]
        match step.op:
            case Op.BITCAST:
                return f.convert("bitcast", args[0], register_type(step.type))
            case Op.CONST:
                number = const_value(make(Op.CONST, (), step.type, step.attr)).item()
                return constant(register_type(step.type), lanes, number)
            case Op.PARAM:  # splatted where it is used, so that it occupies one register
                value = self.word(self.words.scalars + step.attr, memory_type(step.type))
                return f.compare("ne", value, 0) if step.type is Scalar.BOOL else value
            case Op.RANGE:
                offsets = access.lane_offsets(f, self.lane_stride(step.attr), lanes)
                return f.binary("add", f.splat(cursors[step.attr], lanes), offsets)
            case Op.SELECT:
                return f.select(*args)
            case Op.CAST:
                return cast(f, args[0], self.types[step.args[0]], step.type)
            case op if op in TRANSCENDENTAL:
                symbol, definitions = vmath.define(op, step.type, lanes, f.features)
                f.definitions.update(definitions)
                call = f"call fastcc {args[0].type} @{symbol}({', '.join(map(str, args))})"
                return f.emit(args[0].elem, lanes, call + " alwaysinline" * self.inline)
        return operate(f, step.op, self.types[step.args[0]], *args)

    def random_read(self, step: Step, cursors: Cursors, lanes: int) -> Value:
        f, args = self.f, [self.values[name] for name in step.args]
        if step.op is Op.FIND:
            return random_reads.find(f, args, lanes)
        first, second = (f.splat(arg, lanes) for arg in args[2:])
        if step.op is Op.WORD:
            return random_reads.word(f, args[0], args[1], first, second)
        if (stream := self.counters.get(step.args[2])) is not None and self.values[
            step.args[2]
        ].lanes == lanes:
            return random_reads.consecutive_lookup(
                f, step.type, args[0], args[1], cursors[stream], first, second
            )
        return random_reads.lookup(f, step.type, args[0], args[1], first, second)

    def storing(self, stream: int) -> Consumer:
        def consume(values: Sequence[Value], cursors: Cursors, active: Value | None) -> None:
            how, stride = self.schedule.access[stream], self.lane_stride(stream)
            if values[0].lanes == 1:
                how = Access.NEXT
            access.store(self.f, cursors[stream], values[0], how, stride, active, self.streaming)

        return consume

    def filtering(self, sink: Sink, word: int, chunk: Value) -> Consumer:
        f, output = self.f, self.word(word, "ptr")
        bounds = f.advance(self.word(word + 1, "ptr"), "i64", chunk)
        position, limit = f.variable(f.load(bounds, "i64")), f.load(f.advance(bounds, "i64", i64(1)), "i64")

        def consume(values: Sequence[Value], cursors: Cursors, active: Value | None) -> None:
            value, keep = values
            keep = keep if active is None else f.binary("and", keep, active)
            here = f.get(position)
            after = f.binary("add", here, f.count_true(keep))
            with f.when(f.compare("sle", after, limit)):  # false only if an input changed since the count
                access.store_compressed(
                    f, f.advance(output, memory_type(sink.builder.elem), here), value, keep
                )
                f.set(position, after)

        return consume


def _merging(accumulator: Accumulator) -> Consumer:
    return lambda values, cursors, active: accumulator.merge(values, active)
