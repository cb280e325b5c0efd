import io
from contextlib import closing

import numpy as np
import pytest
from container_files import tar_bytes

from feedline import ArgumentError, Pipeline, PipelineError, fn, types

EXT = ["jpg", "cls", "txt", "json", "depth.npy"]


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def sample(key, **other):
    members = {"jpg": b"J", "cls": b"7\n", "txt": "é猫".encode(), "json": b'{"a": [1]}'}
    members |= {"npy": npy(np.arange(6, dtype=">i2").reshape(2, 3).T), **other}
    return {f"{key}.{x}": members[x.rpartition(".")[2]] for x in EXT}


@pytest.fixture(params=["cpu", "interpreter"])
def read(tmp_path, request):
    def read(members, count=2, ext=EXT, parse=True, serialized=False, **given):
        (tmp_path / "t.tar").write_bytes(tar_bytes(members))
        pipeline = Pipeline(count, 1, backend=request.param)
        nodes = fn.readers.webdataset(paths=tmp_path / "t.tar", ext=ext, parse=parse, **given)
        pipeline.set_outputs(*nodes)
        with closing(Pipeline.deserialize(pipeline.serialize()) if serialized else pipeline) as it:
            return it.run()

    return read


def values(batch):
    return [
        x.tolist() if isinstance(x, np.ndarray) else x for x in map(batch.at, range(len(batch)))
    ]


def test_members_give_their_values(read):
    mark = "\ufeff".encode()
    other = sample(
        "b", cls=mark + b" -3", txt=mark, json=mark + b"2.5", npy=npy(np.ones((1, 1), "i2"))
    )
    batches = read(sample("a") | other, serialized=True)
    assert [x.dtype.name for x in batches] == ["UINT8", "INT32", "STRING", "PYTHON_OBJECT", "INT16"]
    assert list(map(values, batches)) == [
        [[74], [74]],
        [[7], [-3]],
        ["é猫", ""],
        [{"a": [1]}, 2.5],
        [[[0, 3], [1, 4], [2, 5]], [[1]]],
    ]


def test_a_list_chooses_what_is_parsed(read):
    batches = read(sample("a"), parse=["txt"], serialized=True)
    assert [x.dtype.name for x in batches] == ["UINT8", "UINT8", "STRING", "UINT8", "UINT8"]


def test_missing_members(read):
    members, given = sample("a") | {"b.jpg": b"J"}, {"missing_component_behavior": "empty"}
    batches = read(members, ext=EXT[1:4], **given)
    assert [values(x)[1] for x in batches] == [[], "", None]
    with pytest.raises(PipelineError, match=r"'depth\.npy' is missing"):
        read(members, **given)


@pytest.mark.parametrize(
    ("ending", "content", "cause"),
    [
        ("cls", b"cat", "not a whole number"),
        ("cls", b"2147483648", "not a whole number"),
        ("cls", b"", "not a whole number"),
        ("txt", b"\xff", "not UTF-8"),
        ("json", b'"\xff"', "not UTF-8"),
        ("json", b"", "not JSON"),
        ("json", b"[" * 100_000, "not JSON"),
        ("npy", npy(np.array([{}])), "numbers or booleans"),
        ("npy", npy(np.ones(9))[:-1], "needs 72 bytes"),
        ("npy", npy(np.ones(9)), "float64 with 1 axes"),
    ],
    ids=range(10),
)
def test_a_member_that_does_not_parse_is_named(read, ending, content, cause):
    with pytest.raises(PipelineError, match=rf"the member 'b\.(depth\.)?{ending}' .*{cause}"):
        read(sample("a") | sample("b", **{ending: content}))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"parse": ["jpg"]}, "knows only"),
        ({"parse": ["id"]}, "not in 'ext'"),
        ({"parse": 3}, "True, False or a list"),
        ({"ext": ["jpg", "txt;json"]}, "one type"),
        ({"ext": ["jpg", "cls"], "dtypes": [types.UINT8, types.INT32]}, "must be UINT8"),
        ({"ext": ["jpg", "txt"], "dtypes": [types.UINT8, types.STRING]}, "'parse'|'dtypes'"),
    ],
)
def test_what_can_not_be_parsed_is_refused(read, given, cause):
    with pytest.raises(ArgumentError, match=cause):
        read(sample("a"), **given)
