"""Operators as classes: `ops.Resize(size=[224, 224])(images)`."""

from typing import Any as _Any

from feedline._frontend import namespaces as _namespaces
from feedline._frontend import operator_classes as _classes
from feedline._frontend import user_functions as _functions
from feedline._frontend.operator_classes import Compose as Compose
from feedline._frontend.operator_classes import ExternalSource as ExternalSource

PythonFunction = _functions.object_form("PythonFunction", _functions.python_function)
DLTensorPythonFunction = _functions.object_form(
    "DLTensorPythonFunction", _functions.dl_tensor_python_function
)


def __getattr__(name: str) -> _Any:
    _namespaces.no_such_operator(__name__, name)


_namespaces.populate(__name__, _namespaces.class_name, _classes.operator_object_class)
