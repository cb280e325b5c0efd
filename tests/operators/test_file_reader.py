import pytest
from graph_runs import next_outputs, pipeline_of, run

from feedline import fn
from feedline.ir.errors import PipelineError


@pytest.fixture
def root(tmp_path):
    for name in ("B/1.jpg", "a/10.png", "a/9.JPG", "a/notes.txt", "a/deep/2.jpg", "top.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "C").mkdir()
    return tmp_path


def listing(count, **arguments):
    contents, labels = run(*fn.readers.file(**arguments), batch_size=count)
    pairs = zip(contents.samples, labels.samples, strict=True)
    return [(content.tobytes().decode(), label.item()) for content, label in pairs]


def stream(root, batches, batch_size=2, seed=1, **arguments):
    """The positions that a reader of seven files gives."""
    _, labels = fn.readers.file(files=[root / "top.jpg"] * 7, **arguments)
    with pipeline_of(labels, batch_size=batch_size, seed=seed) as pipeline:
        return [x.item() for _ in range(batches) for x in next_outputs(pipeline)[0].samples]


def test_folders_give_labels_and_an_empty_one_uses_one_up(root):
    assert listing(3, file_root=root) == [("B/1.jpg", 0), ("a/10.png", 2), ("a/9.JPG", 2)]


def test_filters(root):
    assert listing(1, file_root=root, dir_filters="A", file_filters="*.txt") == [("a/notes.txt", 0)]


def test_a_list_names_files_beside_it_or_under_the_root(root):
    (root / "a/list").write_text("9.JPG 4\n")
    assert listing(1, file_list=root / "a/list") == [("a/9.JPG", 4)]
    (root / "a/list").write_text("B/1.jpg -1\n")
    assert listing(1, file_list=root / "a/list", file_root=root) == [("B/1.jpg", -1)]


def test_images_that_the_default_filters_skip_are_reported(root):
    (root / "a/3.gif").touch()
    with pytest.warns(UserWarning, match=r"\.gif files"):
        listing(1, file_root=root)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "0123456012"),
        ({"pad_last_batch": True}, "0123456601"),
        ({"num_shards": 3, "shard_id": 1}, "2345601234"),
        ({"num_shards": 3, "shard_id": 2, "stick_to_shard": True}, "4564564564"),
        ({"num_shards": 3, "shard_id": 1, "pad_last_batch": True}, "2333456601"),
    ],
)
def test_streams(root, arguments, expected):
    assert stream(root, 5, **arguments) == list(map(int, expected))


@pytest.mark.parametrize("shuffle", ["random_shuffle", "shuffle_after_epoch"])
def test_shuffled_shards_cover_each_epoch_whatever_their_seeds(root, shuffle):
    shards = [
        stream(root, 3, 1, seed=n, shard_id=n, num_shards=7, **{shuffle: True}) for n in range(7)
    ]
    epochs = list(zip(*shards, strict=True))
    assert all(sorted(epoch) == list(range(7)) for epoch in epochs)
    assert len(set(epochs)) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"file_filters": "*.none"}, "'file_filters'"),
        ({"file_filters": []}, "'file_filters' is empty"),
        ({"dir_filters": []}, "'dir_filters' is empty"),
        ({"num_shards": 4}, "too few"),
        ({"shard_id": 1}, "'shard_id'"),
        ({"files": ["top.jpg"], "labels": [1, 2]}, "'labels'"),
        ({"files": ["top.jpg"], "labels": [2**31]}, "32 bits"),
    ],
)
def test_refusals(root, arguments, message):
    with pytest.raises(PipelineError, match=message):
        listing(1, file_root=root, **arguments)
