"""What the random number generators share: the output's shape and type."""

import math
from typing import ClassVar

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Kernels, Sample, SampleOperator
from feedline._operators.conversion import convert
from feedline._operators.random.draws import RandomOperator, fill_draws, unit_draws
from feedline._operators.schema import Ints, PerSample, argument
from feedline._operators.tensor.elementwise import is_tiny
from feedline._storage.tensor_list import TensorList

_MAX_RANK = 32
_MAX_VALUES = 1 << 28


class ShapedDraws(RandomOperator, SampleOperator):
    """Draws in the shape of an argument, or of an optional last input."""

    kernels: ClassVar[Kernels] = (fill_draws,)

    shape: PerSample[Ints] = argument(
        (), "The shape of each sample's draws. An optional input gives its own instead.", minimum=0
    )

    @property
    def has_shape_input(self) -> bool:
        return len(self.node.inputs) == self.arity[1]

    @property
    def by_sample(self) -> bool:
        return self.has_shape_input or not is_tiny(self.node.types[0])

    def check(self) -> None:
        if self.has_shape_input and self.given("shape"):
            raise ValueError("'shape' can't be given together with an input")
        self.drawn_shape(None)

    def inferred_shape(self, like: TensorType | None) -> PartialShape:
        if like is not None:
            return like.shape
        if self.known("shape"):
            return PartialShape(self.shape)
        given = self.node.arguments["shape"].type.shape
        rank = given.max_size if given.is_static else None
        if (rank or 0) > _MAX_RANK:
            raise ValueError(f"'shape' has {rank} values, but the limit is {_MAX_RANK} axes")
        return PartialShape.dynamic(rank)

    def drawn_shape(self, like: Sample | None) -> Ints:
        if len(self.shape) > _MAX_RANK or math.prod(filter(None, self.shape)) > _MAX_VALUES:
            raise ValueError(
                f"'shape' is past the limit of {_MAX_RANK} axes or {_MAX_VALUES} values"
            )
        return self.shape if like is None else like.array.shape


class Distribution(ShapedDraws):
    arity = (0, 1)
    reads_data = False
    default_type: ClassVar[DataType] = DataType.FLOAT
    draws_per_value: ClassVar[int] = 1

    dtype: DataType | None = argument(None, "The element type. Values round and saturate.")

    def transform(self, draws: np.ndarray) -> np.ndarray:
        """Turn each sample's row of draws in [0, 1) into its values."""
        raise NotImplementedError

    @property
    def element(self) -> DataType:
        return self.dtype or self.default_type

    def infer(self, like: TensorType | None = None) -> TensorType:
        return TensorType(self.element, self.inferred_shape(like), "")

    def run(self, like: Sample | None = None) -> Sample:
        out = self.output(self.drawn_shape(like), self.element.numpy)
        self._fill(range(self.sample_index, self.sample_index + 1), out[np.newaxis])
        return Sample(out)

    def run_batch(self) -> TensorList:
        out = np.empty((self.context.tick.size, *self.shape), self.element.numpy)
        self._fill(range(len(out)), out)
        return TensorList._of(out)

    def _fill(self, samples: range, out: np.ndarray) -> None:
        draws = unit_draws(self.key(), samples, math.prod(out.shape[1:]) * self.draws_per_value)
        convert(self.transform(draws).reshape(out.shape), out)
