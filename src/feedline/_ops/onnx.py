"""What all translations to ONNX share: a model in the making, and one operator's call.

A model's values take NumPy's operators and functions. A constant stays a NumPy array or a number,
so whatever is known is computed here and not there.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from feedline._ir.errors import import_extra
from feedline._ir.shape import PartialShape
from feedline._ops.context import Resources
from feedline._ops.conversion import convert
from feedline._ops.tensor.axes import truncate

OPSET = 14
"""The oldest that is written. Any later one can be."""
_REFUSED = "refused: "
"""Begins the name of a node that fails on bad input. Engines quote that name."""

Array = Any
"""A `Term`, or a constant."""
Signature = tuple[np.dtype[Any], Sequence[int | str | None]]

_AXES_AS_INPUT = 18
_UFUNCS = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"},
    **{"negative": "Neg", "absolute": "Abs", "minimum": "Min", "maximum": "Max"},
    **{"matmul": "MatMul", "invert": "Not"},
    **{f"bitwise_{name}": name.title() for name in ("and", "or", "xor")},
    **{name: name.title() for name in ("floor", "ceil", "sign", "sqrt", "exp", "log")},
    **{name: name.title() for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_PREDICATES = {
    **{"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal", "isnan": "IsNaN"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual"},
}
_IDLE_OPERANDS = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}

_Translator = TypeVar("_Translator", bound=Callable[..., Any])

TRANSLATORS: dict[str, Callable[["Call"], Any]] = {}


class Term(NDArrayOperatorsMixin):
    """A value that the engine computes."""

    def __init__(self, draft: "Draft", name: str, dtype: Any, varies: bool) -> None:
        self.draft, self.name, self.dtype = draft, name, np.dtype(dtype)
        self.varies = varies
        """Whether its first axis is the batch's. Otherwise it holds for every sample."""

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until the model runs")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Array, **_: Any) -> Array:
        name = ufunc.__name__
        if name in _COMPOSED:
            return _COMPOSED[name](*operands)
        last = operands[-1]
        if np.isscalar(last) and last == _IDLE_OPERANDS.get(name):
            return self
        alike = _alike(operands)
        if name in _PREDICATES:
            return self.draft.add(_PREDICATES[name], *alike, dtype=bool)
        return self.draft.add(_UFUNCS[name], *alike)

    def __array_function__(self, function: Any, _: Any, operands: Any, __: Any) -> Array:
        return _COMPOSED[function.__name__](*operands)

    def astype(self, dtype: Any) -> "Term":
        if self.dtype == dtype:
            return self
        return self.draft.add("Cast", self, dtype=dtype, to=self.draft.element(dtype))

    def then(self, op: str, *operands: Array, **attributes: Any) -> "Term":
        return self.draft.add(op, self, *operands, **attributes)

    def extent(self, axis: int) -> "Term":
        """As int64 of shape [1], like all extents."""
        shape = self.draft.add("Shape", self, dtype=np.int64, varies=False)
        return shape.then("Gather", np.array([axis]))

    def reshape(self, extents: Sequence[Array]) -> "Term":
        has_free = any(not isinstance(each, Term) and each == -1 for each in extents)
        return self.then("Reshape", self.draft.vector(extents), allowzero=int(not has_free))

    def transpose(self, order: Sequence[int]) -> "Term":
        return self if list(order) == sorted(order) else self.then("Transpose", perm=list(order))

    def reduced(self, op: str, axes: Sequence[int] = ()) -> "Term":
        """The axes stay, with extent 1. With none, all are reduced to the shape [1]."""
        if not axes:
            total = self.reshape([-1]).reduced(op, [0])
            return Term(self.draft, total.name, total.dtype, varies=False)
        if op == "ReduceSum" or self.draft.opset >= _AXES_AS_INPUT:
            return self.then(op, np.array(axes))
        return self.then(op, axes=list(axes))


