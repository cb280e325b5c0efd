"""OpenCV's colour conversions, on the calling thread."""

import cv2
import numpy as np

# OpenCV makes a share of each 65,536 pixels, rounded, and needs no other thread for one share.
_STRIP_PIXELS = 96_000


def convert_color(pixels: np.ndarray, code: int, out: np.ndarray, margin: int = 0) -> np.ndarray:
    """Convert a strip at a time, into a dense array.

    Each strip starts on an even row and sees `margin` rows beyond it. What it writes there is
    wrong, so the rows above it are put back, and those below are left for the next strip.
    """
    height, width = pixels.shape[:2]
    step = max((_STRIP_PIXELS // width - 2 * margin) // 2 * 2, 2 * margin, 2)
    for top in range(0, height, step):
        first, end = max(top - margin, 0), top + step + margin
        finished = out[first:top].copy()
        cv2.cvtColor(pixels[first:end], code, out[first:end])
        out[first:top] = finished
    return out
