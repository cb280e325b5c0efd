"""A column of an Arrow table as samples: each row's address and shape, with no copy of bytes."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline._datasets.text_tables import arrow
from feedline._ir.errors import suggest
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType

STATE, ADDRESS, SHAPE = range(3)
"""A row's columns in the table that `located` gives. The extents follow from SHAPE on."""
SOUND, NULL, RAGGED, PATH = range(4)

_BYTES = TensorType(DataType.UINT8, PartialShape.dynamic(1), "")
_TEXT = TensorType(DataType.STRING, PartialShape.dynamic(1), "")
_OBJECT = TensorType(DataType.PYTHON_OBJECT, PartialShape.dynamic(1), "")
NAMED_TYPES = {"bytes": _BYTES, "str": _TEXT, "object": _OBJECT}


def names_in(schema: Any) -> list[str]:
    """All the columns. The fields of a struct, or of a list of them, are named after a dot."""

    def leaves(name: str, kind: Any) -> Iterator[str]:
        while _is_list(kind):
            kind = kind.value_type
        if not arrow().types.is_struct(kind) or _is_media(kind):
            yield name
        else:
            for field in kind:
                yield from leaves(f"{name}.{field.name}", field.type)

    return [name for field in schema for name in leaves(field.name, field.type)]


def field_of(schema: Any, name: str) -> str:
    """The top-level field that holds a column."""
    fields = [x for x in schema.names if f"{name}.".startswith(f"{x}.")]
    if not fields:
        known = names_in(schema)
        raise ValueError(f"there is no column {name!r}, only {known}.{suggest(name, known)}")
    if fields.count(field := max(fields, key=len)) > 1:
        raise ValueError(f"two columns are called {field!r}")
    return field


def chunks_of(table: Any, name: str) -> list[Any]:
    """A column's arrays, of which there is at least one."""
    field = field_of(table.schema, name)
    column = table.column(field)
    chunks = list(map(_plain, column.chunks or [arrow().array([], column.type)]))
    for part in name[len(field) :].split(".")[1:]:
        chunks = [_child(chunk, part, name) for chunk in chunks]
    return chunks


def _child(array: Any, field: str, name: str) -> Any:
    pa = arrow()
    if _is_list(array.type):
        values = _child(_plain(array.flatten()), field, name)
        return pa.LargeListArray.from_arrays(_bounds(array), values, mask=array.is_null())
    if not pa.types.is_struct(array.type) or array.type.get_field_index(field) < 0:
        raise ValueError(f"there is no column {name!r}, as {array.type} has no field {field!r}")
    return _plain(array.flatten()[array.type.get_field_index(field)])


def _plain(array: Any) -> Any:
    pa = arrow()
    array = getattr(array, "storage", array)
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode()
    return array.cast(pa.float64()) if pa.types.is_decimal(array.type) else array


def type_of(array: Any) -> TensorType:
    """What a column gives unless another type is asked for."""
    pa, extents = arrow(), []
    if _is_media(array.type) or _is_binary(array.type):
        return _BYTES
    if _is_text(array.type) or pa.types.is_temporal(array.type):
        return _TEXT
    while _is_list(array.type):
        extents.append(str(getattr(array.type, "list_size", "?")))
        array = _plain(array.flatten())
    if _is_media(array.type) or _is_binary(array.type):
        raise ValueError("a column with a list of files can't be read; leave it out of 'columns'")
    if not _is_number(array.type):
        return _OBJECT
    dtype = array[:0].to_numpy(zero_copy_only=False).dtype
    return TensorType(DataType.of(dtype), PartialShape(extents), "")


def located(array: Any, wanted: TensorType, holds_paths: bool) -> tuple[np.ndarray, list[Any]]:
    """The table of the rows, and what keeps their memory. A null points to an empty value."""
    kind = array.type
    if wanted.dtype is DataType.PYTHON_OBJECT:
        return _of_bytes(arrow().array(map(_as_json, array.to_pylist()), arrow().large_binary()))
    if wanted == _BYTES and _is_media(kind):
        fields = dict(zip((field.name for field in kind), array.flatten(), strict=True))
        (table, memory), (paths, more) = _of_bytes(fields["bytes"]), _of_paths(fields["path"])
        return np.where(table[:, STATE, np.newaxis] == NULL, paths, table), memory + more
    if holds_paths:
        return _of_paths(array)
    if wanted == _TEXT or (wanted == _BYTES and (_is_binary(kind) or _is_text(kind))):
        return _of_bytes(array)
    return _of_numbers(array, wanted)


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value)
    except TypeError as error:
        raise ValueError(f"{error}; leave it out of 'columns'") from None


