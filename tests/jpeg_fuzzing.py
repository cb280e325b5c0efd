"""Seeded mutations of JPEG files and of stored indexes. Run it with NUMBA_BOUNDSCHECK=1:

python tests/jpeg_fuzzing.py FILES PACKS [SEED]
"""

import collections
import json
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
from jpeg_files import random_jpeg, with_orientation

from feedline import PipelineError, fn, pipeline_def
from feedline._codecs.images import jpeg

NAME = "mutant.jpg"
EXTREMES = [0, 1, 2, 7, 8, 9, 255, 256, 1000, 0x7FFF, 65500, 0xFFFF]


def segments(content):
    """The (marker, start) of each segment, in all scans."""
    return [(x.marker, x.start - 4) for x in jpeg.segments(content)][:-1]


def mutate(random, original):
    data, places = bytearray(original), segments(original)

    def inside(*markers):
        starts = [start for marker, start in places if marker in markers or not markers]
        start = int(random.choice(starts or [2]))
        return start, int.from_bytes(original[start + 2 : start + 4], "big")

    def extreme():
        return int(random.choice(EXTREMES)).to_bytes(2, "big")

    for kind in random.integers(9, size=random.choice([1, 1, 2, 4])):
        anywhere = int(random.integers(len(original)))
        if kind == 0:  # a cut
            data = data[: anywhere + 1]
        elif kind == 1 and anywhere < len(data):  # a flipped bit
            data[anywhere] ^= 1 << int(random.integers(8))
        elif kind == 2:  # a wrong length
            start, length = inside()
            near = max(length + int(random.integers(-3, 4)), 0).to_bytes(2, "big")
            data[start + 2 : start + 4] = extreme() if random.random() < 0.5 else near
        elif kind in (3, 4):  # a bad table, frame, scan header or EXIF directory
            start, length = (
                inside(0xC4) if kind == 3 else inside(0xC0, 0xC2, 0xDA, 0xDB, 0xDD, 0xE1)
            )
            at = start + 2 + int(random.integers(length))
            data[at : at + 1] = bytes([random.choice([random.integers(256), random.integers(4)])])
        elif kind == 5:  # an extreme size
            at = inside(0xC0, 0xC2)[0] + int(random.choice([5, 7]))
            data[at : at + 2] = extreme()
        elif kind == 6:  # a stray marker
            data[anywhere:anywhere] = bytes([0xFF, random.choice([0, 0xD0, 0xD1, 0xD9, 0xFF])])
        elif kind == 7:  # lost bytes
            del data[anywhere : anywhere + int(random.integers(1, 40))]
        else:  # a run of one byte
            data[anywhere : anywhere + 60] = bytes([random.choice([0, 0xFE, 0xFF])]) * 60
    return bytes(data)


@pipeline_def(num_threads=1, prefetch_queue_depth=1, max_image_pixels=1 << 22, seed=0)
def random_crops(files):
    content, _ = fn.readers.file(files=files)
    return fn.resize(fn.decoders.image_random_crop(content), size=[19, 21])


def originals(random):
    files = [random_jpeg(random, largest=120) for _ in range(80)]
    files += [random_jpeg(random, largest=900) for _ in range(8)]  # some come in several bands
    return files + [with_orientation(each, n % 8 + 1) for n, each in enumerate(files[:24])]


def fuzz_files(random, count, folder):
    """Each mutant is visited twice, so that those which are indexed use their index."""
    outcomes, files, path = collections.Counter(), originals(random), folder / NAME
    pipeline = random_crops([str(path)], batch_size=1)
    for number in range(count):
        path.write_bytes(mutate(random, files[number % len(files)]))
        try:
            assert all(pipeline.run()[0].shape() == [(19, 21, 3)] for _ in range(2))
            outcomes["pixels"] += 1
        except PipelineError as error:
            # An index out of bounds would be the error's cause.
            assert NAME in str(error) and error.__cause__ is None, (number, error)
            outcomes["errors"] += 1
    outcomes["indexed"] = pipeline.stats()["index"]["files"]
    return outcomes


def mutate_pack(random, pack, forge):
    data = bytearray(pack)
    for _ in range(random.choice([1, 30, 1000] if forge else [1, 3])):
        data[random.integers(16 if forge else 0, len(data))] ^= 1 << int(random.integers(8))
    if random.random() < 0.2:
        data = data[: random.integers(17, len(data))]
    if forge:
        data[8:12] = struct.pack("<I", zlib.crc32(data[12:]))
    return data


def fuzz_packs(random, count, folder):
    """Damage must change no pixel. With a forged checksum, any pixels will do."""
    outcomes, paths = collections.Counter(), []
    for number, content in enumerate(originals(random)[:12]):
        paths.append(folder / f"{number}.jpg")
        paths[-1].write_bytes(content)

    def run():
        with random_crops(paths, batch_size=len(paths), index_dir=folder / "index") as pipeline:
            return pipeline.run()[0].as_array()

    expected = run()
    (pack,) = (folder / "index").iterdir()
    sound = pack.read_bytes()
    for number in range(count):
        for each in (folder / "index").iterdir():
            each.unlink()
        forge = number % 2 == 1
        pack.write_bytes(mutate_pack(random, sound, forge))
        unchanged = np.array_equal(run(), expected)
        assert unchanged or forge, number
        outcomes["same pixels" if unchanged else "misled by a forgery"] += 1
    return outcomes


if __name__ == "__main__":
    file_count, pack_count, *seed = map(int, sys.argv[1:])
    generator = np.random.default_rng(seed or 0)
    with tempfile.TemporaryDirectory() as scratch:
        totals = fuzz_files(generator, file_count, Path(scratch))
        totals.update(fuzz_packs(generator, pack_count, Path(scratch)))
    print(json.dumps(totals))
