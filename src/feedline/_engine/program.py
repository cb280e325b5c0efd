"""A graph as a list of steps, which lets go of each value after its last use."""

import functools
import itertools
import operator
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import GeneratorType
from typing import Any, NamedTuple

from feedline._ir.graph import Graph, Node, Value
from feedline._ir.tensor_type import OPAQUE_TYPES, DataType
from feedline._ops.base import citing
from feedline._ops.context import Context
from feedline._ops.opaque import require_taken
from feedline._ops.readers.reader import Reader
from feedline._ops.registry import lowered, operator_class
from feedline._ops.step import GPU_GATE, Backend, Need, Section, Step, Work, blame
from feedline._ops.structure.fused import body_of
from feedline._storage.batch import Batch

Run = Callable[[Context, Sequence[Batch]], Any]


def on_own_samples(step: Step) -> Run:
    """The step's `run`, with the size of its branch, and skipped if no sample takes that branch."""
    node = step.node

    def nothing() -> list[Batch]:
        return [Batch([]) for _ in node.types]

    def regroup(context: Context, operands: Sequence[Batch]) -> Any:
        rows = operands[len(operands) // 2 :]
        return step.run(context, operands) if any(map(len, rows)) else nothing()

    def compute(context: Context, operands: Sequence[Batch]) -> Any:
        size = min(map(len, operands))
        if size == context.tick.size:
            return step.run(context, operands)
        if size == 0:
            return nothing()
        # Constants, and what passes make from no operand, have the whole batch's size.
        fitted = [each if len(each) == size else _first(size, each) for each in operands]
        return step.run(context._replace(tick=context.tick._replace(size=size)), fitted)

    if not node.operands:
        return step.run
    return regroup if node.op in ("split", "merge") else compute


def _first(count: int, batch: Batch) -> Batch:
    return batch.like(batch.samples[:count], batch.layout())


Recorder = Callable[[int, int, int], None]
"""Is told a step's number, and when a thread began and ended some of its work, in nanoseconds."""

_LEAST_SHARE = 2_000_000  # nanoseconds; a worker that joins a section takes the GIL twice


class _Instruction(NamedTuple):
    number: int
    step: Step
    run: Run
    read: Callable[[list[Any]], Sequence[Batch]]
    writes: slice
    last_reads: list[int]
    passes_names: bool


def _reader_of(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Batch]]:
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


