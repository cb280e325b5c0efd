"""JPEG files of every sampling, and ways to decode windows of them."""

import io

import cv2
import numpy as np
from PIL import Image, ImageOps

from feedline import fn, pipeline_def

SAMPLINGS = {
    "grey": None,
    "444": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    "422": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422,
    "420": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420,
    "440": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440,
}


def picture(random, height, width):
    """Smooth areas, hard edges and noise, so that blocks range from empty to full."""
    coarse = random.integers(0, 256, (height // 9 + 2, width // 9 + 2, 3), np.uint8)
    filter_ = cv2.INTER_NEAREST if random.random() < 0.3 else cv2.INTER_CUBIC
    smooth = cv2.resize(coarse, (width, height), interpolation=filter_)
    noise = random.normal(0, random.choice([0, 2, 20, 120]), smooth.shape)
    return np.clip(smooth + noise, 0, 255).astype(np.uint8)


def encode(
    pixels, sampling="420", quality=90, restart_interval=0, optimize=False, progressive=False
):
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, int(optimize)]
    options += [
        cv2.IMWRITE_JPEG_RST_INTERVAL,
        restart_interval,
        cv2.IMWRITE_JPEG_PROGRESSIVE,
        progressive,
    ]
    if sampling == "grey":
        pixels = pixels[..., 0].copy()
    else:
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, SAMPLINGS[sampling]]
    return cv2.imencode(".jpg", pixels, [int(each) for each in options])[1].tobytes()


def random_jpeg(random, sampling=None, largest=200):
    height, width = random.integers(5, random.choice([20, largest]), 2).tolist()
    return encode(
        picture(random, height, width),
        sampling or random.choice(list(SAMPLINGS)),
        quality=random.choice([random.integers(1, 101), 100, 90]),
        restart_interval=random.choice([0, 0, 1, random.integers(1, 40)]),
        optimize=random.random() < 0.5,
        progressive=random.random() < 0.4,
    )


def with_orientation(content, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    payload = exif.tobytes()
    return content[:2] + b"\xff\xe1" + (len(payload) + 2).to_bytes(2, "big") + payload + content[2:]


def pillow_pixels(content):
    return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB"))


def random_window(random, shape):
    """(top, left, bottom, right), often on an edge of the image."""
    extents = np.array(shape[:2])
    start = random.integers(0, extents) * (random.random(2) < 0.8)
    end = np.where(random.random(2) < 0.2, extents, random.integers(start + 1, extents + 1))
    return (*start.tolist(), *end.tolist())


class WindowDecoder:
    """One pipeline, and so one index, for any number of files."""

    def __init__(self, batch_size=16, arguments=(), **settings):
        @pipeline_def(batch_size=batch_size, num_threads=2, prefetch_queue_depth=1, **settings)
        def graph():
            files, start, end = (fn.external_source(name=x) for x in ("files", "start", "end"))
            return fn.decoders.image_slice(
                files, start=start, end=end, axes=[0, 1], **dict(arguments)
            )

        self.pipeline = graph()
        self.pipeline.build()

    def __call__(self, contents, windows):
        files = [np.frombuffer(content, np.uint8) for content in contents]
        corners = np.array(windows, np.int32)
        (batch,) = self.pipeline.run(files=files, start=corners[:, :2], end=corners[:, 2:])
        return [batch.at(index) for index in range(len(batch))]

    def assert_exact(self, random, contents):
        wholes = list(map(pillow_pixels, contents))
        windows = [random_window(random, whole.shape) for whole in wholes]
        for got, whole, window in zip(self(contents, windows), wholes, windows, strict=True):
            top, left, bottom, right = window
            np.testing.assert_array_equal(got, whole[top:bottom, left:right], str(window))

    @property
    def index(self):
        return self.pipeline.stats()["index"]
