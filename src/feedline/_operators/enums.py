"""Choices that operators take as arguments. The numbers are DALI's."""

import enum


class _Numbered(enum.Enum):
    def __int__(self) -> int:
        return self.value


class ImageType(_Numbered):
    """The colour space of a decoded image."""

    RGB = 0
    BGR = 1
    GRAY = 2
    YCbCr = 3
    ANY_DATA = 4


class Interpolation(_Numbered):
    """The filter that resamples an image."""

    INTERP_NN = 0
    INTERP_LINEAR = 1
    INTERP_CUBIC = 2
    INTERP_LANCZOS3 = 3
    INTERP_TRIANGULAR = 4
    INTERP_GAUSSIAN = 5
