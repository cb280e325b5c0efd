"""Programs written for DALI run unchanged under `feedline run`, with DALI absent."""

from pathlib import Path

import numpy as np
import pytest
from annotated_files import write_coco
from audio_files import write_speech
from PIL import Image
from video_files import write_video

SCRIPTS = Path(__file__).parents[1] / "dali_scripts"

pytestmark = pytest.mark.usefixtures("without_dali")


@pytest.fixture
def photos(tmp_path):
    """Reddish and bluish pictures: 14 to train on and 10 to validate."""
    random = np.random.default_rng(0)
    for split, count in (("train", 14), ("val", 10)):
        for number in range(count):
            folder = tmp_path / "photos" / split / f"class {number % 2}"
            folder.mkdir(parents=True, exist_ok=True)
            pixels = random.integers(0, 100, (*random.integers(48, 80, 2), 3), np.uint8)
            pixels[..., number % 2 * 2] += 150
            Image.fromarray(pixels).save(folder / f"{number}.jpg")
    return tmp_path / "photos"


def test_classification(feedline_run, photos):
    printed = feedline_run(SCRIPTS / "resnet_training.py", photos, "--augment").stdout
    assert printed.splitlines()[-1] == "epoch 5: 4 steps, 14 images, 10 of 10 right"


def test_classification_under_torchrun(feedline_run, photos, tmp_path, monkeypatch):
    # The ranks meet through files, as PyTorch's TCP store would listen on every interface.
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    printed = feedline_run(
        *("-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-endpoint=rendezvous"),
        *(SCRIPTS / "resnet_training.py", photos, "--dist-url", (tmp_path / "group").as_uri()),
    ).stdout
    assert printed.splitlines()[-1] == "epoch 5: 2 steps, 14 images, 10 of 10 right"


def test_detection(feedline_run, tmp_path):
    write_coco(tmp_path / "coco")
    result = feedline_run(SCRIPTS / "ssd_detection.py", "coco/images", "coco/instances.json")
    assert result.stdout.splitlines() == [
        "2 batches of [4, 3, 64, 64] [4, 16, 4] [4, 16]",
        "classes [0, 1, 2, 3]",
        "same by hand: True",
    ]


def test_speech(feedline_run, tmp_path):
    write_speech(tmp_path / "speech")
    printed = feedline_run(SCRIPTS / "speech_features.py", "speech").stdout
    expected = "8 clips, {64} bands, std 1.00, padding 0.0"
    assert printed.splitlines() == [f"epoch {epoch}: {expected}" for epoch in range(2)]


def test_video(feedline_run, tmp_path):
    for label, frames in enumerate((12, 16)):
        write_video(tmp_path / "videos" / f"class {label}" / "clip.mp4", frames)
    printed = feedline_run(SCRIPTS / "video_clips.py", "videos").stdout
    assert printed == "7 clips of [3, 4, 32, 40] [(0, 3), (1, 4)]\n"


def test_lightning(feedline_run, photos):
    printed = feedline_run(SCRIPTS / "lightning_training.py", photos / "train").stdout
    assert printed.splitlines()[-1] == "2 epochs: trained on 28 samples, validated on 28"
