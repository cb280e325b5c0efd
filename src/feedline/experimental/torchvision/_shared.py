"""What the transforms and the functions share: torchvision, its filters and the `device`."""

import enum
from typing import Any

import torch

from feedline._devices.interface import Mode, mode
from feedline._native.deferred import deferred

# DALI's module imports without torchvision, so this one needs it only when it is used.
v2 = deferred("torchvision.transforms.v2")


class InterpolationMode(enum.Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


def their_filter(given: Any) -> Any:
    """torchvision's own members and Pillow's numbers pass as they are."""
    return v2.InterpolationMode(given.value) if isinstance(given, InterpolationMode) else given


def checked_device(device: str) -> str:
    if device not in ("cpu", "gpu"):
        raise ValueError(f"'device' must be 'cpu' or 'gpu', not {device!r}")
    return device


def placed(image: Any, device: str) -> Any:
    """A tensor goes to the GPU if PyTorch has one. A Pillow image stays where it is."""
    moves = checked_device(device) == "gpu" and isinstance(image, torch.Tensor)
    return image.cuda() if moves and mode() is not Mode.OFF and torch.cuda.is_available() else image
