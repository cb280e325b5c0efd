"""The main path gives the same batches on every system, and needs no call that only some have.

This file imports little, so that it also runs under emulation.
"""

import hashlib
import io
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from small_pipelines import pipeline_of, write_photos

from feedline import fn
from feedline._native.loading import host_target
from feedline._storage.shared_memory import SharedWords

PHOTOS = Path(__file__).parent / "codecs" / "jpeg" / "index_version_1"
BATCHES = 12  # enough to be recorded and replayed

NOT_ON_MACOS = "os.sched_getaffinity mmap.MADV_HUGEPAGE mmap.MADV_DONTDUMP"
NOT_ON_WINDOWS = f"""{NOT_ON_MACOS} os.fork os.register_at_fork os.pread os.preadv os.pwrite
    os.getuid os.geteuid os.getpgrp os.fchmod os.O_CLOEXEC os.O_NONBLOCK socket.AF_UNIX
    signal.SIGKILL time.CLOCK_MONOTONIC time.clock_gettime"""
# `os.name` must stay for the standard library, so only Feedline's modules see the other one.
WITHOUT = """
import importlib, os, sys, concurrent.futures.thread, logging, random, subprocess, tempfile
for name in sys.argv[2].split():
    module, attribute = name.split(".")
    vars(importlib.import_module(module)).pop(attribute, None)

class Os(type(os)):
    @property
    def name(self):
        return "nt" if sys._getframe(1).f_globals["__name__"].startswith("feedline") else "posix"

if not hasattr(os, "fork"):
    os.__class__ = Os
import test_platforms
sys.platform = "darwin"
print(test_platforms.digest_of_training(sys.argv[1]))
"""


@pytest.fixture
def folder(tmp_path):
    (cats := tmp_path / "données 猫" / "cats").mkdir(parents=True)
    for path in PHOTOS.glob("*.jpg"):
        shutil.copy(path, cats)
    return str(cats.parent)


def digest_of_training(root):
    def define():
        files, _ = fn.readers.file(file_root=root, random_shuffle=True)
        images = fn.resize(fn.decoders.image_random_crop(files), size=[40, 40])
        return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip())

    pipeline = pipeline_of(define, seed=1)
    batches = [np.asarray(pipeline.run()[0]) for _ in range(BATCHES)]
    return hashlib.sha256(np.stack(batches).tobytes()).hexdigest()[:16]


@pytest.mark.skipif(host_target().cpu == "x86-64", reason="it has no fused multiply-add")
def test_a_seed_gives_the_same_pixels_on_every_machine(folder):
    assert digest_of_training(folder) == "287baa374bd9b848"


@pytest.mark.skipif(sys.platform != "linux", reason="hides what Linux has")
@pytest.mark.parametrize("hidden", [NOT_ON_MACOS, NOT_ON_WINDOWS], ids=["macOS", "Windows"])
def test_training_needs_nothing_that_a_system_lacks(folder, hidden):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", WITHOUT, folder, hidden]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == digest_of_training(folder), done.stderr


@pytest.mark.parametrize("kind", ["png", "webp", "bmp"])
def test_a_tar_of_lossless_images_is_read_and_decoded(tmp_path, kind):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(pixels).save(content := io.BytesIO(), kind, lossless=True)
    (image := tmp_path / f"0.{kind}").write_bytes(content.getvalue())
    with tarfile.open(path := tmp_path / "shard.tar", "w") as tar:
        tar.add(image, image.name)
    pipeline = pipeline_of(
        lambda: fn.decoders.image(fn.readers.webdataset(paths=str(path), ext=kind)), 1
    )
    np.testing.assert_array_equal(np.asarray(pipeline.run()[0])[0], pixels)


@pytest.mark.skipif(sys.platform == "darwin", reason="there only forks share memory")
def test_a_spawned_process_shares_memory():
    shared = SharedWords(1 << 16, 8)
    code = "import pickle, sys; pickle.load(sys.stdin.buffer).words[-1] = 7"
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(shared), check=True)
    assert shared.words[-1] == 7


def test_the_command_line_prints_names_that_its_encoding_lacks(tmp_path):
    (root := tmp_path / "猫").mkdir()
    command = [sys.executable, "-m", "feedline", "check", write_photos(root)]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}  # as in a pipe on Windows
    (root / "class0" / "犬.jpg").write_bytes(b"not an image")
    done = subprocess.run(command, env=environment, capture_output=True, encoding="cp1252")
    assert "Traceback" not in done.stderr
    assert ".jpg" in done.stdout


def test_spawned_workers_give_a_loader_the_same_batches():
    torch = pytest.importorskip("torch")
    from feedline import DataLoader

    dataset = torch.utils.data.TensorDataset(torch.arange(8))
    loader = DataLoader(dataset, batch_size=4, num_workers=1, multiprocessing_context="spawn")
    assert [batch.tolist() for (batch,) in loader] == [[0, 1, 2, 3], [4, 5, 6, 7]]
