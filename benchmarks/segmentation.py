"""Segmentation with a rotation on one thread, beside albumentations, in milliseconds a sample.

Each photograph gets a paletted mask. Both are resized to a shorter side of 256 to 1,024, turned by
up to 10 degrees, cropped or padded to 512 and mirrored, and the image is normalized.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.datasets import find_photographs
from feedline import fn, pipeline_def, types

_SIDES, _DEGREES, _CROP, _IGNORED, _BATCH_SIZE = (256, 1024), 10, 512, 255, 8


def _write_mask(photograph: Path, path: Path) -> str:
    with Image.open(photograph) as image:
        coarse = image.convert("RGB").resize((24, 18)).resize(image.size, Image.Resampling.BICUBIC)
    coarse.quantize(21).save(path)
    return str(path)


def _with_feedline(images: list[str], masks: list[str]) -> Callable[[], None]:
    @pipeline_def(batch_size=_BATCH_SIZE, num_threads=1, seed=1, exec_pipelined=False)
    def recipe() -> list[object]:
        side, angle = (
            fn.random.uniform(range=_SIDES),
            fn.random.uniform(range=[-_DEGREES, _DEGREES]),
        )
        window = {
            "crop": [_CROP, _CROP],
            "crop_pos_x": fn.random.uniform(range=[0, 1]),
            "crop_pos_y": fn.random.uniform(range=[0, 1]),
            "mirror": fn.random.coin_flip(),
            "out_of_bounds_policy": "pad",
        }
        image = fn.decoders.image(fn.readers.file(files=images)[0])
        mask = fn.decoders.image(fn.readers.file(files=masks)[0], palette_indices=True)
        image, mask = (
            fn.rotate(fn.resize(x, resize_shorter=side), angle=angle, keep_size=True, fill_value=y)
            for x, y in [(image, 0), (mask, _IGNORED)]
        )
        return [
            fn.crop_mirror_normalize(image, mean=128, std=64, **window),
            fn.crop_mirror_normalize(mask, dtype=types.UINT8, fill_values=_IGNORED, **window),
        ]

    def epoch() -> None:
        for _ in range(len(images) // _BATCH_SIZE):
            pipeline.run()

    pipeline = recipe()
    return epoch


def _with_albumentations(images: list[str], masks: list[str]) -> Callable[[], None]:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as steps

    cv2.setNumThreads(0)
    fill = {"fill": 0, "fill_mask": _IGNORED}
    transform = steps.Compose(
        [
            steps.SmallestMaxSize(list(range(*_SIDES))),
            steps.Rotate(_DEGREES, p=1, **fill),
            steps.RandomCrop(_CROP, _CROP, pad_if_needed=True, **fill),
            steps.HorizontalFlip(),
            steps.Normalize(),
        ]
    )

    def epoch() -> None:
        for image, mask in zip(images, masks, strict=True):
            with Image.open(mask) as indices:
                made = transform(
                    image=cv2.imread(image, cv2.IMREAD_COLOR_RGB), mask=np.array(indices)
                )
            np.ascontiguousarray(made["image"].transpose(2, 0, 1))

    return epoch


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.segmentation", description=__doc__)
    parser.add_argument("folder", type=Path, help="JPEG photographs at any depth")
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    photographs = find_photographs(given.folder)
    photographs = photographs[: len(photographs) // _BATCH_SIZE * _BATCH_SIZE]
    with tempfile.TemporaryDirectory() as scratch:
        masks = [_write_mask(x, Path(scratch, f"{n}.png")) for n, x in enumerate(photographs)]
        images = list(map(str, photographs))
        epochs = [make(images, masks) for make in (_with_feedline, _with_albumentations)]
        rounds = [[_seconds(epoch) for epoch in epochs] for _ in range(given.rounds)]
    ours, theirs = (1000 * statistics.median(x) / len(images) for x in zip(*rounds, strict=True))
    ratio = statistics.median(b / a for a, b in rounds)
    print(f"Feedline {ours:.2f} ms, albumentations {theirs:.2f} ms: {ratio:.2f} times as fast")


def _seconds(epoch: Callable[[], None]) -> float:
    began = time.process_time()
    epoch()
    return time.process_time() - began


if __name__ == "__main__":
    main()
