"""Fills `fn` and `ops` with functions and classes: from the registry, and for users' functions."""

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from feedline._dali_alias import no_such_name
from feedline._dali_alias.refused import Refused
from feedline._frontend.calls import OLD_DEFAULTS, OPERATORS, call, documentation, external_source
from feedline._frontend.definition import current
from feedline._ir.errors import ArgumentError, Origin, refusal
from feedline._ops.registry import public_names
from feedline._storage.batch import from_capsule

_IRREGULAR_CLASSES = {
    "bbox_paste": "BBoxPaste",
    "bbox_rotate": "BBoxRotate",
    "coco": "COCO",
    "coco_reader": "COCOReader",
    "mfcc": "MFCC",
    "mxnet": "MXNet",
    "mxnet_reader": "MXNetReader",
    "tfrecord": "TFRecord",
    "tfrecord_reader": "TFRecordReader",
    "random_bbox_crop": "RandomBBoxCrop",
    "random_object_bbox": "RandomObjectBBox",
    "roi_random_crop": "ROIRandomCrop",
    "rms": "RMS",
    "ssd_random_crop": "SSDRandomCrop",
}
_styles: dict[str, tuple[Callable[[str], str], Callable[[str], Any]]] = {}
_offers: dict[ModuleType, dict[str, str]] = {}
"""The operator for each name in a module."""


def class_name(name: str) -> str:
    return _IRREGULAR_CLASSES.get(name) or name.title().replace("_", "")


def schema_name(op: str) -> str:
    """DALI's flat name for an operator, such as "readers__File"."""
    *packages, name = op.split(".")
    return "__".join([*packages, class_name(name)])


def populate(root: str, spell: Callable[[str], str], make: Callable[[str], Any]) -> None:
    """Give the module `root`, or a submodule of it, `make(op)` under each name of each op.

    An operator is made, and its module imported, when it is first asked for.
    """
    _styles[root] = spell, make
    for path, op in [*((op, op) for op in public_names()), *OPERATORS.items()]:
        module, name = _place(root, path)
        if module not in _offers:
            _offer_in(module, root)
        _offers[module][name] = path if path in OLD_DEFAULTS else op


def expose(root: str, op: str) -> Any:
    module, name = _place(root, op)
    made = _styles[root][1](op)
    made.__module__, made.__name__, made.__qualname__ = module.__name__, name, name
    setattr(module, name, made)
    return made


def _offer_in(module: ModuleType, root: str) -> None:
    offers = _offers[module] = {}

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return [each for each in dir(module) if not each.startswith("_")]
        if name not in offers:
            return no_such_name(module.__name__, name, kind="operator")
        home, own_name = _place(root, offers[name])
        vars(module)[name] = vars(home).get(own_name) or expose(root, offers[name])
        return vars(module)[name]

    vars(module).update(__getattr__=__getattr__, __dir__=lambda: [*vars(module).keys() | offers])


def _place(root: str, path: str) -> tuple[ModuleType, str]:
    *packages, name = path.split(".")
    module = sys.modules[root]
    for package in packages:
        parent, inner = module, f"{module.__name__}.{package}"
        if inner not in sys.modules:
            sys.modules[inner] = module_from_spec(ModuleSpec(inner, None, is_package=True))
            _offer_in(sys.modules[inner], root)
            setattr(parent, package, sys.modules[inner])
        module = sys.modules[inner]
    # A reader keeps a position, so it is a class wherever there is no pipeline to keep that.
    is_class = packages[-1:] == ["readers"] and root.endswith(".dynamic")
    return module, (class_name if is_class else _styles[root][0])(name)


