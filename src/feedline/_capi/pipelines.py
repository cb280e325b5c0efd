"""The `daliPipeline` functions that define, describe, feed and run."""

import threading
from typing import Any

from feedline._capi import handles, pointers
from feedline._capi.exports import exported
from feedline._capi.graph_definition import GraphDefinition, Port
from feedline._capi.handles import Held
from feedline._capi.placement import STORAGES, await_stream
from feedline._capi.pointers import required
from feedline._capi.results import Refusal, Result, checked_index
from feedline._capi.running import Running
from feedline._capi.tensor_lists import HeldList
from feedline._frontend.pipeline import Pipeline
from feedline._frontend.settings import Settings
from feedline._frontend.stored_pipelines import parse_pipeline
from feedline._ir import serialization
from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._storage.device_tensors import TensorListGPU

_PIPELINED, _ASYNCHRONOUS, _SEPARATED = 1, 2, 4
_FORCE_COPY, _COPY_MASK = 2, 6
_SETTINGS = {
    "max_batch_size": "batch_size",
    "num_threads": "num_threads",
    "device_id": "device_id",
    "seed": "seed",
    "enable_checkpointing": "enable_checkpointing",
}


class HeldPipeline(Held):
    noun = "pipeline"

    def __init__(self, settings: dict[str, Any], origin: GraphDefinition | bytes) -> None:
        super().__init__()
        self.settings, self.origin = settings, origin
        self.outputs: list[Port] = []
        self.running: Running | None = None
        self.changed = threading.Condition(self.lock)
        self.no_layout = pointers.new_text("")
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
        texts = pointers.new_text(port.name), pointers.new_labels(layout)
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
    out[0] = handles.issue(HeldPipeline(settings, GraphDefinition()))


@exported("daliPipelineDeserialize")
def deserialize(out: Any, data: Any, size: int, params: Any) -> None:
    required(out)
    content = pointers.content(data, min(size, serialization.MAX_BYTES + 1), "the pipeline")
    graph, stored = parse_pipeline(content)
    held = HeldPipeline(_settings(params) if params else {}, content)
    declared = Settings.of(stored | held.settings).declared_outputs(len(graph.outputs))
    names = [_output_name(value, graph.nodes.index(value.node)) for value in graph.outputs]
    held.outputs = list(map(Port, names, graph.output_devices, declared))
    out[0] = handles.issue(held)


def _output_name(value: Value, node_number: int) -> str:
    name = value.node.name or f"__{value.node.op}_{node_number}"
    return f"{name}[{value.port}]" if len(value.node.types) > 1 else name


@exported("daliPipelineDestroy", HeldPipeline)
def destroy(held: HeldPipeline) -> None:
    handles.release(held)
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
    held.outputs = list(map(Port.of, pointers.items(descs, count, "the array of outputs")))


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
    _describe_input(held, required(out), pointers.name(name, "the input's name"))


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
    held.built().input_named(pointers.name(name, "the input's name"))
    required(out)[0] = held.built().depth


@exported("daliPipelineFeedInput", HeldPipeline)
def feed(held: HeldPipeline, name: Any, handle: Any, data_id: Any, flags: int, stream: Any) -> None:
    data, running = handles.find(handle, HeldList), held.built()
    input_name, copying = pointers.name(name, "the input's name"), flags & _COPY_MASK
    running.input_named(input_name)
    if copying == _COPY_MASK:
        raise ValueError("DALI_FEED_INPUT_FORCE_COPY can't go with DALI_FEED_INPUT_NO_COPY")
    with data.lock:
        if not len(data.data):
            raise ValueError("a batch needs at least one sample")
        data.await_caller()
        await_stream(data.placement.device, pointers.stream(stream))
        samples, layout = data.data._samples, data.data.layout()
        if data.placement.on_gpu and isinstance(samples, list):
            samples = TensorListGPU(samples)._samples  # the GPU's steps need one buffer
        batch = data.data._of(samples, layout, data.data._sources)
        running.feed(input_name, batch, pointers.text(data_id), copying == _FORCE_COPY)
    held.changed.notify_all()


@exported("daliPipelinePrefetch", HeldPipeline)
def prefetch(held: HeldPipeline) -> None:
    held.built().ask(held.built().depth)


@exported("daliPipelineRun", HeldPipeline)
def run(held: HeldPipeline) -> None:
    held.built().ask(1)
