"""Operators that compute each element from the same element of their inputs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.tensor.batchwise import is_tiny
from feedline._operators.tensor.strided import along_rows
from feedline._storage.tensor_list import TensorList


class Elementwise(SampleOperator):
    def result_type(self, *elements: Any) -> DataType | None:
        """The output's element type. An input's is None while it is unknown."""
        raise NotImplementedError

    def compute(self, out: np.ndarray, *arrays: Any) -> None:
        raise NotImplementedError

    @property
    def by_sample(self) -> bool:
        return not all(is_tiny(value.type) for value in self.node.inputs)

    def infer(self, *inputs: TensorType) -> TensorType:
        shape = functools.reduce(PartialShape.broadcast, [each.shape for each in inputs])
        layouts = [each.layout for each in inputs if each.shape.rank != 0]
        known = None not in layouts and shape.rank is not None
        layout = joint_layout([each or "" for each in layouts], len(shape)) if known else None
        if len(layouts) == 1:
            layout = layouts[0]
        return TensorType(self.result_type(*(each.dtype for each in inputs)), shape, layout)

    def run(self, *inputs: Sample) -> Sample:
        arrays = [each.array for each in inputs]
        out = self.output(joint_shape([x.shape for x in arrays]), self._element(arrays))
        self.compute(out, *(along_rows(array, out) for array in arrays))
        return Sample(out, joint_layout([each.layout for each in inputs], out.ndim))

    def run_batch(self, *inputs: TensorList) -> TensorList:
        rank = max(each.ndim() for each in inputs)
        arrays = [
            np.expand_dims(each.as_array(), tuple(range(1, 1 + rank - each.ndim())))
            for each in inputs
        ]
        out = np.empty(joint_shape([x.shape for x in arrays]), self._element(arrays))
        self.compute(out, *arrays)
        return TensorList._of(out, joint_layout([each.layout() for each in inputs], rank))

    def _element(self, arrays: Sequence[np.ndarray]) -> np.dtype[Any]:
        result = self.result_type(*(DataType.of(array.dtype) for array in arrays))
        return (result or DataType.NO_TYPE).numpy


def joint_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"the shapes {listed} do not broadcast") from None


def joint_layout(layouts: Sequence[str], rank: int) -> str:
    longest = max(layouts, key=len, default="")
    for layout in layouts:
        if not longest.endswith(layout):
            raise ValueError(f"the layouts {longest!r} and {layout!r} do not agree")
    return longest if len(longest) == rank else ""
