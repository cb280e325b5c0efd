"""Element types, colour spaces, filters, layouts and constants."""

import enum as _enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline._data.external import BatchInfo, SampleInfo
from feedline._frontend.calls import call as _call
from feedline._frontend.constants import ScalarConstant, constant_value
from feedline._frontend.settings import CPU_ONLY_DEVICE_ID
from feedline._ir.errors import ArgumentError, Origin
from feedline._ir.tensor_type import DataType as DALIDataType
from feedline._ops.schema import ImageType as DALIImageType
from feedline._ops.schema import Interpolation as DALIInterpType
from feedline.data_node import DataNode

__all__ = [
    "ANY_DATA",
    "BFLOAT16",
    "BGR",
    "BOOL",
    "CPU_ONLY_DEVICE_ID",
    "DATA_TYPE",
    "FLOAT",
    "FLOAT16",
    "FLOAT64",
    "GRAY",
    "IMAGE_TYPE",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "INTERP_CUBIC",
    "INTERP_GAUSSIAN",
    "INTERP_LANCZOS3",
    "INTERP_LINEAR",
    "INTERP_NN",
    "INTERP_TRIANGULAR",
    "INTERP_TYPE",
    "NCHW",
    "NFCHW",
    "NFHWC",
    "NHWC",
    "NO_TYPE",
    "PYTHON_OBJECT",
    "RGB",
    "SAME",
    "STRING",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "BatchInfo",
    "CUDAStream",
    "Constant",
    "ConstantNode",
    "DALIDataType",
    "DALIImageType",
    "DALIInterpType",
    "PipelineAPIType",
    "SampleInfo",
    "ScalarConstant",
    "TensorLayout",
    "YCbCr",
    "to_dali_type",
    "to_numpy_type",
]

NO_TYPE = DALIDataType.NO_TYPE
BOOL = DALIDataType.BOOL
UINT8, INT8 = DALIDataType.UINT8, DALIDataType.INT8
UINT16, INT16 = DALIDataType.UINT16, DALIDataType.INT16
UINT32, INT32 = DALIDataType.UINT32, DALIDataType.INT32
UINT64, INT64 = DALIDataType.UINT64, DALIDataType.INT64
FLOAT16, FLOAT, FLOAT64 = DALIDataType.FLOAT16, DALIDataType.FLOAT, DALIDataType.FLOAT64
BFLOAT16 = DALIDataType.BFLOAT16
STRING, PYTHON_OBJECT = DALIDataType.STRING, DALIDataType.PYTHON_OBJECT
DATA_TYPE = DALIDataType.DATA_TYPE
IMAGE_TYPE = DALIDataType.IMAGE_TYPE
INTERP_TYPE = DALIDataType.INTERP_TYPE

RGB, BGR, GRAY, YCbCr, ANY_DATA = DALIImageType

INTERP_NN = DALIInterpType.INTERP_NN
INTERP_LINEAR = DALIInterpType.INTERP_LINEAR
INTERP_CUBIC = DALIInterpType.INTERP_CUBIC
INTERP_LANCZOS3 = DALIInterpType.INTERP_LANCZOS3
INTERP_TRIANGULAR = DALIInterpType.INTERP_TRIANGULAR
INTERP_GAUSSIAN = DALIInterpType.INTERP_GAUSSIAN

TensorLayout = str
NCHW, NHWC, NFCHW, NFHWC, SAME = "CHW", "HWC", "FCHW", "FHWC", ""


class PipelineAPIType(_enum.Enum):
    """The ways to run a pipeline, which DALI keeps apart and Feedline lets you mix."""

    BASIC = 0
    ITERATOR = 1
    SCHEDULED = 2


class CUDAStream(NamedTuple):
    """A stream by its number, for any `cuda_stream` argument."""

    ptr: int = 0


def to_numpy_type(dali_type: DALIDataType) -> type[np.generic]:
    return dali_type.numpy.type


def to_dali_type(framework_type: Any) -> DALIDataType:
    """The element type for a NumPy or PyTorch one."""
    name = str(framework_type)
    if name == "torch.bfloat16":
        return BFLOAT16
    return DALIDataType.of(name.removeprefix("torch.") if "torch." in name else framework_type)


def Constant(
    value: Any,
    dtype: DALIDataType | None = None,
    shape: Sequence[int] | int | None = None,
    layout: str | None = None,
    device: str | None = None,
    name: str | None = None,
) -> DataNode | ScalarConstant:
    """A node with the same tensor as every sample. A bare number gives a `ScalarConstant`.

    A single value fills `shape`. With no `dtype`, 64-bit values become 32-bit ones.
    """
    if dtype is BFLOAT16:
        exact = Constant(value, FLOAT, shape, layout, device or "cpu", name)
        return _call("cast", [exact], {"dtype": dtype})
    is_number = isinstance(value, int | float | np.generic | ScalarConstant)
    if is_number and shape is None and layout is None and device is None and name is None:
        return ScalarConstant(value, dtype)
    origin = Origin.here("Constant")
    if device not in (None, "cpu", "gpu"):
        raise ArgumentError(origin.cite(f"'device' must be 'cpu' or 'gpu', not {device!r}"))
    return DataNode(constant_value(value, origin, dtype, shape, layout, name), device)


def ConstantNode(
    device: str | None,
    value: Any,
    dtype: DALIDataType | None,
    shape: Sequence[int] | int | None,
    layout: str | None,
    **kwargs: Any,
) -> Any:
    """`Constant`, but a node even for a bare number."""
    return Constant(value, dtype, shape, layout, device or "cpu", **kwargs)