class Draft:
    def __init__(self, opset: int = OPSET, prefix: str = "feedline/") -> None:
        self.onnx = import_extra("onnx", "onnx")
        self.opset, self._prefix = opset, prefix
        self.inputs: list[Term] = []
        self.conditions: list[Term] | None = None
        """If it is a list, what the input must satisfy is gathered here and fails nothing."""
        self._declared: list[Any] = []
        self._nodes: list[Any] = []
        self._constants: dict[str, np.ndarray] = {}
        self._names: dict[Any, str] = {}

    def element(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def input(self, name: str, signature: Signature, varies: bool = True) -> Term:
        self._declared.append(self._described(name, signature))
        self.inputs.append(Term(self, name, signature[0], varies))
        return self.inputs[-1]

    @property
    def batch_size(self) -> Term:
        return next(each for each in self.inputs if each.varies).extent(0)

    def term(self, value: Array) -> Term:
        if isinstance(value, Term):
            return value
        array = np.asarray(value)
        name = self._name((array.dtype, array.shape, array.tobytes()), "constant")
        self._constants[name] = array
        return Term(self, name, array.dtype, varies=False)

    def add(
        self,
        op: str,
        *operands: Array,
        dtype: Any = None,
        varies: bool | None = None,
        label: str = "",
        **attributes: Any,
    ) -> Term:
        """The result of a node, by default of its first operand's type. Equal nodes are shared."""
        terms = [self.term(each) for each in operands]
        reads, count = [each.name for each in terms], len(self._names)
        name = self._name((op, *reads, repr(attributes)), op)
        if len(self._names) > count:
            title = f"{label} ({name})" if label else name
            self._nodes.append(self.onnx.helper.make_node(op, reads, [name], title, **attributes))
        varies = any(each.varies for each in terms) if varies is None else varies
        return Term(self, name, terms[0].dtype if dtype is None else dtype, varies)

    def vector(self, extents: Sequence[Array]) -> Array:
        parts = [cast(x, np.int64) if isinstance(x, Term) else np.array([int(x)]) for x in extents]
        if not any(isinstance(each, Term) for each in parts):
            return np.array(parts, np.int64).ravel()
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=0)

    def spread(self, value: Array, extents: Sequence[Array]) -> Term:
        """A value broadcast to the batch's size and these extents."""
        return self.add("Expand", value, self.vector([self.batch_size, *extents]), varies=True)

    def required(self, value: Array, sound: Array, problem: str) -> Array:
        """The value, in a model that fails unless all of `sound` is true.

        ONNX has no assertion, but three elements can't be reshaped into one. An engine that does
        not check that reads only the first, which is harmless.
        """
        if not isinstance(sound, Term):
            if not np.all(sound):
                raise ValueError(problem)
            return value
        holds = sound.astype(np.float32).reduced("ReduceMin")
        if self.conditions is not None:
            self.conditions.append(holds)
            return value
        elements, count = count_to(3 - holds, np.float32), (1 + holds).astype(np.int64)
        zero = self.add("Reshape", elements, count, label=_REFUSED + problem)
        zero = zero.reduced("ReduceMin", [0])
        dtype = value.dtype if isinstance(value, Term) else np.asarray(value).dtype
        return zero.astype(dtype) + self.term(value)

    def model(self, outputs: Mapping[str, tuple[Term, Signature]]) -> Any:
        """All that the outputs depend on."""
        helper = self.onnx.helper
        nodes = [helper.make_node("Identity", [x.name], [name]) for name, (x, _) in outputs.items()]
        needed = {term.name for term, _ in outputs.values()}
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [
            self.onnx.numpy_helper.from_array(array, name)
            for name, array in self._constants.items()
            if name in needed
        ]
        results = [self._described(name, signature) for name, (_, signature) in outputs.items()]
        graph = helper.make_graph(nodes[::-1], "feedline", self._declared, results, constants)
        opsets = [helper.make_opsetid("", self.opset)]
        version = helper.find_min_ir_version_for(opsets)
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=version, producer_name="feedline"
        )

    def _name(self, key: Any, kind: str) -> str:
        return self._names.setdefault(key, f"{self._prefix}{kind}_{len(self._names)}")

    def _described(self, name: str, signature: Signature) -> Any:
        dtype, shape = signature
        return self.onnx.helper.make_tensor_value_info(name, self.element(dtype), shape)


