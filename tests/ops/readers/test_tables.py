import gzip
import json
import os
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from published_datasets import write_table
from small_pipelines import epoch, joined, pipeline_of

from feedline import BatchByLength, Pipeline, PipelineError, fn
from feedline.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

ROWS = [
    {
        "image": {"bytes": bytes([n] * (n + 1)), "path": None},
        "label": n,
        "score": n / 2,
        "good": n % 2 == 0,
        "caption": "é" * n,
        "objects": {"box": [[n, 1.0, 2.0, 3.0]] * n, "kind": [n] * n},
        "parts": [{"size": x} for x in range(n)],
        "tags": ["a"] * n,
    }
    for n in range(5)
]


def read(count, backend="cpu", settings=(), **arguments):
    pipeline = pipeline_of(
        lambda: fn.readers.parquet(**arguments), count, backend=backend, **dict(settings)
    )
    return {
        name: [np.asarray(x).tolist() if hasattr(x, "shape") else x for x in batch]
        for name, batch in pipeline.run().items()
    }


def write(path, kind):
    table = pa.Table.from_pylist(ROWS)
    if kind == "parquet":
        return {"paths": write_table(path, table, 2)}
    if kind in ("file", "stream"):
        with getattr(pa.ipc, f"new_{kind}")(str(path), table.schema) as writer:
            writer.write_table(table, 2)
        return {"paths": str(path)}
    return {"dataset": pa.concat_tables([table[:2], table[2:]])}


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("kind", ["parquet", "file", "stream", "memory"])
def test_every_kind_of_column_comes_as_it_was_stored(tmp_path, kind, backend):
    assert read(5, backend, **write(tmp_path / "table", kind)) == {
        "image": [list(x["image"]["bytes"]) for x in ROWS],
        **{name: [x[name] for x in ROWS] for name in ("label", "score", "good", "caption", "tags")},
        **{f"objects.{name}": [x["objects"][name] for x in ROWS] for name in ("box", "kind")},
        "parts.size": [list(range(n)) for n in range(5)],
    }


def test_types_are_known_before_the_first_batch_and_are_stored(tmp_path):
    arguments = write(tmp_path / "table", "parquet")
    arguments |= {"columns": ["label", "objects.box", "objects"]}
    types = {"objects.box": "float32[?,4]", "label": "int32"}
    pipeline = pipeline_of(lambda: fn.readers.parquet(**arguments, column_types=types), 2)
    assert list(map(str, pipeline.output_types()[:2])) == ["int32[]", "float32[?,4]"]
    batch = Pipeline.deserialize(pipeline.serialize()).run()
    assert batch["objects.box"].shape() == [(0, 4), (1, 4)]
    assert batch["objects"].at(1) == ROWS[1]["objects"]


TEXT = 'file,label,day,note\n007,1,2020-01-02,"a, ""b""\nc"\n008,2,2020-01-03,NA\n'
SAVED = {
    "plain": TEXT.encode(),
    "excel": b"\xef\xbb\xbf" + TEXT.replace("\n0", "\r\n0").encode(),
    "no last line end": TEXT.rstrip().encode(),
    "semicolons": TEXT.replace(",", ";").replace("a;", "a,").encode(),
    "tabs in UTF-16": TEXT.replace(",", "\t").replace("a\t", "a,").encode("utf-16"),
    "spaced titles and blank lines": b"\n" + TEXT.replace(",label", ", label").encode() + b"\n\n",
    "a named delimiter and empty rows": b"sep=,\n" + TEXT.encode() + b",,,\n,,,\n",
    "gzip": gzip.compress(TEXT.encode()),
}
MEANT = {
    "file": [list(b"x"), list(b"y")],
    "label": [1, 2],
    "day": ["2020-01-02", "2020-01-03"],
    "note": ['a, "b"\nc', "NA"],
}
RECORDS = [{x: y[n] for x, y in MEANT.items()} | {"file": f"00{7 + n}"} for n in range(2)]
SAVED["JSON Lines"] = "".join(json.dumps(x) + "\r\n" for x in RECORDS).encode("utf-8-sig")
SAVED["JSON"] = json.dumps(RECORDS, indent=1).encode()