def _of_paths(array: Any) -> tuple[np.ndarray, list[Any]]:
    table, memory = _of_bytes(array)
    table[:, STATE] = np.where(table[:, SHAPE] > 0, PATH, NULL)
    return table, memory


def _of_bytes(array: Any) -> tuple[np.ndarray, list[Any]]:
    pa, table = arrow(), np.zeros((len(array), SHAPE + 1), np.int64)
    is_narrow = array.type in (pa.binary(), pa.string())
    if not is_narrow:
        array = array.cast(pa.large_binary() if _is_binary(array.type) else pa.large_string())
    if len(array):
        _, offsets, content = array.buffers()
        bounds = np.frombuffer(offsets, "i4" if is_narrow else "i8", array.offset + len(array) + 1)
        bounds, is_null = bounds[array.offset :].astype(np.int64), _nulls(array)
        table[:, STATE], table[:, SHAPE] = is_null * NULL, np.diff(bounds) * ~is_null
        table[:, ADDRESS] = bounds[:-1] + (content.address if content else 0)
    return table, [array]


def _of_numbers(array: Any, wanted: TensorType) -> tuple[np.ndarray, list[Any]]:
    assert wanted.dtype
    table = np.zeros((len(array), SHAPE + len(wanted.shape)), np.int64)
    owners, given = np.arange(len(array)), array.type  # the row of each item at this depth
    bounds = np.arange(len(array) + 1)
    for axis, extent in enumerate(wanted.shape, SHAPE):
        table[owners[_nulls(array)], STATE] = NULL
        if arrow().types.is_null(array.type):  # JSON gives no type to a list that is always empty
            array = array.cast(arrow().list_(array.type))
        if not _is_list(array.type):
            raise ValueError(f"it is {given}, not {wanted}")
        items = _bounds(array)
        lengths = np.diff(items)
        table[:, axis] = extent.min_length
        if not extent.is_static:
            table[owners, axis] = lengths
        odd = owners[lengths != table[owners, axis]]
        table[odd[table[odd, STATE] == SOUND], STATE] = RAGGED
        array, owners, bounds = _plain(array.flatten()), owners.repeat(lengths), items[bounds]
    if not (_is_number(array.type) or arrow().types.is_null(array.type)):
        raise ValueError(f"it is {given}, not {wanted}")
    table[owners[_nulls(array)], STATE] = NULL
    values = _converted(array, wanted.dtype.numpy)
    table[:, ADDRESS] = values.ctypes.data + bounds[:-1] * values.itemsize
    return table, [values]


def _converted(array: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """PyArrow refuses a cast that changes a whole number. Floats may lose digits."""
    if dtype.kind == "b" and str(array.type) not in ("bool", "null"):
        raise ValueError(f"it is {array.type}, not bool")
    array = array.cast(arrow().from_numpy_dtype(dtype), safe=dtype.kind != "f")
    values = np.zeros(len(array), dtype)
    values[~_nulls(array)] = array.drop_null().to_numpy(zero_copy_only=False)
    return values


def _nulls(array: Any) -> np.ndarray:
    if not array.null_count:
        return np.zeros(len(array), bool)
    return array.is_null().to_numpy(zero_copy_only=False)


def _bounds(lists: Any) -> np.ndarray:
    lengths = arrow("compute").list_value_length(lists).fill_null(0).to_numpy()
    return np.concatenate([[0], lengths.cumsum(dtype=np.int64)])


def _is_list(kind: Any) -> bool:
    types = arrow().types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def _is_media(kind: Any) -> bool:
    """How the Hub stores an image or a recording."""
    return arrow().types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}


def _is_binary(kind: Any) -> bool:
    return str(kind).startswith(("binary", "large_binary", "fixed_size_binary"))


def _is_text(kind: Any) -> bool:
    return str(kind).startswith(("string", "large_string"))


def _is_number(kind: Any) -> bool:
    types = arrow().types
    return types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
