"""The pipeline as users see it."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from feedline._dali_alias.refused import Refused
from feedline._data import checkpoint as stored
from feedline._data.cursor import Cursor, Outputs, Phase, take
from feedline._data.external import FedSource
from feedline._engine import inspection
from feedline._engine.executor import Executor
from feedline._engine.workers import short_turns
from feedline._frontend import definition
from feedline._frontend.building import Internals, declared_outputs, mistake
from feedline._frontend.settings import CPU_ONLY_DEVICE_ID, Settings
from feedline._io.access import write_whole
from feedline._ir import serialization
from feedline._ir.errors import ArgumentError, BadSample, Origin, PipelineError, refusal, suggest
from feedline._ir.graph import Graph
from feedline._ir.tensor_type import DataType, TensorType
from feedline._storage.device_tensors import guard, stream_handle
from feedline.data_node import DataNode, _as_node

FileName = str | os.PathLike[str]


class _Hint:
    """A tuning hint as it was given. A subclass may store something else under its name."""

    def __init__(self, default: Any) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, pipeline: Any, owner: type | None = None) -> Any:
        given = None if pipeline is None else pipeline._internals.hints.get(self._name)
        return self._default if given is None else given


def _setting(read: Callable[[Settings], Any]) -> Any:
    """A read-only property. Subclasses often store the value they were given, which may pass."""

    def get(pipeline: Any) -> Any:
        return read(pipeline._internals.settings)

    def restate(pipeline: Any, value: Any) -> None:
        if not hasattr(pipeline, "_internals"):
            raise AttributeError("pass this setting to `Pipeline.__init__` before storing it")
        if get(pipeline) != (None if value in (-1, CPU_ONLY_DEVICE_ID) else value):
            raise AttributeError(f"this setting is {get(pipeline)!r}; only the constructor sets it")

    return property(get, restate)


class Pipeline:
    """Makes batches from a graph of operators.

    Define the graph with `pipeline_def`, with `set_outputs`, or by overriding `define_graph`.

    batch_size: the most samples in a batch.
    num_threads: the worker threads. The default is one for each core of this rank's share.
    seed: fixes every random draw, whatever the number of threads.
    device_id: the GPU, if any operator is placed there. The default is the current one.
    prefetch_queue_depth: how many batches are in the making at once, or a `cpu_size` and a
        `gpu_size` for the two stages.
    output_dtype, output_ndim, output_layout: what each output must be.
    backend: "cpu", "openvino" to run what it can on that, or "interpreter" for the plain reference.
    optimize: whether the passes run. The default is yes, except for the interpreter.
    max_image_pixels: an image that declares more pixels is refused from its header.
    index_dir: a folder that keeps the JPEG index across runs, and shares it between machines.
    index_memory_limit: the most bytes of that index in memory.
    decoded_cache_limit: the most bytes of decoded images to keep for later epochs.
    on_error: "replace" puts another sample in the slot of one that can't be read or decoded.
    max_bad_samples: how many different samples may be replaced before that is an error.
    enable_checkpointing: shuffle so that one rank's checkpoint serves all, and any number of them.
    checkpoint: what `checkpoint()` gave, to go on from.
    py_num_workers: the processes that run `parallel` external sources. With 0, this one does.
    py_start_method: how they start: "fork", "spawn" or "forkserver".
    py_callback_pickler: what pickles those sources unless they are forked: an object with `dumps`
        and `loads`, or a tuple of it and keywords for each. The default is cloudpickle.
    shard_by_rank: readers with no shard of their own take this process's in a distributed job.
    seed_per_shard: mix the readers' `shard_id` into the seed, so that shards augment differently.
    ray_actors: how many Ray actors compute the batches. `num_threads` and `prefetch_queue_depth`
        then count for each.
    ray_options: Ray's options for each of them, such as `num_cpus` or `resources`.
    """

    batch_size = max_batch_size = _setting(lambda settings: settings.batch_size)
    num_threads = _setting(lambda settings: settings.thread_count)
    device_id = _setting(lambda settings: settings.device_id)
    seed = _setting(lambda settings: settings.seed)
    prefetch_queue_depth = _setting(lambda settings: settings.prefetch_queue_depth)
    cpu_queue_size = _setting(lambda settings: settings.queue_sizes[0])
    gpu_queue_size = _setting(lambda settings: settings.queue_sizes[1])
    exec_pipelined = _setting(lambda settings: settings.exec_pipelined)
    exec_async = _setting(lambda settings: settings.exec_async)
    py_num_workers = _setting(lambda settings: settings.py_num_workers)
    py_start_method = _setting(lambda settings: settings.py_start_method)
    exec_separated = _setting(lambda settings: isinstance(settings.prefetch_queue_depth, dict))
    concurrency, stream_policy = _Hint(None), _Hint(None)
    enable_memory_stats, exec_dynamic, set_affinity = _Hint(False), _Hint(True), _Hint(False)
    default_cuda_stream_priority, max_streams = _Hint(0), _Hint(-1)
    output_stream = Refused("Pipeline.output_stream")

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
        hints: dict[str, Any] = {"bytes_per_sample": bytes_per_sample, "set_affinity": set_affinity}
        hints |= {"max_streams": max_streams}
        hints |= {"default_cuda_stream_priority": default_cuda_stream_priority}
        settings = Settings.of(
            {**sizes, **queue, **hints, "seed": seed, "exec_async": exec_async, **options}
        )
        checkpoint = options.get("checkpoint")
        checkpoint = None if checkpoint is None else stored.parse(checkpoint)
        self._internals = Internals(settings, options.get("py_callback_pickler"), checkpoint)
        self._internals.hints = hints | options

    def __enter__(self) -> "Pipeline":
        """A block defines a pipeline that has no outputs yet. It closes one that it runs."""
        internals = self._internals
        defines_itself = type(self).define_graph is not Pipeline.define_graph
        internals.closes_on_exit.append(
            bool(defines_itself or internals.outputs or internals.graph)
        )
        Pipeline.push_current(self)
        return self

    def __exit__(self, *_: object) -> None:
        Pipeline.pop_current()
        if self._internals.closes_on_exit.pop() and self._internals.cursor is not None:
            self.close()

    # Defining

    @staticmethod
    def current() -> "Pipeline | None":
        """The pipeline that is being defined on this thread."""
        return definition.current.pipelines[-1] if definition.current.pipelines else None

    @staticmethod
    def push_current(pipeline: "Pipeline") -> "Pipeline | None":
        previous = Pipeline.current()
        definition.current.pipelines.append(pipeline)
        return previous

    @staticmethod
    def pop_current() -> None:
        definition.current.pipelines.pop()
        definition.stop_watching()

    def define_graph(self) -> Any:
        """Override this to return the output nodes, or a dictionary of them."""
        raise PipelineError("the pipeline has no outputs; return some, or call `set_outputs`")

    def set_outputs(self, *output_data_nodes: Any) -> None:
        """Name the nodes that `run` gives, or one dictionary of them."""
        if self._internals.cursor is not None:
            raise PipelineError("the pipeline is built, so its outputs can't change")
        origin, names = Origin.here("Pipeline"), None
        outputs = [each for output in output_data_nodes for each in as_outputs(output)]
        if any(isinstance(each, Mapping) for each in outputs):
            if len(outputs) > 1 or not all(isinstance(name, str) for name in outputs[0]):
                raise mistake("a dictionary of outputs must come alone, and have strings as keys")
            names, outputs = list(outputs[0]), list(outputs[0].values())
        if not outputs:
            raise PipelineError("a pipeline needs at least one output")
        self._internals.outputs = [_as_node(each, origin) for each in outputs]
        self._internals.output_names = names
        self._internals.change(None, self._internals.settings)
        definition.stop_watching()

    def add_sink(self, edge: DataNode) -> None:
        """Compute this node even if no output depends on it."""
        self._internals.kept.append(definition.keeper(edge._value))

    @property
    def num_outputs(self) -> int:
        return len(Pipeline._defined(self).outputs)

    # Running

    def iter_setup(self) -> None:
        """Override this to call `feed_input` before each iteration."""

    def build(self) -> None:
        """Check and compile the graph, list the files and start the workers. `run` calls this."""
        with self._internals.lock:
            if self._internals.closed:
                raise PipelineError("the pipeline is closed")
            if self._internals.cursor is None:
                graph = Pipeline._analysed(self)
                declared = declared_outputs(graph, self._internals.settings)
                with short_turns():
                    cursor = self._internals.start(graph)
                cursor.declared, self._internals.cursor = declared, cursor

    def start_py_workers(self) -> None:
        """Start the processes of `parallel` sources, and no thread or GPU. `build` calls this.

        To fork them, call it on every pipeline before anything in this process uses a GPU.
        """
        with self._internals.lock:
            if self._internals.closed:
                raise PipelineError("the pipeline is closed")
            self._internals.start_processes(Pipeline._analysed(self))

    @property
    def py_callback_pickler(self) -> Any:
        return self._internals.pickler

    def run(self, cuda_stream: Any = None, /, **pipeline_inputs: Any) -> Any:
        """The next batch of each output. Keywords feed the external sources of those names.

        They come as a tuple of `TensorList`s, or as a dictionary if the graph returned one.
        The batches stay valid for as long as they are held, and those on a GPU also for the work
        that `cuda_stream` has queued when they are dropped.
        """
        return Pipeline._take(self, cuda_stream, pipeline_inputs, False)

    def schedule_run(self) -> None:
        """Start on the next batches without waiting for one."""
        Pipeline._cursor(self).prefetch(self.iter_setup)

    def share_outputs(self, cuda_stream: Any = None) -> Any:
        """Wait for the next scheduled batch, and hold it until `release_outputs`."""
        return Pipeline._take(self, cuda_stream, {}, True)

    def release_outputs(self) -> None:
        self._internals.shared.clear()

    def outputs(self, cuda_stream: Any = None) -> Any:
        self.release_outputs()
        return self.share_outputs(cuda_stream)

    def enable_api_check(self, enable: bool) -> None:
        """A hint. `run` and `schedule_run` share one queue here, so mixing them needs no check."""

    def _check_api_type_scope(self, api_type: Any) -> AbstractContextManager[None]:
        return nullcontext()

    # What iterators that were written against DALI's own call
    _prefetch = _run_once = schedule_run
    _outputs, _share_outputs, _release_outputs = outputs, share_outputs, release_outputs

    def empty(self) -> bool:
        """Whether no batch is scheduled."""
        return self._internals.cursor is None or not self._internals.cursor.state.queue

    def feed_input(
        self,
        data_node: DataNode | str,
        data: Any,
        layout: str | None = None,
        cuda_stream: Any = None,
        use_copy_kernel: bool = False,
    ) -> None:
        """Queue a batch for an external source that has no `source` of its own."""
        sources = Pipeline._cursor(self).sources
        Pipeline._executor(self).check_usable()
        if not isinstance(data_node, str | DataNode):
            problem = f"needs an external source or its name, not a {type(data_node).__name__}"
            raise refusal("feed_input", problem)
        name = (
            data_node
            if isinstance(data_node, str)
            else self._internals.names.get(data_node._value.node)
        )
        source = sources.get(name or "")
        if not isinstance(source, FedSource):
            cause = "has its own 'source'" if source else "is no external source of this pipeline"
            hint = "" if source else suggest(name or "", sources)
            raise refusal("feed_input", f"{data_node!r} {cause}.{hint}")
        source.feed(data, layout, synchronizes=cuda_stream is not None)

    def input_feed_count(self, input_name: str) -> int:
        """How many batches to feed before the first `run` to fill the queue. One is enough."""
        return Pipeline._executor(self).depth

    def reset(self) -> None:
        """After `StopIteration`, start the next epoch of the external sources."""
        cursor = self._internals.cursor
        if cursor and cursor.state.phase is Phase.ENDED:
            cursor.state = cursor.at_start_of(cursor.state.position.epoch + 1)
            cursor.settle()

    def close(self) -> None:
        """Stop the workers and free the buffers. Batches that are held stay valid."""
        self._internals.close()

    # Storing

    @classmethod
    def deserialize(
        cls,
        serialized_pipeline: bytes | str | None = None,
        filename: FileName | None = None,
        **kwargs: Any,
    ) -> "Pipeline":
        """A built pipeline from what `serialize` gave. Keywords override its settings."""
        if filename is not None and serialized_pipeline is None:
            with open(filename, "rb") as file:
                serialized_pipeline = file.read(serialization.MAX_BYTES + 1)
        elif filename is not None or serialized_pipeline is None:
            raise ArgumentError("give either 'serialized_pipeline' or 'filename'")
        graph, settings, names = parse_pipeline(serialized_pipeline)
        pipeline = Pipeline(**(settings | kwargs))
        pipeline._internals.graph, pipeline._internals.output_names = graph, names
        pipeline.build()
        return pipeline

    def serialize(self, define_graph: Any = None, filename: FileName | None = None) -> bytes:
        """The definition and settings as JSON. It holds no position in the data."""
        if define_graph is not None:
            Pipeline._define(self, define_graph)
        Pipeline._analysed(self)
        settings, names = self._internals.settings.stored(), self._internals.output_names
        settings |= {"output_names": names} if names else {}
        data = serialization.dump(Pipeline._defined(self), settings)
        if filename is not None:
            write_whole(filename, data)
        return data

    def export_onnx(
        self,
        path: FileName,
        *,
        model: Any = None,
        model_inputs: str | Sequence[str | None] | None = None,
    ) -> None:
        """Write all that comes after reading and decoding as an ONNX model. No data is read.

        model: a path or a `ModelProto`, which the outputs then feed in the same file.
        model_inputs: the input of `model` that each output feeds, or None to keep it an output.
            By default they are paired in order.
        """
        from feedline._engine.onnx import export_onnx

        export_onnx(Pipeline._analysed(self), path, model, model_inputs)

    def deserialize_and_build(self, serialized_pipeline: bytes | str) -> None:
        """Take the graph of a serialized pipeline, and those settings that this one lacks."""
        if self._internals.cursor is not None:
            raise PipelineError("the pipeline is built, so its graph can't change")
        graph, theirs, names = parse_pipeline(serialized_pipeline)
        defaults = asdict(Settings())
        own = {x: y for x, y in asdict(self._internals.settings).items() if y != defaults[x]}
        self._internals.change(graph, Settings.of(theirs | own))
        self._internals.output_names = names
        self.build()

    def checkpoint(self, filename: FileName | None = None) -> bytes:
        """Where the next batch is, for `Pipeline(checkpoint=...)`. A file is written atomically."""
        if self._internals.cursor is None:
            Pipeline.build(self)
        data = self._internals.save()
        if filename is not None:
            write_whole(filename, data)
        return data

    def state_dict(self) -> dict[str, str]:
        """The checkpoint as text in a dictionary, to be saved with a model's."""
        return {"checkpoint": Pipeline.checkpoint(self).decode()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        if not isinstance(state, Mapping) or "checkpoint" not in state:
            raise stored.refusal("it is not what a pipeline's `state_dict` gives")
        if self._internals.cursor and self._internals.cursor.rule:
            raise stored.refusal("an iterator runs this pipeline, so load the iterator's state")
        Pipeline._defined(self)
        self._internals.resumption(stored.parse(state["checkpoint"]))()

    @property
    def is_restored_from_checkpoint(self) -> bool:
        return self._internals.checkpoint is not None

    # Inspecting

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        """The size and sharding of the named reader, or of all readers by name."""
        orders = Pipeline._cursor(self).orders
        if name is None:
            return {each: order.meta() for each, order in orders.items()}
        if name not in orders:
            problem = f"no reader is named {name!r}; the readers are {list(orders)}."
            raise mistake(problem + suggest(name, orders))
        return orders[name].meta()

    def epoch_size(self, name: str | None = None) -> Any:
        """The number of samples, with padding, of the named reader or of all readers by name."""
        if name is None:
            return {each: self.epoch_size(each) for each in self.reader_meta()}
        return self.reader_meta(name)["epoch_size_padded"]

    @property
    def bad_samples(self) -> list[BadSample]:
        """The `source` and `reason` of each sample that was replaced in the batches taken."""
        counted = self._internals.cursor and self._internals.cursor.bad_samples
        return list(counted.by_source.values()) if counted else []

    def output_types(self) -> list[TensorType]:
        """The element type, partial shape and layout of each output's samples. No data is read."""
        return [value.type for value in Pipeline._analysed(self).outputs]

    def output_dtype(self) -> list[DataType | None]:
        """As declared to the constructor. `output_types` has the inferred ones."""
        return [each.dtype for each in self._internals.settings.declared_outputs(self.num_outputs)]

    def output_ndim(self) -> list[int | None]:
        """As declared to the constructor."""
        return [
            each.shape.rank for each in self._internals.settings.declared_outputs(self.num_outputs)
        ]

    def explain(self) -> str:
        """The compiled plan, a step a line."""
        return inspection.explain(Pipeline._executor(self).program)

    def stats(self) -> dict[str, Any]:
        """`batches` taken, `wait_seconds` spent waiting for them, and `step_seconds` by step.

        A step's time is summed over the workers. `gpu_seconds` sums each batch's time on the GPU,
        from its first piece of work there to its last. `index` has the `files` and `bytes` in the
        JPEG index, and the `surveys`: how many times a file had to be read from its start.
        `cache` has the `files` and `bytes` that are kept decoded. Ranks share the last two.
        """
        cursor = self._internals.cursor or Pipeline._cursor(self)
        times, resources = cursor.executor.meter.stats(), cursor.executor.resources
        stores = {"index": resources.index.stats(), "cache": resources.cache.stats()}
        return {"batches": cursor.state.taken, **times, **stores}

    def executor_statistics(self) -> dict[str, Any]:
        """Empty, as from DALI's default executor: operators own no memory. See `stats`."""
        if self.enable_memory_stats and not self.exec_dynamic:
            raise mistake("all operators share one pool, so none has memory sizes; see `stats`")
        return {}

    def external_source_shm_statistics(self) -> dict[str, list[int]]:
        """The bytes of each slot through which `parallel` sources send rows. Slots grow freely."""
        workers = self._internals.workers()
        slots = [size for worker in workers for size in worker.segment_sizes()]
        rows = -(-self.max_batch_size // len(workers)) if workers else 1
        return {"capacities": slots, "per_sample_capacities": [size // rows for size in slots]}

    def trace(self, path: FileName) -> AbstractContextManager[None]:
        """A block whose work is written to `path` as a Chrome trace, a lane for each worker."""
        executor = Pipeline._executor(self)
        return executor.meter.trace(path, [thread.name for thread in executor.workers.threads])

    def save_graph_to_dot_file(
        self,
        filename: FileName,
        *,
        show_tensors: bool = False,
        show_ids: bool | None = None,
        use_colors: bool = False,
    ) -> None:
        """Write the graph as defined for Graphviz, with types on the edges if `show_tensors`."""
        dot = inspection.to_dot(Pipeline._analysed(self), show_tensors, bool(show_ids), use_colors)
        Path(filename).write_text(dot, "utf-8", errors="replace")

    # For the package, which calls them through the class, as a subclass may reuse their names

    def _define(self, define_graph: Callable[[], Any]) -> None:
        Pipeline.push_current(self)
        try:
            outputs = define_graph()
        finally:
            Pipeline.pop_current()
        if outputs is not None:
            self.set_outputs(outputs)
        elif self._internals.outputs is None:
            raise PipelineError("`define_graph` returned no outputs")

    def _defined(self) -> Graph:
        if self._internals.graph is None:
            if self._internals.outputs is None:
                Pipeline._define(self, self.define_graph)
            outputs = self._internals.outputs or []
            values, devices = [each._value for each in outputs], [each.device for each in outputs]
            self._internals.graph, self._internals.names = definition.collect(
                values, devices, self._internals.kept
            )
        return self._internals.graph

    def _output_names(self) -> list[str] | None:
        Pipeline._defined(self)
        return self._internals.output_names

    def _analysed(self) -> Graph:
        Pipeline._defined(self)
        return self._internals.analysed()

    def _cursor(self) -> Cursor:
        if self._internals.cursor is None or self._internals.closed:
            Pipeline.build(self)
        assert self._internals.cursor is not None
        return self._internals.cursor

    def _executor(self) -> Executor:
        return Pipeline._cursor(self).executor

    def _take(self, cuda_stream: Any, inputs: Mapping[str, Any], holds: bool) -> Any:
        try:
            stream = None if cuda_stream is None else stream_handle(cuda_stream)
        except (TypeError, ValueError):
            problem = f"'cuda_stream' must be a CUDA stream, not a {type(cuda_stream).__name__}"
            raise mistake(problem) from None
        for name in inputs:
            self.feed_input(name, inputs[name])
        cursor = Pipeline._cursor(self)
        self._internals.follow_rank()
        if not cursor.wait(self.iter_setup, tops_up=not holds):
            cursor.state = cursor.ended()
            raise StopIteration

        def handed_over(outputs: list[Outputs]) -> Any:
            if stream is not None:
                guard(outputs[0], stream, cuda_stream)
            if holds:
                self._internals.shared += outputs
            names = self._internals.output_names
            return dict(zip(names, outputs[0], strict=True)) if names else outputs[0]

        return take([cursor], handed_over, by_iterator=False)


def as_outputs(returned: Any) -> Sequence[Any]:
    """A tuple, or a list with nodes in it, is several outputs. Anything else is one."""
    has_nodes = isinstance(returned, list) and any(isinstance(x, DataNode) for x in returned)
    return returned if has_nodes or isinstance(returned, tuple) else [returned]


def batches_in(outputs: Any) -> Outputs:
    """What `run` gave, in order and without names."""
    return tuple(outputs.values()) if isinstance(outputs, dict) else outputs


def parse_pipeline(data: bytes | str) -> tuple[Graph, dict[str, Any], list[str] | None]:
    """The graph, `Pipeline`'s keywords, and the outputs' names if they have any."""
    if not isinstance(data, str | bytes | bytearray | memoryview):
        kind = type(data).__name__
        raise ArgumentError(f"'serialized_pipeline' must be bytes, not a {kind}; see 'filename'")
    content = data.encode(errors="replace") if isinstance(data, str) else bytes(data)
    graph, settings = serialization.parse(content, definition.accept_stored)
    for name in ("index_dir", "ray_actors", "ray_options"):  # a file can't choose where we work
        settings.pop(name, None)
    names = settings.pop("output_names", None)
    are_text = isinstance(names, list) and all(isinstance(each, str) for each in names)
    if names is not None and not (are_text and len(set(names)) == len(names) == len(graph.outputs)):
        raise PipelineError("the serialized pipeline's outputs and their names do not match")
    return graph, settings, names
