"""How near Feedline's pixels come to those of torchvision's transforms on Pillow images.

    python -m benchmarks.torchvision_pixels PHOTOS --torchvision OTHER_ENVIRONMENT/bin/python

The other interpreter needs no Feedline. It runs this file too, and sends its arrays down a pipe.
Random transforms are compared at fixed parameters.
"""

import argparse
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_SHEAR, _SHIFT, _ANGLE = 0.09, 30, 9.0  # near RandAugment's, at its default magnitude


def _theirs() -> dict[str, Callable[[Image.Image], Any]]:
    from torchvision.transforms import InterpolationMode as Mode
    from torchvision.transforms.v2 import functional as f

    def validation(image: Image.Image) -> Image.Image:
        return f.center_crop(f.resize(image, [256]), [224])

    def resized_window(image: Image.Image) -> Image.Image:
        width, height = image.size
        return f.resized_crop(image, height // 4, width // 4, height // 2, width // 2, [224, 224])

    def squared(mode: Mode) -> Callable[[Image.Image], Image.Image]:
        return lambda image: f.resize(image, [224, 224], mode)

    return {
        "decode": lambda image: image,
        "validation, plain": validation,
        "validation, same geometry": validation,
        "bilinear": squared(Mode.BILINEAR),
        "bicubic": squared(Mode.BICUBIC),
        "lanczos": squared(Mode.LANCZOS),
        "nearest": squared(Mode.NEAREST),
        "resized window": resized_window,
        "flip": f.horizontal_flip,
        "grey": f.rgb_to_grayscale,
        "brightness 1.4": lambda image: f.adjust_brightness(image, 1.4),
        "contrast 1.4, about mid grey": lambda image: f.adjust_contrast(image, 1.4),
        "contrast 1.4, about the mean": lambda image: f.adjust_contrast(image, 1.4),
        "saturation 1.4": lambda image: f.adjust_saturation(image, 1.4),
        "hue 0.1, or 36 degrees": lambda image: f.adjust_hue(image, 0.1),
        "blur 23, 1.5": lambda image: f.gaussian_blur(image, [23, 23], [1.5, 1.5]),
        "erase": lambda image: f.to_pil_image(
            f.erase(f.pil_to_tensor(image), 10, 20, 30, 40, f.pil_to_tensor(image).new_zeros(1))
        ),
        "rotate": lambda image: f.rotate(image, _ANGLE, Mode.NEAREST, fill=0),
        "shear": lambda image: f.affine(
            image, 0, [0, 0], 1, [np.degrees(np.arctan(_SHEAR)), 0], center=[0, 0], fill=0
        ),
        "translate": lambda image: f.affine(image, 0, [_SHIFT, 0], 1, [0, 0], fill=0),
        "sharpness 1.27": lambda image: f.adjust_sharpness(image, 1.27),
        "posterize 4": lambda image: f.posterize(image, 4),
        "solarize 128": lambda image: f.solarize(image, 128),
        "autocontrast": f.autocontrast,
        "equalize": f.equalize,
    }


def _ours() -> dict[str, Callable[[Any, Any], Any]]:
    """Functions of the decoded images and of their heights and widths."""
    from feedline import fn, math, types
    from feedline.auto_aug import augmentations as known

    def same_geometry(images: Any, sides: Any) -> Any:
        sides = sides * 256 // math.min(sides[0], sides[1])
        images = fn.resize(images, size=sides)
        spare = sides - 224
        corner = (spare + spare // 2 % 2) // 2
        return fn.slice(images, start=corner, shape=[224, 224], axes=[0, 1])

    def resized_window(images: Any, sides: Any) -> Any:
        window = fn.slice(images, start=sides // 4, shape=sides // 2, axes=[0, 1])
        return fn.resize(window, size=[224, 224])

    def squared(interp_type: Any) -> Callable[[Any, Any], Any]:
        return lambda x, _: fn.resize(x, size=[224, 224], interp_type=interp_type)

    def at(augmentation: Any, magnitude: float, **others: Any) -> Callable[[Any, Any], Any]:
        fixed = augmentation.augmentation((magnitude, magnitude), randomly_negate=False)
        return lambda x, _: fixed(x, magnitude_bin=0, num_magnitude_bins=1, **others)

    warping = {"fill_value": 0, "interp_type": types.INTERP_NN}
    return {
        "decode": lambda x, _: x,
        "validation, plain": lambda x, _: fn.crop(
            fn.resize(x, resize_shorter=256), crop=[224, 224]
        ),
        "validation, same geometry": same_geometry,
        "bilinear": squared(types.INTERP_LINEAR),
        "bicubic": squared(types.INTERP_CUBIC),
        "lanczos": squared(types.INTERP_LANCZOS3),
        "nearest": squared(types.INTERP_NN),
        "resized window": resized_window,
        "flip": lambda x, _: fn.flip(x),
        "grey": lambda x, _: fn.color_space_conversion(
            x, image_type=types.RGB, output_type=types.GRAY
        ),
        "brightness 1.4": lambda x, _: fn.brightness(x, brightness=1.4),
        "contrast 1.4, about mid grey": lambda x, _: fn.contrast(x, contrast=1.4),
        "contrast 1.4, about the mean": lambda x, _: fn.contrast(
            x, contrast=1.4, contrast_center=fn.reductions.mean(fn.saturation(x, saturation=0))
        ),
        "saturation 1.4": lambda x, _: fn.saturation(x, saturation=1.4),
        "hue 0.1, or 36 degrees": lambda x, _: fn.hue(x, hue=36),
        "blur 23, 1.5": lambda x, _: fn.gaussian_blur(x, window_size=23, sigma=1.5),
        "erase": lambda x, _: fn.erase(x, anchor=[10, 20], shape=[30, 40]),
        "rotate": at(known.rotate, _ANGLE, **warping),
        "shear": at(known.shear_x, -_SHEAR, **warping),
        "translate": at(known.translate_x_no_shape, _SHIFT, **warping),
        "sharpness 1.27": at(known.sharpness, 0.27),
        "posterize 4": at(known.posterize, 4),
        "solarize 128": at(known.solarize, 128),
        "autocontrast": lambda x, _: known.auto_contrast(x),
        "equalize": lambda x, _: known.equalize(x),
    }


def _send_theirs(paths: list[Path], names: list[str]) -> None:
    from torchvision.datasets.folder import pil_loader

    transforms = _theirs()
    images = [pil_loader(path) for path in paths]
    for name in names:
        for image in images:
            pickle.dump(np.atleast_3d(transforms[name](image)), sys.stdout.buffer)


def _run_ours(paths: list[Path], transform: Callable[[Any, Any], Any]) -> Iterator[np.ndarray]:
    from feedline import Pipeline, fn

    with Pipeline(batch_size=1) as pipeline:
        files, _ = fn.readers.file(files=list(map(str, paths)))
        sides = fn.peek_image_shape(files, adjust_orientation=False)[:2]
        pipeline.set_outputs(transform(fn.decoders.image(files, adjust_orientation=False), sides))
    with pipeline:
        for _ in paths:
            yield pipeline.run()[0].at(0)


def _summary(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> list[str]:
    """Of the differences between all values, in levels of 255."""
    counts = np.zeros(256, np.int64)
    for ours, theirs in pairs:
        counts += np.bincount(np.abs(ours.astype(np.int16) - theirs).ravel(), minlength=256)
    shares = counts / counts.sum()
    mean, largest = shares @ np.arange(256), np.flatnonzero(counts)[-1]
    return [f"{mean:.2f}", f"{shares[:2].sum():.2%}", str(largest)]


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.torchvision_pixels", description=__doc__.splitlines()[0]
    )
    parser.add_argument("folder", type=Path, help="JPEG photographs at any depth")
    parser.add_argument("cases", nargs="*", default=[], help="the rows to measure (default: all)")
    parser.add_argument("--torchvision", metavar="PYTHON", default=sys.executable)
    parser.add_argument("--send", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_intermixed_args()
    folder = given.folder.absolute()
    if not (paths := sorted(x for x in folder.rglob("*") if x.suffix.lower() in (".jpg", ".jpeg"))):
        parser.error(f"no JPEG files in {given.folder}")
    if given.send:
        return _send_theirs(paths, given.cases)

    transforms = _ours()
    names = given.cases or list(transforms)
    if unknown := set(names) - set(transforms):
        parser.error(f"no case is named {unknown.pop()!r}; the cases are {list(transforms)}")
    command = [given.torchvision, "-m", "benchmarks.torchvision_pixels", folder, "--send", *names]
    print(f"{len(paths)} photographs. Differences are in levels of 255.\n")
    print("| Case | Mean | Within 1 | Largest |\n| --- | ---: | ---: | ---: |")
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as other:
        for name in names:
            pairs = ((x, pickle.load(other.stdout)) for x in _run_ours(paths, transforms[name]))
            print(f"| {name} | {' | '.join(_summary(pairs))} |", flush=True)


if __name__ == "__main__":
    main()
