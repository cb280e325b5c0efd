"""Random clips, cropped at random, resized, mirrored and normalized, in a process of their own."""

import importlib
import json
import random
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from benchmarks.probes.workload import CROP_AREAS, CROP_SIDE, MEAN, STD

BATCH_SIZE, CLIP_FRAMES, SOAK_CLIPS = 8, 16, 2000
_SOAK_MARKS = 5
_WARM_UP = 3
_MEAN, _STD = ([255 * share for share in each] for each in (MEAN, STD))


def speed(library: str, folder: str, threads: int, steps: int) -> dict[str, float]:
    run = _pyav_loop(folder, threads) if library == "av" else _pipeline(library, folder, threads)
    for _ in range(_WARM_UP):
        run()
    cpu, clock = time.process_time(), time.perf_counter()
    for _ in range(steps):
        run()
    cpu, clock = time.process_time() - cpu, time.perf_counter() - clock
    return {"clips": steps * BATCH_SIZE / clock, "cpu": 1000 * cpu / (steps * BATCH_SIZE)}


def soak(folder: str, threads: int) -> dict[str, float]:
    run, process, found = _pipeline("feedline", folder, threads), psutil.Process(), {}
    for mark in range(1, _SOAK_MARKS + 1):
        for _ in range(SOAK_CLIPS // _SOAK_MARKS // BATCH_SIZE):
            run()
        clips = f"{mark * SOAK_CLIPS // _SOAK_MARKS:,}"
        found[f"files/{clips}"] = len(process.open_files())
        found[f"memory/{clips}"] = process.memory_info().rss / 1e6
    return found


def _pipeline(library: str, folder: str, threads: int) -> Callable[[], object]:
    module = importlib.import_module(library)
    fn = module.fn
    pipeline = module.Pipeline(BATCH_SIZE, threads, device_id=None, seed=1)
    with pipeline:
        # A step of 1 offers every start, and DALI's buffer holds them all, undecoded.
        clips, labels = fn.experimental.readers.video(
            file_root=folder,
            sequence_length=CLIP_FRAMES,
            step=1,
            random_shuffle=True,
            initial_fill=4096,
        )
        clips = fn.crop_mirror_normalize(
            fn.random_resized_crop(clips, size=[CROP_SIDE] * 2, random_area=CROP_AREAS),
            mirror=fn.random.coin_flip(),
            mean=_MEAN,
            std=_STD,
            output_layout="FCHW",
        )
        pipeline.set_outputs(clips, labels)
    pipeline.build()
    return pipeline.run


def _pyav_loop(folder: str, threads: int) -> Callable[[], object]:
    """What a dataset class does: open, seek, convert each frame, then OpenCV and NumPy."""
    import av
    import cv2

    cv2.setNumThreads(1)
    paths, pool = sorted(Path(folder).glob("*/*")), ThreadPoolExecutor(threads)
    mean, std = (np.float32(each)[:, None, None] for each in (_MEAN, _STD))

    def read(seed: int, out: np.ndarray) -> None:
        chance = random.Random(seed)
        with av.open(str(chance.choice(paths))) as container:
            stream = container.streams.video[0]
            stream.thread_count = 1
            first = chance.randrange(stream.frames - CLIP_FRAMES + 1)
            stamp = int(first / stream.average_rate / stream.time_base) + stream.start_time
            side = chance.uniform(*CROP_AREAS) ** 0.5
            height = width = int(stream.height * side)
            top, left = (
                chance.randint(0, x) for x in (stream.height - height, stream.width - width)
            )
            direction = chance.choice([1, -1])
            container.seek(stamp, stream=stream)
            frames = (frame for frame in container.decode(stream) if frame.pts >= stamp)
            for place, frame in zip(out, frames, strict=False):
                pixels = frame.to_ndarray(format="rgb24", threads=1)
                small = cv2.resize(pixels[top:, left:][:height, :width], (CROP_SIDE, CROP_SIDE))
                place[...] = small[:, ::direction].transpose(2, 0, 1)
                place -= mean
                place /= std

    seeds = random.Random(1)

    def run() -> np.ndarray:
        batch = np.empty((BATCH_SIZE, CLIP_FRAMES, 3, CROP_SIDE, CROP_SIDE), np.float32)
        list(pool.map(read, [seeds.getrandbits(32) for _ in batch], batch))
        return batch

    return run


if __name__ == "__main__":
    name, *given = json.loads(sys.argv[1])
    print(json.dumps({"speed": speed, "soak": soak}[name](*given)))
