"""The recipes for Feedline and DALI, which take the same code."""

import importlib
from typing import Any

from benchmarks.probes.workload import CROP_AREAS, CROP_SIDE, MEAN, SHORTER_SIDE, STD, Workload


def build_pipeline(work: Workload) -> Any:
    library = importlib.import_module(work.library)
    fn, trains = library.fn, work.recipe == "training"
    device_id, decoder = (0, "mixed") if work.device == "gpu" else (None, "cpu")
    pipeline = library.Pipeline(work.batch_size, work.threads, device_id=device_id, seed=1)
    with pipeline:
        # DALI's `random_shuffle` reads far ahead, which would mix the first epoch with the next.
        files, labels = fn.readers.file(file_root=work.folder, shuffle_after_epoch=trains)
        if trains:
            images = fn.decoders.image_random_crop(files, random_area=CROP_AREAS, device=decoder)
            images = fn.resize(images, resize_x=CROP_SIDE, resize_y=CROP_SIDE)
        else:
            images = fn.resize(
                fn.decoders.image(files, device=decoder), resize_shorter=SHORTER_SIDE
            )
        images = fn.crop_mirror_normalize(
            images,
            crop=(CROP_SIDE, CROP_SIDE),
            mirror=fn.random.coin_flip() if trains else 0,
            mean=[255 * share for share in MEAN],
            std=[255 * share for share in STD],
        )
        pipeline.set_outputs(images, labels)
    pipeline.build()
    return pipeline
