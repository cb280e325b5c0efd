import io
import random

import pytest
from container_files import COMPRESSORS

from feedline._io import compression

pytestmark = pytest.mark.parametrize("kind", COMPRESSORS)


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(compression, "_CHUNK", 61)
    monkeypatch.setattr(compression, "_PIECE", 100)


def test_all_frames_are_read(kind):
    draw = random.Random(1)
    for _ in range(30):
        frames = [draw.randbytes(draw.randrange(200)) * draw.randrange(9) for _ in range(3)]
        padded = (COMPRESSORS[kind](x) + bytes(draw.choice([0, 0, 4, 200])) for x in frames)
        assert compression.decompress(b"".join(padded), "x") == b"".join(frames)


def test_a_cut_or_damaged_file_is_named(kind):
    whole = COMPRESSORS[kind](random.Random(2).randbytes(50) * 9)
    cuts = [whole[:end] for end in range(len(whole))]
    for content in [*cuts, whole + b"something else", whole[:8] + b"\xff" * 200]:
        with pytest.raises(ValueError, match=r"^'x\.gz' (is cut|has damaged|is not compressed)"):
            compression.decompress(content, "x.gz")


def test_the_limit_holds_while_streaming(kind, monkeypatch):
    monkeypatch.setattr(compression, "MOST_BYTES", 1000)
    taken = bytearray()
    with pytest.raises(ValueError, match="'x' holds over"):
        for piece in compression.pieces_of(io.BytesIO(COMPRESSORS[kind](bytes(99_999))), "x"):
            taken += piece
    assert len(taken) <= 1000
