"""Fills `fn` and `ops` from the registry."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from feedline._frontend.spellings import OPERATORS
from feedline._ir.errors import suggest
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


def no_such_operator(module: str, name: str) -> NoReturn:
    known = [each for each in vars(sys.modules[module]) if not each.startswith("_")]
    raise AttributeError(f"{module} has no operator {name!r}.{suggest(name, known)}")


def _submodule(parent: ModuleType, name: str) -> ModuleType:
    path = f"{parent.__name__}.{name}"
    if path not in sys.modules:
        module = sys.modules[path] = ModuleType(path)
        vars(module).update(__getattr__=lambda name: no_such_operator(path, name), __path__=[])
        setattr(parent, name, module)
    return sys.modules[path]
