"""Every operator by name, and the making of nodes."""

import functools
import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from feedline._ir.errors import ArgumentError, PipelineError, suggest
from feedline._ir.graph import Node, Value
from feedline._ir.tensor_type import TensorType
from feedline._ops.base import Operator, citing, is_sequence
from feedline._ops.opaque import require_given, require_taken
from feedline._ops.schema import REQUIRED, check_hint

_Class = TypeVar("_Class", bound=type[Operator])

_REGISTRATION = re.compile(rb'\n@register\w*\("([\w.]+)"(, public=False)?\)')

_OPERATORS: dict[str, type[Operator]] = {}
_PUBLIC: dict[str, type[Operator]] = {}


def register(name: str, *, public: bool = True) -> Callable[[_Class], _Class]:
    """Add an operator. A public one appears in `fn` and `ops`; others come from passes."""

    def add(kind: _Class) -> _Class:
        if _OPERATORS.setdefault(name, kind) is not kind:
            raise ValueError(f"two operators are called {name!r}")
        if public:
            _PUBLIC[name] = kind
        return kind

    return add


def unregister(name: str) -> None:
    del _OPERATORS[name], _PUBLIC[name]


def public_names() -> list[str]:
    """Those of the public operators, none of which is imported for this."""
    return list(dict.fromkeys([*(x for x, y in _homes().items() if y.is_public), *_PUBLIC]))


def public_operators() -> Mapping[str, type[Operator]]:
    return {name: operator_class(name) for name in public_names()}


def operator_class(name: str) -> type[Operator]:
    if name not in _OPERATORS:
        importlib.import_module(_homes()[re.sub(r"\.(plan|reach|window)$", "", name)].module)
    return _OPERATORS[name]


def import_forms(kind: str) -> list[ModuleType]:
    """Each family's modules for "cuda" or "onnx", which register what they define."""
    return [importlib.import_module(name) for name in _modules(f"{kind}*.py")]


class _Home(NamedTuple):
    module: str
    is_public: bool


@functools.cache
def _homes() -> dict[str, _Home]:
    """Read from the text of the families' modules, so that only those in use are imported."""
    return {
        name.decode(): _Home(module, not private)
        for module, path in _modules("*.py").items()
        for name, private in _REGISTRATION.findall(path.read_bytes())
    }


def _modules(pattern: str) -> dict[str, Path]:
    paths = sorted(Path(__file__).parent.glob(f"*/{pattern}"))
    return {f"{__package__}.{path.parent.name}.{path.stem}": path for path in paths}


def operator_of(node: Node) -> Operator:
    return operator_class(node.op)(node)


def checked(node: Node) -> Node:
    """A user's node with canonical attributes, no hints, and one unknown type for each output."""
    kind = operator_class(node.op)
    try:
        _check_signature(node, kind)
        attributes = {
            name: converted
            for name, value in node.attributes.items()
            if name in kind.schema and (converted := kind.schema[name].convert(value)) is not None
        }
        operator = kind(node.changed(attributes=attributes))
        require_given(operator.node)
        operator.check()
        if found := operator.discover():
            operator = kind(node.changed(attributes={**attributes, **found}))
        return operator.node.changed(types=(TensorType(),) * operator.output_count())
    except ValueError as error:
        raise ArgumentError(node.origin.cite(error)) from None
    except OSError as error:
        raise PipelineError(node.origin.cite(error)) from None


def typed(node: Node) -> Node:
    """The node with the types that follow from its operands."""
    operator = operator_of(node)
    with citing(node):
        require_taken(node, type(operator), [value.type.dtype for value in node.operands])
        for name, value in node.arguments.items():
            shape, layout = value.type.shape, value.type.layout
            if operator.takes_frames and (layout is None or is_sequence(layout)):
                continue
            if not operator.schema[name].is_list and shape.is_static and shape.max_size != 1:
                raise ValueError(f"{name!r} needs one value for each sample, not a {value.type}")
        inferred = operator.infer(*(value.type for value in node.inputs))
    return node.changed(types=(inferred,) if isinstance(inferred, TensorType) else tuple(inferred))


def derive(
    source: Node,
    op: str,
    *inputs: Value,
    device: str | None = None,
    arguments: Mapping[str, Value] | None = None,
    **attributes: Any,
) -> Value:
    """The output of a new node that does part of the work of `source`."""
    given = {name: value for name, value in attributes.items() if value is not None}
    node = Node(op, inputs, given, arguments or {}, (), device or source.device, source.origin)
    return Value(typed(node))


def lowered(node: Node) -> Sequence[Value] | None:
    """The node's outputs as primitives, which keep all that was known of their types."""
    kind = operator_class(node.op)
    if kind.lower is Operator.lower:
        return None
    with citing(node):
        values = kind(node).lower()
    if values is None:
        return None
    return [
        Value(value.node.changed(types=(value.type.merge(known),)))
        for value, known in zip(
            [values] if isinstance(values, Value) else values, node.types, strict=True
        )
    ]


def _check_signature(node: Node, kind: type[Operator]) -> None:
    least, most = kind.arity
    if not least <= len(node.inputs) <= most:
        counts = least if least == most else f"{least} to {most}"
        raise ValueError(f"takes {counts} inputs, not {len(node.inputs)}")
    if node.device not in kind.devices:
        choices = " or ".join(map(repr, kind.devices))
        raise ValueError(f"'device' must be {choices}, not {node.device!r}")
    for name in (*node.attributes, *node.arguments):
        if name not in kind.schema and name not in kind.hints:
            choices = suggest(name, [*kind.schema, *kind.hints, "device", "name", "preserve"])
            raise ValueError(f"there is no argument {name!r}.{choices}")
    for name in node.attributes.keys() - kind.schema.keys():
        check_hint(name, node.attributes[name])
    for name in node.arguments:
        if name in kind.hints or not kind.schema[name].per_sample:
            raise ValueError(f"{name!r} is the same for all samples, so it can't be a node")
    for name, declared in kind.schema.items():
        if declared.default is REQUIRED and name not in {*node.attributes, *node.arguments}:
            raise ValueError(f"the argument {name!r} is required")
