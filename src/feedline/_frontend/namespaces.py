"""Fills `fn` and `ops` from the registry."""

import functools
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from feedline._dali_alias.missing_names import no_such_name
from feedline._frontend.spellings import OPERATORS
from feedline._operators.registry import public_operators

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
}
_styles: dict[str, tuple[Callable[[str], str], Callable[[str], Any]]] = {}


def class_name(name: str) -> str:
    return _IRREGULAR_CLASSES.get(name) or name.title().replace("_", "")


def populate(root: str, spell: Callable[[str], str], make: Callable[[str], Any]) -> None:
    """Put `make(op)` in the module `root`, or a submodule of it, under each name of each op."""
    _styles[root] = spell, make
    made = {op: expose(root, op) for op in public_operators()}
    for path, op in OPERATORS.items():
        setattr(*_place(root, path), made[op])


def expose(root: str, op: str) -> Any:
    module, name = _place(root, op)
    made = _styles[root][1](op)
    made.__module__, made.__name__, made.__qualname__ = module.__name__, name, name
    setattr(module, name, made)
    return made


def _place(root: str, path: str) -> tuple[ModuleType, str]:
    *packages, name = path.split(".")
    return functools.reduce(_submodule, packages, sys.modules[root]), _styles[root][0](name)


no_such_operator = functools.partial(no_such_name, kind="operator")


def _submodule(parent: ModuleType, name: str) -> ModuleType:
    path = f"{parent.__name__}.{name}"
    if path not in sys.modules:
        module = sys.modules[path] = module_from_spec(ModuleSpec(path, None, is_package=True))
        vars(module)["__getattr__"] = functools.partial(no_such_operator, path)
        setattr(parent, name, module)
    return sys.modules[path]
