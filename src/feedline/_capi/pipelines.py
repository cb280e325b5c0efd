"""The `daliPipeline` functions that define, describe, feed and run, and those of the outputs."""

import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline._capi import exports
from feedline._capi.exports import (
    Held,
    Refusal,
    Result,
    address_of,
    c,
    checked_index,
    exported,
    required,
)
from feedline._capi.graph_definition import GraphDefinition, Port
from feedline._capi.held_data import STORAGES, Form, Placement, await_stream
from feedline._capi.tensors import HeldList
from feedline._data.external import FedSource, VideoSource
from feedline._devices.interface import DeviceArray
from feedline._frontend.pipeline import Pipeline, batches_in, parse_pipeline
from feedline._frontend.settings import Settings
from feedline._ir import serialization
from feedline._ir.errors import suggest
from feedline._ir.graph import Value
from feedline._ir.tensor_type import OPAQUE_TYPES, DataType
from feedline._storage.batch import BYTE, Packed, copied, shapes_of
from feedline._storage.device_batch import end_to_end
from feedline._storage.device_tensors import TensorListGPU
from feedline._storage.gpu import lend
from feedline._storage.tensors import TensorList

Traces = dict[tuple[str, str], str]
"""By the operator's name and the trace's."""

_PIPELINED, _ASYNCHRONOUS, _SEPARATED = 1, 2, 4
_FORCE_COPY, _COPY_MASK = 2, 6
_SETTINGS = {
    "max_batch_size": "batch_size",
    "num_threads": "num_threads",
    "device_id": "device_id",
    "seed": "seed",
    "enable_checkpointing": "enable_checkpointing",
}


@dataclass
class Input:
    source: FedSource
    data_ids: deque[str] = field(default_factory=deque)
    """One for each batch that was fed and is not yet popped."""
    last: TensorList | None = None
    """The batch to repeat."""


class Running:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self._cursor = pipeline._cursor()
        self._executor = executor = self._cursor.executor
        self.resources, self.depth = executor.resources, executor.depth
        self.inputs = {
            name: Input(source)
            for name, source in sorted(self._cursor.sources.items())
            if isinstance(source, FedSource)
        }
        self._asked = 0

    def input_named(self, name: str) -> Input:
        if name not in self.inputs:
            problem = f"the pipeline has no input {name!r}.{suggest(name, self.inputs)}"
            raise Refusal(Result.INVALID_KEY, problem)
        return self.inputs[name]

    def feed(self, name: str, batch: TensorList, data_id: str, must_copy: bool) -> None:
        fed = self.input_named(name)
        operator, queue = fed.source.operator, fed.source._queue
        if must_copy if operator.no_copy else operator.repeat_last:
            batch = self._copy(batch)
        before = len(queue)
        self.pipeline.feed_input(name, batch)
        fed.data_ids += [data_id] * (len(queue) - before)  # a video makes many batches
        fed.last = batch if operator.repeat_last else None
        if self._asked:
            self._schedule()

    def ask(self, count: int) -> None:
        self._executor.check_usable()
        self._asked += count
        self._schedule()
        if not self.pipeline.exec_async and not self._starved():
            self._cursor.wait(self.pipeline.iter_setup)

    def must_wait(self) -> bool:
        """Whether the next batch lacks only data that another thread is expected to feed."""
        starved = [self.inputs[name].source.operator for name in self._starved()]
        return bool(self._asked and starved) and all(each.blocking for each in starved)

    def pop(self) -> tuple[tuple[TensorList, ...], Traces]:
        if not self._asked:
            problem = "no batch was asked for; call daliPipelineRun or daliPipelinePrefetch first"
            raise Refusal(Result.OUT_OF_RANGE, problem)
        self._asked -= 1
        if starved := self._starved():
            problem = f"the input {starved[0]!r} has no data; feed it, and run the pipeline again"
            raise Refusal(Result.OUT_OF_RANGE, problem)
        traces: Traces = {}
        for name, fed in self.inputs.items():
            fed.data_ids.popleft()
            traces[name, "depleted"] = "true" if not fed.data_ids and fed.last is None else "false"
            if isinstance(fed.source, VideoSource) and fed.data_ids and fed.data_ids[0]:
                traces[name, "next_output_data_id"] = fed.data_ids[0]
        batches = batches_in(self.pipeline.run())
        if self.pipeline.exec_async and not self.inputs:
            self.pipeline.schedule_run()  # so that no worker idles until the caller asks again
        return batches, traces

    def _schedule(self) -> None:
        # Repeats are queued here, or a later feed would take the place of one that is due.
        for name, fed in self.inputs.items():
            while fed.last is not None and len(fed.data_ids) < self._asked:
                self.pipeline.feed_input(name, fed.last)
                fed.data_ids.append("")
        if not self._starved():
            self.pipeline.schedule_run()

    def _starved(self) -> list[str]:
        return [name for name, fed in self.inputs.items() if not fed.data_ids]

    def _copy(self, batch: TensorList) -> TensorList:
        if isinstance(batch, TensorListGPU):
            return TensorListGPU(list(batch))
        samples = copied(self.resources.pool.empty, batch.samples)
        return TensorList.owning(samples, batch.layout(), batch.sources)