@pytest.mark.parametrize("way", SAVED)
def test_text_tables_as_users_save_them(tmp_path, way):
    for name, content in {"007": b"x", "008": b"y", "table": SAVED[way]}.items():
        (tmp_path / name).write_bytes(content)
    assert read(2, paths=tmp_path / "table", file_columns="file") == MEANT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a.jpg,1\nb.jpg,2\n", "first line must name the columns"),
        ("name\né\n".encode("latin-1"), "not UTF-8"),
        (b"a,a\n1,2\n", "two columns are called 'a'"),
        (b"a,b\n1\n", "Expected 2 columns"),
        (b"A cat\thttps://host/1\n", "first line must name the columns"),
        (b"My labels,\nname,label\na,1\n", "first line must name the columns"),
        (b'a,b\n1,"open\n2,x\n', "line 2 opens a quote"),
        (b'{"a": {"0": 1, "1": 2}}', "orient='records'"),
        (b"[[1, 2]]", "can't be read as a table"),
        (b"a,b\n1,\n2,x\n", "'b' has no value"),
        (b"a,b\n", "no rows"),
        (b"", "is empty"),
        (b"PAR1 and no more", "cut, damaged or not Parquet"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_table_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(PipelineError, match=cause) as caught:
        read(1, paths=tmp_path / "table")
    assert str(tmp_path / "table") in str(caught.value)


def test_mistaken_columns_are_refused(tmp_path):
    first = write_table(tmp_path / "a.parquet", {"label": [1]})
    with pytest.raises(PipelineError, match="Did you mean 'label'"):
        read(1, paths=first, columns="lable")
    write_table(tmp_path / "b.parquet", {"label": ["cat"]})
    with pytest.raises(PipelineError, match=r"b.parquet.*'label'.*string, not int64"):
        read(1, paths=tmp_path)
    write_table(tmp_path / "b.parquet", {"label": [1.5]})
    with pytest.raises(PipelineError, match=r"b.parquet, row 0.*'label'"):
        read(2, paths=tmp_path)


def test_a_missing_value_is_a_bad_sample_or_comes_empty(tmp_path):
    columns = {"n": [1, None], "x": [1.0, None], "t": ["a", None], "l": [[1], [2, None]]}
    path = write_table(tmp_path / "t.parquet", columns)
    for name in columns:
        with pytest.raises(PipelineError, match=f"t.parquet, row 1: '{name}' has no value"):
            read(2, paths=path, columns=name)
    found = read(2, paths=path, on_null="empty")
    assert np.isnan(found.pop("x")[1])
    assert found == {"n": [1, -1], "t": ["a", ""], "l": [[1], []]}
    assert read(2, paths=path, columns="n", settings={"on_error": "replace"}) == {"n": [1, 1]}


def test_uneven_lists_are_no_array(tmp_path):
    polygons = [[[1, 2], [3, 4]], [[1], [2, 3, 4]]]
    path = write_table(tmp_path / "t.parquet", {"p": polygons})
    with pytest.raises(PipelineError, match=r"row 1.*make no array"):
        read(2, paths=path)
    assert read(2, paths=path, column_types={"p": "object"}) == {"p": polygons}


def test_an_image_is_its_bytes_or_else_its_file(tmp_path):
    (tmp_path / "b.jpg").write_bytes(b"B")
    images = [
        {"bytes": b"A", "path": "a.jpg"},
        *({"bytes": None, "path": f"{x}.jpg"} for x in "bc"),
    ]
    path = write_table(tmp_path / "t.parquet", {"image": images})
    assert read(2, paths=path, settings={"exec_pipelined": False}) == {"image": [[65], [66]]}
    with pytest.raises(PipelineError, match=r"c.jpg \(.*row 2\): No such file"):
        read(3, paths=path)


def test_a_damaged_row_group_costs_only_its_own_rows(tmp_path):
    path = tmp_path / "t.parquet"
    write_table(path, {"n": range(40)}, 4)
    path.write_bytes(b"PAR1" + bytes(16) + path.read_bytes()[20:])
    with pytest.raises(PipelineError, match="row 0: row group 0 is damaged"):
        read(8, paths=path)
    found = read(8, paths=path, settings={"on_error": "replace"})["n"]
    assert found[4:] == [4, 5, 6, 7] and min(found) >= 4


def test_a_hugging_face_dataset_keeps_its_selection(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    pytest.importorskip("datasets.features")  # the tests have a folder of the plain name
    import datasets

    pixels = [np.full((4, 5, 3), n, np.uint8) for n in range(9)]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(9))
    whole = datasets.Dataset.from_dict({"image": pixels, "label": range(9)}, features)
    chosen = whole.shuffle(seed=1, keep_in_memory=True).select(range(6), keep_in_memory=True)

    def define():
        row = fn.readers.parquet(dataset=chosen)
        return fn.decoders.image(row["image"]), row["label"]

    images, labels = pipeline_of(define, 6).run()
    assert labels.as_array().tolist() == list(chosen["label"])
    assert images.as_array()[:, 0, 0, 0].tolist() == list(chosen["label"])
    for wrong, cause in (
        (datasets.DatasetDict(train=whole), "splits"),
        (whole.with_transform(dict), "transform"),
        (whole.to_iterable_dataset(), "streamed"),
    ):
        with pytest.raises(PipelineError, match=cause):
            fn.readers.parquet(dataset=wrong)


def test_a_column_gives_the_lengths_for_batching(tmp_path):
    path = write_table(tmp_path / "t.parquet", {"n": range(8), "seconds": [1, 8] * 4}, 3)
    by_length = BatchByLength(16, "seconds", shuffle=False)
    pipeline = pipeline_of(
        lambda: fn.readers.parquet(paths=path, columns="n", batch_sampler=by_length), 8
    )
    assert epoch(DALIGenericIterator(pipeline)) == [[1, 3], [5, 7], [0, 2, 4, 6]]


def test_tars_folders_and_tables_are_blended(tmp_path):
    from published_datasets import tar_of

    (tmp_path / "a.jpg").write_bytes(b"\1")
    (tmp_path / "t.tar").write_bytes(tar_of({"a": {"jpg": b"\2\2", "cls": b"2"}}))
    write_table(tmp_path / "t.parquet", {"image": [b"\3\3\3"], "label": [3]})

    def define():
        files, labels = fn.readers.blend(
            fn.readers.file(files=[tmp_path / "a.jpg"], labels=[1]),
            fn.readers.webdataset(paths=tmp_path, ext=["jpg", "cls"], parse=True),
            fn.readers.parquet(paths=tmp_path),
            weights=[1, 2, 3],
            epoch_size=12,
        )
        return {"label": labels, "size": files.shape()}

    steps = list(DALIGenericIterator(pipeline_of(define), last_batch_policy=LastBatchPolicy.DROP))
    labels, sizes = (joined(x[name].tolist() for (x,) in steps) for name in ("label", "size"))
    assert labels == sizes and sorted(joined(labels)) == [1] * 2 + [2] * 4 + [3] * 6


def test_blended_dicts_are_paired_by_name():
    def define(second):
        parts = [fn.readers.parquet(dataset=x) for x in ({"a": [1], "b": [2]}, second)]
        return fn.readers.blend(*parts, weights=[1, 1])

    batch = pipeline_of(lambda: define({"b": [2], "a": [1]})).run()
    assert {x: set(y.as_array().tolist()) for x, y in batch.items()} == {"a": {1}, "b": {2}}
    with pytest.raises(PipelineError, match="pair them"):
        define({"b": [2], "c": [1]})


@pytest.mark.parametrize("seed", range(24))
def test_large_values_are_found_in_their_pages_as_pyarrow_finds_them(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    files = [random.bytes(size) for size in [0, *random.integers(20_000, 40_000, 30)]]
    files = [files[n] for n in random.integers(0, len(files), 40)]
    column = [{"bytes": x, "path": "a"} for x in files] if seed % 2 else files
    table = pa.table({"data": column})
    if seed % 4 == 0:
        table = table.cast(pa.schema([pa.field("data", pa.binary(), nullable=False)]))
    options = {
        "compression": ["snappy", "zstd", "none"][seed % 3],
        "data_page_version": random.choice(["1.0", "2.0"]),
        "use_dictionary": bool(random.integers(2)),
        "dictionary_pagesize_limit": int(random.choice([100_000, 1 << 24])),
        "write_page_checksum": bool(random.integers(2)),
    }
    pq.write_table(table, tmp_path / "t", 20, write_batch_size=3, data_page_size=1, **options)
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", None)
    assert read(40, paths=tmp_path / "t") == {"data": list(map(list, files))}


def test_large_values_that_are_missing_or_damaged_are_left_to_pyarrow(tmp_path):
    files = [np.random.default_rng(n).bytes(30_000) for n in range(3)]
    path = write_table(tmp_path / "t", {"data": [*files, None]})
    assert read(4, paths=path, on_null="empty") == {"data": [*map(list, files), []]}
    pq.write_table(pa.table({"data": files}), path, write_page_checksum=True)
    sound = (tmp_path / "t").read_bytes()
    for place in [*range(4, 30), 50_000]:
        (tmp_path / "t").write_bytes(sound[:place] + bytes([sound[place] ^ 5]) + sound[place + 1 :])
        with suppress(PipelineError):
            assert read(3, paths=path) == {"data": list(map(list, files))}


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ('n\tx\n1\t"open\n2\t"Hi" she said\n', ['"open', '"Hi" she said']),
        ('n\tx\n1\t"open\n2\tclose"\n', ['"open', 'close"']),
        (f"x\n{2**64 - 1}\n{2**64 - 2}\n", [2**64 - 1, 2**64 - 2]),
        ('{"x": ["2020-01-02"]}\n{"x": []}', [["2020-01-02"], []]),
    ],
)
def test_text_is_not_taken_for_something_else(tmp_path, content, values):
    (tmp_path / "table").write_text(content)
    assert read(2, paths=tmp_path / "table", columns="x") == {"x": values}


