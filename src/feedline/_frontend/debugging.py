"""`pipeline_def(debug=True)`: the function runs for each batch, and its nodes have values."""

import secrets
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from feedline._data.ranks import seed_for
from feedline._frontend import definition, eager
from feedline._frontend.building import mistake
from feedline._frontend.pipeline import Pipeline, as_outputs
from feedline._ir.errors import Origin, PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._ops.base import Effect
from feedline._ops.context import Resources, Tick
from feedline._ops.registry import operator_class
from feedline._passes.analysis import assign_seeds
from feedline._storage.tensors import Tensor, TensorList, for_steps
from feedline.data_node import DataNode, _as_node

_NOT_HERE = "a pipeline with `debug=True` has no fixed graph, so {}; remove `debug`"


class _Ended(BaseException):
    """Carries a source's `StopIteration` past the loops and handlers that would swallow it."""


class DebugPipeline(Pipeline):
    """Each reader and external source keeps its place in a pipeline of its own."""

    def __init__(self, body: Callable[[], Any], **settings: Any) -> None:
        super().__init__(**settings)
        for name in ("checkpoint", "enable_checkpointing", "ray_actors", "shard_by_rank"):
            if settings.get(name):
                raise mistake(_NOT_HERE.format(f"it can't take {name!r}"))
        if self._internals.settings.on_error == "replace":
            raise mistake(_NOT_HERE.format("it can't replace bad samples"))
        if self.batch_size is None:
            raise mistake("the argument 'batch_size' is required")
        self._body, self._step = body, 0
        self._seed = secrets.randbits(62) if self.seed is None else seed_for(0, self.seed)
        limit = self._internals.settings.max_image_pixels
        self._resources = Resources(self.batch_size, max_image_pixels=limit)
        self._numbers: dict[Hashable, int] = {}
        """Of each call that draws or reads, by its line and its turn on that line."""
        self._sources: dict[int, Pipeline] = {}
        self._queued: dict[str, deque[tuple[Any, str | None]]] = defaultdict(deque)

    def define_graph(self) -> NoReturn:
        raise PipelineError(_NOT_HERE.format("only `run` can use it"))

    def build(self) -> None:
        """There is nothing to build before the function runs."""

    def feed_input(
        self,
        data_node: DataNode | str,
        data: Any,
        layout: str | None = None,
        cuda_stream: Any = None,
        use_copy_kernel: bool = False,
    ) -> None:
        name = data_node if isinstance(data_node, str) else data_node.name
        self._queued[str(name)].append((data, layout))

    def run(self, cuda_stream: Any = None, /, **pipeline_inputs: Any) -> Any:
        if self._internals.closed:
            raise PipelineError("the pipeline is closed")
        for name, data in pipeline_inputs.items():
            self.feed_input(name, data)
        iteration, outer = Iteration(self), definition.current.iteration
        self._step += 1
        self._internals.kept.clear()
        Pipeline.push_current(self)
        definition.current.iteration = iteration
        try:
            returned = self._body()
        except _Ended:
            # As in any pipeline, the epoch of one external source is that of all.
            for source in self._sources.values():
                if (cursor := Pipeline._cursor(source)).sources:
                    cursor.state = cursor.ended()
            raise StopIteration from None
        finally:
            definition.current.iteration = outer
            Pipeline.pop_current()
        outputs = returned.values() if isinstance(returned, dict) else as_outputs(returned)
        origin = Origin.here("Pipeline")
        nodes = (iteration.as_batch(x, origin) if isinstance(x, TensorList) else x for x in outputs)
        values = [_as_node(each, origin)._value for each in nodes]
        definition.stop_watching()
        graph = definition.insert_splits(Graph.of(values, (), self._internals.kept))
        batches = iteration.evaluate(graph)
        is_named = isinstance(returned, dict)
        return dict(zip(returned, batches, strict=True)) if is_named else tuple(batches)

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        """Of the readers that `run` has met."""
        found = {x: y for each in self._sources.values() for x, y in each.reader_meta().items()}
        if name is not None and name not in found:
            raise mistake(f"`run` has met no reader named {name!r}")
        return found if name is None else found[name]

    def reset(self) -> None:
        for each in self._sources.values():
            each.reset()

    def close(self) -> None:
        for each in self._sources.values():
            each.close()
        super().close()

    def _next_of(self, node: Node, number: int) -> Sequence[TensorList]:
        if number not in self._sources:
            source = Pipeline(self.batch_size, 1, prefetch_queue_depth=1)
            alone = node.changed(stream=number, device="cpu")
            source.set_outputs(
                *map(DataNode, assign_seeds(Graph.of(alone.outputs), self._seed).outputs)
            )
            self._sources[number] = source
        if queue := self._queued.get(str(node.name)):
            self._sources[number].feed_input(str(node.name), *queue.popleft())
        try:
            return self._sources[number].run()
        except StopIteration:
            raise _Ended from None


