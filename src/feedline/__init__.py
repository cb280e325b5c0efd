"""Feedline reads, decodes and augments training data, with PyTorch's interface and DALI's."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from feedline import _dali_alias as _missing_names
from feedline import fn, ir, math, ops, pipeline, tensors, types
from feedline._dali_alias import install_as_dali
from feedline._data.samplers import BatchByLength
from feedline._frontend.constants import newaxis
from feedline._frontend.settings import OperatorConcurrency, StreamPolicy
from feedline._ir.errors import ArgumentError, PipelineError
from feedline._ir.errors import import_extra as _import_extra
from feedline.pipeline import Pipeline, pipeline_def

if _TYPE_CHECKING:
    from feedline._torch.compiled import compile as compile
    from feedline._torch.loader import DataLoader as DataLoader

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "BatchByLength",
    "OperatorConcurrency",
    "Pipeline",
    "PipelineError",
    "StreamPolicy",
    "fn",
    "install_as_dali",
    "ir",
    "math",
    "newaxis",
    "ops",
    "pipeline",
    "pipeline_def",
    "tensors",
    "tfrecord",
    "types",
]

_ON_DEMAND = (
    "auto_aug",
    "backend",
    "backend_impl",
    "custom",
    "experimental",
    "external_source",
    "internal",
    "pickling",
    "plugin",
    "plugin_manager",
    "reducers",
    "sysconfig",
    "tfrecord",
)
_FOR_PYTORCH = {"DataLoader": "loader", "compile": "compiled"}  # not in `__all__`: they import it


def __getattr__(name: str) -> _Any:
    if name in _FOR_PYTORCH:
        _import_extra("torch", "torch")
        return getattr(_import_module(f"{__name__}._torch.{_FOR_PYTORCH[name]}"), name)
    if name in _ON_DEMAND:
        module = _import_module(f"{__name__}.{name}")
        _missing_names.explain_missing_names()
        return module
    return _missing_names.no_such_name(__name__, name)


_missing_names.explain_missing_names()
