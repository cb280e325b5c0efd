"""What the members of a fused node take from its operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._backends.step import blame
from feedline._ir.errors import SampleError
from feedline._ir.graph import Value
from feedline._operators.context import Context
from feedline._operators.sampling.normalize import NormalizeChannels

Terms = tuple[np.ndarray, Any, float]
"""The mean, the factor and the shift. The first has a row for each sample, or one for all."""


def operand_for(operands: Sequence[Any], parameter: Value) -> Any:
    return operands[parameter.node.attributes["position"]]


def normalizing_terms(
    normalizer: NormalizeChannels | None, context: Context, operands: Sequence[Any], channels: int
) -> Terms | None:
    """None if they are ragged."""
    if normalizer is None:
        return np.zeros((1, 1)), 1.0, 0.0
    node = normalizer.node
    fed = {name: operand_for(operands, value) for name, value in node.arguments.items()}
    if not all(batch.is_dense_tensor() for batch in fed.values()):
        return None
    bound = normalizer.bind(context, fed)
    try:
        mean, std = np.broadcast_arrays(*bound.checked_columns(channels))
    except (ValueError, SampleError) as error:
        raise blame(node, operands, error) from None
    return mean, bound.scale / std, bound.shift