class HeldPipeline(Held):
    noun = "pipeline"

    def __init__(self, settings: dict[str, Any], origin: GraphDefinition | bytes) -> None:
        super().__init__()
        self.settings, self.origin = settings, origin
        self.outputs: list[Port] = []
        self.running: Running | None = None
        self.changed = threading.Condition(self.lock)
        self.no_layout = exports.new_text("")
        self._texts: dict[tuple[str, str], tuple[Any, Any]] = {}

    def built(self) -> Running:
        if self.running is None:
            raise Refusal(Result.INVALID_OPERATION, "call daliPipelineBuild first")
        return self.running

    def definition(self) -> GraphDefinition:
        if self.running or isinstance(self.origin, bytes):
            problem = "the graph of a built or deserialized pipeline can't change"
            raise Refusal(Result.INVALID_OPERATION, problem)
        return self.origin

    def describe(self, port: Port, out: Any) -> None:
        dtype, rank, layout = port.type.dtype, port.type.shape.rank, port.type.layout or ""
        texts = exports.new_text(port.name), exports.new_labels(layout)
        out.name, out.layout = self._texts.setdefault((port.name, layout), texts)
        has_gpu = self.running is None or self.running.resources.gpu is not None
        out.device = STORAGES.index(port.device if has_gpu else "cpu")
        out.dtype_present, out.dtype = dtype is not None, (dtype or DataType.NO_TYPE).value
        out.ndim_present, out.ndim = rank is not None, -1 if rank is None else rank


def _settings(params: Any) -> dict[str, Any]:
    settings = {
        name: getattr(params, field)
        for field, name in _SETTINGS.items()
        if getattr(params, f"{field}_present")
    }
    if params.exec_type_present:
        settings["exec_pipelined"] = bool(params.exec_type & _PIPELINED)
        settings["exec_async"] = bool(params.exec_type & _ASYNCHRONOUS)
    if params.prefetch_queue_depths_present:
        cpu, gpu = params.prefetch_queue_depths.cpu, params.prefetch_queue_depths.gpu
        is_separated = cpu != gpu or (params.exec_type_present and params.exec_type & _SEPARATED)
        sizes = {"cpu_size": cpu, "gpu_size": gpu}
        settings["prefetch_queue_depth"] = sizes if is_separated else cpu
    return settings


@exported("daliPipelineCreate")
def create(out: Any, params: Any) -> None:
    required(out)
    settings = _settings(required(params, "the pointer to the parameters"))
    if Settings.of(settings).batch_size is None:
        raise ValueError("the parameter max_batch_size is required")
    out[0] = exports.issue(HeldPipeline(settings, GraphDefinition()))


@exported("daliPipelineDeserialize")
def deserialize(out: Any, data: Any, size: int, params: Any) -> None:
    required(out)
    content = exports.content(data, min(size, serialization.MAX_BYTES + 1), "the pipeline")
    graph, stored, keys = parse_pipeline(content)
    held = HeldPipeline(_settings(params) if params else {}, content)
    declared = Settings.of(stored | held.settings).declared_outputs(len(graph.outputs))
    names = keys or [_output_name(value, graph.nodes.index(value.node)) for value in graph.outputs]
    held.outputs = list(map(Port, names, graph.output_devices, declared))
    out[0] = exports.issue(held)


