"""The backend that runs groups of nodes on OpenVINO."""

import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline._engine import backends as cpu
from feedline._engine.onnx import translate
from feedline._engine.program import BodyStep
from feedline._ir.errors import PipelineError, import_extra
from feedline._ir.graph import Graph, Node, Value
from feedline._ir.tensor_type import DataType
from feedline._ops.base import Sample
from feedline._ops.chain import Results
from feedline._ops.context import Context
from feedline._ops.evaluation import require_type
from feedline._ops.geometry import plan
from feedline._ops.geometry.onnx import Axis, Centres, Filter, Plan
from feedline._ops.geometry.onnx_plans import filter_kinds
from feedline._ops.geometry.resize import Resampling
from feedline._ops.onnx import TRANSLATORS, Array, Draft, Symbolic
from feedline._ops.registry import import_forms, operator_of
from feedline._ops.schema import Interpolation
from feedline._ops.step import Step, Work, Workspace, for_each
from feedline._ops.structure.fused import body_of, fuse, members_of
from feedline._passes.fusing import groups_in
from feedline._storage.batch import Batch

TAKE_PLANS = ("sample", "fill_around", "take_window")  # each as its second input

Extractor = Callable[[np.ndarray], np.ndarray]

ON_OPENVINO = "on_openvino"

# OpenVINO could not make these quicker, and would allocate before their size is checked.
_COPIES = ("pad_to",)

# OpenVINO computes in float32, which holds these exactly.
_EXACT = {
    *(DataType.BOOL, DataType.UINT8, DataType.INT8, DataType.UINT16, DataType.INT16),
    DataType.FLOAT,
}


@functools.cache
def core() -> Any:
    # Importing the package reports to Intel unless this is set. It is read at each report.
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    import_extra("onnx", "openvino")
    package = import_extra("openvino", "openvino")
    # Its first use of NumPy deadlocks if two threads make it at once.
    np.asarray(package.Tensor(np.zeros(1, np.float32), shared_memory=True).data)
    return package.Core()


def compiled(model: Any, workers: int) -> Any:
    """A stream of one thread for each worker, which sleeps while that runs its request."""
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "EXECUTION_MODE_HINT": "ACCURACY",
        "NUM_STREAMS": str(workers),
        "INFERENCE_NUM_THREADS": workers,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    return core().compile_model(core().read_model(model.SerializeToString()), "CPU", settings)


class Feed(NamedTuple):
    """How one input of the model comes from one sample of an operand."""

    operand: int
    extract: Extractor


class _FedAxis(NamedTuple):
    fed: Centres
    edges: tuple[Array, Array]
    filter: Filter | None
    is_whole: bool = False

    def centres(self) -> Centres:
        return self.fed


def model_of(node: Node) -> tuple[Any, list[Feed]]:
    """A fused node's body as a model for one sample. With no translation, a PipelineError.

    A second output, if any, has a 0 for bad input. Our operators make the plans, with their draws
    and their checks, and the model is given what it needs of each.
    """
    body, draft = body_of(node), Draft()
    draft.conditions = []
    feeds: list[Feed] = []
    values: dict[Value, Any] = {}
    users = body.users()
    for parameter in (Value(each) for each in body.nodes if each.op == "parameter"):
        position, kind = parameter.node.attributes["position"], parameter.type

        def fed(extract: Extractor, shape: Any, dtype: Any, position: int = position) -> Array:
            feeds.append(Feed(position, extract))
            name = f"input_{len(feeds)}"
            return draft.input(name, (np.dtype(dtype), shape), varies=extract is _as_batch)

        reader = users[parameter][0]
        if reader and reader.op in TAKE_PLANS and reader.inputs[1] == parameter:
            source = node.operands[position]
            values[parameter] = _fed_plan(reader, source, fed)
        else:
            assert kind.dtype
            shape = [1, *(x.get_length() if x.is_static else None for x in kind.shape)]
            term = fed(_as_batch, shape, kind.dtype.numpy)
            values[parameter] = Symbolic(term, kind.shape, kind.layout or "")
    translate(draft, body.nodes, values)
    result = values[body.outputs[0]]
    signature = result.dtype, [None] * (result.rank + 1)
    outputs: dict[str, Any] = {"output": (result.values, signature)}
    if draft.conditions:
        holds = draft.add("Concat", *draft.conditions, axis=0)
        outputs["conditions"] = holds, (holds.dtype, [len(draft.conditions)])
    return draft.model(outputs), feeds


