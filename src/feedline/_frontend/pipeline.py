"""The pipeline: a graph, its settings and, once built, its executor."""

import os
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from feedline._formats.access import writing_atomically
from feedline._frontend import building, definition
from feedline._frontend.rank_sharding import seed_for, sharded_for
from feedline._frontend.setting_attributes import SettingAttributes
from feedline._frontend.settings import Settings
from feedline._frontend.stored_pipelines import dump_pipeline, parse_pipeline
from feedline._frontend.worker_processes import WorkerProcesses
from feedline._ir import serialization
from feedline._ir.element_type import DataType
from feedline._ir.errors import (
    ArgumentError,
    BadSample,
    Origin,
    PipelineError,
    SampleError,
    suggest,
)
from feedline._ir.graph import Graph, Node
from feedline._ir.tensor_type import TensorType
from feedline._operators.evaluation import require_type
from feedline._passes.manager import analyse
from feedline._runtime import explanation
from feedline._runtime.checkpoints import format as stored
from feedline._runtime.checkpoints import positions
from feedline._runtime.checkpoints.graphs import graph_to_resume
from feedline._runtime.executor import Executor
from feedline._runtime.ranks import Rank, process_rank
from feedline._runtime.sources import FedSource
from feedline._storage.tensor_list import TensorList
from feedline.data_node import DataNode, _as_node

_Path = str | os.PathLike[str]
_SEED_BITS = 62


