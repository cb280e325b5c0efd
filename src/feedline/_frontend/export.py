"""A pipeline's graph as an ONNX file."""

import os
from collections.abc import Sequence
from typing import Any

from feedline._backends.onnx import joining
from feedline._backends.onnx.boundary import exported_part
from feedline._backends.onnx.call import Batch
from feedline._backends.onnx.draft import OPSET, Draft, Signature, Term
from feedline._backends.onnx.translation import translate
from feedline._formats.access import writing_atomically
from feedline._ir.errors import ArgumentError, Origin, PipelineError
from feedline._ir.graph import Graph, Value


def export_onnx(
    graph: Graph,
    path: str | os.PathLike[str],
    model: Any,
    model_inputs: str | Sequence[str | None] | None,
) -> None:
    try:
        if model is None and model_inputs is not None:
            raise ValueError("'model_inputs' needs a 'model'")
        if model is None:
            result = _preprocessing(graph, OPSET, set())
        else:
            theirs = joining.loaded(model)
            ours = _preprocessing(graph, joining.opset_of(theirs), joining.names_in(theirs))
            targets = [model_inputs] if isinstance(model_inputs, str) else model_inputs
            result = joining.joined(ours, theirs, targets)
    except PipelineError:
        raise
    except ValueError as error:
        raise ArgumentError(Origin.here("export_onnx").cite(error)) from None
    with writing_atomically(path) as file:
        file.write(result.SerializeToString())


def _preprocessing(graph: Graph, opset: int, reserved: set[str]) -> Any:
    part, positions = exported_part(graph)
    inputs = [node for node in part.nodes if node.op == "parameter"]
    reserved = reserved | {str(node.name) for node in inputs}
    prefix = joining.unused("feedline", {name.partition("/")[0] for name in reserved})
    draft, values = Draft(opset, f"{prefix}/"), {}
    for node in sorted(inputs, key=lambda each: each.attributes["position"]):
        kind, name = node.types[0], str(node.name)
        term = draft.input(name, _signature(name, Value(node)))
        values[Value(node)] = Batch(term, kind.shape, kind.layout or "")
    if not inputs and all(node.op == "constant" for node in part.nodes):
        raise ValueError("the outputs depend on no source, so the model would have no input")
    translate(draft, part.nodes, values)
    outputs = {}
    for position, value in zip(positions, part.outputs, strict=True):
        name, batch = joining.unused(f"output_{position}", reserved), values[value]
        term = batch.values
        term = term if isinstance(term, Term) else draft.spread(term, batch.extents)
        outputs[name] = term, _signature(name, value)
    return draft.model(outputs)


def _signature(name: str, value: Value) -> Signature:
    kind = value.type
    assert kind.dtype
    labels = kind.layout if kind.layout and len(set(kind.layout)) == len(kind.layout) else None
    extents = [
        extent.get_length() if extent.is_static else f"{name}_{labels[axis] if labels else axis}"
        for axis, extent in enumerate(kind.shape)
    ]
    return kind.dtype.numpy, ["batch", *extents]
