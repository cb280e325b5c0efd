"""From a user's graph to an executor."""

import warnings

from feedline.backends.choice import BACKENDS
from feedline.backends.program import Program
from feedline.formats.jpeg.index import EntropyIndex
from feedline.frontend.settings import Settings
from feedline.ir.errors import ArgumentError, Origin, PipelineError
from feedline.ir.graph import Graph
from feedline.ir.tensor_type import TensorType
from feedline.operators.context import Resources
from feedline.passes.manager import transform
from feedline.runtime.executor import Executor

_NO_GPU = (
    "Feedline has no GPU backend, so the operators placed on 'gpu' or 'mixed' run on the CPU, "
    "and all outputs are CPU tensors."
)


def declared_outputs(graph: Graph, settings: Settings) -> list[TensorType]:
    """What `output_dtype`, `output_ndim` and `output_layout` ask, if the types allow it."""
    try:
        declared = settings.declared_outputs(len(graph.outputs))
    except ValueError as error:
        raise ArgumentError(Origin.here("Pipeline").cite(error)) from None
    for number, (value, wanted) in enumerate(zip(graph.outputs, declared, strict=True)):
        try:
            value.type.merge(wanted)
        except ValueError:
            problem = f"output {number} is {value.type}, but is declared as {wanted}"
            raise PipelineError(value.node.origin.cite(problem)) from None
    return declared


def start(graph: Graph, settings: Settings) -> Executor:
    """Compile an analysed graph, open its readers and start its workers."""
    if settings.batch_size is None:
        raise ArgumentError(Origin.here("Pipeline").cite("the argument 'batch_size' is required"))
    program = Program(transform(graph, settings.optimizes), BACKENDS[settings.backend])
    if "gpu" in graph.output_devices or any(node.device != "cpu" for node in graph.nodes):
        warnings.warn(_NO_GPU, stacklevel=1)
    resources = Resources(
        settings.batch_size, max_image_pixels=settings.max_image_pixels, index=_open_index(settings)
    )
    depth = max(settings.queue_sizes) if settings.exec_async else 1
    return Executor(program, resources, settings.thread_count, depth)


def _open_index(settings: Settings) -> EntropyIndex:
    try:
        return EntropyIndex(settings.index_memory_limit, settings.index_dir)
    except (OSError, ValueError) as error:
        problem = f"'index_dir' must be a folder, or a place where one can be made: {error}"
        raise ArgumentError(Origin.here("Pipeline").cite(problem)) from None
