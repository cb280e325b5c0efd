import random
import struct
from contextlib import closing

import pytest
from container_files import COMPRESSORS, example, tar_bytes, tfrecord_bytes
from typer.testing import CliRunner

from feedline import Pipeline, PipelineError, fn
from feedline._cli import app
from feedline._datasets import tar_samples, tfrecord
from feedline._io import access, compression
from feedline.tfrecord import FixedLenFeature, string

CONTENTS = [random.Random(size).randbytes(size) for size in (1, 700, 9, 5000, 3, 40)]
both_kinds = pytest.mark.parametrize("kind", ["tar", "tfrecord"])


def packed(kind, contents):
    if kind == "tar":
        return tar_bytes({f"{number}.x": each for number, each in enumerate(contents)})
    return tfrecord_bytes(example({"x": each}) for each in contents)


def pipeline_of(kind, paths, indexes=(), count=1, name="x"):
    if kind == "tar":
        node = fn.readers.webdataset(paths=paths, index_paths=indexes, ext=name)
    else:
        features = {name: FixedLenFeature([], string, "")}
        node = fn.readers.tfrecord(path=paths, index_path=indexes, features=features)[name]
    pipeline = Pipeline(count, 1)
    pipeline.set_outputs(node)
    return closing(pipeline)


def read(*arguments, **given):
    with pipeline_of(*arguments, **given) as pipeline:
        (batch,) = pipeline.run()
        return [batch.at(slot).tobytes() for slot in range(len(batch))]


def indexed(*paths):
    result = CliRunner().invoke(app, ["index", *map(str, paths)])
    assert result.exit_code == 0, result.output
    return [f"{path}.idx" for path in paths]


@pytest.fixture
def decompressed(monkeypatch):
    """The size of each piece that was."""
    sizes, pieces_of = [], compression.pieces_of

    def counted(*arguments):
        for piece in pieces_of(*arguments):
            sizes.append(len(piece))
            yield piece

    monkeypatch.setattr(compression, "_PIECE", 1000)
    monkeypatch.setattr(compression, "pieces_of", counted)
    return sizes


@both_kinds
@pytest.mark.parametrize("codec", COMPRESSORS)
def test_samples_come_whole_with_and_without_an_index(tmp_path, kind, codec):
    paths, compress = [tmp_path / str(number) for number in range(3)], COMPRESSORS[codec]
    paths[0].write_bytes(compress(packed(kind, CONTENTS[:4])))
    paths[1].write_bytes(compress(packed(kind, [])))
    paths[2].write_bytes(packed(kind, CONTENTS[4:]))
    for indexes in ((), indexed(*paths)):
        assert read(kind, paths, indexes, len(CONTENTS)) == CONTENTS
    with pytest.raises(PipelineError, match="it lists no"):
        read(kind, paths[0], f"{paths[1]}.idx")


@both_kinds
def test_a_cut_shard_and_a_stale_index_are_named(tmp_path, kind):
    path, compress = tmp_path / "small", COMPRESSORS["gzip"]
    path.write_bytes(whole := compress(packed(kind, CONTENTS)))
    indexes = indexed(path)
    path.write_bytes(whole[:-99])
    for given in ((), indexes):
        with pytest.raises(PipelineError, match="small' is cut"):
            read(kind, path, given)
    path.write_bytes(compress(packed(kind, CONTENTS[::-1])))
    with pytest.raises(PipelineError, match=r"small\.idx' is stale"):
        read(kind, path, indexes)


def test_a_plain_file_may_start_like_a_compressed_one(tmp_path):
    (tmp_path / "t").write_bytes(tar_bytes({"BZh.x": b"a"}))
    assert read("tar", tmp_path / "t", indexed(tmp_path / "t")) == [b"a"]
    content = bytes(2 * 0x9C78 - len(example({"x": bytes(0x9C78)})))
    (tmp_path / "r").write_bytes(whole := packed("tfrecord", [content]))
    assert whole.startswith(struct.pack("<H", 0x9C78))
    assert read("tfrecord", tmp_path / "r", indexed(tmp_path / "r")) == [content]


def test_a_build_with_an_index_decompresses_little(tmp_path, decompressed):
    for kind, most in (("tar", 0), ("tfrecord", 1000)):
        (path := tmp_path / kind).write_bytes(COMPRESSORS["gzip"](packed(kind, [bytes(99)] * 3000)))
        indexes = indexed(path)
        decompressed.clear()
        with pipeline_of(kind, path, indexes) as pipeline:
            pipeline._executor()
            assert sum(decompressed) <= most
    with pytest.raises(PipelineError, match="none of the 256 records"):
        read("tfrecord", path, indexes, name="y")
    assert sum(decompressed) < 300 * len(packed("tfrecord", [bytes(99)]))


@both_kinds
def test_a_remote_container_is_compared_with_its_index_in_few_bytes(tmp_path, monkeypatch, kind):
    (path := tmp_path / "big").write_bytes(packed(kind, [bytes(100_000)] * 30))
    (index,), sizes, read_range = indexed(path), [], access.read_range

    def counted(url, offset, size):
        sizes.append(size)
        return read_range(url, offset, size)

    monkeypatch.setattr(access, "read_range", counted)
    monkeypatch.delattr(access, "RemoteFile")
    module = tar_samples if kind == "tar" else tfrecord
    assert module.read_index(index, f"file://{path}", set())[1] is False
    assert 0 < len(sizes) <= 3 and sum(sizes) <= 48 << 10
