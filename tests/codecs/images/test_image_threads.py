"""Decoding is safe on the caller's threads and starts none of its own."""

import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jpeg_files
import numpy as np
import pytest
from image_files import (
    FORMATS,
    assert_same,
    decode,
    encode,
    encode_with_opencv,
    picture,
)
from PIL import Image

from feedline._codecs.budget import ALLOWANCE, DECODING, MemoryBudget
from feedline._codecs.images import ImageError
from feedline._ops import chain

COUNT_THREADS = """
import os, sys
import numpy as np
from feedline._codecs.images import ColorMode, decode_image

import cv2  # whose BLAS starts threads
before = len(os.listdir("/proc/self/task"))
for path in sys.argv[1:]:
    for color in set(ColorMode) - {ColorMode.INDICES}:
        decode_image(np.fromfile(path, np.uint8), color=color, max_pixels=10**6)
print(len(os.listdir("/proc/self/task")) - before)
"""


def test_large_requests_share_the_budget_in_order_and_small_ones_never_wait():
    budget, entered = MemoryBudget(shared=100), queue.SimpleQueue()
    leave = {name: threading.Event() for name in "abcd"}

    def hold(name, excess):
        with budget.reserved(ALLOWANCE + excess):
            entered.put(name)
            leave[name].wait(60)
            raise ImageError(name)

    with ThreadPoolExecutor(4) as pool:
        for count, (name, excess) in enumerate({"a": 50, "b": 50, "c": 10**9, "d": 1}.items(), 1):
            pool.submit(hold, name, excess)
            while len(budget._requests) < count:
                time.sleep(0.001)
        assert {entered.get(timeout=60), entered.get(timeout=60)} == {"a", "b"}
        for holders, following in [("ab", "c"), ("c", "d")]:
            for name in holders:
                with budget.reserved(ALLOWANCE):
                    assert entered.empty()
                leave[name].set()
            assert entered.get(timeout=60) == following
        leave["d"].set()
    assert not budget._requests


def test_large_images_are_decoded_under_the_budget(monkeypatch):
    asked, reserved = [], DECODING.reserved
    monkeypatch.setattr(DECODING, "reserved", lambda size: asked.append(size) or reserved(size))
    monkeypatch.setattr(chain, "ALLOWANCE", 2 << 20)
    random = np.random.default_rng(0)
    small, large = (jpeg_files.picture(random, side, side) for side in (30, 900))
    files = [jpeg_files.encode(each) for each in (small, large, small, large[::-1])]
    files.append(encode("PNG", Image.fromarray(large)))
    expected = list(map(jpeg_files.pillow_pixels, files))
    decoder = jpeg_files.WindowDecoder()
    for _ in range(2):
        got = decoder(files, [(0, 0, *each.shape[:2]) for each in expected])
        for image, whole in zip(got, expected, strict=True):
            assert_same(image, whole)
    assert sum(size > large.nbytes for size in asked) == 2 * 3
    assert decoder.index["files"] == 3


def test_threads_agree_with_one_thread():
    files = [encode(format, picture(mode)) for format in FORMATS for mode in ("L", "RGB")] * 4
    with ThreadPoolExecutor(4) as pool:
        for content, image in zip(files, pool.map(decode, files), strict=True):
            assert_same(image, decode(content))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")
def test_no_thread_pool_is_started(tmp_path):
    # Large enough that OpenCV would split a colour conversion among threads.
    image = picture().resize((512, 384), Image.Resampling.NEAREST)
    files = [encode(format, image) for format in FORMATS]
    files.append(encode_with_opencv(".tiff", np.array(image).astype(np.uint16)))
    paths = [tmp_path / str(number) for number in range(len(files))]
    for path, content in zip(paths, files, strict=True):
        path.write_bytes(content)
    command = [sys.executable, "-c", COUNT_THREADS, *paths]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "0\n"