def _output_name(value: Value, node_number: int) -> str:
    name = value.node.name or f"__{value.node.op}_{node_number}"
    return f"{name}[{value.port}]" if len(value.node.types) > 1 else name


@exported("daliPipelineDestroy", HeldPipeline)
def destroy(held: HeldPipeline) -> None:
    exports.release(held)
    held.changed.notify_all()
    if held.running:
        held.running.pipeline.close()


@exported("daliPipelineAddExternalInput", HeldPipeline)
def add_input(held: HeldPipeline, desc: Any) -> None:
    held.definition().add_input(Port.of(required(desc, "the descriptor")))


@exported("daliPipelineAddOperator", HeldPipeline)
def add_operator(held: HeldPipeline, desc: Any) -> None:
    held.definition().add_operator(required(desc, "the descriptor"))


@exported("daliPipelineSetOutputs", HeldPipeline)
def set_outputs(held: HeldPipeline, count: int, descs: Any) -> None:
    held.definition()
    held.outputs = list(map(Port.of, exports.items(descs, count, "the array of outputs")))


@exported("daliPipelineBuild", HeldPipeline)
def build(held: HeldPipeline) -> None:
    if held.running:
        raise Refusal(Result.INVALID_OPERATION, "the pipeline is already built")
    if isinstance(held.origin, bytes):
        pipeline = Pipeline.deserialize(held.origin, **held.settings)
    else:
        pipeline = held.origin.pipeline(held.outputs, held.settings)
    held.running = Running(pipeline)
    held.outputs = [
        port._replace(type=port.type.merge(inferred))
        for port, inferred in zip(held.outputs, pipeline.output_types(), strict=True)
    ]


@exported("daliPipelineGetInputCount", HeldPipeline)
def input_count(held: HeldPipeline, out: Any) -> None:
    required(out)[0] = len(held.built().inputs)


@exported("daliPipelineGetInputDescByIdx", HeldPipeline)
def describe_input_at(held: HeldPipeline, out: Any, index: int) -> None:
    names = list(held.built().inputs)
    _describe_input(held, required(out), names[checked_index(index, len(names), "input")])


@exported("daliPipelineGetInputDesc", HeldPipeline)
def describe_input(held: HeldPipeline, out: Any, name: Any) -> None:
    _describe_input(held, required(out), exports.name(name, "the input's name"))


def _describe_input(held: HeldPipeline, out: Any, name: str) -> None:
    value = Value(held.built().input_named(name).source.operator.node)
    held.describe(Port(name, value.device, value.type), out)


@exported("daliPipelineGetOutputCount", HeldPipeline)
def output_count(held: HeldPipeline, out: Any) -> None:
    required(out)[0] = len(held.outputs)


@exported("daliPipelineGetOutputDesc", HeldPipeline)
def describe_output(held: HeldPipeline, out: Any, index: int) -> None:
    held.describe(held.outputs[checked_index(index, len(held.outputs), "output")], required(out))
    out.layout = out.layout or held.no_layout  # DALI gives NULL only for an input


@exported("daliPipelineGetFeedCount", HeldPipeline)
def feed_count(held: HeldPipeline, out: Any, name: Any) -> None:
    held.built().input_named(exports.name(name, "the input's name"))
    required(out)[0] = held.built().depth


@exported("daliPipelineFeedInput", HeldPipeline)
def feed(held: HeldPipeline, name: Any, handle: Any, data_id: Any, flags: int, stream: Any) -> None:
    data, running = exports.find(handle, HeldList), held.built()
    input_name, copying = exports.name(name, "the input's name"), flags & _COPY_MASK
    running.input_named(input_name)
    if copying == _COPY_MASK:
        raise ValueError("DALI_FEED_INPUT_FORCE_COPY can't go with DALI_FEED_INPUT_NO_COPY")
    with data.lock:
        if not len(data.shapes):
            raise ValueError("a batch needs at least one sample")
        data.await_caller()
        await_stream(data.placement.device, exports.stream(stream))
        samples, kind = data.samples, TensorListGPU if data.placement.on_gpu else TensorList
        if data.placement.on_gpu and isinstance(samples, list):
            samples = TensorListGPU(samples).samples  # the GPU's steps need one buffer
        batch = kind.owning(samples, data.layout, data.sources)
        running.feed(input_name, batch, exports.text(data_id), copying == _FORCE_COPY)
    held.changed.notify_all()


