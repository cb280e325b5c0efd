import gzip
import random
import struct
import tarfile
from contextlib import closing

import lmdb
import numpy as np
import pytest
from container_files import (
    RECORDIO_MAGIC,
    example,
    masked_crc,
    recordio_bytes,
    repeated,
    sized,
    tar_bytes,
    tfrecord_bytes,
)
from typer.testing import CliRunner

from feedline import ArgumentError, Pipeline, PipelineError, fn, ops, types
from feedline._cli import app
from feedline._cli.listing import HEAD_BYTES, container_kind
from feedline._datasets import tfrecord
from feedline.tfrecord import FixedLenFeature, VarLenFeature, float32, int64, string

TEXT = FixedLenFeature([], string, "")
KINDS = ["tar", "tfrecord", "recordio"]


def defined(graph, batch_size=1, **options):
    with Pipeline(batch_size, 2, **options) as pipeline:
        outputs = graph()
        outputs = list(outputs.values()) if isinstance(outputs, dict) else outputs
        pipeline.set_outputs(*(outputs if isinstance(outputs, list) else [outputs]))
    return pipeline


def columns(graph, count=1, **options):
    """Each output's first samples, as bytes or lists."""
    with closing(defined(graph, count, **options)) as pipeline:
        arrays = [[batch.at(i) for i in range(count)] for batch in pipeline.run()]
    return [[x.tobytes() if x.dtype == np.uint8 else x.tolist() for x in each] for each in arrays]


def saved(path, content):
    path.write_bytes(content)
    return str(path)


def packed(kind, contents):
    if kind == "tar":
        return tar_bytes({f"{number}.x": each for number, each in enumerate(contents)})
    if kind == "tfrecord":
        return tfrecord_bytes(example({"x": each}) for each in contents)
    return recordio_bytes((each, 0) for each in contents)


def reader(kind, paths, indexes=None, **more):
    if kind == "tar":
        return lambda: fn.readers.webdataset(paths=paths, index_paths=indexes, ext="x", **more)
    if kind == "tfrecord":
        more["features"] = {"x": TEXT}
        return lambda: fn.readers.tfrecord(path=paths, index_path=indexes, **more)
    return lambda: fn.readers.mxnet(path=paths, index_path=indexes, **more)[0]


def indexed(*paths):
    result = CliRunner().invoke(app, ["index", *paths])
    assert result.exit_code == 0, result.output
    return [path + ".idx" for path in paths]


# What the containers share


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("kind", KINDS)
def test_samples_come_whole_with_and_without_an_index(tmp_path, kind, backend):
    draw = random.Random(1)
    contents = [draw.randbytes(size) for size in (1, 0, 700, 3_000_000 if kind == "tar" else 9, 5)]
    groups = contents[:2], [], contents[2:]
    paths = [saved(tmp_path / str(n), packed(kind, each)) for n, each in enumerate(groups)]
    for indexes in (None, indexed(*paths)):
        assert columns(reader(kind, paths, indexes), 5, backend=backend) == [contents]
    with pytest.warns(UserWarning, match=r"0\.lost' and 2 more"):
        assert columns(reader(kind, paths, [x + ".lost" for x in paths]), 5) == [contents]


@pytest.mark.parametrize("kind", KINDS)
def test_ranks_may_outnumber_files(tmp_path, kind):
    contents = [bytes([number]) for number in range(12)]
    path = saved(tmp_path / "one", packed(kind, contents))
    shuffles = {"random_shuffle": True, "shuffle_after_epoch": True, "num_shards": 4}
    shards = [columns(reader(kind, path, shard_id=i, **shuffles), 3, seed=i)[0] for i in range(4)]
    seen = [each for shard in shards for each in shard]
    assert sorted(seen) == contents != seen


