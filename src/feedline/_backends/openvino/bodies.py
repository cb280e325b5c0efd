"""The body of a fused node as a model for one sample.

Plans are not part of it. Our operators make them, with their draws and their checks, and the
model is given what it needs of each.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from feedline._backends.onnx.call import Batch
from feedline._backends.onnx.draft import Array, Draft
from feedline._backends.onnx.plans import Axis, Centres, Filter, Plan
from feedline._backends.onnx.resize_plans import filter_kinds
from feedline._backends.onnx.translation import translate
from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._operators.enums import Interpolation
from feedline._operators.image.resampling import Resampling
from feedline._operators.registry import operator_of
from feedline._operators.sampling import plan
from feedline._operators.structure.fused import body_of

TAKE_PLANS = ("sample", "fill_around", "take_window")  # each as its second input

Extractor = Callable[[np.ndarray], np.ndarray]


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
    """A second output, if any, has a 0 for bad input. With no translation, a PipelineError."""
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
            values[parameter] = Batch(term, kind.shape, kind.layout or "")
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