def _as_batch(sample: np.ndarray) -> np.ndarray:
    return sample[np.newaxis]


def _fed_plan(reader: Node, source: Value, fed: Callable[..., Array]) -> Plan:
    def field(axis: int, column: int) -> Array:
        return fed(lambda rows: rows[axis, column : column + 1].astype(np.float32), [1], np.float32)

    def window(axis: int) -> Axis:
        size, high, start, step = (
            field(axis, each).astype(np.float64)
            for each in (plan.SIZE, plan.HIGH, plan.ORIGIN, plan.STEP)
        )
        return Axis(size, (0.0, high), start, step)

    def sampled(axis: int, label: str) -> _FedAxis:
        # Positions need float64, which OpenVINO lacks.
        table = fed(lambda rows: _centres(rows[axis]), [2, None], np.float32)
        centres = Centres(*(table.then("Gather", np.int64(row)) for row in range(2)))
        chosen = None
        if reader.attributes.get("resamples") and label in "DHW":
            chosen = Filter(_filters_in(source), field(axis, plan.FILTER), field(axis, plan.RADIUS))
        return _FedAxis(centres, (field(axis, plan.LOW), field(axis, plan.HIGH)), chosen)

    layout = _plan_layout(reader, source)
    if reader.op == "take_window":
        return Plan([window(axis) for axis in range(len(reader.types[0].shape))], layout)
    axes: list[Any] = [
        Axis.whole(0) if label == "C" else sampled(n, label) if reader.op == "sample" else window(n)
        for n, label in enumerate(layout)
    ]
    return Plan(axes, layout)


def _plan_layout(reader: Node, source: Value) -> str:
    """`fill_around` may come after a reordering of the axes, but its plan is from before it."""
    if reader.op != "fill_around":
        return reader.types[0].layout or ""
    while source.node.op.endswith(".plan") or source.node.op == "whole":
        source = source.node.inputs[0]
    if source.node.op in ("image_header", "clip_header"):
        return "FHWC"[-source.type.shape[0].get_length() :]
    if not source.type.layout:
        raise PipelineError("the labels of the plan are not known")
    return source.type.layout


def _centres(row: np.ndarray) -> np.ndarray:
    places = row[plan.ORIGIN] + (np.arange(row[plan.SIZE]) + 0.5) * row[plan.STEP]
    return np.array(np.divmod(places, 1), np.float32)


def _filters_in(plans: Value) -> frozenset[Interpolation]:
    operators = map(operator_of, Graph.of([plans]).nodes)
    found = [filter_kinds(each) for each in operators if isinstance(each, Resampling)]
    return frozenset().union(*found) or frozenset(Interpolation)


def group_for_openvino(graph: Graph) -> Graph:
    """The pass that gathers nodes into the steps that OpenVINO runs."""
    import_forms("onnx")
    return graph.substitute({Value(x[-1]): Value(_fused(x)) for x in groups_in(graph, _suits)})


def _fused(members: list[Node]) -> Node:
    """Constants go inside, where OpenVINO can fold them. Plans never do."""
    constants = dict.fromkeys(
        value.node
        for member in members
        for position, value in enumerate(member.operands)
        if value.node.op == "constant" and not (member.op in TAKE_PLANS and position == 1)
    )
    node = fuse([*constants, *members], members[-1].outputs)
    attributes = {**node.attributes, ON_OPENVINO: True}
    return node.changed(attributes=attributes, device=members[-1].device, origin=members[0].origin)


