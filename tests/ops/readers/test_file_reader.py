import numpy as np
import pytest
import torch
from graph_runs import next_outputs, pipeline_of, run

from feedline import Pipeline, fn
from feedline._ir.errors import PipelineError


@pytest.fixture
def root(tmp_path):
    for name in ("B/1.jpg", "a/10.png", "a/9.JPG", "a/notes.txt", "a/._9.JPG"):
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
    _, labels = fn.readers.file(files=[root / "B/1.jpg"] * 7, **arguments)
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


def test_a_hidden_folder_renumbers_only_on_request(root):
    (root / ".git").mkdir()
    with pytest.warns(UserWarning, match="B=0, a=2, where .* has B=1, a=3"):
        assert listing(1, file_root=root) == [("B/1.jpg", 0)]
    assert listing(1, file_root=root, include_hidden=True) == [("B/1.jpg", 1)]


def test_a_list_that_was_saved_on_windows(root):
    (root / "list.csv").write_text("\ufefffile;label\r\nB\\1.jpg;3\r\n.\\a\\9.JPG;4\r\n", "utf-8")
    assert listing(2, file_list=root / "list.csv") == [("B/1.jpg", 3), ("a/9.JPG", 4)]
    assert listing(1, file_root=root, files=["a\\10.png"]) == [("a/10.png", 0)]


def test_the_arguments_of_a_search_leave_a_list_alone(root):
    (root / "list").write_text("a/notes.txt 3")
    search = {"recursive": False, "include_hidden": True, "skip_broken_links": True}
    assert listing(1, file_list=root / "list", file_filters="*.jpg", **search) == [
        ("a/notes.txt", 3)
    ]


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
        ({"files": ["a", "b"], "labels": [[1], [2, 3]]}, "'labels' must be .* of one length"),
        ({"files": ["a"], "labels": ["cat"]}, "'labels' must be .* not ..cat"),
        ({"files": ["a"], "labels": [2**64]}, "'labels' must be"),
        ({"files": ["a", "b"], "labels": [2**63, -1]}, "'labels' must be"),
        ({"files": ["a"], "recursive": True}, "'recursive'"),
        ({"files": []}, "names no files"),
    ],
)
def test_refusals(root, arguments, message):
    with pytest.raises(PipelineError, match=message):
        listing(1, file_root=root, **arguments)


def test_nested_files_are_taken(root):
    (root / "C/deep").mkdir()
    (root / "C/deep/2.gif").write_text("nested")
    assert listing(2, file_root=root) == [("B/1.jpg", 0), ("nested", 1)]
    assert listing(2, file_root=root, recursive=False) == [("B/1.jpg", 0), ("a/10.png", 2)]


def test_a_folder_and_a_list_may_be_urls(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    top = f"memory://{tmp_path.name}"
    files = {"a/x/1.jpg": b"one", "b/2.jpg": b"two", "list": b"a/x/1.jpg 0\nb/2.jpg 1"}
    fsspec.filesystem("memory").pipe({f"{top}/{name}": data for name, data in files.items()})
    expected = [("one", 0), ("two", 1)]
    assert listing(2, file_root=top, recursive=True) == expected
    assert listing(2, file_list=f"{top}/list") == expected
    assert listing(2, file_root=tmp_path, files=[f"{top}/a/x/1.jpg", f"{top}/b/2.jpg"]) == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([3, -1], np.int32([[3], [-1]])),
        (["3", "4\n"], np.int32([[3], [4]])),
        (range(2), np.int32([[0], [1]])),
        ([np.int64(3), np.int64(4)], np.int32([[3], [4]])),
        ([2**31, 0], np.int64([[2**31], [0]])),
        ([2**63 + 1, 0], np.uint64([[2**63 + 1], [0]])),
        ([0.5, 2], np.float32([[0.5], [2]])),
        ([1e300, 2], np.float64([[1e300], [2]])),
        ([[[1, 2]], [[3, 4]]], np.int32([[[1, 2]], [[3, 4]]])),
        ([np.uint8([1, 0]), np.uint8([0, 1])], np.uint8([[1, 0], [0, 1]])),
        (np.array([3, 4], ">i8"), np.int64([[3], [4]])),
        (np.array([[True, True], [False, True]]).T, np.array([[True, False], [True, True]])),
        (torch.tensor([0.5, 2], requires_grad=True).half(), np.float16([[0.5], [2]])),
        (list(torch.ones(2, 3, requires_grad=True)), np.ones((2, 3), np.float32)),
    ],
)
def test_labels_keep_their_values_when_serialized(root, labels, expected):
    _, node = fn.readers.file(file_root=root, files=["B/1.jpg", "a/9.JPG"], labels=labels)
    with pipeline_of(node, batch_size=2) as first, Pipeline.deserialize(first.serialize()) as copy:
        for pipeline in (first, copy):
            np.testing.assert_array_equal(pipeline.run()[0].as_array(), expected, strict=True)


def test_one_plain_label_has_32_bits(root):
    _, labels = run(*fn.readers.file(files=[root / "B/1.jpg"], labels=3))
    np.testing.assert_array_equal(labels.samples[0], np.int32([3]), strict=True)


def test_labels_are_copied_at_the_call(root):
    labels = np.array([7])
    _, node = fn.readers.file(files=[root / "B/1.jpg"], labels=labels)
    labels[0] = 0
    assert run(node, batch_size=1)[0].samples[0].item() == 7
