"""What the three schemes share in putting a list of augmentations together."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline._ir.errors import suggest
from feedline.auto_aug import augmentations as known
from feedline.auto_aug.core import Augmentation
from feedline.auto_aug.core._arguments import refusal
from feedline.data_node import DataNode

Shape = DataNode | Sequence[int] | None
Limit = float | Sequence[float] | None
"""One limit, or those of the height and of the width."""


def translations(
    use_shape: bool, pixels: Limit, share: Limit, default_pixels: float, default_share: float = 1.0
) -> list[Augmentation]:
    """The shifts along x and y, limited by a share of the shape if there is one, or in pixels."""
    if use_shape and pixels is not None:
        raise refusal("auto_aug", "'max_translate_abs' can't go with a shape")
    if not use_shape and share is not None:
        raise refusal("auto_aug", "'max_translate_rel' needs a shape")
    if use_shape:
        pair = known.translate_x, known.translate_y
        name, limit = "max_translate_rel", default_share if share is None else share
    else:
        pair = known.translate_x_no_shape, known.translate_y_no_shape
        name, limit = "max_translate_abs", default_pixels if pixels is None else pixels
    if np.shape(limit) not in ((), (2,)):
        raise refusal("auto_aug", f"{name!r} must be one number or two")
    limits = np.broadcast_to(limit, 2).tolist()[::-1]
    return [each.augmentation((0, most)) for each, most in zip(pair, limits, strict=True)]


def non_monotonic() -> list[Augmentation]:
    """The colour augmentations with AutoAugment's ranges, where a higher bin may be weaker."""
    factors = (known.brightness, known.contrast, known.color)
    return [
        *(each.augmentation((0.1, 1.9), False, None) for each in factors),
        known.sharpness.augmentation((0.1, 1.9), False, known.sharpness_kernel_shifted),
        known.posterize,
        known.solarize.augmentation((0, 256)),
    ]


def without(
    caller: str, suite: list[Augmentation], excluded: Iterable[str] | None
) -> list[Augmentation]:
    names, unwanted = [each.name for each in suite], list(excluded or ())
    for name in unwanted:
        if name not in names:
            problem = f"'excluded' has {name!r}, which is not in the suite."
            raise refusal(caller, problem + suggest(str(name), names))
    return [each for each in suite if each.name not in unwanted]


def warp_options(suite: Iterable[Augmentation], **options: Any) -> dict[str, Any]:
    """Those of the options that some augmentation of the suite takes."""
    taken = {name for each in suite for name in each._options}
    return {name: value for name, value in options.items() if name in taken}
