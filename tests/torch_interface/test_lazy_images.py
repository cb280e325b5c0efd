"""Whatever code does with a lazily opened image, it gets Pillow's result."""

import copy
import io
import pickle

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFile, ImageOps
from torch_images import assert_same, picture, small, v2

import feedline
from feedline._recipes.painter import NO_STORES
from feedline._storage.records import Store
from feedline._torch import lazy_images


def saved(image, **options):
    image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def changed(change):
    def use(image):
        other = image.copy()
        change(image)
        return image, other, feedline.compile(small())(image)

    return use


def closed(image):
    kept = image.convert("RGB")
    image.close()
    with pytest.raises(ValueError, match="closed"):
        image.tobytes()
    return kept


USES = [
    lambda x: np.asarray(x).tolist(),
    lambda x: (x.size, x.mode, x.info, x.load()[3, 4], x.getpixel((9, 9)), x.histogram()),
    lambda x: (
        x.convert("L"),
        x.convert("RGBA"),
        x.convert("RGB"),
        x.split(),
        x.crop((1, 2, 9, 8)),
    ),
    lambda x: (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), saved(x), x.getexif().get(274)),
    lambda x: (ImageOps.exif_transpose(x), Image.blend(x, x.rotate(9), 0.5)),
    changed(lambda x: x.paste("red", (0, 0, 30, 30))),
    changed(lambda x: x.putpixel((0, 0), 9)),
    changed(lambda x: x.load().__setitem__((1, 1), 200)),
    changed(lambda x: x.thumbnail((20, 20))),
    changed(lambda x: x.putalpha(9)),
    changed(lambda x: ImageDraw.Draw(x).line([0, 0, 50, 50], "white")),
    changed(lambda x: ImageOps.exif_transpose(x, in_place=True)),
    lambda x: (x.draft("L", (20, 20)), x.convert("RGB")),
    closed,
    v2.Pad(2, fill={Image.Image: 200, "others": 9}),
]


@pytest.fixture
def lazily(monkeypatch):
    def enable():
        monkeypatch.setitem(Image.OPEN, "JPEG", Image.OPEN["JPEG"])
        monkeypatch.setattr(lazy_images, "stores", lazy_images.stores)
        lazy_images.enable(NO_STORES._replace(entropy_index=(index := Store(1 << 20))))
        return index

    return enable


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("converts", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_any_use_gives_pillows_result(lazily, use, converts, mode):
    (turned := Image.Exif())[274] = 6
    content = saved(picture(mode=mode), exif=turned)

    def result():
        image = Image.open(io.BytesIO(content))
        return use(image.convert("RGB") if converts else image)

    wanted = result()
    lazily()
    assert_same(result(), wanted)


def test_a_transform_makes_no_whole_image(lazily):
    index = lazily()
    image = Image.open(io.BytesIO(saved(picture()))).convert("RGB")
    feedline.compile(small())(image)
    assert image.is_pending and index.counts().records == 1


@pytest.mark.parametrize("tolerates", [False, True])
def test_damage_has_pillows_outcome(lazily, monkeypatch, tolerates):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", tolerates)
    content, rng = saved(picture()), np.random.default_rng(0)
    files = [content[:end] for end in (700, 1000, -3, -2, -1)] + [content + b"tail"]
    for place in rng.integers(2, len(content), 300):
        files.append(content[:place] + bytes([rng.integers(256)]) + content[place + 1 :])

    def outcome(file):
        try:
            image = Image.open(io.BytesIO(file))
            image = image.convert("RGB") if image.width * image.height < 1 << 20 else None
        except (OSError, Image.DecompressionBombError) as error:
            return type(error)
        return image and np.asarray(image)

    wanted = list(map(outcome, files))
    lazily()
    for found, pillows in zip(map(outcome, files), wanted, strict=True):
        # A damaged block can overflow, and then each of libjpeg's own routines gives other noise.
        assert np.mean(found != pillows) < 0.02 and type(found) is type(pillows)