class Pipeline(SettingAttributes):
    """Makes batches from a graph of operators.

    Define the graph with `pipeline_def`, with `set_outputs`, or by overriding `define_graph`.

    batch_size: the most samples in a batch.
    num_threads: the worker threads. The default is one for each usable core.
    seed: fixes every random draw, whatever the number of threads.
    device_id: the GPU, if any operator is placed there. The default is the current one.
    prefetch_queue_depth: how many batches are in the making at once, or a `cpu_size` and a
        `gpu_size` for the two stages.
    output_dtype, output_ndim, output_layout: what each output must be.
    backend: "cpu", "openvino" to run what it can on that, or "interpreter" for the plain reference.
    optimize: whether the passes run. The default is yes, except for the interpreter.
    max_image_pixels: an image that declares more pixels is refused from its header.
    index_dir: a folder that keeps the JPEG index across runs, and shares it between processes.
    index_memory_limit: the most bytes of that index in memory.
    on_error: "replace" puts another sample in the slot of one that can't be read or decoded.
    max_bad_samples: how many different samples may be replaced before that is an error.
    enable_checkpointing: shuffle so that one rank's checkpoint serves all, and any number of them.
    checkpoint: what `checkpoint()` gave, to go on from.
    py_num_workers: the processes that run `parallel` external sources. With 0, this one does.
    py_start_method: how they start: "fork", "spawn" or "forkserver".
    py_callback_pickler: what pickles those sources unless they are forked: an object with `dumps`
        and `loads`, or a tuple of it and keywords for each. The default is cloudpickle.
    shard_by_rank: readers with no shard of their own take this process's in a distributed job.
    ray_actors: how many Ray actors compute the batches. `num_threads` and `prefetch_queue_depth`
        then count for each.
    ray_options: Ray's options for each of them, such as `num_cpus` or `resources`.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
        exec_pipelined: bool = True,
        prefetch_queue_depth: int | dict[str, int] = 2,
        exec_async: bool = True,
        bytes_per_sample: int = 0,
        set_affinity: bool = False,
        max_streams: int | None = None,
        default_cuda_stream_priority: int | None = None,
        **options: Any,
    ) -> None:
        sizes = {"batch_size": batch_size, "num_threads": num_threads, "device_id": device_id}
        queue = {"exec_pipelined": exec_pipelined, "prefetch_queue_depth": prefetch_queue_depth}
        self._pipeline_settings = Settings.of(
            {**sizes, **queue, "seed": seed, "exec_async": exec_async, **options}
        )
        # Subclasses keep their own attributes on `self`, so these names are mangled.
        self.__outputs: list[DataNode] | None = None
        self.__kept: list[Node] = []
        self.__graph: Graph | None = None
        self.__analysed: Graph | None = None
        self.__rank: Rank | None = None
        self.__declared: list[tuple[int, TensorType]] = []
        self.__names: dict[Node, str] = {}
        self.__executor: Executor | None = None
        checkpoint = options.get("checkpoint")
        self.__checkpoint = None if checkpoint is None else stored.parse(checkpoint)
        self.__processes = WorkerProcesses(options.get("py_callback_pickler"))
        self.__shared: list[tuple[TensorList, ...]] = []
        self.__closes_on_exit: list[bool] = []
        self.__closed = False
        self.__building = threading.RLock()  # a thread that feeds may race one that runs

    # Defining

    @staticmethod
    def current() -> "Pipeline | None":
        """The pipeline that is being defined on this thread."""
        return definition.scopes.pipelines[-1] if definition.scopes.pipelines else None

    @staticmethod
    def push_current(pipeline: "Pipeline") -> "Pipeline | None":
        previous = Pipeline.current()
        definition.scopes.pipelines.append(pipeline)
        return previous

    @staticmethod
    def pop_current() -> None:
        definition.scopes.pipelines.pop()

    def __enter__(self) -> "Pipeline":
        """A block defines a pipeline that has no outputs yet. It closes one that it runs."""
        defines_itself = type(self).define_graph is not Pipeline.define_graph
        is_defined = defines_itself or self.__outputs is not None or self.__graph is not None
        self.__closes_on_exit.append(is_defined)
        Pipeline.push_current(self)
        return self

    def __exit__(self, *_: object) -> None:
        Pipeline.pop_current()
        if self.__closes_on_exit.pop() and self.__executor is not None:
            self.close()

    def define_graph(self) -> Any:
        """Override this to return the output nodes."""
        raise PipelineError("the pipeline has no outputs; return some, or call `set_outputs`")

    def set_outputs(self, *output_data_nodes: Any) -> None:
        if self.__executor is not None:
            raise PipelineError("the pipeline is built, so its outputs can't change")
        if not output_data_nodes:
            raise PipelineError("a pipeline needs at least one output")
        origin = Origin.here("Pipeline")
        outputs = [each for output in output_data_nodes for each in as_outputs(output)]
        self.__outputs = [_as_node(each, origin) for each in outputs]
        self.__graph = self.__analysed = None

    def add_sink(self, edge: DataNode) -> None:
        """Compute this node even if no output depends on it."""
        self.__kept.append(definition.keeper(edge._value))

    def iter_setup(self) -> None:
        """Override this to call `feed_input` before each iteration."""

    # Running

    def build(self) -> None:
        """Check and compile the graph, list the files and start the workers. `run` calls this."""
        with self.__building:
            if self.__closed:
                raise PipelineError("the pipeline is closed")
            if self.__executor is None:
                graph = self.__analysed_graph()
                declared = building.declared_outputs(graph, self._pipeline_settings)
                self.__declared = [each for each in enumerate(declared) if each[1] != TensorType()]
                self.__executor = self.__start(graph, self.__checkpoint)

    def __start(self, graph: Graph, checkpoint: stored.Checkpoint | None) -> Executor:
        executor = building.start(graph, self._pipeline_settings, self.__processes)
        try:
            if checkpoint:
                positions.resumption(executor, checkpoint)()
        except BaseException:
            executor.close()
            raise
        return executor

    def start_py_workers(self) -> None:
        """Start the processes of `parallel` sources, and no thread or GPU. `build` calls this.

        To fork them, call it on every pipeline before anything in this process uses a GPU.
        """
        with self.__building:
            if self.__closed:
                raise PipelineError("the pipeline is closed")
            self.__processes.start(self.__analysed_graph(), self._pipeline_settings)

    @property
    def py_callback_pickler(self) -> Any:
        return self.__processes.pickler

    def run(self, cuda_stream: Any = None, /, **pipeline_inputs: Any) -> tuple[TensorList, ...]:
        """The next batch of each output. Keywords feed the external sources of those names.

        The batches stay valid for as long as they are held.
        """
        for name, data in pipeline_inputs.items():
            self.feed_input(name, data)
        outputs = tuple(self.__started().take(self.iter_setup))
        for number, declared in self.__declared:
            try:
                require_type(declared, outputs[number])
            except SampleError as error:
                raise PipelineError(f"output {number}: {error}") from None
        return outputs

    def schedule_run(self) -> None:
        """Start on the next batches without waiting for one."""
        self.__started().prefetch(self.iter_setup)

    def share_outputs(self, cuda_stream: Any = None) -> tuple[TensorList, ...]:
        """Wait for the next batch, and hold it until `release_outputs`."""
        self.__shared.append(Pipeline.run(self))
        return self.__shared[-1]

    def release_outputs(self) -> None:
        self.__shared.clear()

    def outputs(self, cuda_stream: Any = None) -> tuple[TensorList, ...]:
        self.release_outputs()
        return self.share_outputs()

    def empty(self) -> bool:
        """Whether no batch is scheduled."""
        return self.__executor is None or self.__executor.is_idle

    def feed_input(
        self,
        data_node: DataNode | str,
        data: Any,
        layout: str | None = None,
        cuda_stream: Any = None,
        use_copy_kernel: bool = False,
    ) -> None:
        """Queue a batch for an external source that has no `source` of its own."""
        executor = self.__started()
        executor.check_usable()
        sources = executor.sources
        if not isinstance(data_node, str | DataNode):
            problem = f"needs an external source or its name, not a {type(data_node).__name__}"
            raise ArgumentError(Origin.here("feed_input").cite(problem))
        name = data_node if isinstance(data_node, str) else self.__names.get(data_node._value.node)
        source = sources.get(name or "")
        if not isinstance(source, FedSource):
            cause = "has its own 'source'" if source else "is no external source of this pipeline"
            hint = "" if source else suggest(name or "", sources)
            raise ArgumentError(Origin.here("feed_input").cite(f"{data_node!r} {cause}.{hint}"))
        source.feed(data, layout, synchronizes=cuda_stream is not None)

    def input_feed_count(self, input_name: str) -> int:
        """How many batches to feed before the first `run` to fill the queue. One is enough."""
        return self.__started().depth

    def reset(self) -> None:
        """After `StopIteration`, start the next epoch of the external sources."""
        if self.__executor is not None:
            self.__executor.reset()

    def close(self) -> None:
        """Stop the workers and free the buffers. Batches that are held stay valid."""
        with self.__building:
            self.__closed = True
        self.__shared.clear()
        if self.__executor is not None:
            self.__executor.close()
        self.__processes.close()

    def __started(self) -> Executor:
        if self.__executor is None or self.__closed:
            Pipeline.build(self)
        assert self.__executor is not None
        return self.__executor

    _executor = __started

    # Looking inside

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        """The size and sharding of the named reader, or of all readers by name."""
        readers = self.__started().readers
        if name is None:
            return {each: reader.meta() for each, reader in readers.items()}
        if name not in readers:
            problem = f"no reader is named {name!r}; the readers are {list(readers)}."
            raise ArgumentError(Origin.here("Pipeline").cite(problem + suggest(name, readers)))
        return readers[name].meta()

    def epoch_size(self, name: str | None = None) -> Any:
        """The number of samples, with padding, of the named reader or of all readers by name."""
        if name is None:
            return {each: self.epoch_size(each) for each in self.reader_meta()}
        return self.reader_meta(name)["epoch_size_padded"]

    @property
    def bad_samples(self) -> list[BadSample]:
        """The `source` and `reason` of each sample that was replaced in the batches taken."""
        counted = self.__executor and self.__executor.bad_samples
        return list(counted.by_source.values()) if counted else []

    def output_types(self) -> list[TensorType]:
        """The element type, partial shape and layout of each output's samples. No data is read."""
        return [value.type for value in self.__analysed_graph().outputs]

    def output_dtype(self) -> list[DataType | None]:
        """As declared to the constructor. `output_types` has the inferred ones."""
        return [each.dtype for each in self._pipeline_settings.declared_outputs(self.num_outputs)]

    def output_ndim(self) -> list[int | None]:
        """As declared to the constructor."""
        return [
            each.shape.rank for each in self._pipeline_settings.declared_outputs(self.num_outputs)
        ]

    def explain(self) -> str:
        """The compiled plan, a step a line."""
        return explanation.explain(self.__started().program)

    def stats(self) -> dict[str, Any]:
        """`batches` taken, `wait_seconds` spent waiting for them, and `step_seconds` by step.

        A step's time is summed over the workers. `gpu_seconds` sums each batch's time on the GPU,
        from its first piece of work there to its last. `index` has the `files` and `bytes` in the
        JPEG index, and the `surveys`: how many times a file had to be read from its start.
        """
        executor = self.__executor or self.__started()
        return {**executor.meter.stats(), "index": executor.resources.index.stats()}

    def trace(self, path: _Path) -> AbstractContextManager[None]:
        """A block whose work is written to `path` as a Chrome trace, a lane for each worker."""
        executor = self.__started()
        return executor.meter.trace(path, [thread.name for thread in executor.workers.threads])

    def save_graph_to_dot_file(
        self,
        filename: _Path,
        *,
        show_tensors: bool = False,
        show_ids: bool | None = None,
        use_colors: bool = False,
    ) -> None:
        """Write the graph as defined for Graphviz, with types on the edges if `show_tensors`."""
        dot = explanation.to_dot(self.__analysed_graph(), show_tensors, bool(show_ids), use_colors)
        Path(filename).write_text(dot, "utf-8", errors="replace")

    # Storing

    def serialize(self, define_graph: Any = None, filename: _Path | None = None) -> bytes:
        """The definition and settings as JSON. It holds no position in the data."""
        if define_graph is not None:
            self.__define(define_graph)
        self.__analysed_graph()
        data = dump_pipeline(self.__defined_graph(), self._pipeline_settings)
        if filename is not None:
            _write(filename, data)
        return data

    def export_onnx(
        self,
        path: _Path,
        *,
        model: Any = None,
        model_inputs: str | Sequence[str | None] | None = None,
    ) -> None:
        """Write all that comes after reading and decoding as an ONNX model. No data is read.

        model: a path or a `ModelProto`, which the outputs then feed in the same file.
        model_inputs: the input of `model` that each output feeds, or None to keep it an output.
            By default they are paired in order.
        """
        from feedline._frontend.export import export_onnx

        export_onnx(self.__analysed_graph(), path, model, model_inputs)

    @classmethod
    def deserialize(
        cls,
        serialized_pipeline: bytes | str | None = None,
        filename: _Path | None = None,
        **kwargs: Any,
    ) -> "Pipeline":
        """A built pipeline from what `serialize` gave. Keywords override its settings."""
        if filename is not None and serialized_pipeline is None:
            with open(filename, "rb") as file:
                serialized_pipeline = file.read(serialization.MAX_BYTES + 1)
        elif filename is not None or serialized_pipeline is None:
            raise ArgumentError("give either 'serialized_pipeline' or 'filename'")
        graph, settings = parse_pipeline(serialized_pipeline)
        pipeline = Pipeline(**(settings | kwargs))
        pipeline.__graph = graph
        pipeline.build()
        return pipeline

    def deserialize_and_build(self, serialized_pipeline: bytes | str) -> None:
        """Take the graph of a serialized pipeline, and those settings that this one lacks."""
        if self.__executor is not None:
            raise PipelineError("the pipeline is built, so its graph can't change")
        self.__graph, theirs = parse_pipeline(serialized_pipeline)
        defaults = asdict(Settings())
        own = {x: y for x, y in asdict(self._pipeline_settings).items() if y != defaults[x]}
        self._pipeline_settings, self.__analysed = Settings.of(theirs | own), None
        self.build()

    def checkpoint(self, filename: _Path | None = None) -> bytes:
        """Where the next batch is, for `Pipeline(checkpoint=...)`. A file is written atomically."""
        data = stored.dump(Pipeline._position(self))
        if filename is not None:
            _write(filename, data)
        return data

    def state_dict(self) -> dict[str, str]:
        """The checkpoint as text in a dictionary, to be saved with a model's."""
        return {"checkpoint": Pipeline.checkpoint(self).decode()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        if not isinstance(state, Mapping) or "checkpoint" not in state:
            raise stored.refusal("it is not what a pipeline's `state_dict` gives")
        if self.__executor and self.__executor.is_followed:
            raise stored.refusal("an iterator runs this pipeline, so load the iterator's state")
        Pipeline._resumption(self, stored.parse(state["checkpoint"]))()

    def _position(self) -> stored.Checkpoint:
        return positions.checkpoint_of(self.__executor or self.__started(), self.__analysed_graph())

    def _resumption(self, checkpoint: stored.Checkpoint) -> Callable[[], None]:
        """Refuse a checkpoint, or return what restores it."""
        graph, running = graph_to_resume(self.__analysed_graph(), checkpoint), self.__executor
        program = move = None
        if running:
            running.check_usable()
            if graph is not self.__analysed:  # seeds are compiled into the steps
                program = building.compiled(graph, self._pipeline_settings, running.resources.gpu)
            move = positions.resumption(running, checkpoint, program)

        def restore() -> None:
            if move:
                move()
            self.__analysed, self.__checkpoint = graph, checkpoint

        return restore

    @property
    def num_outputs(self) -> int:
        return len(self.__defined_graph().outputs)

    def __define(self, define_graph: Callable[[], Any]) -> None:
        Pipeline.push_current(self)
        try:
            outputs = define_graph()
        finally:
            Pipeline.pop_current()
        if outputs is not None:
            self.set_outputs(outputs)
        elif self.__outputs is None:
            raise PipelineError("`define_graph` returned no outputs")

    def __defined_graph(self) -> Graph:
        if self.__graph is None:
            if self.__outputs is None:
                self.__define(self.define_graph)
            outputs = self.__outputs or []
            values, devices = [each._value for each in outputs], [each.device for each in outputs]
            self.__graph, self.__names = definition.collect(values, devices, self.__kept)
        return self.__graph

    def __analysed_graph(self) -> Graph:
        if self.__executor is None:  # until then, the process may yet join a group
            rank = process_rank() if self._pipeline_settings.shard_by_rank else None
            if rank != self.__rank:
                self.__rank, self.__analysed = rank, None
        if self.__analysed is None:
            seed = secrets.randbits(_SEED_BITS) if self.seed is None else self.seed
            graph = sharded_for(self.__rank, self.__defined_graph())
            graph, checkpoint = analyse(graph, seed_for(self.__rank, seed)), self.__checkpoint
            self.__analysed = graph_to_resume(graph, checkpoint) if checkpoint else graph
        return self.__analysed

    # For the commands that look inside

    _defined, _analysed = __defined_graph, __analysed_graph

    def _configure(self, settings: Settings) -> None:
        """Take other settings, which hold from the next `_rebuild`."""
        self._pipeline_settings, self.__analysed = settings, None

    def _rebuild(self, graph: Graph) -> None:
        """Start afresh on a changed form of the analysed graph. What has been fed stays queued."""
        old, self.__executor = self.__executor, None
        fed = {x: y for x, y in old.sources.items() if isinstance(y, FedSource)} if old else {}
        if old:
            old.sources = {x: y for x, y in old.sources.items() if x not in fed}
            old.close()
        self.__executor = self.__start(graph, self.__checkpoint)
        self.__executor.sources.update(fed)


def as_outputs(returned: Any) -> Sequence[Any]:
    """A tuple, or a list with nodes in it, is several outputs. Anything else is one."""
    has_nodes = isinstance(returned, list) and any(isinstance(x, DataNode) for x in returned)
    return returned if has_nodes or isinstance(returned, tuple) else [returned]


def _write(filename: _Path, data: bytes) -> None:
    with writing_atomically(filename) as file:
        file.write(data)