class OperatorObject:
    _op: ClassVar[str]
    schema_name: ClassVar[str]
    schema, spec = Refused("Operator.schema"), Refused("Operator.spec")

    def __init_subclass__(cls) -> None:
        cls.schema_name = schema_name(cls._op)

    def __init__(self, **arguments: Any) -> None:
        self._arguments = {name: value for name, value in arguments.items() if value is not None}
        self._origin = Origin.here(self._op)

    @property
    def device(self) -> str:
        return self._arguments.get("device", "cpu")

    @property
    def preserve(self) -> bool:
        return self._arguments.get("preserve", False)

    def __call__(self, *inputs: Any, **arguments: Any) -> Any:
        try:
            return self._apply(*inputs, **self._with(arguments))
        except ArgumentError as error:
            if Origin.here(self._op) == self._origin:
                raise
            raise ArgumentError(f"{error}\n{self._origin.cite('was made here')}") from None

    def _apply(self, /, *inputs: Any, **arguments: Any) -> Any:
        return call(self._op, inputs, arguments)

    def _with(self, arguments: dict[str, Any]) -> dict[str, Any]:
        later = {name: value for name, value in arguments.items() if value is not None}
        for name in later.keys() & self._arguments.keys() - {"name"}:
            problem = f"{name!r} was already given when the operator was made"
            raise refusal(self._op, problem)
        return self._arguments | later


class ExternalSource(OperatorObject):
    __doc__ = external_source.__doc__
    _op = "external_source"

    def __init__(
        self, source: Any = None, num_outputs: int | None = None, **arguments: Any
    ) -> None:
        super().__init__(source=source, num_outputs=num_outputs, **arguments)

    def _apply(self, /, **arguments: Any) -> Any:  # type: ignore[override]
        return external_source(**arguments)


class Compose:
    """Operators applied one after another, each to the outputs of the one before."""

    def __init__(self, op_list: Sequence[Callable[..., Any]]) -> None:
        self._operators = list(op_list)

    def __call__(self, *inputs: Any, **arguments: Any) -> Any:
        """Keyword arguments go to the first operator."""
        outputs: Any = inputs
        for operator in self._operators:
            outputs = operator(*inputs, **arguments)
            inputs = tuple(outputs) if isinstance(outputs, list | tuple) else (outputs,)
            arguments = {}
        return outputs


def operator_object_class(op: str) -> type[OperatorObject]:
    return type(op, (OperatorObject,), {"_op": op, "__doc__": documentation(op)})


def python_function(*inputs: Any, **arguments: Any) -> Any:
    count = arguments.get("num_outputs", 1)
    if isinstance(layout := arguments.get("output_layouts"), str) and isinstance(count, int):
        arguments["output_layouts"] = [layout] * count
    outputs = call("python_function", inputs, {**arguments, "preserve": bool(current.pipelines)})
    return None if count == 0 else outputs


python_function.__doc__ = documentation("python_function")


def dl_tensor_python_function(*inputs: Any, **arguments: Any) -> Any:
    """`python_function` for a function that takes and returns lists of DLPack capsules."""
    arguments = {"batch_processing": True} | arguments
    return converting_function(np.ndarray.__dlpack__, inputs, arguments)


def converting_function(
    convert: Callable[[np.ndarray], Any], inputs: tuple[Any, ...], arguments: dict[str, Any]
) -> Any:
    """`python_function`, with each array converted before the function sees it."""
    function = arguments.get("function")

    def if_array(value: Any) -> Any:
        return convert(value) if isinstance(value, np.ndarray) else value

    def converted(*given: Any) -> Any:
        return _nested(from_capsule, function(*_nested(if_array, given)))  # type: ignore[misc]

    wrapped = {"function": converted} if callable(function) else {}
    return python_function(*inputs, **arguments | wrapped)


def object_form(
    name: str, function: Callable[..., Any], after_device: str = "batch_processing"
) -> type[OperatorObject]:
    """The class in the `ops` style for one of these functions, with its positional arguments."""
    positional = ["device", *after_device.split()]

    class FunctionObject(OperatorObject):
        _op, _apply = "python_function", staticmethod(function)
        current_stream = Refused("PythonFunction.current_stream")

        def __init__(
            self, function: Any = None, num_outputs: int = 1, *more: Any, **arguments: Any
        ) -> None:
            named = dict(zip(positional[: len(more)], more, strict=True))
            super().__init__(function=function, num_outputs=num_outputs, **named, **arguments)

    return type(name, (FunctionObject,), {"__doc__": function.__doc__})


def _nested(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = map(functools.partial(_nested, convert), value)
        return list(items) if isinstance(value, list) else tuple(items)
    return convert(value)