def test_a_partitions_folder_is_a_column(tmp_path):
    pq.write_to_dataset(pa.table({"x": [1, 2], "label": [7, 8]}), tmp_path / "all", ["label"])
    assert read(2, paths=tmp_path / "all") == {"x": [1, 2], "label": [7, 8]}


def test_a_file_that_is_replaced_is_no_bad_sample_but_an_error(tmp_path):
    path = write_table(tmp_path / "t.parquet", {"x": [1], "y": [2]})
    pipeline = pipeline_of(lambda: fn.readers.parquet(paths=path), on_error="replace")
    pipeline.build()
    write_table(path, {"y": [2], "x": [1]})
    os.utime(path, (1, 1))
    with pytest.raises(PipelineError, match="has changed since"):
        pipeline.run()


@pytest.mark.parametrize("is_held", [False, True])
def test_a_checkpoint_refuses_the_rows_in_another_order(tmp_path, is_held):
    def start(rows, checkpoint=None):
        path = write_table(tmp_path / "t.parquet", {"n": rows})
        source = {"dataset": {"n": rows}} if is_held else {"paths": path}
        return pipeline_of(lambda: fn.readers.parquet(**source), checkpoint=checkpoint)

    saved = start([1, 2, 3]).checkpoint()
    start([1, 2, 3], saved).build()
    with pytest.raises(PipelineError, match="another dataset"):
        start([2, 1, 3], saved).build()
