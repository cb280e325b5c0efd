"""Operators on samples, which a worker runs back to back on one sample while it is in cache."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from feedline._codecs.budget import ALLOWANCE, DECODING
from feedline._ir.errors import SampleError
from feedline._ir.graph import Node, Value
from feedline._native import recording
from feedline._native.jit import MOST_WORDS
from feedline._native.memory import zeroed
from feedline._ops import stages
from feedline._ops.base import Allocator, Sample, SampleOperator, Stage
from feedline._ops.context import Context
from feedline._ops.evaluation import as_batches, require_one_kind, require_type
from feedline._ops.registry import operator_of
from feedline._ops.stages import ADDRESS, SIZE
from feedline._ops.step import Section, Step, Work, Workspace, blame, for_each
from feedline._ops.structure.fused import body_of, first_parameter
from feedline._storage.batch import BYTE, Batch, Packed, Pending, addresses_of
from feedline._storage.pool import BufferPool

_WORD = np.dtype(np.int64)
_NO_SLOT = -1
_NO_SCRATCH = np.zeros(1, _WORD)
_LEAST_ALIGNED = 32 << 10  # a pool takes smaller arrays from NumPy, which aligns them less


class _Link(NamedTuple):
    """One operator of a chain, or two if the second absorbs the first. Values are numbered."""

    operators: tuple[SampleOperator, ...]
    operands: tuple[list[int], ...]
    """Those of each operator."""
    results: tuple[int, ...]
    inputs: list[int]
    """The first operator's operands, without its arguments."""
    last_reads: frozenset[int] = frozenset()


class _Layout(NamedTuple):
    """What a run of stages has in common from batch to batch."""

    table: np.ndarray
    """A row for each stage, still without its call."""
    slots: np.ndarray
    """For each value that never leaves a worker's memory, its slot there."""
    given: set[int]
    """The values that are read, but made elsewhere."""
    givers: list[int]
    """The rows that give their result to the next in bands."""


def _lay_out(prepared: Sequence[tuple[_Link, Stage]], value_count: int) -> _Layout:
    passing = {number for link, _ in prepared for number in link.last_reads}
    table = np.zeros((len(prepared), stages.ROW_WORDS), _WORD)
    slots, taken, read = np.full(value_count, _NO_SLOT, _WORD), dict[int, int](), set[int]()
    for row, (link, stage) in zip(table, prepared, strict=True):
        inputs, result = link.inputs[: stage.reads], link.results[-1]
        row[stages.RESULT : stages.FIRST_INPUT + len(inputs)] = result, len(inputs), *inputs
        read.update(inputs)
        if result in passing:
            free = (x for x in itertools.count() if x not in taken.values())
            slots[result] = taken[result] = next(free)
        for number in link.last_reads:
            taken.pop(number, None)
    given = read - {link.results[-1] for link, _ in prepared}
    givers = [
        row
        for row, ((link, stage), (reader, taker)) in enumerate(itertools.pairwise(prepared))
        if stage.gives_bands
        and taker.takes_bands
        and link.results[-1] == reader.inputs[0] in reader.last_reads
        and link.inputs[0] in given  # the taker's result may have the slot of one that is not
    ]
    return _Layout(table, slots, given, givers)


class ChainStep(Step):
    """Links that have a fast form for the batch run in one native loop, and others in Python."""

    def __init__(self, node: Node) -> None:
        self.node, body = node, body_of(node)
        members = [each for each in body.nodes if each.op != "parameter"]
        self._operators = [cast(SampleOperator, operator_of(each)) for each in members]
        numbers = {x: x.attributes["position"] for x in body.nodes if x.op == "parameter"}
        numbers |= {each: len(node.operands) + place for place, each in enumerate(members)}
        self._links = _linked(self._operators, numbers)
        self._layouts: dict[tuple[int, ...], _Layout] = {}
        is_fast = all(type(x).prepare is not SampleOperator.prepare for x in self._operators)
        self.method = "kernel" if is_fast else "by sample"
        # A replay's output has the shape of the recorded one.
        self.replays = node.types[0].shape.is_static and all(x.replays for x in self._operators)
        for operator in self._operators:
            operator.open()

    def close(self) -> None:
        for operator in self._operators:
            operator.close()

    def run(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch]]:
        chain = _Chain(context, operands, len(self._operators))
        for link in self._links:
            if chain.prepare(link):
                continue
            # It may need the values of an input, and not just the shapes.
            if chain.prepared:
                yield from chain.run_prepared(self._layouts)
                if chain.prepare(link):
                    continue
            yield from chain.run_plainly(link)
        if chain.prepared:
            yield from chain.run_prepared(self._layouts)
        require_type(self.node.types[0], chain.values[-1])
        return chain.values[-1:]