def cast(value: Array, dtype: Any) -> Array:
    if isinstance(value, Term):
        return value.astype(dtype)
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(dtype)[()]


def where(condition: Array, chosen: Array, other: Array) -> Array:
    if not isinstance(condition, Term) and np.ndim(condition) == 0:
        return chosen if condition else other
    operands = (condition, chosen, other)
    terms = [each for each in operands if isinstance(each, Term)]
    if not terms:
        return np.where(*operands)
    chosen, other = _alike([chosen, other])
    dtype = chosen.dtype
    # Engines select among few types.
    work = np.int32 if dtype != np.uint8 and dtype.kind in "biu" and dtype.itemsize < 4 else dtype
    parts = condition, cast(chosen, work), cast(other, work)
    return terms[0].draft.add("Where", *parts, dtype=work).astype(dtype)


def count_to(count: Array, dtype: Any = np.float64) -> Array:
    if not isinstance(count, Term):
        return np.arange(int(count), dtype=dtype)
    limit = count.astype(np.int64).then("Squeeze", np.array([0]))
    return count.draft.add("Range", np.int64(0), limit, np.int64(1)).astype(dtype)


def product(factors: Sequence[Array]) -> Array:
    return functools.reduce(lambda so_far, factor: factor * so_far, factors, 1)


def largest(value: Array) -> Array:
    """Over the batch, of a value with one element a sample."""
    return value.reduced("ReduceMax") if varies(value) else value


def varies(value: Array) -> bool:
    return isinstance(value, Term) and value.varies


def _alike(operands: Sequence[Array]) -> list[Array]:
    """Constants take the type of the terms."""
    typed = [each.dtype for each in operands if isinstance(each, Term)]
    dtype = np.result_type(*(typed or operands))
    return [cast(each, dtype) for each in operands]


def _sinc(values: Term) -> Array:
    angle = np.maximum(np.abs(values) * np.pi, 1e-6)
    return np.sin(angle) / angle


_COMPOSED: dict[str, Callable[..., Array]] = {
    "where": where,
    "sinc": _sinc,
    "trunc": lambda values: where(values < 0, np.ceil(values), np.floor(values)),
    "not_equal": lambda left, right: ~(left == right),
    "clip": lambda values, low, high: np.minimum(np.maximum(values, low), high),
    "expand_dims": lambda values, axes: values.then("Unsqueeze", np.array(axes, ndmin=1)),
}


class Untranslatable(ValueError):
    """Says why a node has no form in ONNX."""


class Symbolic(NamedTuple):
    """Samples of one shape. A constant has a first axis of extent 1."""

    values: Array
    shape: PartialShape
    layout: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def extents(self) -> list[Array]:
        return [
            each.get_length() if each.is_static else self.values.extent(axis + 1)
            for axis, each in enumerate(self.shape)
        ]

    @property
    def size(self) -> Array:
        return product(self.extents)

    def known_extent(self, axis: int, what: str) -> int:
        if not self.shape[axis].is_static:
            raise Untranslatable(f"the number of {what} is not known before the data is")
        return self.shape[axis].get_length()


