"""The part of a pipeline that gathers its graph."""

import secrets
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from feedline._frontend import definition
from feedline._frontend.pipeline.internals import Internals
from feedline._frontend.rank_sharding import seed_for, sharded_for
from feedline._frontend.setting_attributes import SettingAttributes
from feedline._frontend.settings import Settings
from feedline._ir.errors import Origin, PipelineError
from feedline._ir.graph import Graph
from feedline._passes.manager import analyse
from feedline._runtime.checkpoints.graphs import graph_to_resume
from feedline._runtime.ranks import process_rank
from feedline.data_node import DataNode, _as_node

if TYPE_CHECKING:
    from feedline._frontend.pipeline import Pipeline

_SEED_BITS = 62


class Defining(SettingAttributes):
    _internals: Internals

    @staticmethod
    def current() -> "Pipeline | None":
        """The pipeline that is being defined on this thread."""
        return definition.scopes.pipelines[-1] if definition.scopes.pipelines else None

    @staticmethod
    def push_current(pipeline: "Defining") -> "Pipeline | None":
        previous = Defining.current()
        definition.scopes.pipelines.append(pipeline)
        return previous

    @staticmethod
    def pop_current() -> None:
        definition.scopes.pipelines.pop()

    def define_graph(self) -> Any:
        """Override this to return the output nodes."""
        raise PipelineError("the pipeline has no outputs; return some, or call `set_outputs`")

    def set_outputs(self, *output_data_nodes: Any) -> None:
        if self._internals.executor is not None:
            raise PipelineError("the pipeline is built, so its outputs can't change")
        if not output_data_nodes:
            raise PipelineError("a pipeline needs at least one output")
        origin = Origin.here("Pipeline")
        outputs = [each for output in output_data_nodes for each in as_outputs(output)]
        self._internals.outputs = [_as_node(each, origin) for each in outputs]
        self._internals.graph = self._internals.analysed = None

    def add_sink(self, edge: DataNode) -> None:
        """Compute this node even if no output depends on it."""
        self._internals.kept.append(definition.keeper(edge._value))

    @property
    def num_outputs(self) -> int:
        return len(Defining._defined(self).outputs)

    def _define(self, define_graph: Callable[[], Any]) -> None:
        Defining.push_current(self)
        try:
            outputs = define_graph()
        finally:
            Defining.pop_current()
        if outputs is not None:
            self.set_outputs(outputs)
        elif self._internals.outputs is None:
            raise PipelineError("`define_graph` returned no outputs")

    def _defined(self) -> Graph:
        if self._internals.graph is None:
            if self._internals.outputs is None:
                Defining._define(self, self.define_graph)
            outputs = self._internals.outputs or []
            values, devices = [each._value for each in outputs], [each.device for each in outputs]
            self._internals.graph, self._internals.names = definition.collect(
                values, devices, self._internals.kept
            )
        return self._internals.graph

    def _analysed(self) -> Graph:
        if self._internals.executor is None:  # until then, the process may yet join a group
            rank = process_rank() if self._pipeline_settings.shard_by_rank else None
            if rank != self._internals.rank:
                self._internals.rank, self._internals.analysed = rank, None
        if self._internals.analysed is None:
            seed = secrets.randbits(_SEED_BITS) if self.seed is None else self.seed
            graph = sharded_for(self._internals.rank, Defining._defined(self))
            graph, checkpoint = (
                analyse(graph, seed_for(self._internals.rank, seed)),
                self._internals.checkpoint,
            )
            self._internals.analysed = graph_to_resume(graph, checkpoint) if checkpoint else graph
        return self._internals.analysed

    def _configure(self, settings: Settings) -> None:
        """Take other settings, which hold from the next `_rebuild`."""
        self._pipeline_settings, self._internals.analysed = settings, None


def as_outputs(returned: Any) -> Sequence[Any]:
    """A tuple, or a list with nodes in it, is several outputs. Anything else is one."""
    has_nodes = isinstance(returned, list) and any(isinstance(x, DataNode) for x in returned)
    return returned if has_nodes or isinstance(returned, tuple) else [returned]
