from typing import Any

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator, settled_by
from feedline._operators.conversion import convert
from feedline._operators.image_forms import ImageForms
from feedline._operators.registry import register
from feedline._operators.schema import Floats, Ints, argument

_LARGEST_KEY = 65535
_FORMS = ImageForms("uint8 int8 uint16 int16 uint32 int32 uint64 int64")


@register("lookup_table")
class LookupTable(SampleOperator):
    """Replace each integer of a tensor by the value that a table has for it."""

    keys: Ints = argument((), "The integers to replace, 0 to 65535. A repeat wins.", minimum=0)
    values: Floats = argument((), "What each of the keys becomes.")
    default_value: float = argument(0.0, "What any other integer becomes.")
    dtype: DataType = argument(DataType.FLOAT, "The output's element type.")

    def check(self) -> None:
        if len(self.keys) != len(self.values):
            raise ValueError(f"there are {len(self.keys)} 'keys' but {len(self.values)} 'values'")
        if max(self.keys, default=0) > _LARGEST_KEY:
            raise ValueError(f"'keys' must be at most {_LARGEST_KEY}, not {max(self.keys)}")

    def infer(self, indices: TensorType) -> TensorType:
        return TensorType(self.dtype, _FORMS.checked_type(indices).shape, indices.layout)

    def run(self, indices: Sample) -> np.ndarray:
        array = _FORMS.checked(indices).array
        out = self.output(array.shape, self.dtype.numpy)
        unsigned = array.reshape(-1).view(f"u{array.itemsize}")  # so negatives are past the table
        self.look_up(unsigned, self.table_for(array.dtype), out.reshape(-1))
        return out

    def look_up(self, indices: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
        """Indices past the table take its last entry."""
        out[...] = table[np.minimum(indices, np.uint64(len(table) - 1))]

    @settled_by()
    def table_for(self, element: np.dtype[Any]) -> np.ndarray:
        largest = np.iinfo(element).max
        pairs = zip(self.keys, self.values, strict=True)
        entries = {key: value for key, value in pairs if key <= largest}
        table = np.full(max(entries, default=0) + 2, self.default_value)
        table[list(entries)] = list(entries.values())
        return convert(table, np.empty(len(table), self.dtype.numpy))
