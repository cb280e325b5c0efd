"""The `device` argument that these transforms have beside torchvision's."""

from typing import Any

import torch

from feedline._devices.interface import Mode, mode


def checked_device(device: str) -> str:
    if device not in ("cpu", "gpu"):
        raise ValueError(f"'device' must be 'cpu' or 'gpu', not {device!r}")
    return device


def placed(image: Any, device: str) -> Any:
    """A tensor goes to the GPU if PyTorch has one. A Pillow image stays where it is."""
    moves = checked_device(device) == "gpu" and isinstance(image, torch.Tensor)
    return image.cuda() if moves and mode() is not Mode.OFF and torch.cuda.is_available() else image
