"""`readers.sequence`, whose expected runs are DALI 2.4's."""

import pytest
from graph_runs import batches_of
from PIL import Image

from feedline import fn
from feedline._ir.errors import PipelineError


@pytest.fixture
def root(tmp_path):
    for video, first, count in (("b", 10, 7), ("a", 0, 4)):
        (tmp_path / video).mkdir()
        (tmp_path / video / "notes.txt").touch()
        for frame in range(count):
            Image.new("RGB", (5, 4), (first + frame, 0, 0)).save(tmp_path / video / f"{frame}.png")
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "runs"),
    [
        ({}, [[0, 1, 2], [1, 2, 3], [10, 11, 12]]),
        ({"step": 2}, [[0, 1, 2], [10, 11, 12], [12, 13, 14]]),
        ({"stride": 2}, [[10, 12, 14], [11, 13, 15], [12, 14, 16]]),
    ],
)
def test_runs_stay_within_a_video(root, arguments, runs):
    (got,) = batches_of(
        fn.readers.sequence(file_root=root, sequence_length=3, **arguments), batch_size=3
    )
    assert got.layout() == "FHWC" and got.as_array()[:, :, 0, 0, 0].tolist() == runs


def test_short_videos_and_broken_frames_are_explained(root):
    with pytest.raises(PipelineError, match="8 images"):
        batches_of(fn.readers.sequence(file_root=root, sequence_length=8))
    (root / "a" / "1.png").write_text("no image")
    with pytest.raises(PipelineError, match=r"a/1\.png"):
        batches_of(fn.readers.sequence(file_root=root, sequence_length=2))
