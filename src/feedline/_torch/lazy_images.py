"""JPEG images that are checked when Pillow would decode them, and decoded when pixels are used.

A compiled transform takes such an image's bytes, and decodes only the region that it needs.
"""

import abc
import contextlib
import functools
from typing import IO, Any

from PIL import Image, JpegImagePlugin
from PIL.JpegImagePlugin import JpegImageFile

from feedline._recipes import recipe
from feedline._recipes.painter import NO_STORES, Jpeg, Recipe, Stores, as_image, paint
from feedline._recipes.recipe import Edit, Result

_WHOLE, _CORNER = Recipe([], Result()), Recipe([Edit(recipe.CROP, [0, 0, 1, 1])], Result())

stores = NO_STORES
"""Those of the loader whose worker this process is."""


def enable(own: Stores) -> None:
    """This changes what `Image.open` gives, so it is for a loader's worker processes alone."""
    global stores
    stores = own
    factory, accepts = Image.OPEN["JPEG"]
    if factory is JpegImagePlugin.jpeg_factory:
        Image.register_open("JPEG", _open, accepts)


def _open(file: IO[bytes], name: Any = None) -> Any:
    image = JpegImagePlugin.jpeg_factory(file, name)
    if type(image) is JpegImageFile:
        image.__class__ = _LazyFile
    return image


def _blank(kind: type) -> Any:
    return object.__new__(kind)


class _LateAccess:
    """Stands for what `load` returns."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image

    @functools.cached_property
    def _access(self) -> Any:
        return self._image.im.pixel_access(self._image.readonly)

    def __getitem__(self, place: Any) -> Any:
        return self._access[place]

    def __setitem__(self, place: Any, color: Any) -> None:
        self._access[place] = color


class _Likeness(abc.ABCMeta):
    """A table by type, as torchvision's `fill` is, finds Pillow's class for ours."""

    _plain: type
    # Those of `ABCMeta` keep their answers by type.
    __instancecheck__, __subclasscheck__ = type.__instancecheck__, type.__subclasscheck__

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls._plain

    def __hash__(cls) -> int:
        return hash(cls._plain)


class LazyImage(Image.Image, metaclass=_Likeness):
    file: Jpeg | None = None
    """Until the pixels are made. It has been checked."""
    _plain: type = Image.Image

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So it compares, copies and pickles as Pillow's own does."""
        return self._plain

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (self._plain,), self.__getstate__()

    @property
    def im(self) -> Any:
        if self.file is not None and self._im is None:
            pixels = paint(self.file, _WHOLE)
            assert pixels is not None
            self.im = as_image(pixels, len(self.mode)).im
        return Image.Image.im.fget(self)  # type: ignore[attr-defined]

    @im.setter
    def im(self, core: Any) -> None:
        self._im, self.file = core, None

    @property
    def is_pending(self) -> bool:
        return self.file is not None and self._im is None

    def load(self) -> Any:
        return _LateAccess(self) if self.is_pending else super().load()

    def convert(self, mode: str | None = None, *more: Any, **named: Any) -> Image.Image:
        self.load()
        if self.is_pending and not (more or named) and mode in (None, self.mode, "RGB"):
            return self._alike(mode or self.mode)
        return super().convert(mode, *more, **named)

    def copy(self) -> Image.Image:
        self.load()
        return self._alike(self.mode) if self.is_pending else super().copy()

    def _alike(self, mode: str) -> "LazyImage":
        image = LazyImage()
        image.file, image._mode, image._size, image.info = (
            self.file,
            mode,
            self.size,
            self.info.copy(),
        )
        return image


class _LazyFile(LazyImage, JpegImageFile):
    _plain = JpegImageFile

    def load(self) -> Any:
        if self.tile and self.fp and self.mode in ("RGB", "L") and not self.decoderconfig:
            self.fp.seek(0)
            file = Jpeg(self.fp.read(), self.height, self.width, stores)
            if _is_sound(file):
                if self._exclusive_fp:
                    self.fp.close()
                self.file, self.tile, self.fp, self.readonly = file, [], None, 0
        return super().load()


def _is_sound(file: Jpeg) -> bool:
    """Anything irregular is for Pillow to judge, under its own settings."""
    return paint(file, _CORNER) is not None


def opened(file: IO[bytes]) -> Image.Image:
    """As RGB, and lazily in any process. Nothing but Feedline's own code gets the result."""
    with contextlib.closing(Image.open(file)) as image:
        if type(image) is JpegImageFile:
            image.__class__ = _LazyFile
        return image.convert("RGB")