@exported("daliPipelinePrefetch", HeldPipeline)
def prefetch(held: HeldPipeline) -> None:
    held.built().ask(held.built().depth)


@exported("daliPipelineRun", HeldPipeline)
def run(held: HeldPipeline) -> None:
    held.built().ask(1)


class HeldOutputs(Held):
    noun = "set of outputs"

    def __init__(self, batches: tuple[TensorList, ...], traces: Traces, stream: int | None) -> None:
        super().__init__()
        self.batches, self.stream = batches, stream
        self.traces = {x: list(map(exports.new_text, (*x, y))) for x, y in traces.items()}
        self.table = c.ffi.new("daliOperatorTrace_t[]", list(self.traces.values()))


@exported("daliPipelinePopOutputs")
def pop(handle: Any, out: Any, stream: int | None = None) -> None:
    if out:
        out[0] = c.ffi.NULL
    held = exports.find(handle, HeldPipeline)
    required(out)
    with held.lock:
        exports.check_live(held)
        while held.built().must_wait():
            held.changed.wait()
            exports.check_live(held)
        out[0] = exports.issue(HeldOutputs(*held.built().pop(), stream))


@exported("daliPipelinePopOutputsAsync")
def pop_for_stream(handle: Any, out: Any, stream: Any) -> None:
    pop(handle, out, address_of(stream))


exported("daliPipelineOutputsDestroy", HeldOutputs)(exports.release)


@exported("daliPipelineOutputsGet", HeldOutputs)
def get(held: HeldOutputs, out: Any, index: int) -> None:
    required(out)
    batch = held.batches[checked_index(index, len(held.batches), "output")]
    if batch.dtype in OPAQUE_TYPES:
        problem = f"output {index} is {batch.dtype.label}, which no tensor of the C API holds"
        raise Refusal(Result.INVALID_TYPE, problem)
    buffer, shapes = _in_one_piece(batch)
    contents = buffer, Form(shapes, batch.dtype, batch.layout())
    if isinstance(buffer, DeviceArray):
        result = HeldList(Placement(True, buffer.device), contents)
        result.stream = held.stream
        lend(buffer, held.stream)
    else:
        result = HeldList(Placement(), contents)
    result.sources = batch.sources
    out[0] = exports.issue(result)


def _in_one_piece(batch: TensorList) -> tuple[Any, np.ndarray]:
    """The bytes of the samples end to end, where DALI's callers expect them, and their shapes."""
    if isinstance(batch, TensorListGPU):
        there = batch._end_to_end()
        start, stop = there.span()
        return there.buffer.part(start, (stop - start,), BYTE), there.shapes
    samples = batch.samples
    if isinstance(samples, np.ndarray) and samples.flags.writeable:
        return samples.reshape(-1).view(BYTE), shapes_of(samples)
    if isinstance(samples, Packed):
        offsets, byte_count = end_to_end(samples.shapes, samples.dtype)
        start, buffer = samples.offsets[0], samples.buffer.reshape(-1).view(BYTE)
        if buffer.flags.writeable and np.array_equal(samples.offsets - start, offsets):
            return buffer[start : start + byte_count], samples.shapes
    batch.samples = copied(np.empty, samples)
    return _in_one_piece(batch)


@exported("daliPipelineOutputsGetTraces", HeldOutputs)
def get_traces(held: HeldOutputs, out_traces: Any, out_count: Any) -> None:
    required(out_count)
    required(out_traces)[0], out_count[0] = held.table, len(held.traces)


@exported("daliPipelineOutputsGetTrace", HeldOutputs)
def get_trace(held: HeldOutputs, out: Any, operator: Any, trace: Any) -> None:
    key = exports.name(operator, "the operator's name"), exports.name(trace, "the trace's name")
    if key not in held.traces:
        raise Refusal(Result.INVALID_KEY, f"{key[0]!r} left no trace {key[1]!r}")
    required(out)[0] = held.traces[key][-1]
