"""The shuffle by blocks, what it fetches and holds, and the folder that keeps shards."""

import gzip
from collections import Counter

import numpy as np
import pytest
from loopback_servers import Server, serving
from published_datasets import tagged, tar_of, write_table
from small_pipelines import epoch, joined, pipeline_of

from feedline import BatchByLength, PipelineError, fn
from feedline._datasets.tar_samples import format_index
from feedline._ops.readers import containers
from feedline._ops.readers.parquet import ParquetReader
from feedline.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

pytestmark = pytest.mark.filterwarnings("error:.*readers")


def loader(read, batch_size=64, **settings):
    pipeline = pipeline_of(read, batch_size, **{"seed": 1, **settings})
    return DALIGenericIterator(pipeline, ["n"], last_batch_policy=LastBatchPolicy.PARTIAL)


def rows(path, shard=0, shards=1, **order):
    order = {"random_shuffle": True, "shard_id": shard, "num_shards": shards, **order}
    return lambda: fn.readers.parquet(paths=path, **order)["n"]


@pytest.fixture(scope="module")
def sorted_table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("table") / "t.parquet", {"n": range(100_000)})


@pytest.fixture
def small_table(tmp_path):
    return write_table(tmp_path / "t.parquet", {"n": range(3_001)}, 10)


@pytest.fixture
def loads(monkeypatch):
    """How often each row group was read, and the most that were held."""
    counts, load = Counter(), ParquetReader.load_block

    def counted(reader, number):
        counts[number] += 1
        counts.most_held = max(getattr(counts, "most_held", 0), len(reader._held._answers))
        return load(reader, number)

    monkeypatch.setattr(ParquetReader, "load_block", counted)
    return counts