@pytest.mark.parametrize("kind", KINDS)
def test_every_cut_inside_a_record_is_named(tmp_path, kind):
    whole = packed(kind, [b"a" * 40, b"b" * 40])
    indexes = indexed(saved(tmp_path / "half", whole))
    ends = [700, 1024, 1100, 1540, 2048] if kind == "tar" else [len(whole) // 2 + 3, len(whole) - 1]
    for end in ends:
        path = saved(tmp_path / "half", whole[:end])
        for given in (None, indexes):
            with pytest.raises(PipelineError, match=r"half.*(cut.*member|record 1.*cut)"):
                columns(reader(kind, path, given))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sizes", [[8, 8], [8, 600, 8], [12, 4, 8], [12, 8, 8, 8]])
def test_a_stale_index_is_named(tmp_path, kind, sizes):
    indexes = indexed(saved(tmp_path / "data", packed(kind, [bytes(8)] * 3)))
    path = saved(tmp_path / "data", packed(kind, map(bytes, sizes)))
    with pytest.raises(PipelineError, match=r"data\.idx.*stale"):
        columns(reader(kind, path, indexes), 3)


@pytest.mark.parametrize("kind", KINDS)
def test_an_index_may_list_only_the_first_samples(tmp_path, kind):
    indexes = indexed(saved(tmp_path / "data", packed(kind, [b"a", b"bc"])))
    path = saved(tmp_path / "data", packed(kind, [b"a", b"bc", b"d"]))
    with pytest.warns(UserWarning, match=r"only the first samples .*data\.idx"):
        assert columns(reader(kind, path, indexes), 3) == [[b"a", b"bc", b"a"]]
    nothing = saved(tmp_path / "nothing", b"v1.2 0\n" if kind == "tar" else b"")
    with pytest.raises(PipelineError, match=r"nothing' does not fit"):
        columns(reader(kind, path, nothing))


@pytest.mark.parametrize("kind", KINDS)
def test_index_files_as_editors_save_them(tmp_path, kind):
    path = saved(tmp_path / "data", packed(kind, [b"a", b"b"]))
    indexed(path)
    text = (tmp_path / "data.idx").read_text()
    for encoding, end in (("utf-8-sig", "\r"), ("utf-16", " \r\n\r\n")):
        index = saved(tmp_path / "edited", text.replace("\n", end).encode(encoding))
        assert columns(reader(kind, path, index), 2) == [[b"a", b"b"]]
    index = saved(tmp_path / "edited", (text + "-1 x\n").encode())
    with pytest.raises(PipelineError, match=rf"line {text.count(chr(10)) + 1} of .*edited"):
        columns(reader(kind, path, index))


@pytest.mark.parametrize("kind", KINDS)
def test_a_compression_that_is_not_read_is_explained(tmp_path, kind):
    contents = {"zip": b"PK\x03\x04" + bytes(600), "lz4": b"\x04\x22\x4d\x18" + bytes(600)}
    contents |= {"gzip": gzip.compress(packed(kind, [b"a"]))} if kind == "recordio" else {}
    for name, content in contents.items():
        with pytest.raises(PipelineError, match=f"small' is compressed with {name}"):
            columns(reader(kind, saved(tmp_path / "small", content)))


def test_a_huge_length_is_refused(tmp_path):
    length, long_name = struct.pack("<Q", 1 << 62), tarfile.TarInfo("name")
    long_name.type, long_name.size = tarfile.GNUTYPE_LONGNAME, 1 << 50
    files = {
        "tfrecord": length + masked_crc(length) + bytes(99),
        "recordio": RECORDIO_MAGIC + struct.pack("<I", (1 << 29) - 1) + bytes(99),
        "tar": long_name.tobuf(tarfile.GNU_FORMAT) + bytes(1024),
    }
    for kind, content in files.items():
        with pytest.raises(PipelineError, match=r"huge.*cut"):
            columns(reader(kind, saved(tmp_path / "huge", content)))


@pytest.mark.parametrize("kind", KINDS)
def test_the_kind_shows_in_the_first_bytes(kind):
    assert container_kind(packed(kind, [b"a"])[:HEAD_BYTES]) == kind
    assert container_kind(b"") is container_kind(b"\xff\xd8" + bytes(600)) is None


def test_the_index_command_writes_dalis_formats_and_goes_on_after_a_failure(tmp_path):
    paths = [saved(tmp_path / kind, packed(kind, [b"a", b"bc"])) for kind in KINDS]
    junk, out = saved(tmp_path / "junk", b"<html>"), tmp_path / "out"
    result = CliRunner().invoke(app, ["index", junk, *paths, "--output-dir", str(out)])
    assert result.exit_code == 1 and "junk' is not a tar" in result.output
    assert {path.name: path.read_text() for path in out.iterdir()} == {
        "tar.idx": "v1.2 2\nx 512 1 0.x\nx 1536 2 1.x\n",
        "tfrecord.idx": "0 30\n30 31\n",
        "recordio.idx": "0\t0\n1\t36\n",
    }


# Tars


@pytest.mark.parametrize("dialect", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_grouped_as_tar_leaves_them(tmp_path, dialect):
    first, second = "v1.0/猫 a 1 2 " + "k" * 120, "v1.0/my jpg b"
    members = {f"{first}.jpg": b"1", "v1.0/._b.jpg": b"x", f"{second}.cls": f"{first}.jpg"}
    members |= {"README": b"x", f"{second}.JPG": b"3", f"{first}.cls": b"4"}
    path = saved(tmp_path / "t.tar", tar_bytes(members, dialect))
    for index in (None, indexed(path)):
        given = {"ext": ["png;jpg", "cls"], "index_paths": index, "case_sensitive_extensions": 0}
        found = columns(ops.readers.Webdataset(paths=path, **given), 2)
        assert found == [[b"1", b"3"], [b"4", b"1"]]


def test_missing_members_and_element_types(tmp_path):
    members = {"a.n": struct.pack("=2i", 7, 8), "b.s": b"odd", "b.n": b"", "c.s": b"x"}
    path = saved(tmp_path / "t.tar", tar_bytes(members))

    def read(count, behavior="", dtypes=(types.INT32, types.UINT8), ext=("n", "s")):
        given = {"missing_component_behavior": behavior, "dtypes": dtypes, "ext": ext}
        return columns(ops.readers.Webdataset(paths=path, **given), count)

    assert read(3) == [[[7, 8], [], []], [b"", b"odd", b"x"]]
    assert read(2, "skip") == [[[], []], [b"odd", b"odd"]]
    with pytest.raises(PipelineError, match=r"'a\.n' at byte 512 has no 's'"):
        read(1, "error")
    with pytest.raises(PipelineError, match=r"'b\.s': 3 bytes"):
        read(1, dtypes=[types.INT32] * 2)
    with pytest.warns(UserWarning, match="no member matches 'jpg'.*'n', 's'"):
        read(1, ext=["n", "jpg"])


@pytest.mark.parametrize("junk", [b"\xff" * 20, bytes(512)])
def test_a_damaged_header_does_not_end_the_tar(tmp_path, junk):
    content = bytearray(packed("tar", [b"a", b"b", b"c"]))
    indexes = indexed(saved(tmp_path / "t.tar", content))
    content[1024 : 1024 + len(junk)] = junk
    path = saved(tmp_path / "t.tar", content)
    with pytest.raises(PipelineError, match=r"damaged at byte 1024, after the member '0\.x'"):
        columns(reader("tar", path))
    with pytest.raises(PipelineError, match=r"t\.tar:1536:1\.x"):
        columns(reader("tar", path, indexes), 3)


# TFRecords


def test_checksums_hold_at_every_length(tmp_path):
    draw = random.Random(2)
    sizes = [*range(1640, 1870), *range(18000, 18140), 16384 * 2 + 1660, 300_001]
    contents = [draw.randbytes(size) for size in sizes]
    path = saved(tmp_path / "t", packed("tfrecord", contents))
    assert columns(reader("tfrecord", path), len(sizes)) == [contents]


def test_any_flipped_bit_is_found(tmp_path):
    draw = random.Random(3)
    whole = packed("tfrecord", [b"a", draw.randbytes(40_000), b"c"])
    for place in [30, 39, 42, len(whole) - 31, *draw.sample(range(42, 40_000), 10)]:
        content = bytearray(whole)
        content[place] ^= 1 << draw.randrange(8)
        with pytest.raises(PipelineError, match=r"(?s)(?=.*record 1 at byte 30)(?=.*checksum)"):
            columns(reader("tfrecord", saved(tmp_path / "t", content)), 3)


@pytest.mark.parametrize("is_packed", [True, False])
@pytest.mark.parametrize("make", [ops.readers.TFRecord, ops.TFRecordReader])
def test_features_and_defaults_survive_serialization(tmp_path, is_packed, make):
    full = {"s": b"\xff", "i": [-(2**63)], "m": [0.5, 1.5], "v": [1, 2, 3, 300], "other": b""}
    path = saved(tmp_path / "t", tfrecord_bytes([example(full, is_packed), example({"v": []})]))
    features = {
        "v": VarLenFeature([2], int64, 0),
        "s": FixedLenFeature((), string, "é"),
        "i": FixedLenFeature([], int64, -1),
        "m": FixedLenFeature([2, 1], float32, float("inf")),
    }
    pipeline = Pipeline.deserialize(defined(make(path=path, features=features), 2).serialize())
    assert [[batch.at(i).tolist() for i in range(2)] for batch in pipeline.run()] == [
        [[[1, 2], [3, 300]], []],
        [[255], [195, 169]],
        [-(2**63), -1],
        [[[0.5], [1.5]], [[np.inf], [np.inf]]],
    ]
    listed = {"s": ("string", 1), "i": ("int64", 1), "m": ("float32", 2), "v": ("int64", 4)}
    assert tfrecord.features_at(path) == listed | {"other": ("string", 1)}


@pytest.mark.parametrize(
    ("feature", "value", "problem"),
    [
        (FixedLenFeature([2], int64, 0), [1], r"int64\[2\], but the record has int64\[1\]"),
        (FixedLenFeature([], int64, 0), [1, 2], r"has int64\[2\]"),
        (VarLenFeature(float32, 0.0), [1], r"float32\[\?\], but the record has int64"),
        (VarLenFeature([2], int64, 0), [1, 2, 3], r"has int64\[3\]"),
        (TEXT, (b"a", b"b"), r"has string\[2\]"),
        (FixedLenFeature([], int64), None, "missing"),
    ],
)
def test_a_feature_must_match_its_declaration(tmp_path, feature, value, problem):
    path = saved(tmp_path / "t", tfrecord_bytes([example({"x": value} if value else {})]))
    given = {"path": path, "features": {"x": feature}, "optional_features": "x"}
    with pytest.raises(PipelineError, match=f"(?s)(?=.*t, record 0)(?=.*'x' .*{problem})"):
        columns(lambda: fn.readers.tfrecord(**given)["x"])


def test_a_feature_that_no_record_has_must_be_optional(tmp_path):
    path = saved(tmp_path / "t", tfrecord_bytes([example({"label": [1]})] * 2))

    def read(feature, **given):
        return columns(ops.readers.TFRecord(path=path, features={"lable": feature}, **given))

    way_out = r"they have \['label'\]. Did you mean 'label'.*optional_features=\['lable'\]"
    with pytest.raises(PipelineError, match=way_out):
        read(FixedLenFeature([], int64, 7))
    with pytest.warns(UserWarning, match=way_out):
        assert read(VarLenFeature(int64, 7)) == [[[]]]
    for optional in ("lable", "*"):
        assert read(FixedLenFeature([], int64, 7), optional_features=optional) == [[7]]


@pytest.mark.parametrize(
    ("counts", "has_it"),
    [
        ([200], lambda file, record: record == 137),
        ([3000], lambda file, record: record > 2950),
        ([4096], lambda file, record: record % 16 == 5),
        ([3000, 0, 2, 3000], lambda file, record: file == 2),
    ],
)
def test_a_rare_feature_is_found(tmp_path, counts, has_it):
    forms = [tfrecord_bytes([example(each)]) for each in ({"y": b""}, {"x": b"x"})]
    paths = [
        saved(tmp_path / str(file), b"".join(forms[has_it(file, x)] for x in range(count)))
        for file, count in enumerate(counts)
    ]
    assert columns(reader("tfrecord", paths)) == [[b""]]


def test_mangled_examples_give_values_or_an_error(tmp_path):
    draw, sound = random.Random(4), example({"x": b"abc", "i": [1, 2**40], "f": [1.0, 2.0]})
    features = {"x": TEXT, "i": VarLenFeature(int64, 0), "f": FixedLenFeature([2], float32, 0)}
    records = [bytearray(sound) for _ in range(300)]
    for record in records:
        record[draw.randrange(len(sound))] = draw.choice([0, 255, draw.randrange(256)])
    path = saved(tmp_path / "t", tfrecord_bytes(map(bytes, records)))
    graph = ops.readers.TFRecord(path=path, features=features)
    refused = 0
    with closing(defined(graph)) as pipeline:
        for number in range(len(records)):
            try:
                assert pipeline.run()[2].shape() == [(2,)]
            except PipelineError as error:
                assert f"record {number} at" in str(error)
                refused += 1
    assert 50 < refused < 300


@pytest.mark.parametrize(
    "declare",
    [
        lambda: FixedLenFeature([-1], int64, 0),
        lambda: FixedLenFeature(3, int64, 0),
        lambda: FixedLenFeature([], int64, 0.5),
        lambda: FixedLenFeature([], types.INT64, 0),
        lambda: VarLenFeature(string, ""),
        lambda: fn.readers.tfrecord(path="t", features={"x": 1}),
        lambda: fn.readers.tfrecord(path="t", features={"x": TEXT}, index_path=["a", "b"]),
        lambda: fn.readers.tfrecord(path="t", features={"x": TEXT}, optional_features="y"),
    ],
)
def test_bad_declarations(declare):
    with pytest.raises(ArgumentError):
        declare()


# RecordIO


def test_pieces_labels_and_one_index_for_several_files(tmp_path):
    samples = [(b"abcd" + RECORDIO_MAGIC * 2 + b"efghijklmno", 2.5), (b"z", [1.0, 2.0, 3.0])]
    contents = [recordio_bytes([sample]) for sample in samples]
    paths = [saved(tmp_path / str(n), each) for n, each in enumerate(contents)]
    index = saved(tmp_path / "index", f"7\t{len(contents[0])}\n9\t0\n".encode())
    found = columns(lambda: fn.mxnet_reader(path=paths, index_path=index), 2)
    assert found == [[samples[0][0], b"z"], [[2.5], [1, 2, 3]]]


def test_one_index_for_several_files_may_stop_inside_one(tmp_path):
    paths = [saved(tmp_path / str(n), packed("recordio", [b"a", b"b"])) for n in range(3)]
    index = saved(tmp_path / "index", b"0 0\n1 36\n2 72\n")
    with pytest.warns(UserWarning, match="only the first samples"):
        assert columns(reader("recordio", paths, index), 4) == [[b"a", b"b", b"a", b"a"]]
    with pytest.raises(PipelineError, match=r"0\.idx' does not fit"):
        columns(reader("recordio", paths, indexed(paths[0])))


def test_labels_past_the_record_are_refused(tmp_path):
    content = bytearray(recordio_bytes([(b"abc", 0)]))
    content[8:12] = b"\xff" * 4
    with pytest.raises(PipelineError, match="too short"):
        columns(reader("recordio", saved(tmp_path / "t", content)))


# LMDB


def database(path, values):
    with lmdb.open(str(path), sync=False) as environment, environment.begin(write=True) as writer:
        for number, value in enumerate(values):
            writer.put(b"%03d" % number, value)
    return str(path)


def datum(content, label):
    return sized(4, content) + repeated(5, [label], packed=False)


def tensor(value):
    if isinstance(value, bytes):
        return sized(1, repeated(2, [4], packed=False) + sized(6, value))
    data_type, field = (1, 3) if isinstance(value[0], float) else (2, 4)
    return sized(1, repeated(2, [data_type], packed=False) + repeated(field, value))


@pytest.mark.parametrize(
    ("given", "stored", "expected"),
    [
        ({}, [[3]], [[3]]),
        ({"label_type": 1, "num_labels": 3}, [[0, 2]], [[1, 0, 1]]),
        ({"label_type": 2}, [[0.5, 2.0]], [[0.5, 2]]),
        ({"label_type": 3, "num_labels": 2}, [[1], [0.25]], [[0, 0.25]]),
        ({"label_type": 4, "additional_inputs": 1}, [[-1, 5]], [[-1, 5]]),
        ({"bbox": True}, [[1], [1, 2, 3, 4]], [[1], [1, 2, 3, 4]]),
    ],
)
def test_caffe2_labels(tmp_path, given, stored, expected):
    path = database(tmp_path / "db", [b"".join(map(tensor, [b"image", *stored]))])
    found = columns(ops.readers.Caffe2(path=path, **given))
    assert [sample for (sample,) in found] == [b"image", *expected]


def test_bad_databases_are_named(tmp_path):
    path = database(tmp_path / "db", [b"plain text", datum(bytes(50_000), 1)])
    for read in (ops.readers.Caffe, ops.readers.Caffe2):
        with pytest.raises(PipelineError, match=r"(?s)(?=.*db at key 000)(?=.*Caffe)"):
            columns(read(path=path))
    whole = (tmp_path / "db" / "data.mdb").read_bytes()
    assert container_kind(whole[:HEAD_BYTES]) == "lmdb"
    huge = whole.replace(struct.pack("=I", len(datum(bytes(50_000), 1))), b"\x7f" * 4)
    copies = {"is cut": whole[:-9000], "is not an LMDB": b"junk", "is damaged": huge}
    for problem, content in copies.items():
        with pytest.raises(PipelineError, match=f"copy' {problem}"):
            columns(ops.readers.Caffe(path=saved(tmp_path / "copy", content)))
