"""Calling a kernel from Python, without Numba.

Every kernel has one native form, `entry(words, results)`. A number is one 64-bit word, and an array
is its address and then its extents. The first word is the entry's own address, so that a list of
words is a whole call. `call_from_python` makes such lists from Python's objects.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from feedline._native.jit import MOST_WORDS, ArrayOf, Int64s, Kernel, inlined, kernel, routine
from feedline._native.memory import (
    address_of,
    array_at,
    bits_of,
    c_function,
    call_entry,
    float_from,
    stack_words,
)

_MOST_RESULTS = 8

_INT, _FLOAT, _BOOL, _ARRAY = range(4)
_SCALARS = {int: _INT, float: _FLOAT, bool: _BOOL}
# A signature is a table of words: these, the kinds of the results, and a row for each parameter.
_ENTRY, _MODE, _PARAMETER_COUNT, _RESULT_COUNT, _NAME = range(5)
_RESULTS = 5
_PARAMETERS = _RESULTS + _MOST_RESULTS
_KIND, _RANK, _ELEMENT = range(3)
_ROW = 3
# The modes. The last only writes the words, to an array that is passed after the arguments.
_WITH_GIL, _WITHOUT_GIL, _BINDS = range(3)
# What compiled code can't name: Python's objects, and the size of an object's header.
_HEADER, _NDARRAY, _TYPE_ERROR, _INDEX_ERROR = range(-4, 0)
_OBJECTS = (object.__basicsize__, id(np.ndarray), id(TypeError), id(IndexError))

# The words of NumPy's `PyArrayObject` after its header. The rank and the flags are C ints.
_DATA, _NDIM, _EXTENTS, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_C_CONTIGUOUS = 1
_EQUAL = 2
_FAST_CALL = 0x80

_as_integer = c_function("PyLong_AsLongLong", np.int64)
_as_float = c_function("PyFloat_AsDouble", np.float64)
_is_true = c_function("PyObject_IsTrue", np.int32)
_is_instance = c_function("PyObject_IsInstance", np.int32)
_compare = c_function("PyObject_RichCompareBool", np.int32)
_error_occurred = c_function("PyErr_Occurred", np.int64)
_raise = c_function("PyErr_SetObject", np.int32)
_from_integer = c_function("PyLong_FromLongLong", np.int64)
_from_float = c_function("PyFloat_FromDouble", np.int64)
_from_bool = c_function("PyBool_FromLong", np.int64)
_new_tuple = c_function("PyTuple_New", np.int64)
_set_item = c_function("PyTuple_SetItem", np.int32)
_build_value = c_function("Py_BuildValue", np.int64)
_release_gil = c_function("PyEval_SaveThread", np.int64)
_take_gil = c_function("PyEval_RestoreThread", np.int32)


@inlined
def _low_half(address: int) -> int:
    return array_at(address, 1, np.int32)[0]


@routine
def _write_array(value: int, row: Int64s, signature: Int64s, words: Int64s) -> bool:
    """Returns whether it is an array of the parameter's type."""
    if _is_instance(value, signature[_NDARRAY]) != 1:
        return False
    start = value + signature[_HEADER]
    fields = array_at(start, _FLAGS + 1, np.int64)
    if _low_half(start + 8 * _NDIM) != row[_RANK]:
        return False
    if not _low_half(start + 8 * _FLAGS) & _C_CONTIGUOUS:
        return False
    if _compare(fields[_DTYPE], row[_ELEMENT], np.int32(_EQUAL)) != 1:
        return False
    words[0] = fields[_DATA]
    for axis, extent in enumerate(array_at(fields[_EXTENTS], row[_RANK], np.int64)):
        words[1 + axis] = extent
    return True


