"""Decoding is safe on the caller's threads and starts none of its own."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from formats.images.image_files import (
    FORMATS,
    assert_same,
    decode,
    encode,
    encode_with_opencv,
    picture,
)
from PIL import Image

COUNT_THREADS = """
import os, sys
import numpy as np
from feedline._formats.images import ColorMode, decode_image

before = len(os.listdir("/proc/self/task"))
for path in sys.argv[1:]:
    for color in set(ColorMode) - {ColorMode.INDICES}:
        decode_image(np.fromfile(path, np.uint8), color=color, max_pixels=10**6)
print(len(os.listdir("/proc/self/task")) - before)
"""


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