class Program:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.graph = graph
        values = [value for node in graph.nodes for value in node.outputs]
        slots = {value: slot for slot, value in enumerate(values)}
        last_reader = {value: node for node in graph.nodes for value in node.operands}
        has_branches = any(node.op == "partition" for node in graph.nodes)
        uploaded = {node.inputs[0].node for node in graph.nodes if node.op == "upload"}
        self._sample_costs: dict[tuple[int, int], int] = {}
        self._slot_count = len(slots)
        self._outputs = [slots[value] for value in graph.outputs]
        self._parameters: list[tuple[int, int]] = []
        self._instructions: list[_Instruction] = []
        for node in graph.nodes:
            first = slots[Value(node)]
            if node.op == "parameter":
                self._parameters.append((first, node.attributes["position"]))
                continue
            with citing(node):
                step = _step_for(node, backend)
            reads = [slots[value] for value in node.operands]
            dying = [slots[value] for value in node.operands if last_reader[value] is node]
            dying = [slot for slot in dying if slot not in self._outputs]
            writes = slice(first, first + len(node.types))
            run = on_own_samples(step) if has_branches else step.run
            run = _in_pinned_memory(run) if node in uploaded else run
            run = _refusing_opaque(node, run)
            number = len(self._instructions)
            passes_names = bool(node.inputs and not step.names_results)
            self._instructions.append(
                _Instruction(number, step, run, _reader_of(reads), writes, dying, passes_names)
            )

    @property
    def steps(self) -> list[Step]:
        return [instruction.step for instruction in self._instructions]

    @property
    def readers(self) -> dict[str, Reader]:
        operators = {str(step.node.name): step.operator for step in self.steps}
        return {name: each for name, each in operators.items() if isinstance(each, Reader)}

    def run(
        self, context: Context, inputs: Sequence[Batch], record: Recorder
    ) -> Work[Sequence[Batch]]:
        slots: list[Any] = [None] * self._slot_count
        for slot, position in self._parameters:
            slots[slot] = inputs[position]
        began = time.perf_counter_ns()
        for number, step, run, read, writes, last_reads, passes_names in self._instructions:
            operands = read(slots)
            try:
                results: Any = run(context, operands)
                if type(results) is GeneratorType:
                    results = yield from self._recorded(results, number, record, context)
                    began = time.perf_counter_ns()
                else:
                    record(number, began, began := time.perf_counter_ns())
            except Exception as error:
                blamed = blame(step.node, operands, error)
                raise blamed from blamed.__cause__
            if passes_names:
                for batch in results:
                    if batch.sources is None:
                        batch.sources = operands[0].sources
            slots[writes] = results
            for slot in last_reads:
                slots[slot] = None
        return [slots[slot] for slot in self._outputs]

    def _recorded(
        self, work: Work[Any], number: int, record: Recorder, context: Context
    ) -> Work[Any]:
        """Time a step's parts. A section gets only the workers that it kept busy last time."""

        def share(section: Section, spent: list[int], workspace: Any) -> None:
            began = time.perf_counter_ns()
            section.work(workspace)
            record(number, began, ended := time.perf_counter_ns())
            spent[0] += ended - began

        for part in itertools.count():
            began = time.perf_counter_ns()
            try:
                section = next(work)
            except StopIteration as finished:
                return finished.value
            finally:
                record(number, began, time.perf_counter_ns())
            if section is GPU_GATE or section.need is Need.WAITING:
                yield section
                continue
            cost = self._sample_costs.get((number, part), _LEAST_SHARE) * section.width
            useful = min(cost // _LEAST_SHARE + 1, section.width, context.resources.threads)
            shared = functools.partial(share, section, spent := [0])
            if useful == 1 and section.need is Need.THREAD:
                shared(None)
            else:
                yield Section(shared, useful, section.need)
            self._sample_costs[number, part] = spent[0] // section.width


class BodyStep(Step):
    """Runs a small graph in a node's place, one step after another."""

    def __init__(self, node: Node, body: Graph, backend: Backend) -> None:
        self.node = node
        self._program = Program(body, backend)
        self.method = ", ".join(dict.fromkeys(step.method for step in self._program.steps))

    def run(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch]]:
        return self._program.run(context, operands, lambda *_: None)


def _step_for(node: Node, backend: Backend) -> Step:
    """A node that no pass has lowered runs as its primitives, with nothing shared or fused."""
    if lowered(node) is None:
        return backend(node)
    return BodyStep(node, Graph.of(lowered(body_of(node).nodes[-1]) or ()), backend)


def _refusing_opaque(node: Node, run: Run) -> Run:
    """The check that `typed` makes, for element types that only the data shows."""
    unknown = [place for place, value in enumerate(node.operands) if value.type.dtype is None]

    def guarded(context: Context, operands: Sequence[Batch]) -> Any:
        for place in unknown:
            if len(operands[place]) and operands[place].dtype in OPAQUE_TYPES:
                _require_taken_in(body_of(node), operands)
        return run(context, operands)

    return guarded if unknown else run


def _require_taken_in(body: Graph, operands: Sequence[Batch]) -> None:
    elements: dict[Node, DataType | None] = {}
    for node in body.nodes:
        if node.op == "parameter":
            batch = operands[node.attributes["position"]]
            elements[node] = batch.dtype if len(batch) else None
            continue
        given = [elements[value.node] for value in node.operands]
        with citing(node):
            require_taken(node, operator_class(node.op), given)
        elements[node] = node.types[0].dtype or next(iter(given), None)


def _in_pinned_memory(run: Run) -> Run:
    """Have a step write where the GPU can fetch its results."""

    def pinned(context: Context, operands: Sequence[Batch]) -> Any:
        if context.gpu:
            resources = replace(context.resources, pool=context.gpu.gpu.pinned)
            context = context._replace(resources=resources)
        return run(context, operands)

    return pinned
