"""Datasets with many samples of few bytes. Each function writes one, and tells how to read it."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from feedline._datasets import tar_samples
from tests.container_files import example, recordio_bytes, tar_bytes, tfrecord_bytes

Reading = tuple[str, dict[str, Any]]
"""A reader's name and its arguments."""

_SAMPLE = bytes(100)
_SAMPLES_A_TAR = 128
_FILES_A_FOLDER = 1000
_FRAMES, _FRAME_SIZE = 300, (240, 320)
_POLYGONS_AN_IMAGE, _CATEGORIES, _SHAPES = 7.5, 80, 1000


def coco(root: Path, count: int) -> Reading:
    """About 500 bytes an annotation, in no order of images, as in COCO's own files."""
    random = np.random.default_rng(0)
    shapes = []
    for vertices in random.integers(6, 39, _SHAPES):
        polygon = random.uniform(0, 480, 2 * vertices).round(2).tolist()
        shape = {"segmentation": [polygon], "area": random.uniform(1, 1e5), "iscrowd": 0}
        shapes.append(shape | {"bbox": random.uniform(1, 240, 4).round(2).tolist()})
    texts = [json.dumps(shape)[:-1] for shape in shapes]
    images = [
        {"license": 1, "file_name": f"{x:012}.jpg", "height": 480, "width": 640, "id": x}
        | {"coco_url": f"train2017/{x:012}.jpg", "date_captured": "2013-11-14 11:18:45"}
        for x in random.permutation(count).tolist()
    ]
    head = {"images": images, "categories": [{"id": x} for x in range(_CATEGORIES)]}
    owners = random.integers(count, size=round(count * _POLYGONS_AN_IMAGE)).tolist()
    with open(path := root / "instances.json", "w") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        for number, owner in enumerate(owners):
            ids = f'"image_id": {owner}, "category_id": {number % _CATEGORIES}, "id": {number}'
            file.write(f"{', ' if number else ''}{texts[number % _SHAPES]}, {ids}}}")
        file.write("]}")
    return "coco", {"file_root": root, "annotations_file": path, "polygon_masks": True}


def tars(root: Path, count: int) -> Reading:
    members = {f"{x:06}.{end}": _SAMPLE for x in range(_SAMPLES_A_TAR) for end in ("jpg", "cls")}
    paths = _copies(tar_bytes(members), (root / f"{x:05}.tar" for x in range(count)))
    return "webdataset", {"paths": paths, "ext": ["jpg", "cls"]}


def indexed_tars(root: Path, count: int) -> Reading:
    name, arguments = tars(root, count)
    index, _ = tar_samples.format_index(str(arguments["paths"][0]))
    indexes = _copies(index, (root / f"{x:05}.idx" for x in range(count)))
    return name, arguments | {"index_paths": indexes}


def videos(ending: str, codec: str) -> Callable[[Path, int], Reading]:
    def write(root: Path, count: int) -> Reading:
        from tests.video_files import write_video  # which needs PyAV

        first = write_video(root / f"first{ending}", _FRAMES, codec, size=_FRAME_SIZE, gop_size=60)
        paths = _copies(first.read_bytes(), (root / f"{x:05}{ending}" for x in range(count)))
        return "video", {"filenames": paths, "sequence_length": 16}

    return write


def recordio(root: Path, count: int) -> Reading:
    record = recordio_bytes([(b"abcd", 0)])
    (root / "data.rec").write_bytes(record * count)
    _write_lines(root / "data.idx", (f"{x}\t{x * len(record)}" for x in range(count)))
    return "mxnet", {"path": [root / "data.rec"], "index_path": [root / "data.idx"]}


def tfrecord(root: Path, count: int) -> Reading:
    (root / "data.tfrecord").write_bytes(tfrecord_bytes([example({"image": _SAMPLE})]) * count)
    return "tfrecord", {"path": [root / "data.tfrecord"]}


def lmdb(root: Path, count: int) -> Reading:
    import lmdb

    with lmdb.open(str(root), map_size=1 << 40) as database, database.begin(write=True) as writing:
        for number in range(count):
            writing.put(b"%010d" % number, _SAMPLE, append=True)
    return "caffe", {"path": [root]}


def folder(root: Path, count: int) -> Reading:
    _copies(_SAMPLE, (root / _name(x, "jpg") for x in range(count)))
    return "file", {"file_root": root}


def arrays(root: Path, count: int) -> Reading:
    _copies(_SAMPLE, (root / _name(x, "npy") for x in range(count)))
    return "numpy", {"file_root": root}


def file_list(root: Path, count: int) -> Reading:
    _copies(_SAMPLE, [root / _name(0, "jpg")])
    _write_lines(root / "list.txt", (f"{_name(x, 'jpg')} {x % 1000}" for x in range(count)))
    return "file", {"file_root": root, "file_list": root / "list.txt"}


def manifest(root: Path, count: int) -> Reading:
    rest = {"duration": 12.3, "text": "a sentence of about the usual length for read speech"}
    entries = ({"audio_filepath": f"{root}/{_name(x, 'wav')}"} | rest for x in range(count))
    _write_lines(root / "manifest.json", map(json.dumps, entries))
    return "nemo_asr", {"manifest_filepaths": [root / "manifest.json"]}


def _name(number: int, ending: str) -> str:
    return f"n{number // _FILES_A_FOLDER:05}/{number:09}.{ending}"


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with open(path, "w") as file:
        file.writelines(f"{line}\n" for line in lines)


def _copies(content: bytes, paths: Iterable[Path]) -> list[Path]:
    """Hard links, so that they take no room. File systems limit the links to one file."""
    written: list[Path] = []
    for number, path in enumerate(paths):
        if number % _FILES_A_FOLDER:
            os.link(written[-1], path)
        else:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        written.append(path)
    return written
