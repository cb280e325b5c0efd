"""Mountain lakes painted from noise, so that the demo needs no dataset."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageColor

# An average ImageNet photograph has about this size and quality.
_HEIGHT, _WIDTH = 375, 500
_JPEG_QUALITY = 95
_RIDGES = 4


class _Palette(NamedTuple):
    zenith: np.ndarray
    horizon: np.ndarray
    light: np.ndarray
    land: np.ndarray


_PALETTES = [
    _Palette(*(np.array(ImageColor.getrgb(name), np.float32) for name in names.split()))
    for names in (
        "#2a6fc9 #cfe6f5 #ffffff #24502a",  # noon
        "#35407f #ff9d5c #ffe2a8 #261a2e",  # sunset
        "#5f86c2 #fbd0c4 #fff3dc #27394a",  # dawn
        "#3f86b8 #f5e2b5 #fffaf0 #84431a",  # autumn
        "#0b1638 #4f74a8 #dfe8ff #070d1a",  # moonlight
        "#1f8fa8 #e2f3dc #ffffff #3d6420",  # spring
    )
]


def write_landscape(path: Path, seed: int) -> None:
    random = np.random.default_rng(seed)
    palette = _PALETTES[seed % len(_PALETTES)]
    shore = int(_HEIGHT * random.uniform(0.6, 0.8))
    scene = _with_mountains(_sky(shore, palette, random), palette, random)
    picture = np.concatenate([scene, _lake(scene, random)])
    picture += 2 * random.standard_normal((_HEIGHT, _WIDTH, 1), np.float32)  # film grain
    Image.fromarray(picture.clip(0, 255).astype(np.uint8)).save(path, quality=_JPEG_QUALITY)


def _sky(height: int, palette: _Palette, random: np.random.Generator) -> np.ndarray:
    y, x = np.indices((height, _WIDTH), np.float32)
    sky = _blend(palette.zenith, palette.horizon, 1.5 * y / height)
    to_sun = np.hypot(x - random.uniform(0, _WIDTH), y - random.uniform(0.15, 0.4) * height)
    sun = 0.8 * np.exp(-to_sun / 55) + (7 - to_sun / 2).clip(0, 1)
    clouds = 0.8 * (0.8 * _noise(height, 30, 110, random) - random.uniform(0, 0.4)).clip(0, 1)
    return _blend(sky, palette.light, sun + clouds)


def _with_mountains(
    scene: np.ndarray, palette: _Palette, random: np.random.Generator
) -> np.ndarray:
    height = len(scene)
    y = np.arange(height, dtype=np.float32)[:, np.newaxis]
    haze = (palette.horizon + palette.zenith) / 2
    relief = np.gradient(_noise(height, 45, 30, random, roughness=0.62), axis=1)
    for number in range(_RIDGES):
        nearness = number / (_RIDGES - 1)
        outline = _noise(1, 1, 130, random) * (0.11 - 0.06 * nearness)
        below_crest = y - height * (0.45 + 0.4 * nearness + outline)
        color = haze + (palette.land - haze) * (0.3 + 0.7 * nearness)
        shading = 1 + np.roll(relief, 97 * number, 1) * (0.3 + 1.2 * nearness)
        mist = below_crest / height * (1.6 - 1.4 * nearness)
        slope = _blend(color * shading[..., np.newaxis], palette.horizon, mist)
        scene = _blend(scene, slope, below_crest)
    return scene


def _lake(scene: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The scene mirrored in rippling water."""
    depth = _HEIGHT - len(scene)
    y, x = np.indices((depth, _WIDTH), np.float32)
    ripples = _noise(depth, 2, 40, random) * (0.3 + y / depth)
    places = x + 5 * ripples, len(scene) - 1 - 1.5 * y + 3 * ripples
    return 0.85 * cv2.remap(scene, *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _noise(
    height: int, tall: int, wide: int, random: np.random.Generator, roughness: float = 0.5
) -> np.ndarray:
    """Fractal noise whose largest features measure `tall` by `wide` pixels."""
    total = np.zeros((height, _WIDTH), np.float32)
    for octave in range(wide.bit_length() - 1):
        cells = min(height, 2 + (height << octave) // tall), 2 + (_WIDTH << octave) // wide
        grid = random.standard_normal(cells, np.float32) * roughness**octave
        total += cv2.resize(grid, (_WIDTH, height), interpolation=cv2.INTER_CUBIC)
    return total


def _blend(under: np.ndarray, over: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    return under + (over - under) * opacity.clip(0, 1)[..., np.newaxis]
