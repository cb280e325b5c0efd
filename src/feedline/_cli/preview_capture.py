"""Run a pipeline's first batch, and keep the first samples of every value in it."""

import functools
import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from feedline import Pipeline, PipelineError
from feedline._cli.watching import watched
from feedline._formats import access
from feedline._ir.graph import Graph, Node, Value
from feedline._operators.registry import typed
from feedline._passes.assign_seeds import assign_seeds
from feedline._storage.tensor_list import TensorList

_LEAST_KEPT = 12  # samples, among which one for each branch is sought


class Seen(NamedTuple):
    array: np.ndarray
    layout: str
    source: str


@dataclass
class Capture:
    nodes: list[Node]
    """In the order of the user's lines, as far as each can follow its operands."""
    outputs: Sequence[Value]
    samples: dict[Value, dict[int, Seen]] = field(default_factory=dict)
    """By their slot in the batch. A value in a branch has only those that took it."""
    branches: dict[Node, Value | None] = field(default_factory=dict)
    """The output of a partition that each node runs under."""
    slots: dict[Value, list[int]] = field(default_factory=dict)
    """All that took each branch."""
    errors: dict[Node | None, str] = field(default_factory=dict)

    def at(self, value: Value, slot: int) -> Seen | None:
        return self.samples.get(value, {}).get(slot)

    def chosen_slots(self, count: int, branches: Sequence[Value]) -> list[int]:
        """The first ones, but with a sample from each of these branches where there is room."""
        kept = sorted({slot for samples in self.samples.values() for slot in samples})
        chosen: list[int] = []
        for slots in (self.slots.get(branch, []) for branch in branches):
            if set(slots).isdisjoint(chosen):
                chosen += [slot for slot in slots if slot in kept][:1]
        return sorted(list(dict.fromkeys(chosen + kept))[:count])


def capture_first_batch(pipeline: Pipeline, count: int) -> Capture:
    graph, errors = _typed_as_far_as_possible(pipeline)
    capture = Capture(_in_written_order(graph), graph.outputs, errors=errors)
    batches: dict[Value, list[Seen]] = {}
    kept = max(count, _LEAST_KEPT)

    def keep(value: Value, batch: TensorList) -> None:
        size = len(batch) if value.node.op == "partition" else min(len(batch), kept)
        batches[value] = [
            Seen(np.array(each), each.layout(), access.shown(each.source_info()))
            for each in (batch[index].as_cpu() for index in range(size))
        ]

    # A reader inside a blend has no batch of its own.
    blended = {x.node for node in graph.nodes if node.op == "readers.blend" for x in node.inputs}
    settings = pipeline._pipeline_settings
    Pipeline._configure(pipeline, replace(settings, optimize=False, exec_async=False))
    while nodes := _unharmed(capture):
        values = [value for node in nodes if node not in blended for value in node.outputs]
        watchers = {value: functools.partial(keep, value) for value in values}
        runnable = Graph(tuple(nodes), (values[-1],), ("cpu",)) if values else graph
        is_built = False
        try:
            Pipeline._rebuild(pipeline, watched(runnable, watchers))
            is_built = True
            Pipeline._executor(pipeline).take(pipeline.iter_setup)
        except StopIteration:
            errors[None] = "An external source ended before the first batch."
        except Exception as error:
            text = str(error) if isinstance(error, PipelineError) else repr(error)
            culprit = _cited([node for node in nodes if Value(node) not in batches], text)
            errors[culprit] = text
            if culprit and not is_built:  # no source has moved on, so the rest can still run
                continue
        break
    _place_in_slots(capture, batches, kept)
    capture.nodes = [node for node in capture.nodes if node not in blended or node in errors]
    return capture


def _typed_as_far_as_possible(pipeline: Pipeline) -> tuple[Graph, dict[Node | None, str]]:
    try:
        return Pipeline._analysed(pipeline), {}
    except PipelineError as error:
        whole: dict[Node | None, str] = {None: str(error)}
    errors: dict[Node | None, str] = {}
    untyped: set[Node] = set()

    def rule(node: Node) -> Sequence[Value]:
        if untyped.isdisjoint(value.node for value in node.operands):
            try:
                return typed(node).outputs
            except PipelineError as error:
                errors[node] = str(error)
        untyped.add(node)
        return node.outputs

    graph = assign_seeds(Pipeline._defined(pipeline), pipeline.seed or 0).rewrite(rule)
    return graph, errors or whole


def _in_written_order(graph: Graph) -> list[Node]:
    users, ordered = graph.users(), []
    ranks = {node: (float(node.origin.line), number) for number, node in enumerate(graph.nodes)}
    merges = [node for node in graph.nodes if node.op == "merge"]
    ends: dict[Node, int] = {}  # the last line in the branches of each partition
    for node in merges:
        lines = [value.node.origin.line for value in node.inputs]
        ends[node.inputs[-1].node] = max(ends.get(node.inputs[-1].node, 0), *lines)
    ranks |= {node: (ends[node.inputs[-1].node] + 0.5, ranks[node][1]) for node in merges}
    waiting = {node: len(node.operands) for node in graph.nodes}
    ready = sorted(ranks[node] for node in graph.nodes if not node.operands)
    while ready:
        ordered.append(node := graph.nodes[heapq.heappop(ready)[1]])
        for user in (user for value in node.outputs for user in users[value] if user):
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, ranks[user])
    return ordered


def _unharmed(capture: Capture) -> list[Node]:
    """The nodes that neither failed nor depend on one that did."""
    harmed = set(capture.errors)
    for node in capture.nodes:
        if any(value.node in harmed for value in node.operands):
            harmed.add(node)
    return [node for node in capture.nodes if node not in harmed]


def _cited(nodes: Sequence[Node], message: str) -> Node | None:
    """The first node that the message names by operator and line."""
    for node in nodes:
        operator, _, place = node.origin.cite("").partition("\n")
        if message.startswith(operator.rstrip()) and message.endswith(place):
            return node
    return None


def _place_in_slots(capture: Capture, batches: dict[Value, list[Seen]], kept: int) -> None:
    for node in capture.nodes:
        if node.op == "split":
            branch: Value | None = node.inputs[1]
        elif node.op == "merge":
            branch = capture.branches[node.inputs[-1].node]
        else:
            branch = next(filter(None, (capture.branches[x.node] for x in node.operands)), None)
        capture.branches[node] = branch
        slots = capture.slots.get(branch, []) if branch else None
        for value in filter(batches.__contains__, node.outputs):
            if node.op == "partition":
                rows = [int(each.array) for each in batches[value]]
                capture.slots[value] = rows if slots is None else [slots[row] for row in rows]
            else:
                pairs = zip(range(kept) if slots is None else slots, batches[value], strict=False)
                capture.samples[value] = {slot: each for slot, each in pairs if slot < kept}
