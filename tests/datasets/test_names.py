import pytest
from loopback_servers import Server, serving
from published_datasets import hub_on_loopback, tar_of, write_table
from small_pipelines import pipeline_of, run

from feedline import PipelineError, fn
from feedline._datasets.names import sample_files, shard_files
from feedline._io import access


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def touch(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(name.encode())

    return touch


def test_braces_keep_their_order_and_their_zeros():
    assert shard_files(["t-{09..11}.tar", "{b,a}.tar"]) == [
        *("t-09.tar", "t-10.tar", "t-11.tar", "b.tar", "a.tar")
    ]


def test_too_many_names_are_refused_at_once():
    with pytest.raises(ValueError, match="past the limit"):
        shard_files(["t-{0..99999999999}.tar"])


def test_a_wildcard_passes_over_indexes_and_hidden_files(here):
    here("d/t-1", "d/t-0", "d/t-0.idx", "d/._t-0", "d/e/t-2")
    assert shard_files(["d/*t-*"], ["*"]) == ["d/t-0", "d/t-1"]
    assert shard_files(["d/*.idx"], ["*.idx"]) == ["d/t-0.idx"]
    assert shard_files(["**/t-?"], ["*"]) == ["d/e/t-2", "d/t-0", "d/t-1"]
    with pytest.raises(ValueError, match=r"no file matches 'd/\*.tar'"):
        shard_files(["d/*.tar"], ["*.tar"])


def test_a_file_of_just_that_name_comes_first(here):
    here("a[1].tar", "a1.tar", "{x,y}.tar")
    assert shard_files(["a[1].tar", "{x,y}.tar"]) == ["a[1].tar", "{x,y}.tar"]
    assert sample_files("", ["b[1].jpg"]) == (["b[1].jpg"], None)


def test_a_folder_gives_its_shards_but_not_two_splits(here):
    here("d/b.tar", "d/a.TAR", "d/README.md", "d/a.TAR.idx", "d/more/c.tar")
    assert shard_files(["d"], ["*.tar"]) == ["d/a.TAR", "d/b.tar", "d/more/c.tar"]
    here("hub/train-0.parquet", "hub/test-0.parquet", "only/train/contest.parquet")
    assert shard_files(["only"], ["*.parquet"]) == ["only/train/contest.parquet"]
    with pytest.raises(ValueError, match="several splits"):
        shard_files(["hub"], ["*.parquet"])


def test_each_match_takes_its_patterns_label(here):
    here("r[1]/cat/1.jpg", "r[1]/cat/2.jpg", "r[1]/dog/1.jpg")
    read = {"file_root": "r[1]", "files": ["cat/*.jpg", "dog/*.jpg"], "labels": [7, 9]}
    pipeline = pipeline_of(lambda: fn.readers.file(**read)[::-1], 3)
    labels, files = pipeline.run()
    assert labels.as_array().ravel().tolist() == [7, 7, 9]
    assert [x.source_info() for x in files] == ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg"]


def test_a_query_stays_on_every_name():
    files = {f"t-{x}.tar": tar_of({x: {"cls": b"%d" % x}}) for x in range(2)}
    with Server(serving(files)) as server:
        paths = f"{server.url}/t-{{0..1}}.tar?sig={{a,b}}*"
        pipeline = pipeline_of(lambda: fn.readers.webdataset(paths=paths, ext="cls", parse=True), 2)
        assert run(pipeline) == [0, 1]
        assert all(path.endswith("?sig={a,b}*") for path in server.paths())


def test_the_hub_is_listed_and_read_and_keeps_the_token(tmp_path, monkeypatch):
    files = {}
    for number, name in enumerate(["train-0", "train-1", "test-0"]):
        write_table(tmp_path / "t", {"n": [2 * number, 2 * number + 1]})
        files[f"data/{name}.parquet"] = (tmp_path / "t").read_bytes()
    with hub_on_loopback(monkeypatch, "lab/pets", files) as hub:
        root = "hf://datasets/lab/pets"
        pipeline = pipeline_of(lambda: fn.readers.parquet(paths=f"{root}/data/train-*")["n"])
        assert run(pipeline) == [0, 1, 2, 3]
        assert set(hub.logins) == {"Bearer hf_test"} and set(hub.store.logins) == {None}
        with pytest.raises(PipelineError, match="several splits"):
            fn.readers.parquet(paths=root)
        with pytest.raises(FileNotFoundError):
            access.size_of("hf://datasets/lab/none/a.parquet")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["train.csv", "eval.csv"], "several splits"),
        (["trainset/a.csv", "testset/a.csv"], "several splits"),
        (["data.csv", "test.csv"], "several splits"),
        (["t.csv", "t.arrow"], "several formats"),
    ],
)
def test_a_folder_that_is_not_one_dataset_is_refused(here, names, cause):
    here(*names)
    with pytest.raises(ValueError, match=cause):
        shard_files(["."], ["*.csv", "*.arrow"])


def test_what_datasets_leaves_beside_its_data_is_no_shard(here):
    here("d/data-0.arrow", "d/cache-1a2b.arrow")
    assert shard_files(["d"], ["*.arrow"]) == ["d/data-0.arrow"]