@dataclass(frozen=True)
class Call:
    draft: Draft
    operator: Any
    inputs: Sequence[Any]
    """Batches and plans."""
    arguments: Mapping[str, Symbolic]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The result's element type."""
        return self.operator.node.types[0].dtype.numpy

    @property
    def data(self) -> Symbolic:
        return self.full(self.inputs[0])

    def full(self, batch: Symbolic) -> Symbolic:
        """The batch with a row for every sample, even if it is a constant."""
        if isinstance(batch.values, Term):
            return batch
        return batch._replace(values=self.draft.spread(batch.values, batch.extents))

    def fixed(self, *names: str) -> None:
        for name in filter(self.arguments.__contains__, names):
            raise Untranslatable(f"{name!r} comes from another node")

    def number(self, name: str) -> Array:
        return self.numbers(name, 1)[0]

    def numbers(self, name: str, count: int) -> list[Array]:
        """An argument's values as float64: each a number, or a column with a row a sample."""
        if name in self.arguments:
            return self.columns(self.arguments[name], repr(name), count)
        table = self.operator.column(name)
        return self.columns(Symbolic(table, PartialShape(table.shape[1:]), ""), repr(name), count)

    def columns(self, batch: Symbolic, name: str, count: int) -> list[Array]:
        table = cast(batch.values, np.float64).reshape([-1, batch.size])
        if batch.shape.is_static and batch.shape.max_size not in (1, count):
            raise ValueError(f"{name} has {batch.shape.max_size} values, but needs {count}")
        if not isinstance(table, Term):
            return list(np.broadcast_to(table[0], count))
        if not batch.shape.is_static:
            sound = (batch.size == 1) | (batch.size == count)
            table = self.draft.required(table, sound, f"{name} needs {count} values a sample")
        table = self.draft.spread(table, [count])
        return [table.then("Gather", np.array([place]), axis=1) for place in range(count)]

    def within_limit(self, value: Array, extents: Sequence[Array]) -> Array:
        """The value, which is not there for a result that would be too large."""
        size = product([cast(extent, np.float64) for extent in extents])
        return self.draft.required(value, size <= Resources().max_values, "the result is too large")


def translates(*ops: str) -> Callable[[_Translator], _Translator]:
    """Register a function that gives a node's result: its values, a `Symbolic` or a plan."""

    def add(translator: _Translator) -> _Translator:
        TRANSLATORS.update(dict.fromkeys(ops, translator))
        return translator

    return add


def converted(values: Array, dtype: np.dtype[Any], truncates: bool = False) -> Array:
    """As `convert` does it, or with fractions cut off."""
    if values.dtype == dtype:
        return values
    if not isinstance(values, Term):
        out = np.empty(values.shape, dtype)
        return (truncate if truncates else convert)(np.asarray(values), out)
    if dtype.kind == "f" or values.dtype.kind == "b":
        return values.astype(dtype)
    if values.dtype.kind == "f":
        reals = values.astype(np.promote_types(values.dtype, np.float32))
        return ~(np.abs(reals) < 0.5) if dtype.kind == "b" else _whole(reals, dtype, truncates)
    if dtype.kind == "b":
        return values.astype(np.float32) != 0
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype)
    ours, theirs = np.iinfo(values.dtype), np.iinfo(dtype)
    wide = np.promote_types(values.dtype, np.int32) if ours.bits < 64 else ours.dtype
    work: Any = values.astype(wide)  # a term, which NumPy's functions also take
    return np.clip(work, max(ours.min, theirs.min), min(ours.max, theirs.max)).astype(dtype)


def _whole(reals: Array, dtype: np.dtype[Any], truncates: bool) -> Array:
    limits, real = np.iinfo(dtype), reals.dtype.type
    is_exact = int(real(limits.max)) == limits.max
    highest = real(limits.max) if is_exact else np.nextafter(real(limits.max), real(0))
    reals = where(np.isnan(reals), 0, reals)
    bounded: Array = np.clip(reals, limits.min, highest)
    # Adding a whole half would carry the number just below it up to 1.
    half = 0 if truncates else np.nextafter(real(0.5), real(0))
    if dtype.kind == "u":
        whole = np.floor(bounded + half).astype(dtype)
    else:
        whole = (np.floor(np.abs(bounded) + half) * np.sign(bounded)).astype(dtype)
    if is_exact:
        return whole
    return whole + (reals > highest).astype(dtype) * (limits.max - int(highest))
