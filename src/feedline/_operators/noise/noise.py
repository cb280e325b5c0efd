import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import SampleOperator
from feedline._operators.random.draws import RandomOperator


class Noise(RandomOperator, SampleOperator):
    """Keeps the shape and the element type. Integers are rounded, and saturate."""

    def infer(self, values: TensorType) -> TensorType:
        return values

    def generator(self) -> np.random.Generator:
        """This sample's own stream of draws."""
        return np.random.Generator(np.random.SFC64([self.key(), self.sample_index]))