class Iteration:
    """One run of the function. A value is computed when asked for, from the sources' batches."""

    def __init__(self, pipeline: DebugPipeline) -> None:
        self._pipeline, self._step = pipeline, pipeline._step
        self._turns: Counter[Origin] = Counter()
        self._numbers: dict[int, int] = {}
        self._fed: dict[str, Sequence[Any]] = {}

    def note(self, node: Node) -> None:
        """Number a new node, and give a source its batch, so that sources keep in step."""
        effect = operator_class(node.op).effect
        if node.op == "readers.blend":
            raise PipelineError(node.origin.cite(_NOT_HERE.format("it can't blend readers")))
        if effect is Effect.PURE or node.stream in self._numbers:
            return
        self._turns[node.origin] += 1
        known = self._pipeline._numbers
        number = known.setdefault((node.origin, self._turns[node.origin]), len(known))
        self._numbers[node.stream] = number
        if _is_source(node):
            with definition.set_aside():
                self._fed[str(number)] = list(map(for_steps, self._pipeline._next_of(node, number)))

    def as_batch(self, given: Any, origin: Origin, is_input: bool = False) -> Any:
        """A node, if this is a batch or has an array for each sample. Otherwise itself."""
        if not isinstance(given, TensorList):
            kinds = np.ndarray | Tensor | np.generic if is_input else np.ndarray | Tensor
            is_list = isinstance(given, list | tuple) and all(isinstance(x, kinds) for x in given)
            is_stack = is_input and hasattr(given, "__dlpack__") and getattr(given, "ndim", 0) != 0
            if isinstance(given, Tensor) or not (is_list or is_stack):
                return given
            if len(given) != self._size():
                return given
        number = -1 - len(self._fed)  # apart from those of the calls that draw or read
        self._fed[str(number)] = batches = [for_steps(TensorList(given))]
        node = eager.placeholder(str(number), batches, origin).changed(
            stream=definition.new_stream()
        )
        self._numbers[node.stream] = number
        return DataNode(node.outputs[0])

    def _size(self) -> int:
        sizes = {len(batches[0]) for batches in self._fed.values()} or {self._pipeline.batch_size}
        if len(sizes) > 1:
            raise PipelineError(f"the sources give batches of different sizes: {sorted(sizes)}")
        return sizes.pop()

    def value_of(self, value: Value) -> TensorList:
        """Inside a branch, that is the branch's samples."""
        graph = definition.insert_splits(Graph.of((), (), [definition.keeper(value)]))
        (kept,) = (node for node in graph.nodes if node.op == "keep")
        return self.evaluate(Graph.of(kept.inputs))[0]

    def evaluate(self, graph: Graph) -> list[TensorList]:
        def numbered(node: Node) -> Sequence[Value]:
            number = self._numbers.get(node.stream, 0)
            if _is_source(node):
                return eager.placeholder(str(number), self._fed[str(number)], node.origin).outputs
            return node.changed(stream=number).outputs

        pipeline, graph = self._pipeline, graph.rewrite(numbered)
        graph = Graph(graph.nodes, graph.outputs, ("cpu",) * len(graph.outputs))
        tick = Tick(0, self._step, self._size())
        program = eager.compiled(graph, pipeline._seed)
        return eager.drive(program, tick, self._fed, (), pipeline._resources)


def _is_source(node: Node) -> bool:
    is_stateful = operator_class(node.op).effect is Effect.STATEFUL
    return is_stateful and not node.operands and node.op != "python_function"