def _suits(node: Node) -> bool:
    """Batches of small values, such as draws and plans, are not worth a request for each sample."""
    if node.op not in TRANSLATORS or node.op in _COPIES or node.preserve:
        return False
    operator, result = operator_of(node), node.types[0]
    if not operator.by_sample or result.layout is None:
        return False
    if any(x.type.dtype is None or x.type.shape.rank is None for x in node.operands):
        return False
    data = node.inputs if node.op in ("arithmetic", "cat", "stack") else node.inputs[:1]
    elements = {result.dtype, *(x.type.dtype for x in data if x.node.op != "constant")}
    if not elements <= _EXACT or all(value.node.op == "constant" for value in data):
        return False
    if node.op == "arithmetic" and result.dtype not in (DataType.FLOAT, DataType.BOOL):
        return False  # products of integers outgrow float32
    if node.op in ("sample", "fill_around", "normalize_channels") and not data[0].type.layout:
        return False
    try:
        model_of(_fused([node]))
    except PipelineError:
        return False
    return True


class _Doubt(Exception):
    """A sample is empty or perhaps at fault, which is for our own operators to judge."""


class OpenVinoStep(Step):
    method = "openvino"

    def __init__(self, node: Node, workers: int) -> None:
        self.node = node
        model, self._feeds = model_of(node)
        self._model = compiled(model, workers)
        self._requests = threading.local()
        members = members_of(node)
        plans = [each.inputs[1].node for each in members if each.op in TAKE_PLANS]
        arguments = [value.node for each in members for value in each.arguments.values()]
        self._plans, self._arguments = (
            {each.attributes["position"] for each in nodes if each.op == "parameter"}
            for nodes in (plans, arguments)
        )
        self._on_cpu: BodyStep | None = None

    def run(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch]]:
        kind, size = self.node.types[0], context.tick.size
        all_dense = all(isinstance(batch.samples, np.ndarray) for batch in operands)
        results = Results(context.resources.pool, size, kind.shape.is_static or all_dense)

        def run_one(index: int, _: Workspace) -> None:
            result = self._infer(context, [batch.at(index) for batch in operands])
            out = results.allocator(index)(result.shape, result.dtype)
            out[...] = result
            results.samples[index] = Sample(out, kind.layout or "")

        try:
            yield from for_each(range(size), run_one)
            require_type(kind, batch := results.batch())
            return [batch]
        except _Doubt as doubt:
            failure = doubt.__cause__
        self._on_cpu = self._on_cpu or BodyStep(self.node, body_of(self.node), cpu.step_for)
        batches = yield from self._on_cpu.run(context, operands)
        if failure:
            raise failure  # the input is sound, so the engine is at fault
        return batches

    def _infer(self, context: Context, samples: Sequence[np.ndarray]) -> np.ndarray:
        """The result lies in the request's memory, until this worker's next one."""
        for position, sample in enumerate(samples):
            size = sample[:, plan.SIZE].prod() if position in self._plans else sample.size
            if not 0 < size <= context.resources.max_values:
                raise _Doubt
            if position in self._arguments and not np.isfinite(sample).all():
                raise _Doubt
        shapes = [x.shape[::-1] for place, x in enumerate(samples) if place not in self._plans]
        broadcast = map(max, itertools.zip_longest(*shapes, fillvalue=1))
        if math.prod(broadcast) > context.resources.max_values:  # before OpenVINO allocates it
            raise _Doubt
        inputs = [extract(samples[operand]) for operand, extract in self._feeds]
        request = vars(self._requests).pop("idle", None) or self._model.create_infer_request()
        try:
            # With one thread, `infer` swallows errors and gives the result before.
            request.start_async(inputs, share_inputs=True)
            request.wait()
        except RuntimeError as error:
            raise _Doubt from error
        self._requests.idle = request
        outputs = [tensor.data for tensor in request.output_tensors]
        if len(outputs) > 1 and not outputs[1].all():
            raise _Doubt
        if outputs[0].size > context.resources.max_values:
            raise _Doubt
        return outputs[0][0, ...]


def step_for(node: Node, workers: int) -> Step:
    return OpenVinoStep(node, workers) if ON_OPENVINO in node.attributes else cpu.step_for(node)
