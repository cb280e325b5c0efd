"""Rotation matrices, which act on (x, y) or (x, y, z)."""

import numpy as np

from feedline._operators.base import require


def rotations(degrees: np.ndarray, axes: np.ndarray | None = None) -> np.ndarray:
    """A matrix for each angle: in the plane, or right-handed about each row of `axes`."""
    radians = np.radians(degrees)
    cosine, sine = np.cos(radians), np.sin(radians)
    if axes is None:
        return np.array([cosine, -sine, sine, cosine]).T.reshape(-1, 2, 2)
    if axes.shape[1] != 3:
        raise ValueError(f"'axis' needs 3 values, not {axes.shape[1]}")
    lengths = np.hypot.reduce(axes, axis=1, keepdims=True)
    require((lengths > 0) & (lengths < np.inf), "'axis' must be finite and not zero")
    units = axes / lengths
    along = units[:, :, np.newaxis] * units[:, np.newaxis]
    across = np.cross(np.eye(3), units[:, np.newaxis])
    return along + cosine.reshape(-1, 1, 1) * (np.eye(3) - along) + sine.reshape(-1, 1, 1) * across
