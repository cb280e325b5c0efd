from typing import Any

import numpy as np

from benchmarks.operators.inputs import Case, Inputs

_SHARPEN = np.float32([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])
_BOX = np.full((5, 5), 1 / 25, np.float32)


def _twist(d: Inputs) -> Any:
    factors = {name: d.numbers(0.6, 1.4) for name in ("brightness", "contrast", "saturation")}
    return d.fn.color_twist(d.images(), hue=d.numbers(-36, 36), **factors)


def _without_peer(case: Case) -> Case:
    case.lacks_peer = True
    return case


CASES: dict[str, Case] = {
    "brightness": lambda d: d.fn.brightness(d.images(), brightness=d.numbers(0.5, 1.5)),
    "brightness, float": lambda d: d.fn.brightness(d.images(np.float32), brightness=1.2),
    "brightness_contrast": lambda d: d.fn.brightness_contrast(
        d.images(), brightness=1.2, contrast=0.7
    ),
    "clahe": lambda d: d.fn.clahe(d.images(), tiles_x=8, tiles_y=8, clip_limit=2.0),
    "color_space_conversion": lambda d: d.fn.color_space_conversion(
        d.images(), image_type=d.types.RGB, output_type=d.types.YCbCr
    ),
    "color_space_conversion, grey": lambda d: d.fn.color_space_conversion(
        d.images(), image_type=d.types.RGB, output_type=d.types.GRAY
    ),
    "color_twist": _twist,
    "contrast": lambda d: d.fn.contrast(d.images(), contrast=d.numbers(0.5, 1.5)),
    "debayer": lambda d: d.fn.debayer(
        d.feed(d.pixels(1024)[..., 1].copy(), "HW"), blue_position=[0, 0]
    ),
    "equalize": lambda d: d.fn.equalize(d.images()),
    "experimental.dilate": _without_peer(lambda d: d.fn.experimental.dilate(d.images())),
    "experimental.erode": _without_peer(lambda d: d.fn.experimental.erode(d.images())),
    "experimental.median_blur": _without_peer(lambda d: d.fn.experimental.median_blur(d.images())),
    "filter": lambda d: d.fn.filter(d.images(), _SHARPEN),
    "filter, 5 x 5": lambda d: d.fn.filter(d.images(), _BOX),
    "gaussian_blur": lambda d: d.fn.gaussian_blur(
        d.images(), sigma=d.numbers(0.1, 2), window_size=23
    ),
    "hsv": lambda d: d.fn.hsv(d.images(), hue=30, saturation=1.2, value=0.9),
    "hue": lambda d: d.fn.hue(d.images(), hue=d.numbers(-30, 30)),
    "jpeg_compression_distortion": lambda d: d.fn.jpeg_compression_distortion(d.images()),
    "laplacian": lambda d: d.fn.laplacian(d.images(), dtype=d.types.FLOAT),
    "lookup_table": lambda d: d.fn.lookup_table(
        d.images(), keys=list(range(256)), values=list(range(255, -1, -1)), dtype=d.types.UINT8
    ),
    "noise.gaussian": lambda d: d.fn.noise.gaussian(d.images(), stddev=10),
    "noise.salt_and_pepper": lambda d: d.fn.noise.salt_and_pepper(d.images()),
    "noise.shot": lambda d: d.fn.noise.shot(d.images()),
    "saturation": lambda d: d.fn.saturation(d.images(), saturation=d.numbers(0.5, 1.5)),
}
