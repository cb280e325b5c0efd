"""torchvision's transforms under DALI's signatures, so that `compile` can translate them."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from feedline._frontend.settings import Settings
from feedline.experimental.torchvision._shared import (
    InterpolationMode,
    checked_device,
    placed,
    their_filter,
    v2,
)
from feedline.experimental.torchvision.v2.functional import normalize


class _Transform:
    def __init__(self, transform: Any, device: str) -> None:
        self._transform, self.device = transform, checked_device(device)

    def __call__(self, data_input: Any) -> Any:
        return self._transform(placed(data_input, self.device))


def _plain(op_list: Sequence[Any]) -> list[Any]:
    return [x._transform if isinstance(x, _Transform) else x for x in op_list]


def _device_of(op_list: Sequence[Any]) -> str:
    return "gpu" if any(getattr(x, "device", None) == "gpu" for x in op_list) else "cpu"


class _Seeded:
    """Draws from a generator of its own, and leaves PyTorch's as it was."""

    def __init__(self, transform: Any, seed: int) -> None:
        self._transform, self._state = transform, torch.Generator().manual_seed(seed).get_state()

    def __call__(self, image: Any) -> Any:
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._state)
            result = self._transform(image)
            self._state = torch.get_rng_state()
        return result


def _each_image(transform: Any, images: Any) -> Any:
    """The images of a batch get draws of their own, where torchvision gives them one."""
    if isinstance(images, torch.Tensor) and images.ndim > 3:
        return torch.stack([_each_image(transform, each) for each in images])
    return transform(images)


class Compose(_Transform):
    """Transforms in turn, on a Pillow image or a tensor of `[..., C, H, W]`.

    `seed` fixes the draws. `batch_size` and `num_threads` are tuning hints.
    """

    def __init__(
        self,
        op_list: Sequence[Any],
        batch_size: int = 16,
        num_threads: int = 1,
        **dali_pipeline_kwargs: Any,
    ) -> None:
        from feedline._torch.compiled import Compiled

        seed = Settings.of(dali_pipeline_kwargs).seed
        transform: Any = functools.partial(_each_image, Compiled(v2.Compose(_plain(op_list))))
        super().__init__(
            transform if seed is None else _Seeded(transform, seed), _device_of(op_list)
        )


class RandomApply(_Transform):
    def __init__(self, op_list: Sequence[Any], p: float = 0.5, device: str = "cpu") -> None:
        super().__init__(v2.RandomApply(_plain(op_list), p), device)


class CenterCrop(_Transform):
    def __init__(self, size: Any, device: str = "cpu") -> None:
        super().__init__(v2.CenterCrop(size), device)


class ColorJitter(_Transform):
    def __init__(
        self,
        brightness: Any = 0.0,
        contrast: Any = 0.0,
        saturation: Any = 0.0,
        hue: Any = 0.0,
        device: str = "cpu",
    ) -> None:
        super().__init__(v2.ColorJitter(brightness, contrast, saturation, hue), device)


class GaussianBlur(_Transform):
    def __init__(
        self, kernel_size: Any, sigma: Any = (0.1, 2.0), device: str = "cpu", seed: int = -1
    ) -> None:
        blur = v2.GaussianBlur(kernel_size, sigma)
        super().__init__(blur if seed < 0 else _Seeded(blur, seed), device)


class Grayscale(_Transform):
    def __init__(self, num_output_channels: int = 1, device: str = "cpu") -> None:
        super().__init__(v2.Grayscale(num_output_channels), device)


class Normalize(_Transform):
    def __init__(self, mean: Any, std: Any, inplace: bool = False, device: str = "cpu") -> None:
        super().__init__(functools.partial(normalize, mean=mean, std=std, inplace=inplace), device)


class Pad(_Transform):
    def __init__(
        self, padding: Any, fill: Any = 0, padding_mode: str = "constant", device: str = "cpu"
    ) -> None:
        super().__init__(v2.Pad(padding, fill, padding_mode), device)


class PILToTensor(_Transform):
    def __init__(self, device: str = "cpu") -> None:
        super().__init__(v2.PILToTensor(), device)


class RandomCrop(_Transform):
    def __init__(
        self,
        size: Any,
        padding: Any = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
        device: str = "cpu",
    ) -> None:
        super().__init__(v2.RandomCrop(size, padding, pad_if_needed, fill, padding_mode), device)


class RandomGrayscale(_Transform):
    def __init__(self, p: float = 0.1, device: str = "cpu") -> None:
        super().__init__(v2.RandomGrayscale(p), device)


class RandomHorizontalFlip(_Transform):
    def __init__(self, p: float = 0.5, device: str = "cpu") -> None:
        super().__init__(v2.RandomHorizontalFlip(p), device)


class RandomVerticalFlip(_Transform):
    def __init__(self, p: float = 0.5, device: str = "cpu") -> None:
        super().__init__(v2.RandomVerticalFlip(p), device)


class RandomResizedCrop(_Transform):
    def __init__(
        self,
        size: Any,
        scale: Any = (0.08, 1.0),
        ratio: Any = (3 / 4, 4 / 3),
        interpolation: Any = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
        device: str = "cpu",
    ) -> None:
        super().__init__(
            v2.RandomResizedCrop(size, scale, ratio, their_filter(interpolation), antialias), device
        )


class Resize(_Transform):
    def __init__(
        self,
        size: Any,
        interpolation: Any = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
        device: str = "cpu",
    ) -> None:
        super().__init__(v2.Resize(size, their_filter(interpolation), max_size, antialias), device)


class ToPILImage(_Transform):
    def __init__(self, device: str = "cpu") -> None:
        super().__init__(v2.ToPILImage(), device)


class ToPureTensor(_Transform):
    """Unlike torchvision's, it also makes a tensor of a Pillow image."""

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(v2.Compose([v2.PILToTensor(), v2.ToPureTensor()]), device)