def _linked(operators: Sequence[SampleOperator], numbers: dict[Node, int]) -> list[_Link]:
    reads = [numbers[value.node] for each in operators for value in each.node.operands]
    links: dict[int, _Link] = {}
    for operator in operators:
        operator.ends_chain = operator is operators[-1]
        operands, result = [numbers[x.node] for x in operator.node.operands], numbers[operator.node]
        link = _Link((operator,), (operands,), (result,), operands[: len(operator.node.inputs)])
        maker = links.get(operands[0]) if operands and reads.count(operands[0]) == 1 else None
        if maker and maker.operators[-1].node.op == operator.absorbs:
            del links[operands[0]]
            both = (*maker.operators, operator), (*maker.operands, operands), (operands[0], result)
            link = _Link(*both, maker.inputs)
        links[result] = link
    last = {x: link.results for link in links.values() for each in link.operands for x in each}
    return [
        link._replace(last_reads=frozenset(x for x, y in last.items() if y == link.results))
        for link in links.values()
    ]


class _Chain:
    """One batch on its way through the links."""

    def __init__(self, context: Context, operands: Sequence[Batch], result_count: int) -> None:
        self._context, self._operands = context, operands
        self.values: list[Any] = [*operands, *[None] * result_count]
        self.prepared: list[tuple[_Link, Stage]] = []
        self._kind: tuple[int, ...] = ()  # of the prepared stages, as far as their layout goes
        self._places = np.zeros((len(self.values), 2, context.tick.size), _WORD)

    def prepare(self, link: _Link) -> bool:
        """Returns whether the link has a stage for this batch."""
        values, bound, result = self.values, None, link.results[-1]
        for operator, operands in zip(link.operators, link.operands, strict=True):
            fed = zip(operator.node.arguments, operands[len(operator.node.inputs) :], strict=True)
            absorbed, bound = bound, operator.bind(self._context, {x: values[y] for x, y in fed})
            bound.absorbed = absorbed
        assert bound is not None
        try:
            stage = bound.prepare(*[values[number] for number in link.inputs])
        except (ValueError, SampleError):
            return False
        if stage is None or stage.reads > stages.MOST_INPUTS:
            return False
        form = stage.dtype.itemsize, stages.SLACK * stage.overruns
        most = self._context.resources.max_values
        if not stages.measure(stage.shapes, *form, most, self._places[result]):
            return False
        values[result] = Batch(Pending(stage.shapes, stage.dtype), stage.layout)
        self.prepared.append((link, stage))
        self._kind += result, stage.reads, stage.gives_bands, stage.takes_bands
        return True

    def run_prepared(self, layouts: dict[tuple[int, ...], _Layout]) -> Work[None]:
        pool, count = self._context.resources.pool, self._context.tick.size
        if self._kind not in layouts:
            layouts[self._kind] = _lay_out(self.prepared, len(self.values))
        table, slots, given, givers = layouts[self._kind]
        table, prepared, places = table.copy(), self.prepared, self._places
        needs, counter = zeroed(2 * count).reshape(2, count), zeroed(2)
        for number in given:
            batch = self.values[number]
            stages.measure(batch.shapes(), batch.dtype.numpy.itemsize, 0, math.inf, places[number])
            stages.move_to(addresses_of(batch.samples), places[number])
        scratch = [np.array(x.scratch, _WORD, copy=None, order="C", ndmin=1) for _, x in prepared]
        for row, (_, stage) in enumerate(prepared):
            if stage.call:
                table[row, :MOST_WORDS] = stage.call.words
            if stage.frames is not None:
                table[row, stages.FRAMES] = stage.frames.ctypes.data
            if row in givers:
                table[row, stages.GIVES] = scratch[row].ctypes.data
            stages.add_need(scratch[row], scratch[row + 1] if row in givers else _NO_SCRATCH, needs)
        stages.plan_memory(slots, places, needs, ALLOWANCE, most := np.empty(1, _WORD))
        for link, stage in prepared:
            if slots[link.results[-1]] == _NO_SLOT:
                self._allocate(link.results[-1], stage)
        is_native = all(stage.call for _, stage in prepared)

        def work(workspace: Workspace) -> None:
            memory = workspace.buffer("chain", size := most.item(), pool)[:size]
            stages.run_samples(counter, table, places, needs, memory)

        def finish() -> bool:
            for _, stage in prepared:
                if stage.finish:
                    stage.finish()
            return True

        def finish_one(sample: int, _: Workspace) -> None:
            scratch_bytes, size = needs[:, sample].tolist()
            if size > most.item() and is_native:
                with DECODING.reserved(size):
                    # No worker keeps this memory: it goes back to the system with its pool.
                    memory = BufferPool().empty((size,), BYTE)
                    is_made = stages.run_sample(table, sample, self._places, memory, scratch_bytes)
                    del memory
                if is_made:
                    return
            self._run_stage_by_stage(table, slots, sample, scratch_bytes)

        if is_native:
            yield Section(work, count)
        if not recording.each_time(lambda: counter.item(1) == count):
            yield from for_each(np.flatnonzero(needs[SIZE] != stages.MADE).tolist(), finish_one)
            if table[:, stages.FAILED].any():
                raise IndexError("a kernel went out of bounds")
        recording.each_time(finish)  # which also keeps the stages' tables alive
        for link, _ in prepared:
            self._release(link)
        self.prepared, self._kind = [], ()

    def run_plainly(self, link: _Link) -> Work[None]:
        pool, size = self._context.resources.pool, self._context.tick.size
        inputs = [self.values[x] for each in link.operands for x in each if x not in link.results]
        is_static = link.operators[-1].node.types[0].shape.is_static
        results = Results(
            pool, size, is_static or all(isinstance(x.samples, np.ndarray) for x in inputs)
        )

        def run_one(sample: int, _: Workspace) -> None:
            results.samples[sample] = self._run_one(link, sample, {}, results.allocator(sample))

        yield from for_each(range(size), run_one)
        self.values[link.results[-1]] = results.batch()
        self._release(link)

    def _release(self, link: _Link) -> None:
        for number in link.last_reads:
            self.values[number] = None

    def _allocate(self, number: int, stage: Stage) -> None:
        pool, dtype = self._context.resources.pool, stage.dtype
        places, batch, latest = self._places[number], self.values[number], list[np.ndarray]()
        if stage.overruns or not stages.are_equal(stage.shapes):
            recording.give_up()
            buffer = pool.empty((int(places[:, -1].sum()) + stages.SLACK,), BYTE)
            batch.samples = Packed(buffer, places[ADDRESS].copy(), stage.shapes, dtype)
            stages.move_into(buffer, places)
            return
        shape = (len(batch), *stage.shapes[0].tolist())

        def allocate() -> bool:
            latest[:] = [pool.empty(shape, dtype)]
            return stages.move_into(latest[0].reshape(-1).view(BYTE), places)

        recording.each_time(allocate)
        batch.samples = latest.pop()
        if noted := recording.current():
            noted.renewed.append((batch.samples, latest.pop))

    def _run_stage_by_stage(
        self, table: np.ndarray, slots: np.ndarray, sample: int, scratch_bytes: int
    ) -> None:
        """For a sample that some kernel does not take. What it passes on has memory of its own."""
        pool, passed = self._context.resources.pool, dict[int, Sample]()
        for place, (link, stage) in enumerate(self.prepared):
            result = link.results[-1]
            shape, places = stage.shapes[sample].tolist(), self._places[result, :, sample]
            out = self.values[result].at(sample) if slots[result] == _NO_SLOT else None
            if stage.call and out is None:
                room = pool.empty((int(places[SIZE]) + stages.SLACK,), BYTE)
                made, places[ADDRESS] = np.ndarray(shape, stage.dtype, room), room.ctypes.data
            if not (
                stage.call and self._run_alone(table[place : place + 1], sample, scratch_bytes)
            ):
                made = np.ascontiguousarray(self._run_one(link, sample, passed, None).array)
                made = made.astype(stage.dtype, casting="no", copy=False).reshape(shape)
                if out is None:
                    places[ADDRESS] = made.ctypes.data
                else:
                    out[...] = made
            passed[result] = Sample(made if out is None else out, stage.layout)
            for number in link.last_reads:
                passed.pop(number, None)

    def _run_alone(self, row: np.ndarray, sample: int, scratch_bytes: int) -> bool:
        pool = self._context.resources.pool if scratch_bytes <= ALLOWANCE else BufferPool()
        with DECODING.reserved(scratch_bytes):
            scratch = pool.empty((max(scratch_bytes, _LEAST_ALIGNED),), BYTE)
            return stages.run_sample(row, sample, self._places, scratch, len(scratch))

    def _run_one(
        self, link: _Link, sample: int, passed: dict[int, Sample], allocate: Allocator | None
    ) -> Sample:
        """The plain way. `passed` has this sample's inputs that are in no batch."""
        known = dict(passed)
        for operator, operands, result in zip(
            link.operators, link.operands, link.results, strict=True
        ):
            inputs = [
                known.get(x) or Sample(self.values[x].at(sample), self.values[x].layout())
                for x in operands
            ]
            context = self._context
            try:
                if allocate and result == link.results[-1]:
                    known[result] = _run_into(operator, context, sample, inputs, allocate)
                else:
                    empty = context.resources.pool.empty
                    known[result] = operator.run_sample(context, sample, inputs, empty)
            except ValueError as error:
                own = first_parameter(operator.node)
                named = [self._operands[own], *self._operands] if own else self._operands
                raise blame(operator.node, named, SampleError(sample, str(error))) from None
        return known[result]