@pytest.mark.parametrize("shards", [1, 9])
def test_a_sorted_table_is_well_mixed_and_each_sample_comes_once(sorted_table, shards):
    batches = joined(epoch(loader(rows(sorted_table, x, shards))) for x in range(shards))
    assert sorted(joined(batches)) == list(range(100_000))
    assert min(len({n // 100 for n in x}) for x in batches if len(x) == 64) >= 30


def test_an_epoch_reads_each_group_once_and_holds_two_windows(small_table, loads):
    iterator = loader(rows(small_table, shuffle_window=300), 10)
    epochs = [joined(epoch(iterator)) for _ in range(3)]
    assert len({tuple(each) for each in epochs}) == 3
    assert sum(loads.values()) <= 3 * 301 + 2 * 30 and loads.most_held <= 2 * 30 + 30


def test_bytes_bound_the_window_too(tmp_path, loads):
    content = [np.random.default_rng(n).bytes(1000) for n in range(1000)]
    path = write_table(tmp_path / "t.parquet", {"n": range(1000), "data": content}, 10)
    assert len(joined(epoch(loader(rows(path, shuffle_window_bytes=200_000), 4)))) == 1000
    assert loads.most_held <= 30 and sum(loads.values()) <= 120


def test_a_poor_shuffle_is_warned_of(small_table):
    with pytest.warns(match="a batch may mix only about 2 of the 301 blocks"):
        loader(rows(small_table, shuffle_window=20))
    with pytest.warns(match="jumps between blocks"):
        loader(rows(small_table, shuffle_window=0, shuffle_window_bytes=1000))


@pytest.mark.parametrize("order", [{}, {"stick_to_shard": True}])
def test_a_resume_in_mid_epoch_is_exact(small_table, order):
    read = rows(small_table, 1, 2, shuffle_window=200, **order)
    epoch(first := loader(read))
    steps = iter(first)
    for _ in range(7):
        next(steps)
    second = loader(read, seed=None, checkpoint=first.checkpoints()[0])
    assert [epoch(second), epoch(second)] == [epoch(steps), epoch(first)]


@pytest.mark.parametrize("blends", [False, True])
def test_other_shards_finish_the_epoch(small_table, blends):
    def start(shard, shards, checkpoint=None):
        order = {"shard_id": shard, "num_shards": shards, "shuffle_window": 200}

        def blend():
            parts = [fn.readers.parquet(paths=small_table), fn.readers.parquet(dataset={"n": [-1]})]
            return fn.readers.blend(*parts, weights=[3001, 1], random_shuffle=True, **order)["n"]

        read = blend if blends else rows(small_table, shard, shards, shuffle_window=200)
        return loader(read, enable_checkpointing=True, checkpoint=checkpoint)

    before = [start(x, 2) for x in range(2)]
    seen = [next(x)[0]["n"].tolist() for x in before for _ in range(5)]
    seen += joined(epoch(start(x, 3, before[0].checkpoints()[0])) for x in range(3))
    assert sorted(joined(seen)) == list(range(-blends, 3_001))


def test_a_blend_keeps_its_shares_and_reads_by_blocks(small_table, loads):
    def define():
        others = fn.readers.file(files=[__file__] * 7, labels=range(-7, 0))[1]
        table = fn.readers.parquet(paths=small_table)["n"]
        order = {"weights": [3, 1], "epoch_size": 4000, "shuffle_window": 300}
        return fn.readers.blend(table, others, **order)

    batches = epoch(loader(define, 16))
    counts = Counter(joined(batches))
    assert {sum(n < 0 for n in batch) for batch in batches} == {4}
    assert {counts[n] for n in range(-7, 0)} == {142, 143} and len(counts) == 3007
    assert sum(loads.values()) <= 301 + 2 * 30


@pytest.fixture
def shards(tmp_path, monkeypatch):
    """Eight tars of 50 samples by name, with their indexes in `tmp_path`."""
    monkeypatch.setattr(containers, "_BLOCK_BYTES", 40_000)
    files = {}
    for shard in range(8):
        numbers = range(shard * 50, shard * 50 + 50)
        samples = {n: {"cls": b"%d" % n, "bin": bytes([n % 251]) * 6000} for n in numbers}
        (path := tmp_path / f"{shard}.tar").write_bytes(tar_of(samples))
        (tmp_path / f"{shard}.idx").write_bytes(format_index(str(path))[0])
        files[path.name] = path.read_bytes()
    return files


def from_tars(root, index_root, ending="tar", **arguments):
    def define():
        label, data = fn.readers.webdataset(
            paths=f"{root}/{{0..7}}.{ending}",
            index_paths=f"{index_root}/*.idx",
            ext=["cls", "bin"],
            parse=True,
            **{"random_shuffle": True, **arguments},
        )
        return label + 1000 * fn.cast(label - label // 251 * 251 != data[-1], dtype=6)

    return define


def test_an_epoch_fetches_each_byte_about_once(shards, tmp_path):
    with Server(tagged(shards)) as server:
        iterator = loader(from_tars(server.url, tmp_path, shuffle_window=40), 8)
        for _ in range(4):
            assert sorted(joined(epoch(iterator))) == list(range(400))
        assert server.answer.sent <= 4 * 1.1 * sum(map(len, shards.values()))
        assert len(server.requests) < 4 * 400 / 4


def test_compressed_shards_give_the_same_samples(shards, tmp_path):
    packed = {f"{name}.gz": gzip.compress(content) for name, content in shards.items()}
    with Server(serving(packed)) as server:
        iterator = loader(from_tars(server.url, tmp_path, "tar.gz", shuffle_window=200), 8)
        assert sorted(joined(epoch(iterator))) == list(range(400))


def test_a_cut_object_costs_only_the_samples_past_the_cut(shards, tmp_path):
    with Server(serving(shards)) as server:
        pipeline = pipeline_of(from_tars(server.url, tmp_path), 400, on_error="replace")
        pipeline.build()
        shards["7.tar"] = shards["7.tar"][: 48 * 7680 + 2000]
        assert set(pipeline.run()[0].as_array().ravel().tolist()) == set(range(398))
        assert all("is cut" in each.reason for each in pipeline.bad_samples)


def test_a_checkpoint_keeps_its_kind_of_order(shards, tmp_path):
    """Also one from before there were kinds, and when the data has moved."""
    with Server(serving(shards)) as server:
        places = {"local": tmp_path, "remote": server.url}
        order = {"num_shards": 2}
        whole = {x: epoch(loader(from_tars(y, tmp_path, **order), 8)) for x, y in places.items()}
        assert whole["local"] != whole["remote"]
        permuted = from_tars(server.url, tmp_path, shuffle_window=0, **order)
        assert epoch(loader(permuted, 8)) == whole["local"]
        for was, now in ("local", "remote"), ("remote", "local"):
            next(first := loader(from_tars(places[was], tmp_path, **order), 8))
            saved = first.checkpoints()[0]
            assert (b"window" in saved) == (was == "remote")
            second = loader(from_tars(places[now], tmp_path, **order), 8, checkpoint=saved)
            assert epoch(second) == whole[was][1:]
        with pytest.raises(PipelineError, match="can't change in mid-epoch"):
            loader(permuted, 8, checkpoint=saved)


def kept_bytes(folder):
    return sum(x.stat().st_size for x in folder.glob("*/*/*"))


@pytest.mark.parametrize("window", [0, 40])
def test_a_folder_keeps_shards_but_serves_no_changed_or_damaged_one(shards, tmp_path, window):
    with Server(tagged(shards)) as server:
        kept = {"shard_cache_dir": tmp_path / "kept", "shuffle_window": window}

        def read_all():
            iterator, server.answer.sent = loader(from_tars(server.url, tmp_path, **kept), 8), 0
            return sorted(joined(epoch(iterator)))

        assert read_all() == read_all() == list(range(400))
        assert server.answer.sent < 1000
        for chunk in (tmp_path / "kept").glob("*/*/*"):
            chunk.write_bytes(chunk.read_bytes().replace(b"\1\1", b"\2\2"))
        assert read_all() == list(range(400))
        shards["0.tar"] = shards["0.tar"].replace(b"\3" * 6000, b"\4" * 6000)
        assert read_all() == [0, 1, 2, *range(4, 400), 1003]


def test_the_folder_stays_within_its_limit(shards, tmp_path):
    with Server(tagged(shards)) as server:
        for limit in (1_000_000, 500_000):
            kept = {"shard_cache_dir": tmp_path / "kept", "shard_cache_limit": limit}
            assert len(set(joined(epoch(loader(from_tars(server.url, tmp_path, **kept)))))) == 400
            assert limit / 2 < kept_bytes(tmp_path / "kept") <= limit


def test_a_file_of_unknown_version_is_not_kept(shards, tmp_path):
    with Server(serving(shards)) as server, pytest.warns(match="neither an ETag"):
        epoch(loader(from_tars(server.url, tmp_path, shard_cache_dir=tmp_path / "kept")))
    assert kept_bytes(tmp_path / "kept") == 0


def test_the_orders_that_checkpoints_fix_stay_as_they_are(small_table):
    def blend():
        parts = [fn.readers.parquet(paths=small_table), fn.readers.parquet(dataset={"n": [-1]})]
        return fn.readers.blend(*parts, weights=[3, 1], shuffle_window=200)["n"]

    by_length = {"random_shuffle": False, "batch_sampler": BatchByLength(12_000, "n")}
    reads = rows(small_table, 1, 2, shuffle_window=200), blend, rows(small_table, **by_length)
    assert [next(loader(read, 4))[0]["n"].tolist() for read in reads] == [
        [2328, 1115, 1255, 2377],
        [-1, 2800, 897, 1711],
        [900, 861, 885, 865],
    ]


def test_shards_with_few_blocks_get_a_full_permutation_or_a_warning(tmp_path, loads):
    path = write_table(tmp_path / "t.parquet", {"n": range(40_000)}, 5_000)
    batches = epoch(loader(rows(path, 3, 8)))
    assert len({n // 5_000 for n in batches[0]}) == 8 and sum(loads.values()) == 8
    with pytest.warns(match="may mix only about 1 of the 8"):
        loader(rows(path, 3, 8, shuffle_window_bytes=500_000))
    with pytest.warns(match="may mix only"):
        part = fn.readers.parquet(paths=path)
        loader(lambda: fn.readers.blend(part, weights=[1], shuffle_window=5_000)["n"])


def test_neighbouring_groups_fetch_their_chunk_once(tmp_path):
    content = [np.random.default_rng(n).bytes(4_000) for n in range(1000)]
    write_table(tmp_path / "t.parquet", {"n": range(1000), "data": content}, 20)
    with Server(tagged({"t.parquet": (tmp_path / "t.parquet").read_bytes()})) as server:
        server.delay, kept = 0.01, {"shard_cache_dir": tmp_path / "kept", "random_shuffle": False}
        assert joined(epoch(loader(rows(f"{server.url}/t.parquet", **kept)))) == list(range(1000))
        assert server.answer.sent < 1.6 * 4_000_000
