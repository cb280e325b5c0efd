"""The ImageNet training recipe, written as a user would write it."""

from typing import Any

import numpy as np

from feedline import fn, pipeline_def, types

SIDE = 224
_MEAN = [255 * share for share in (0.485, 0.456, 0.406)]
_STD = [255 * share for share in (0.229, 0.224, 0.225)]


@pipeline_def
def training_pipeline(files: list[str]) -> Any:
    encoded, _ = fn.readers.file(files=files, random_shuffle=True, pad_last_batch=True)
    images = fn.decoders.image_random_crop(encoded, random_area=[0.08, 1.0], num_attempts=100)
    images = fn.resize(images, size=[SIDE, SIDE])
    mirror = fn.random.coin_flip()
    return fn.crop_mirror_normalize(images, mirror=mirror, mean=_MEAN, std=_STD, dtype=types.FLOAT)


def denormalize(batch: np.ndarray) -> np.ndarray:
    """The recipe's NCHW floats as NHWC bytes."""
    return (batch.transpose(0, 2, 3, 1) * _STD + _MEAN).round().clip(0, 255).astype(np.uint8)