@routine
def _write_words(values: Int64s, signature: Int64s, words: Int64s) -> int:
    """Returns how many there are, or 0 if a value does not fit its parameter."""
    words[0], used = signature[_ENTRY], 1
    for number, value in enumerate(values):
        row = signature[_PARAMETERS + number * _ROW :]
        if row[_KIND] == _INT:
            words[used] = _as_integer(value)
        elif row[_KIND] == _FLOAT:
            words[used] = bits_of(_as_float(value))
        elif row[_KIND] == _BOOL:
            words[used] = _is_true(value)
        elif not _write_array(value, row, signature, words[used:]):
            return 0
        if _error_occurred():
            return 0
        used += 1 + row[_RANK]
    return used


@routine
def _boxed(kind: int, word: int) -> int:
    if kind == _FLOAT:
        return _from_float(float_from(word))
    return _from_bool(word) if kind == _BOOL else _from_integer(word)


@routine
def _returned(signature: Int64s, results: Int64s) -> int:
    count = signature[_RESULT_COUNT]
    if count == 0:
        results[0] = 0  # as an empty format, which builds None
        return _build_value(address_of(results))
    if count == 1:
        return _boxed(signature[_RESULTS], results[0])
    values = _new_tuple(count)
    for number in range(count if values else 0):
        _set_item(values, number, _boxed(signature[_RESULTS + number], results[number]))
    return values


@kernel()
def call_from_python(owner: int, arguments: int, count: int) -> int:
    """A C function of Python's, whose `self` is the address of a signature's first word."""
    start = _as_integer(owner)
    signature = array_at(start + 8, array_at(start, 1, np.int64)[0], np.int64)
    values, mode = array_at(arguments, count, np.int64), signature[_MODE]
    words, results = stack_words(MOST_WORDS), stack_words(_MOST_RESULTS)
    taken = signature[_PARAMETER_COUNT]
    if mode == _BINDS and count == taken + 1:
        target = array_at(values[taken] + signature[_HEADER], 1, np.int64)[_DATA]
        words = array_at(target, MOST_WORDS, np.int64)
    if count != taken + (mode == _BINDS) or not _write_words(values[:taken], signature, words):
        if not _error_occurred():
            _raise(signature[_TYPE_ERROR], signature[_NAME])
        return 0
    thread = _release_gil() if mode == _WITHOUT_GIL else 0
    failed = mode != _BINDS and call_entry(words, results)
    if thread:
        _take_gil(thread)
    if failed:
        _raise(signature[_INDEX_ERROR], signature[_NAME])
        return 0
    return _returned(signature, results)


class Loaded(NamedTuple):
    call: Callable[..., Any]
    bind: Callable[..., None]
    """Takes the arguments, and then `MOST_WORDS` words to write the call to."""
    kept: list[Any]
    """What the two point to."""
    entry: int


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))


def callable_from_python(called: Kernel[..., Any], entry: int, caller: int) -> Loaded:
    """`entry` is the address of the kernel's code, and `caller` that of `call_from_python`."""
    name = called.function.__name__
    definition = _MethodDefinition(name.encode(), caller, _FAST_CALL, None)
    problem = f"the kernel {name} got arguments that do not fit it"
    kept: list[Any] = [definition, problem]
    rows: list[int] = []
    for each in called.parameters:
        if isinstance(each, ArrayOf):
            kept.append(np.dtype(each.element))
            rows += [_ARRAY, each.rank, id(kept[-1])]
        else:
            rows += [_SCALARS[each], 0, 0]
    assert len(called.parameters) + sum(rows[_RANK::_ROW]) < MOST_WORDS

    def function(mode: int, results: tuple[type, ...]) -> Callable[..., Any]:
        kinds = [_SCALARS[each] for each in results] + [0] * (_MOST_RESULTS - len(results))
        words = [entry, mode, len(called.parameters), len(results), id(problem), *kinds]
        words += [*rows, *_OBJECTS]
        kept.append(np.array([len(words), *words], np.int64))
        return _new_function(ctypes.addressof(definition), kept[-1].ctypes.data, None)

    call = function(_WITHOUT_GIL if called.nogil else _WITH_GIL, called.results)
    return Loaded(call, function(_BINDS, ()), kept, entry)