class Results:
    """The output batch: dense if the samples are expected to have one shape, and do."""

    def __init__(self, pool: BufferPool, size: int, expects_one_shape: bool) -> None:
        self._pool, self._expects_one_shape = pool, expects_one_shape
        self._dense: list[np.ndarray] = []
        self._scattered = False
        self.samples: list[Any] = [None] * size

    def allocator(self, index: int) -> Allocator:
        def allocate(shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray:
            if self._expects_one_shape:
                if not self._dense:  # if two workers race here, the first entry counts
                    self._dense.append(self._pool.empty((len(self.samples), *shape), dtype))
                if self._dense[0].shape[1:] == tuple(shape) and self._dense[0].dtype == dtype:
                    return self._dense[0][index, ...]
            self._scattered = True
            return self._pool.empty(shape, dtype)

        return allocate

    def batch(self) -> Batch:
        layout = self.samples[0].layout
        if not self._scattered:
            return Batch(self._dense[0], layout)
        arrays = [sample.array for sample in self.samples]
        require_one_kind(arrays)
        return Batch(arrays, layout)


def _run_into(
    operator: SampleOperator,
    context: Context,
    index: int,
    inputs: Sequence[Sample],
    allocate: Allocator,
) -> Sample:
    """Run an operator, and see that its result is of its type and in its planned place."""
    declared = Value(operator.node).type
    places: list[np.ndarray] = []

    def output(shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray:
        if not declared.admits(shape, dtype):
            raise ValueError(f"expected {declared}, but got {dtype}{list(shape)}")
        places.append(allocate(shape, dtype))
        return places[-1]

    array, layout = operator.run_sample(context, index, inputs, output)
    if not places or array is not places[-1]:
        output(array.shape, array.dtype)[...] = array
    return Sample(places[-1], layout)


class SeveralOutputsStep(Step):
    method = "by sample"

    def __init__(self, operator: SampleOperator) -> None:
        self.node, self._operator = operator.node, operator
        operator.open()

    def run(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch]]:
        rows: list[Any] = [None] * context.tick.size
        allocate = context.resources.pool.empty

        def run_one(index: int, _: Workspace) -> None:
            samples = [Sample(batch.at(index), batch.layout()) for batch in operands]
            rows[index] = self._operator.run_outputs(context, index, samples, allocate)

        yield from for_each(range(len(rows)), run_one)
        return as_batches(rows)
