"""The interface between backends and the executor."""

import enum
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from feedline._io import access
from feedline._ir.errors import BadSample, BadSampleError, PipelineError, SampleError
from feedline._ir.graph import Node
from feedline._native import recording
from feedline._ops.base import Operator
from feedline._ops.context import Context
from feedline._ops.registry import operator_class
from feedline._ops.structure.fused import members_of
from feedline._storage.batch import BYTE, Batch
from feedline._storage.pool import BufferPool

_Result = TypeVar("_Result")

_LEAST_WORKSPACE = 64 << 20  # so that it seldom grows; pages that are not touched cost nothing
_WORKSPACE_SLACK = 4  # a worker gives back a buffer that is this many times too large


class Workspace:
    """Memory that one worker keeps from sample to sample."""

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}

    def buffer(self, purpose: str, byte_count: int, pool: BufferPool) -> np.ndarray:
        """At least that many bytes, aligned to a page."""
        wanted = max(byte_count, _LEAST_WORKSPACE)
        held = self._buffers.get(purpose)
        if held is None or not wanted <= len(held) <= max(byte_count * _WORKSPACE_SLACK, wanted):
            held = self._buffers[purpose] = pool.empty((1 << (wanted - 1).bit_length(),), BYTE)
        return held


class Need(enum.Enum):
    """What a section's work takes."""

    WORKER = enum.auto()
    THREAD = enum.auto()
    """Any thread, and no workspace. If one is enough, the thread that came to it does it."""
    WAITING = enum.auto()
    """A thread for work that mostly sleeps, so that it keeps no worker from computing."""


class Section(NamedTuple):
    """Work that up to `width` threads share. Each call returns when nothing is left to take."""

    work: Callable[[Workspace], None]
    width: int
    need: Need = Need.WORKER


GPU_GATE = Section(lambda _: None, 1)
"""Holds an iteration back until the GPU stage's queue has room for it."""

Work = Generator[Section, None, _Result]
"""Yields its parallel parts, and is resumed when each is complete."""


class Step:
    """How a backend runs one node."""

    node: Node
    method = "batch"
    """A word or two for `explain`."""
    operator: Operator | None = None
    names_results = False
    """Whether it sets its results' `sources` itself. Otherwise they get its first input's."""
    waits = False
    """Whether it has sections for the waiters, even with no GPU."""
    replays = False
    """Whether it keeps the rules of `recording`."""

    def run(
        self, context: Context, operands: Sequence[Batch]
    ) -> Sequence[Batch] | Work[Sequence[Batch]]:
        raise NotImplementedError

    def close(self) -> None:
        """Let go of files, connections and threads. The workers may still be winding up."""
        if self.operator:
            self.operator.close()


Backend = Callable[[Node], Step]
"""Gives the step for any node that is a primitive or fused."""


def blame(node: Node, operands: Sequence[Batch], error: Exception) -> PipelineError:
    """The error as users see it: the operator, the sample's file, the cause and their line."""
    if isinstance(error, PipelineError):
        return error
    if not isinstance(error, SampleError):
        expected = isinstance(error, ValueError)
        blamed = PipelineError(node.origin.cite(error if expected else repr(error)))
        blamed.__cause__ = None if expected else error
        return blamed
    names = filter(None, (batch.source_of(error.index) for batch in operands))
    source = access.shown(error.source or next(names, ""))
    message = node.origin.cite(f"{source or f'sample {error.index}'}: {error}")
    if error.is_mistake or not _blames_data(node):
        return PipelineError(message)
    bad = BadSampleError(message)
    bad.slot, bad.sample = error.index, BadSample(source, str(error))
    return bad


def _blames_data(node: Node) -> bool:
    """A fused step blames its later members by name, so what is left is its first one's."""
    return operator_class(members_of(node)[0].op).blames_data


def for_each(indices: Sequence[int], action: Callable[[int, Workspace], None]) -> Work[None]:
    """Share samples between workers. The lowest one that fails is reported, whoever ran it."""
    if indices:
        recording.give_up()
    pending = iter(indices)
    failures: dict[int, Exception] = {}

    def work(workspace: Workspace) -> None:
        for index in pending:
            try:
                action(index, workspace)
            except ValueError as error:
                failures[index] = (
                    error if isinstance(error, PipelineError) else SampleError(index, str(error))
                )
            except Exception as error:
                failures[index] = error
            if failures:
                return

    try:
        if indices:
            yield Section(work, len(indices))
        if failures:
            raise failures[min(failures)]
    finally:
        failures.clear()  # a failure's traceback holds this dictionary
