import os
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from jpeg_files import WindowDecoder, encode, picture, pillow_pixels, random_jpeg

from feedline import ArgumentError, fn, pipeline_def
from feedline._codecs.jpeg import index as index_module
from feedline._codecs.jpeg.index import SUFFIX, VERSION

STORED = Path(__file__).parent / "index_version_1"


@pytest.fixture(scope="module")
def contents():
    random = np.random.default_rng(0)
    return [random_jpeg(random) for _ in range(16)]


def visit(contents, **settings):
    decoder = WindowDecoder(**settings)
    decoder.assert_exact(np.random.default_rng(1), contents)
    return decoder


def test_a_file_changed_in_place_at_the_same_length_gets_a_new_entry(tmp_path):
    random = np.random.default_rng(2)
    versions = [encode(picture(random, 120, 160)) for _ in range(3)]
    length = max(map(len, versions))
    path = tmp_path / "photo.jpg"

    @pipeline_def(batch_size=1, num_threads=1, prefetch_queue_depth=1)
    def graph():
        file, _ = fn.readers.file(files=[str(path)])
        return fn.decoders.image_slice(file, start=[70, 90], end=[110, 150], axes=[0, 1])

    pipeline = graph()
    for content in versions * 2:
        path.write_bytes(content.ljust(length, b"\0"))
        os.utime(path, (0, 0))
        expected = pillow_pixels(content)[70:110, 90:150]
        np.testing.assert_array_equal(pipeline.run()[0].at(0), expected)
    assert pipeline.stats()["index"]["surveys"] == len(versions)


def test_any_changed_or_moved_bytes_change_the_key():
    content = encode(picture(np.random.default_rng(3), 16, 16))
    tail = bytes(range(256)) * 2
    tails = {tail[:at] + bytes([tail[at] ^ 0x80]) + tail[at + 1 :] for at in range(len(tail))}
    tails |= {tail[by:] + tail[:by] for by in range(256)} | {bytes(n) for n in range(300)}
    decoder = WindowDecoder(len(tails))
    decoder([content + each for each in tails], [(0, 0, 1, 1)] * len(tails))
    assert decoder.index["files"] == len(tails)


def test_the_index_is_at_most_a_fiftieth_of_the_files():
    random = np.random.default_rng(4)
    noisy = [random.integers(90, 130, (375, 500, 3), np.uint8) for _ in range(8)]
    contents = [encode(pixels, "444", quality) for pixels in noisy for quality in (75, 95)]
    assert 0 < visit(contents).index["bytes"] <= 0.02 * sum(map(len, contents))


@pytest.mark.parametrize("limit", [0, 40, 1500])
def test_past_the_limit_files_decode_without_it(contents, limit):
    decoder = visit(contents, index_memory_limit=limit)
    decoder.assert_exact(np.random.default_rng(5), contents)
    index = decoder.index
    assert index["bytes"] <= limit and index["files"] < len(contents)
    assert index["surveys"] == 2 * len(contents) - index["files"]
    assert (index["files"] > 0) == (limit == 1500)


def test_a_folder_keeps_the_index_across_pipelines(contents, tmp_path):
    folder = tmp_path / "made" / "here"
    assert visit(contents, index_dir=folder).index["surveys"] == len(contents)
    assert visit(contents, index_dir=folder).index["surveys"] == 0
    assert [path.suffix for path in folder.iterdir()] == [SUFFIX]


def test_running_pipelines_share_a_folder(contents, tmp_path, monkeypatch):
    monkeypatch.setattr(index_module, "_LOOK_INTERVAL", -1)
    random = np.random.default_rng(6)
    one, other = WindowDecoder(index_dir=tmp_path), WindowDecoder(index_dir=tmp_path)
    one.assert_exact(random, contents[1:])
    other.assert_exact(random, contents[:1])
    other.assert_exact(random, contents)
    assert other.index["surveys"] == 1


def test_close_saves_what_is_left(tmp_path):
    random = np.random.default_rng(7)
    many, one_more = [random_jpeg(random) for _ in range(200)], [random_jpeg(random, largest=20)]
    decoder = visit(many, batch_size=200, index_dir=tmp_path)
    decoder.assert_exact(random, one_more)
    decoder.pipeline.close()
    assert visit(one_more, index_dir=tmp_path).index["surveys"] == 0


DAMAGE = {
    "empty": lambda pack: b"",
    "cut": lambda pack: pack[: len(pack) // 2],
    "flipped bit": lambda pack: pack[:-9] + bytes([pack[-9] ^ 1]) + pack[-8:],
    "zeros": lambda pack: bytes(len(pack)),
    "longer": lambda pack: pack + b"more",
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_pack_is_rebuilt(contents, tmp_path, damage):
    visit(contents, index_dir=tmp_path)
    (pack,) = tmp_path.iterdir()
    pack.write_bytes(damage(pack.read_bytes()))
    assert visit(contents, index_dir=tmp_path).index["surveys"] == len(contents)
    assert visit(contents, index_dir=tmp_path).index["surveys"] == 0
    assert not pack.exists()


def test_newer_packs_and_other_files_are_left_alone(contents, tmp_path):
    checked = struct.pack("<I", VERSION + 1) + b"some later layout"
    others = {
        tmp_path / f"newer{SUFFIX}": b"FEEDLIDX" + struct.pack("<I", zlib.crc32(checked)) + checked,
        tmp_path / "notes.txt": b"mine",
    }
    for path, content in others.items():
        path.write_bytes(content)
    assert visit(contents, index_dir=tmp_path).index["files"] == len(contents)
    assert all(path.read_bytes() == content for path, content in others.items())


def test_a_folder_that_can_no_longer_be_written_costs_only_a_warning(contents, tmp_path, caplog):
    decoder = WindowDecoder(index_dir=tmp_path / "index")
    (tmp_path / "index").rmdir()
    (tmp_path / "index").write_text("a file")
    decoder.assert_exact(np.random.default_rng(8), contents)
    assert decoder.index["files"] == len(contents) and "can't write" in caplog.text


def test_a_file_as_the_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ArgumentError, match="index_dir"):
        WindowDecoder(index_dir=tmp_path / "file")


def test_an_index_of_version_1_is_used(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "index")
    contents = [path.read_bytes() for path in sorted(folder.glob("*.jpg"))]
    index = visit(contents * 4, index_dir=folder).index
    assert (index["files"], index["surveys"]) == (2, 0)


def test_a_padded_file_that_a_stored_index_holds_is_refused(tmp_path):
    """The pack was written when such a file passed its survey."""
    folder = shutil.copytree(STORED.with_name("index_of_a_padded_file"), tmp_path / "index")
    decoder = WindowDecoder(index_dir=folder)
    assert decoder.index["files"] == 1
    with pytest.raises(RuntimeError, match="truncated"):
        decoder([(folder / "padded.jpg").read_bytes()], [(0, 0, 8, 8)])
