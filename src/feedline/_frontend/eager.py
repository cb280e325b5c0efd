"""Operators run one call at a time, on the caller's thread and on the CPU."""

import enum
import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from feedline._engine.backends import step_for
from feedline._engine.program import Program
from feedline._frontend import definition
from feedline._frontend.calls import call
from feedline._ir.errors import Origin
from feedline._ir.graph import Graph, Node
from feedline._ops.context import Context, Resources, Tick
from feedline._ops.registry import checked
from feedline._ops.step import Workspace
from feedline._passes.manager import analyse, transform
from feedline._storage.batch import Batch
from feedline._storage.tensors import TensorList, for_steps, for_users
from feedline.data_node import DataNode

_MOST_PROGRAMS = 512

Define = Callable[..., Any]
"""Takes a name, inputs and arguments, as `call` does, and returns nodes."""


class _Own(threading.local):
    """A step keeps tables between calls, so threads share none."""

    def __init__(self) -> None:
        self.workspace, self.resources = Workspace(), Resources()
        self.programs: dict[Hashable, Program] = {}


_own = _Own()


def placeholder(name: str, batches: Sequence[Batch], origin: Origin) -> Node:
    """A source whose outputs have the element types, ranks and layouts of these batches."""
    types = {
        "dtype": [each.dtype for each in batches],
        "ndim": [each.ndim() for each in batches],
        "layout": [each.layout() for each in batches],
        "source": (),
        "num_outputs": len(batches),
    }
    return checked(Node("external_source", (), types, origin=origin, name=name))


def compiled(graph: Graph, seed: int) -> Program:
    return Program(transform(analyse(graph, seed), True), step_for)


def graph_of(outputs: Any) -> Graph:
    """The graph of what an operator's call returned."""
    nodes = list(outputs.values()) if isinstance(outputs, dict) else outputs
    values = [each._value for each in (nodes if isinstance(nodes, list) else [nodes])]
    definition.stop_watching()
    return definition.collect(values, ["cpu"] * len(values), ())[0]


def drive(
    program: Program,
    tick: Tick,
    fed: Mapping[str, Sequence[Batch]],
    inputs: Sequence[Batch] = (),
    resources: Resources | None = None,
) -> list[TensorList]:
    """One iteration, with every section done here."""
    resources = resources or _own.resources
    work = program.run(Context(tick, resources, fed), inputs, lambda *_: None)
    try:
        while True:
            next(work).work(_own.workspace)
    except StopIteration as finished:
        return list(map(for_users, finished.value))
    finally:
        resources.pool.age()


def run(
    op: str, inputs: Sequence[Any], arguments: Mapping[str, Any], tick: Tick, define: Define = call
) -> list[TensorList]:
    """Apply an operator to batches of `tick.size` samples. What is no batch is a constant.

    Random draws follow from the tick, so one program serves all calls of a signature.
    """
    given = [*inputs, *arguments.values()]
    fed = {str(i): [for_steps(x)] for i, x in enumerate(given) if isinstance(x, TensorList)}
    origin, programs = Origin.here(op), _own.programs
    # Errors cite the line that a program was made for, so the line is part of its signature.
    signature = (origin, define, tuple(arguments), *map(_signature, given))
    program = programs.pop(signature, None)
    if program is None:
        with definition.set_aside():
            for name, batches in fed.items():
                given[int(name)] = DataNode(placeholder(name, batches, origin).outputs[0])
            named = dict(zip(arguments, given[len(inputs) :], strict=True))
            program = compiled(graph_of(define(op, given[: len(inputs)], named)), 0)
    programs[signature] = program  # the most recently used come last
    if len(programs) > _MOST_PROGRAMS:
        del programs[next(iter(programs))]
    return drive(program, tick, fed)


def _signature(value: Any) -> Any:
    if isinstance(value, TensorList):
        return TensorList, value.dtype, value.ndim(), value.layout()
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    if value is None or isinstance(value, int | str | enum.Enum | os.PathLike):
        return type(value), value
    if isinstance(value, float):
        return type(value), value.hex()  # which tells -0.0 from 0.0
    if hasattr(value, "tobytes"):
        return value.dtype, value.shape, value.tobytes()
    return object()  # it may have changed since the last call
