"""The training recipe from each source in turn, in one process, as a machine's pace drifts."""

import contextlib
import json
import statistics
import sys
import time
from collections import defaultdict
from typing import Any

from benchmarks.probes.workload import CROP_AREAS, CROP_SIDE, MEAN, STD, Workload
from feedline import Pipeline, fn, tfrecord

_EPOCHS = {"first": 1, "later": 3}


def costs(work: Workload, paths: dict[str, str], turns: int) -> dict[str, float]:
    """Medians of milliseconds an image, and of the speed as a share of that from files."""
    found = defaultdict(list)
    for _ in range(turns):
        for source, path in paths.items():
            with contextlib.closing(_pipeline(work, source, path)) as pipeline:
                for period, epochs in _EPOCHS.items():
                    for measure, cost in _milliseconds(pipeline, work, epochs).items():
                        found[f"{source}/{period}/{measure}"].append(cost)
                        share = found[f"files/{period}/{measure}"][-1] / cost
                        found[f"{source}/{period}/{measure} share"].append(share)
    return {key: statistics.median(values) for key, values in found.items()}


def _milliseconds(pipeline: Pipeline, work: Workload, epochs: int) -> dict[str, float]:
    cpu, clock = time.process_time(), time.perf_counter()
    for _ in range(epochs * work.steps):
        pipeline.run()
    scale = 1000 / (epochs * work.steps * work.batch_size)
    cpu, clock = time.process_time() - cpu, time.perf_counter() - clock
    return {"cpu": scale * cpu, "clock": scale * clock}


def _read(source: str, path: str) -> Any:
    if source == "files":
        return fn.readers.file(file_root=path, shuffle_after_epoch=True)
    if source == "tar":
        return fn.readers.webdataset(paths=path, ext=["jpg", "cls"], shuffle_after_epoch=True)
    features = {
        "image/encoded": tfrecord.FixedLenFeature([], tfrecord.string, ""),
        "image/class/label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
    }
    return fn.readers.tfrecord(path=path, features=features, shuffle_after_epoch=True).values()


def _pipeline(work: Workload, source: str, path: str) -> Pipeline:
    pipeline = Pipeline(work.batch_size, work.threads, seed=1)
    with pipeline:
        files, labels = _read(source, path)
        images = fn.decoders.image_random_crop(files, random_area=CROP_AREAS)
        images = fn.crop_mirror_normalize(
            fn.resize(images, resize_x=CROP_SIDE, resize_y=CROP_SIDE),
            mirror=fn.random.coin_flip(),
            mean=[255 * share for share in MEAN],
            std=[255 * share for share in STD],
        )
        pipeline.set_outputs(images, labels)
    pipeline.build()
    return pipeline


if __name__ == "__main__":
    given, *others = json.loads(sys.argv[1])
    print(json.dumps(costs(Workload(*given), *others)))
