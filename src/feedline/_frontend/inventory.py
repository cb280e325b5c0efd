"""Which operators each device has, by DALI's flat names."""

from feedline._frontend.calls import OPERATORS
from feedline._frontend.namespaces import schema_name
from feedline._ops.registry import operator_class, public_names

_added: dict[str, set[str]] = {"cpu": set(), "gpu": set(), "mixed": set()}


def operators_on(device: str) -> set[str]:
    paths = {op: op for op in public_names()} | OPERATORS
    here = (path for path, op in paths.items() if device in operator_class(op).devices)
    return {*map(schema_name, here), *_added[device]}


def cpu_ops() -> set[str]:
    """The operators that take `device="cpu"`, under names such as "readers__File"."""
    return operators_on("cpu")


def gpu_ops() -> set[str]:
    """Those that take `device="gpu"`."""
    return operators_on("gpu")


def mixed_ops() -> set[str]:
    """Those that take `device="mixed"`."""
    return operators_on("mixed")


def register_cpu_op(name: str) -> None:
    """Have `cpu_ops` list this name too. `feedline.custom` makes operators."""
    _added["cpu"].add(name)


def register_gpu_op(name: str) -> None:
    """Have `gpu_ops` list this name too."""
    _added["gpu"].add(name)
