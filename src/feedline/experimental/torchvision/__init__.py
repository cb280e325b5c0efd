"""torchvision's v2 transforms with DALI's signatures. It needs torchvision, and has its results."""

import sys as _sys
from importlib.machinery import ModuleSpec as _ModuleSpec
from importlib.util import module_from_spec as _module_from_spec

from feedline._dali_alias import missing_names_of as _missing_names_of
from feedline.experimental.torchvision import v2
from feedline.experimental.torchvision._shared import InterpolationMode
from feedline.experimental.torchvision._transforms import (
    CenterCrop,
    ColorJitter,
    Compose,
    GaussianBlur,
    Grayscale,
    Normalize,
    Pad,
    PILToTensor,
    RandomApply,
    RandomCrop,
    RandomGrayscale,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    ToPILImage,
    ToPureTensor,
)

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "GaussianBlur",
    "Grayscale",
    "InterpolationMode",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomApply",
    "RandomCrop",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "ToPILImage",
    "ToPureTensor",
    "v2",
]

# DALI has a module under `v2` for each kind of transform. Here each of them offers all.
_MODULES = """
    centercrop color compose flips gaussian_blur normalize operator pad rand_apply randomcrop
    resize totensor
"""
_OFFERED = {name: globals()[name] for name in __all__ if name != "v2"}

for _name in _MODULES.split():
    _path = f"{v2.__name__}.{_name}"
    _module = _sys.modules[_path] = _module_from_spec(_ModuleSpec(_path, None))
    vars(_module).update(_OFFERED, __all__=[], __getattr__=_missing_names_of(_path))
    setattr(v2, _name, _module)
