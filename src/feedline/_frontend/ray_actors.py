"""`ray_actors`: which graphs can run on them, and an executor that has them."""

import os
from collections.abc import Callable

from feedline._backends.program import Program
from feedline._frontend.settings import Settings
from feedline._ir.errors import ArgumentError, Origin, PipelineError
from feedline._ir.graph import Graph
from feedline._operators.context import Resources
from feedline._operators.readers.external_source import ExternalSource
from feedline._operators.registry import operator_class
from feedline._runtime.cluster.messages import ActorSettings
from feedline._runtime.cluster.pool import ActorPool
from feedline._runtime.executor import Executor
from feedline._runtime.sources import Source

_MOST_IN_FLIGHT = 2048  # each has a thread that waits for it
_NO_GPU = "'ray_actors' run on the CPU, so {}; move the batches to the GPU in the trainer"


def require_remote(graph: Graph) -> None:
    """Refuse what would not give the results of a local run."""
    for node in graph.nodes:
        if node.device != "cpu":
            problem = _NO_GPU.format(f"'device' can't be {node.device!r}")
            raise PipelineError(node.origin.cite(problem))
        if operator_class(node.op).in_order:
            problem = (
                "this must see each batch once, in order and in one process, so it can't run on "
                "'ray_actors'; `external_source` and `feedline.custom` operators can"
            )
            raise PipelineError(node.origin.cite(problem))
    if "gpu" in graph.output_devices:
        raise PipelineError(_NO_GPU.format("no output can be on the GPU"))


def start_on_actors(
    program: Program,
    resources: Resources,
    settings: Settings,
    pulled: Callable[[ExternalSource, Resources], Source],
) -> Executor:
    """The queue's depth counts for each actor. It returns when the first of them is ready."""
    runs_ahead = settings.exec_async and settings.exec_pipelined
    depth = settings.ray_actors * max(settings.queue_sizes) if runs_ahead else 1
    depth = min(depth, _MOST_IN_FLIGHT)
    actors = _pool(settings, resources, -(-depth // settings.ray_actors))
    try:
        actors.install(program)
        actors.await_first()
        return Executor(program, resources, 1, depth, None, pulled, actors)
    except BaseException:
        actors.close()
        for step in program.steps:
            step.close()
        raise


def _pool(settings: Settings, resources: Resources, capacity: int) -> ActorPool:
    theirs = ActorSettings(
        settings.backend,
        settings.thread_count,
        resources.batch_size,
        settings.max_image_pixels,
        settings.index_memory_limit,
        settings.index_dir,
        os.getcwd(),
    )
    try:
        return ActorPool(settings.ray_actors, capacity, theirs, settings.ray_options or {})
    except (TypeError, ValueError) as error:
        problem = f"Ray refuses the 'ray_options': {error}"
        raise ArgumentError(Origin.here("Pipeline").cite(problem)) from None
