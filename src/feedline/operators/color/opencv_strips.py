"""OpenCV's colour conversions, on the calling thread."""

import cv2
import numpy as np

# OpenCV gives its own threads a share for each 65,536 pixels, and runs a single share in place.
_STRIP_PIXELS = 1 << 16


def convert_color(pixels: np.ndarray, code: int, out: np.ndarray, margin: int = 0) -> np.ndarray:
    """Convert a strip at a time. Each starts on an even row, and sees `margin` rows beyond it."""
    height, width = pixels.shape[:2]
    step = max((_STRIP_PIXELS // width - 2 * margin) // 2 * 2, 2 * margin, 2)
    for top in range(0, height, step):
        first = max(top - margin, 0)
        strip = cv2.cvtColor(pixels[first : top + step + margin], code)
        part = out[top : top + step]
        part[...] = strip[top - first : top - first + step].reshape(part.shape)
    return out
