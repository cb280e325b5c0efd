"""Operators as classes: `ops.Resize(size=[224, 224])(images)`."""

from feedline._frontend import namespaces as _functions
from feedline._frontend import namespaces as _namespaces
from feedline._frontend.inventory import cpu_ops as cpu_ops
from feedline._frontend.inventory import gpu_ops as gpu_ops
from feedline._frontend.inventory import mixed_ops as mixed_ops
from feedline._frontend.inventory import register_cpu_op as register_cpu_op
from feedline._frontend.inventory import register_gpu_op as register_gpu_op
from feedline._frontend.namespaces import Compose as Compose
from feedline._frontend.namespaces import ExternalSource as ExternalSource

PythonFunction = _functions.object_form("PythonFunction", _functions.python_function)
DLTensorPythonFunction = _functions.object_form(
    "DLTensorPythonFunction",
    _functions.dl_tensor_python_function,
    "synchronize_stream batch_processing",
)


def Reload() -> None:
    """Offer a class for every operator that is registered."""
    _namespaces.populate(__name__, _namespaces.class_name, _namespaces.operator_object_class)


Reload()
