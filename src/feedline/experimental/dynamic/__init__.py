"""Operators called directly on arrays and batches: `resize(image, size=[224, 224])`."""

# ruff: noqa: F401

from typing import Any as _Any

from feedline._frontend import namespaces as _namespaces
from feedline.experimental.dynamic import (
    _operators,
    _sources,
    capture,
    checkpoint,
    math,
    pytorch,
    random,
)
from feedline.experimental.dynamic._context import (
    EvalContext,
    EvalMode,
    Stream,
    ThreadPool,
    get_current_stream,
    get_default_stream,
    get_num_threads,
    set_current_stream,
    set_default_stream,
    set_num_threads,
    stream,
)
from feedline.experimental.dynamic._operators import imread
from feedline.experimental.dynamic._sources import ExternalSource
from feedline.experimental.dynamic._types import Device, DType, device, dtype, type_id
from feedline.experimental.dynamic._values import Batch, Tensor, as_batch, as_tensor, batch, tensor

int8, int16, int32, int64 = map(dtype, ("i8", "i16", "i32", "i64"))
uint8, uint16, uint32, uint64 = map(dtype, ("u8", "u16", "u32", "u64"))
float16, float32, float64, bfloat16, bool = map(dtype, ("f16", "f32", "f64", "bfloat16", "bool"))
DataType, ImageType, InterpType = map(dtype, ("DataType", "ImageType", "InterpType"))
DeviceLike = Device | str


def _made(op: str) -> _Any:
    return _sources.reader_for(op) if "readers." in op else _operators.function_for(op)


_namespaces.populate(__name__, str, _made)
