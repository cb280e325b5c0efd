"""Labelled clips from folders of videos, cropped and laid out for a 3-D network."""

import sys
from collections import Counter

from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.plugin import pytorch


@pipeline_def
def clip_pipeline(file_root, sequence_length, crop):
    frames, labels = fn.readers.video(
        device="gpu",
        file_root=file_root,
        sequence_length=sequence_length,
        normalized=False,
        image_type=types.RGB,
        dtype=types.UINT8,
        shard_id=0,
        num_shards=1,
        random_shuffle=True,
        initial_fill=16,
        pad_last_batch=True,
        name="Reader",
    )
    frames = fn.crop(
        frames,
        crop=crop,
        dtype=types.FLOAT,
        crop_pos_x=fn.random.uniform(range=(0.0, 1.0)),
        crop_pos_y=fn.random.uniform(range=(0.0, 1.0)),
    )
    return fn.transpose(frames, perm=[3, 0, 1, 2]), labels


pipe = clip_pipeline(sys.argv[1], 4, [32, 40], batch_size=2, num_threads=2, device_id=0, seed=5)
pipe.build()
loader = pytorch.DALIGenericIterator(
    pipe,
    ["clips", "labels"],
    reader_name="Reader",
    last_batch_policy=pytorch.LastBatchPolicy.PARTIAL,
    auto_reset=True,
)
counts = Counter()
for (batch,) in loader:
    counts.update(batch["labels"].flatten().tolist())
print(pipe.epoch_size("Reader"), "clips of", list(batch["clips"].shape[1:]), sorted(counts.items()))
