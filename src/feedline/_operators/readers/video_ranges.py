"""Which frames the start and the end on a line of a video list stand for."""

import math

import numpy as np

from feedline._formats.video.index import FrameIndex
from feedline._formats.video.listing import Entry

ROUNDINGS = {
    "start_down_end_up": (math.floor, math.ceil),
    "start_up_end_down": (math.ceil, math.floor),
    "all_up": (math.ceil, math.ceil),
    "all_down": (math.floor, math.floor),
}
_DECIMALS = 4  # of a frame; 0.3 seconds is the time of a frame, however it was rounded


def frame_range(
    entry: Entry, video: FrameIndex, in_frames: bool, rounding: str, from_first_frame: bool
) -> tuple[int, int]:
    """Half-open. Negative values count from the video's end, and an end of 0 is that end."""
    count = video.frame_count
    if entry.start is None:
        return 0, count

    def place(value: float) -> float:
        if in_frames:
            return min(max(value + count if value < 0 else value, 0), count)
        times = (video.stamps - video.stamps[0] * from_first_frame) * video.tick
        # The last frame lasts as long as the one before it.
        times = np.append(times, 2 * times[-1] - times[-2] if count > 1 else times[0] + video.tick)
        moment = value + times[-1] if value < 0 else value
        return round(float(np.interp(moment, times, np.arange(count + 1))), _DECIMALS)

    round_start, round_end = ROUNDINGS[rounding]
    start = round_start(place(entry.start))
    if entry.end == entry.start:
        return start, start
    return start, max(round_end(place(entry.end)) if entry.end else count, start)
