"""Whether all of a video can be decoded."""

from collections import deque
from contextlib import closing

import numpy as np

from feedline._formats.video.container import in_memory
from feedline._formats.video.decoder import Decoder
from feedline._formats.video.index import read_index


def verify_video(content: np.ndarray, max_pixels: int) -> None:
    index = read_index(in_memory(content), max_pixels)
    index.require_within(max_pixels)
    with closing(Decoder(in_memory(content), max_pixels)) as decoder:
        deque(decoder.frames(index.cues(np.arange(index.frame_count))), maxlen=0)
