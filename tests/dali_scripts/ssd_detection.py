"""An SSD loader in the older class style: COCO, box-aware crops, colour jitter and anchors."""

import ctypes
import itertools
import sys

import nvidia.dali as dali
import nvidia.dali.ops as ops
import torch
from nvidia.dali import fn, types
from nvidia.dali.backend_impl import TensorGPU
from nvidia.dali.pipeline import Pipeline
from nvidia.dali.plugin.pytorch import DALIGenericIterator

assert tuple(map(int, dali.__version__.split(".")[:2])) >= (1, 20), "DALI is too old"

SIDE, GRID = 64, 4
ANCHORS = [
    (edge + step) / GRID
    for row, column in itertools.product(range(GRID), repeat=2)
    for edge, step in ((column, 0), (row, 0), (column, 1), (row, 1))
]


class CocoPipeline(Pipeline):
    def __init__(self, batch_size, file_root, annotations_file):
        super().__init__(batch_size=batch_size, num_threads=2, device_id=0, seed=7)
        self.input = ops.readers.COCO(
            file_root=file_root,
            annotations_file=annotations_file,
            skip_empty=True,
            shard_id=0,
            num_shards=1,
            ratio=True,
            ltrb=True,
            shuffle_after_epoch=True,
        )
        self.crop = ops.RandomBBoxCrop(
            device="cpu",
            aspect_ratio=[0.5, 2.0],
            thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9],
            scaling=[0.3, 1.0],
            bbox_layout="xyXY",
            allow_no_crop=True,
            num_attempts=50,
        )
        self.decode = ops.decoders.ImageSlice(device="mixed", output_type=types.RGB)
        self.resize = ops.Resize(
            device="gpu",
            resize_x=SIDE,
            resize_y=SIDE,
            min_filter=types.DALIInterpType.INTERP_TRIANGULAR,
        )
        self.encode = ops.BoxEncoder(device="cpu", criteria=0.5, anchors=ANCHORS)

    def define_graph(self):
        files, boxes, labels = self.input(name="Reader")
        begin, size, boxes, labels = self.crop(boxes, labels)
        images = self.resize(self.decode(files, begin, size))
        images = fn.hsv(
            images,
            dtype=types.FLOAT,
            hue=fn.random.uniform(range=[-0.5, 0.5]),
            saturation=fn.random.uniform(range=[0.5, 1.5]),
        )
        images = fn.brightness_contrast(
            images,
            contrast_center=128,
            dtype=types.UINT8,
            brightness=fn.random.uniform(range=[0.875, 1.125]),
            contrast=fn.random.uniform(range=[0.5, 1.5]),
        )
        flip = fn.random.coin_flip(probability=0.5)
        boxes = fn.bb_flip(boxes, ltrb=True, horizontal=flip)
        images = fn.crop_mirror_normalize(
            images,
            crop=(SIDE, SIDE),
            mean=[0.485 * 255, 0.456 * 255, 0.406 * 255],
            std=[0.229 * 255, 0.224 * 255, 0.225 * 255],
            mirror=flip,
            dtype=types.FLOAT16,
            output_layout=types.NCHW,
            pad_output=False,
        )
        boxes, labels = self.encode(boxes, labels)
        return images, boxes.gpu(), labels.gpu()


def by_hand(pipe):
    """One batch of labels, as a script with an iterator of its own takes it."""
    pipe.build()
    pipe.schedule_run()
    labels = pipe.share_outputs()[2].as_tensor()
    on_gpu = isinstance(labels, TensorGPU)
    target = torch.zeros(labels.shape(), dtype=torch.int32, device="cuda" if on_gpu else "cpu")
    labels.copy_to_external(ctypes.c_void_p(target.data_ptr()))
    pipe.release_outputs()
    return target


loader = DALIGenericIterator(
    CocoPipeline(4, *sys.argv[1:]), ["images", "boxes", "labels"], reader_name="Reader"
)
batches = [{name: value.clone() for name, value in data[0].items()} for data in loader]
print(len(batches), "batches of", *(list(value.shape) for value in batches[0].values()))
print("classes", torch.cat([batch["labels"] for batch in batches]).unique().tolist())
print("same by hand:", torch.equal(by_hand(CocoPipeline(4, *sys.argv[1:])), batches[0]["labels"]))
