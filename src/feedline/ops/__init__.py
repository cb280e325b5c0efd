"""Operators as classes: `ops.Resize(size=[224, 224])(images)`."""

from feedline._frontend import calls as _calls
from feedline._frontend import namespaces as _namespaces
from feedline._frontend.namespaces import Compose as Compose
from feedline._frontend.namespaces import ExternalSource as ExternalSource
from feedline._ops import registry as _registry

PythonFunction = _namespaces.object_form("PythonFunction", _namespaces.python_function)
DLTensorPythonFunction = _namespaces.object_form(
    "DLTensorPythonFunction",
    _namespaces.dl_tensor_python_function,
    "synchronize_stream batch_processing",
)

_added: dict[str, set[str]] = {"cpu": set(), "gpu": set(), "mixed": set()}


def _operators_on(device: str) -> set[str]:
    paths = {op: op for op in _registry.public_names()} | _calls.OPERATORS
    here = (path for path, op in paths.items() if device in _registry.operator_class(op).devices)
    return {*map(_namespaces.schema_name, here), *_added[device]}


def cpu_ops() -> set[str]:
    """The operators that take `device="cpu"`, under names such as "readers__File"."""
    return _operators_on("cpu")


def gpu_ops() -> set[str]:
    """Those that take `device="gpu"`."""
    return _operators_on("gpu")


def mixed_ops() -> set[str]:
    """Those that take `device="mixed"`."""
    return _operators_on("mixed")


def register_cpu_op(name: str) -> None:
    """Have `cpu_ops` list this name too. `feedline.custom` makes operators."""
    _added["cpu"].add(name)


def register_gpu_op(name: str) -> None:
    """Have `gpu_ops` list this name too."""
    _added["gpu"].add(name)


def Reload() -> None:
    """Offer a class for every operator that is registered."""
    _namespaces.populate(__name__, _namespaces.class_name, _namespaces.operator_object_class)


Reload()
