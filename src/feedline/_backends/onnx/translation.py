"""A graph of primitives, node by node."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline._backends.onnx import (  # noqa: F401  (they register their translations)
    arithmetic,
    audio,
    color,
    normalization,
    resize_plans,
    sampling,
    tensors,
    window_plans,
)
from feedline._backends.onnx.call import TRANSLATORS, Batch, Call, Untranslatable
from feedline._backends.onnx.draft import Draft, Term
from feedline._ir.errors import PipelineError
from feedline._ir.graph import Node, Value
from feedline._operators.base import Effect, citing
from feedline._operators.registry import operator_of


def translate(draft: Draft, nodes: Iterable[Node], values: dict[Value, Any]) -> None:
    """Add each node's result to `values`, which begins with the model's inputs."""
    for node in nodes:
        if Value(node) in values:
            continue
        with citing(node), np.errstate(all="ignore"):
            try:
                values[Value(node)] = _translated(draft, node, values)
            except Untranslatable as error:
                problem = f"can't be exported to ONNX, because {error}"
                raise PipelineError(node.origin.cite(problem)) from None


def _translated(draft: Draft, node: Node, values: dict[Value, Any]) -> Any:
    operator = operator_of(node)
    if operator.effect is Effect.RANDOM:
        raise Untranslatable("it is random; export the pipeline that is used for evaluation")
    if node.op not in TRANSLATORS:
        raise Untranslatable("it has no translation")
    inputs = [values[value] for value in node.inputs]
    arguments = {name: values[value] for name, value in node.arguments.items()}
    for name, batch in arguments.items():
        if operator.takes_frames and batch.layout.startswith("F"):
            raise Untranslatable(f"{name!r} has a value for each frame")
    kind = node.types[0]
    result = TRANSLATORS[node.op](Call(draft, operator, inputs, arguments))
    if kind.shape.rank is None and not isinstance(result, Batch):
        raise Untranslatable("the rank of its result is not known before the data is")
    if not isinstance(result, Term | np.ndarray):
        return result
    if kind.layout is not None:
        return Batch(result, kind.shape, kind.layout)
    return Batch(result, kind.shape, inputs[0].layout if inputs[0].rank == len(kind.shape) else "")
