"""The constants of the audio features, as plain float32 arrays."""

import numpy as np

_SLANEY_KNEE_HZ, _SLANEY_KNEE_MEL = 1000.0, 15.0
_SLANEY_LOG_STEP = np.log(6.4) / 27


def hann_window(length: int) -> np.ndarray:
    """Sampled at the middle of each step, so it is symmetric and its ends are not zero."""
    return (np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2).astype(np.float32)


def mel_matrix(
    filters: int, bins: int, rate: float, low: float, high: float, formula: str, normalize: bool
) -> np.ndarray:
    """A row for each triangular filter, over bins that run from 0 to half the rate."""
    mels = np.linspace(_to_mel(low, formula), _to_mel(high, formula), filters + 2)
    corners = _to_hertz(mels, formula)[:, np.newaxis]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.linspace(0, rate / 2, bins)
    weights = np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)).clip(0)
    return (weights * 2 / (right - left) if normalize else weights).astype(np.float32)


def dct_matrix(rows: int, length: int, kind: int, normalize: bool, lifter: float) -> np.ndarray:
    """The first rows of a cosine transform of type 1 to 4, each with its lifter's gain."""
    row, column = np.ogrid[:rows, :length]
    if kind == 1:
        matrix = np.cos(np.pi * row * column / (length - 1))
        matrix[:, [0, -1]] /= 2
    else:
        matrix = np.cos(np.pi * (row + (kind != 2) / 2) * (column + (kind != 3) / 2) / length)
    if kind == 2 and normalize:
        matrix[0] /= np.sqrt(2)
    if kind == 3:
        matrix[:, 0] /= np.sqrt(2) if normalize else 2
    if normalize:
        matrix *= np.sqrt(2 / length)
    if lifter:
        matrix *= 1 + lifter / 2 * np.sin(np.pi * (row + 1) / lifter)
    return matrix.astype(np.float32)


def _to_mel(hertz: float, formula: str) -> float:
    if formula == "htk":
        return 2595 * np.log10(1 + hertz / 700)
    if hertz < _SLANEY_KNEE_HZ:
        return hertz * _SLANEY_KNEE_MEL / _SLANEY_KNEE_HZ
    return _SLANEY_KNEE_MEL + np.log(hertz / _SLANEY_KNEE_HZ) / _SLANEY_LOG_STEP


def _to_hertz(mels: np.ndarray, formula: str) -> np.ndarray:
    if formula == "htk":
        return 700 * (10 ** (mels / 2595) - 1)
    above = np.exp((mels - _SLANEY_KNEE_MEL) * _SLANEY_LOG_STEP)
    return _SLANEY_KNEE_HZ * np.where(mels < _SLANEY_KNEE_MEL, mels / _SLANEY_KNEE_MEL, above)
