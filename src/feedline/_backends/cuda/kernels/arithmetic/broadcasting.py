"""Broadcasting for a whole batch, whose shapes are the rows of a table."""

from collections.abc import Sequence

import numpy as np

from feedline._backends.cuda.kernels.gather.checks import check_suspects
from feedline._backends.cuda.kernels.gather.windows import (
    COLUMNS,
    SIZE,
    STRIDE,
    dense_strides,
    merged,
    window,
)
from feedline._operators.tensor.elementwise import joint_shape


def joint_shapes(operands: Sequence[np.ndarray]) -> np.ndarray:
    tensors = [shapes for shapes in operands if shapes.shape[1]] or operands[:1]
    if len(tensors) == 1:
        return tensors[0]
    rank = max(shapes.shape[1] for shapes in tensors)
    stacked = np.stack([_of_rank(shapes, rank) for shapes in tensors])
    joint = np.where((stacked == 0).any(axis=0), 0, stacked.max(axis=0))
    fits = ((stacked == joint) | (stacked == 1)).all(axis=(0, 2))
    check_suspects(~fits, lambda x: joint_shape([shapes[x].tolist() for shapes in operands]))
    return joint


def operand_axes(operands: Sequence[np.ndarray], joint: np.ndarray) -> np.ndarray:
    """For each operand and sample, the axes that `place_of` takes."""
    stretched = {
        number: _stretched(shapes, joint)
        for number, shapes in enumerate(operands)
        if shapes.shape[1] and not np.array_equal(shapes, joint)
    }
    rank = max((axes.shape[1] for axes in stretched.values()), default=1)
    table = np.zeros((len(operands), len(joint), rank, COLUMNS), np.int64)
    table[:, :, 0, SIZE], table[:, :, 0, STRIDE] = joint.prod(axis=1), 1
    for number, axes in stretched.items():
        table[number, :, : axes.shape[1]] = axes
    return table


def _stretched(shapes: np.ndarray, joint: np.ndarray) -> np.ndarray:
    shapes = _of_rank(shapes, joint.shape[1])
    return merged(window(joint, np.where(shapes == joint, dense_strides(shapes), 0)))


def _of_rank(shapes: np.ndarray, rank: int) -> np.ndarray:
    return np.hstack([np.ones((len(shapes), rank - shapes.shape[1]), np.int64), shapes])
