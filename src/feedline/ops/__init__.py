"""Operators as classes: `ops.Resize(size=[224, 224])(images)`."""

from typing import Any as _Any

from feedline.frontend import namespaces as _namespaces
from feedline.frontend import operator_classes as _classes
from feedline.frontend.operator_classes import Compose as Compose
from feedline.frontend.operator_classes import ExternalSource as ExternalSource


def __getattr__(name: str) -> _Any:
    _namespaces.no_such_operator(__name__, name)


_namespaces.populate(
    __name__, lambda name: name.title().replace("_", ""), _classes.operator_object_class
)
