"""DALI has a module under `v2` for each kind of transform. Here each of them offers all."""

import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from feedline._dali_alias import missing_names_of
from feedline.experimental.torchvision import v2

_MODULES = """
    centercrop color compose flips gaussian_blur normalize operator pad rand_apply randomcrop
    resize totensor
"""


def offer(transforms: Mapping[str, Any]) -> None:
    for name in _MODULES.split():
        path = f"{v2.__name__}.{name}"
        module = sys.modules[path] = module_from_spec(ModuleSpec(path, None))
        vars(module).update(transforms, __all__=[], __getattr__=missing_names_of(path))
        setattr(v2, name, module)
