"""A pipeline's worker processes, which only a graph with a `parallel` source has."""

from typing import TYPE_CHECKING, Any

from feedline._frontend.settings import Settings
from feedline._ir.graph import Graph
from feedline._operators.context import Resources
from feedline._operators.readers.external_source import ExternalSource
from feedline._runtime.pulled_source import PulledSource

if TYPE_CHECKING:
    from feedline._runtime.processes.team import Team


class WorkerProcesses:
    def __init__(self, pickler: Any) -> None:
        self.pickler = pickler  # no JSON value, so not one of the settings
        self._graph: Graph | None = None
        self._team: Team | None = None

    def start(self, graph: Graph, settings: Settings) -> None:
        """Call this before a thread starts or a GPU is opened, as a fork keeps neither."""
        if graph is self._graph:
            return
        self.close()
        sources = [ExternalSource(node) for node in graph.nodes if node.op == "external_source"]
        parallel = [each for each in sources if each.parallel]
        if parallel and settings.py_num_workers:
            from feedline._runtime.processes.team import Team

            count, method = settings.py_num_workers, settings.py_start_method
            self._team = Team(parallel, count, method, self.pickler)
        self._graph = graph

    def source(self, operator: ExternalSource, resources: Resources) -> PulledSource:
        if self._team and operator.parallel:
            return self._team.source(operator, resources)
        return PulledSource(operator, resources)

    def close(self) -> None:
        if self._team:
            self._team.close()
        self._graph = self._team = None
