"""What passes between a pipeline and its actors."""

import linecache
import pickle
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cloudpickle
import numpy as np

from feedline._backends.program import Program
from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._operators.base import Operator
from feedline._operators.context import Context, Tick
from feedline._operators.readers.reader import Reader
from feedline._operators.registry import operator_class
from feedline._operators.structure.fused import members_of
from feedline._operators.user.compiled import CompiledOperator
from feedline._runtime.failures import OriginalTraceback
from feedline._storage.tensor_list import TensorList

_COPYING_PROTOCOL = 4  # its arrays are writable, as kernels need, whatever the originals were


class ActorSettings(NamedTuple):
    backend: str
    threads: int
    batch_size: int
    max_image_pixels: int
    index_memory_limit: int
    index_dir: str | None
    folder: str
    """The one that relative paths start from."""


class Plan(NamedTuple):
    """All that an actor needs to compile the pipeline's program."""

    graph: Graph
    """As the passes left it."""
    datasets: dict[str, tuple[int, str]]
    """Each reader's size and fingerprint."""
    custom_operators: dict[str, type[Operator]]
    source_lines: dict[str, list[str]]
    """Errors quote the user's files, which an actor's machine may lack."""


class Parcel(NamedTuple):
    """A batch that refers to no reader, and to no memory but its samples'."""

    samples: np.ndarray | list[np.ndarray]
    layout: str
    sources: list[str] | None

    @classmethod
    def of(cls, batch: TensorList) -> "Parcel":
        samples, names = batch._samples, batch._sources
        return cls(
            samples if isinstance(samples, np.ndarray) else list(samples),
            batch.layout(),
            None if names is None else [names[slot] for slot in range(len(names))],
        )


class Request(NamedTuple):
    tick: Tick
    fed: dict[str, list[Parcel]]
    indices: dict[str, np.ndarray]
    """Each reader's samples. So orders, samplers and stand-ins are no concern of an actor."""


class Reply(NamedTuple):
    outputs: list[Parcel]
    spans: list[tuple[int, int, int]]
    """A step, and when some of its work began and ended, in nanoseconds from the request."""


class Failure(NamedTuple):
    """Sent as a result, since Ray rewords the errors that it carries."""

    error: Exception
    trace: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        return cls(error, str(error.__cause__ or ""))

    def restored(self) -> Exception:
        self.error.__cause__ = OriginalTraceback(self.trace) if self.trace else None
        return self.error


def pickled_plan(program: Program) -> bytes:
    nodes = [member for node in program.graph.nodes for member in members_of(node)]
    kinds = {node.op: operator_class(node.op) for node in nodes}
    plan = Plan(
        program.graph.rewrite(_without_what_runs_here),
        {name: dataset_of(reader) for name, reader in program.readers.items()},
        {op: kind for op, kind in kinds.items() if issubclass(kind, CompiledOperator)},
        {file: linecache.getlines(file) for file in {node.origin.file for node in nodes}},
    )
    try:
        return cloudpickle.dumps(plan, _COPYING_PROTOCOL)
    except (TypeError, pickle.PicklingError) as error:
        raise PipelineError(f"the graph can't be sent to Ray actors: {error}") from None


def pickled_request(context: Context, readers: Mapping[str, Reader]) -> bytes:
    fed = {name: list(map(Parcel.of, item)) for name, item in context.fed.items()}
    indices = {name: reader.indices(context) for name, reader in readers.items()}
    return pickle.dumps(Request(context.tick, fed, indices), _COPYING_PROTOCOL)


def dataset_of(reader: Reader) -> tuple[int, str]:
    return reader.sample_count, reader.fingerprint


def _without_what_runs_here(node: Node) -> Sequence[Value] | None:
    """Sources and samplers stay with the pipeline, so they need no pickle."""
    attributes = dict(node.attributes)
    if node.op == "external_source":
        attributes.pop("source", None)
    elif issubclass(operator_class(node.op), Reader) and "sampler" in attributes:
        attributes["sampler"] = range(len(attributes["sampler"]))  # it sets an epoch's length
    else:
        return None
    return node.changed(attributes=attributes).outputs
