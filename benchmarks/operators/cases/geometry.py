from typing import Any

import numpy as np

from benchmarks.operators.inputs import BATCH_SIZE, Case, Inputs

_AFFINE = [0.9, 0.2, -4, -0.2, 1.1, 6]
_PERSPECTIVE = [0.9, 0.1, 3, -0.1, 1.0, 2, 0.001, -0.001, 1]


def _volumes(d: Inputs) -> Any:
    return d.feed(d.random.random((BATCH_SIZE, 32, 32, 32, 1), np.float32), "DHWC")


def _pairs(d: Inputs, *pairs: tuple[int, int]) -> Any:
    return d.feed(np.array([pairs] * BATCH_SIZE, np.int32))


def _matrices(d: Inputs) -> Any:
    return d.numbers(-1, 1, (2, 3))


def _mosaic(d: Inputs) -> Any:
    return d.fn.multi_paste(
        d.images(),
        in_ids=d.feed(d.random.integers(0, BATCH_SIZE, (BATCH_SIZE, 4), np.int32)),
        shapes=_pairs(d, *[(112, 112)] * 4),
        out_anchors=_pairs(d, (0, 0), (0, 112), (112, 0), (112, 112)),
        output_size=[224, 224],
    )


def _jitter(d: Inputs) -> Any:
    return d.fn.jitter(d.images())


def _remap(d: Inputs) -> Any:
    return d.fn.experimental.remap(d.images(), *(d.numbers(0, 224, (224, 224)) for _ in "xy"))


for _case in (_jitter, _remap):
    vars(_case)["lacks_peer"] = True

CASES: dict[str, Case] = {
    "coord_flip": lambda d: d.fn.coord_flip(d.numbers(0, 1, (100, 2))),
    "coord_transform": lambda d: d.fn.coord_transform(d.numbers(0, 1, (100, 2)), MT=_matrices(d)),
    "coord_transform, colours": lambda d: d.fn.coord_transform(
        d.images(), M=[0.4, 0.7, 0.2, 0.3, 0.7, 0.2, 0.3, 0.5, 0.1], dtype=d.types.UINT8
    ),
    "erase": lambda d: d.fn.erase(d.images(), anchor=d.numbers(0, 100, [2]), shape=[80, 80]),
    "experimental.warp_perspective": lambda d: d.fn.experimental.warp_perspective(
        d.images(), matrix=_PERSPECTIVE
    ),
    "grid_mask": lambda d: d.fn.grid_mask(d.images(), tile=40, angle=d.numbers(0, 1)),
    "jitter": _jitter,
    "multi_paste": _mosaic,
    "paste": lambda d: d.fn.paste(d.images(), ratio=d.numbers(1, 3), fill_value=[124, 116, 104]),
    "per_frame": lambda d: d.fn.per_frame(d.numbers(0, 1, [16])),
    "remap": _remap,
    "resize_crop_mirror": lambda d: d.fn.resize_crop_mirror(
        d.images(side=400), resize_shorter=256, crop=[224, 224], mirror=1
    ),
    "rotate": lambda d: d.fn.rotate(d.images(), angle=d.numbers(-30, 30), fill_value=128),
    "rotate, volume": lambda d: d.fn.rotate(_volumes(d), angle=d.numbers(-30, 30), axis=[1, 2, 3]),
    "sphere": lambda d: d.fn.sphere(d.images()),
    "tensor_resize": lambda d: d.fn.tensor_resize(d.images(side=400), sizes=224, axes=[0, 1]),
    "transforms.combine": lambda d: d.fn.transforms.combine(_matrices(d), _matrices(d)),
    "transforms.crop": lambda d: d.fn.transforms.crop(from_start=d.numbers(0, 0.5, [2])),
    "transforms.rotation": lambda d: d.fn.transforms.rotation(
        angle=d.numbers(-30, 30), center=[112, 112]
    ),
    "transforms.scale": lambda d: d.fn.transforms.scale(scale=d.numbers(0.5, 2, [2])),
    "transforms.shear": lambda d: d.fn.transforms.shear(shear=d.numbers(-0.3, 0.3, [2])),
    "transforms.translation": lambda d: d.fn.transforms.translation(offset=d.numbers(-9, 9, [2])),
    "warp_affine": lambda d: d.fn.warp_affine(d.images(), matrix=_AFFINE, fill_value=128),
    "warp_affine, float": lambda d: d.fn.warp_affine(d.images(np.float32), matrix=_AFFINE),
    "warp_affine, nearest": lambda d: d.fn.warp_affine(
        d.images(), matrix=_AFFINE, interp_type=d.types.INTERP_NN
    ),
    "water": lambda d: d.fn.water(d.images()),
}
