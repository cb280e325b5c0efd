"""Each operator as a function, and each reader as a class."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline._frontend.calls import OPERATORS, documentation
from feedline._ir.tensor_type import DataType
from feedline._ops.registry import operator_class
from feedline._ops.schema import Argument
from feedline._storage.tensors import TensorList
from feedline.experimental.dynamic._types import DType, place_on, type_id
from feedline.experimental.dynamic._values import Batch, Tensor, apply, as_input
from feedline.experimental.dynamic.random import RNG, get_default_rng


def plain_arguments(op: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """As `fn` takes them. A tensor stays one only where it may differ between samples."""
    schema = operator_class(OPERATORS.get(op, op)).schema
    return {x: _plain(x, y, schema.get(x)) for x, y in given.items() if y is not None}


def _plain(name: str, value: Any, declared: Argument | None) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(name, each, None) for each in value]
    if isinstance(value, DType) or (name in ("dtype", "output_dtype") and type(value) is not int):
        return type_id(value)
    if isinstance(value, Tensor) and not (declared and declared.per_sample):
        return np.asarray(value).tolist()
    value = Batch(value) if isinstance(value, TensorList) else value
    needs_integers = isinstance(value, Tensor | Batch) and declared and declared.kind is int
    if needs_integers and type_id(value.dtype).numpy.kind == "f":
        return apply("cast", [value], {"dtype": DataType.INT32})
    return value


def function_for(op: str) -> Any:
    draws = "seed" in operator_class(OPERATORS.get(op, op)).schema

    def function(
        *inputs: Any, batch_size: int | None = None, device: Any = None, **arguments: Any
    ) -> Any:
        place_on(device)
        key = (0, 0)
        if draws:
            if arguments.get("seed") is not None:
                raise TypeError(f"{op} takes no 'seed' here; pass `rng=random.RNG(seed)`")
            rng: RNG = arguments.pop("rng", None) or get_default_rng()
            key = rng(), rng()
        given = list(map(as_input, inputs))
        return apply(op, given, plain_arguments(op, arguments), batch_size, key)

    function.__doc__ = documentation(op)
    return function


def imread(filepaths: Any, /, *, device: Any = "cpu", **arguments: Any) -> Any:
    """Read and decode one file, or a list of them as a batch. Keywords go to `decoders.image`."""
    place_on(device)
    if not isinstance(filepaths, Tensor | Batch):
        filepaths = (Tensor if isinstance(filepaths, str | os.PathLike) else Batch)(filepaths)
    files = apply("io.file.read", [filepaths], {})
    return apply("decoders.image", [files], plain_arguments("decoders.image", arguments))
