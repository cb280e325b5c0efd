import json
from pathlib import Path

import numpy as np
import pytest
from graph_runs import REFERENCE, pipeline_of, run

from feedline import fn, ops
from feedline._datasets.coco import FILE_NAME
from feedline._ir.errors import PipelineError

SQUARE = {"image_id": 5, "category_id": 7, "bbox": [1, 1, 2, 2]}
SQUARE |= {"segmentation": [[1, 1, 3, 1, 3, 3, 1, 3]], "keypoints": [3, 2, 2, 0, 0, 0]}
CROWD = {"image_id": 5, "category_id": 3, "bbox": [1, 0, 2, 4], "iscrowd": 1}
CROWD |= {"segmentation": {"size": [4, 6], "counts": [5, 6, 13]}}
PAIR = {"image_id": 9, "category_id": 11, "bbox": [0, 0, 6, 4]}
PAIR |= {"segmentation": [[0, 0, 3, 0, 0, 2], [6, 4, 3, 4, 6, 2]], "keypoints": [6, 4, 1]}
EVERYTHING = {"polygon_masks": True, "image_ids": True, "keypoints": True}
STORED = Path(__file__).parent / "coco_version_1"


def document(annotations=(CROWD, PAIR, SQUARE), ids=(9, 5, 12)):
    images = [
        {"id": key, "file_name": name, "width": 6, "height": 4}
        for key, name in zip(ids, "abc", strict=False)
    ]
    categories = [{"id": 7}, {"id": 3}, {"id": 11}]
    return {"images": images, "annotations": list(annotations), "categories": categories}


@pytest.fixture
def read(tmp_path):
    """Gives each output as a list of its samples, which both backends must agree on."""
    for name in "abc":
        (tmp_path / name).write_text(name)

    def read(content=None, count=3, **arguments):
        if "preprocessed_annotations" not in arguments:
            path = arguments["annotations_file"] = tmp_path / "objects.json"
            arguments.setdefault("category_order", "file")
            is_text = isinstance(content, bytes)
            path.write_bytes(content if is_text else json.dumps(content or document()).encode())
        nodes = fn.readers.coco(file_root=tmp_path, **arguments)
        tuned, plain = (
            [[x.tolist() for x in each.samples] for each in run(*nodes, batch_size=count, **how)]
            for how in ({}, REFERENCE)
        )
        assert tuned == plain
        return ["".join(chr(*file) for file in tuned[0]), *tuned[1:]]

    return read


def test_every_output(read):
    files, boxes, labels, polygons, vertices, ids, keypoints = read(**EVERYTHING)
    assert (files, ids, labels) == ("bac", [[5], [9], [12]], [[2, 1], [3], []])
    assert boxes == [[[1, 0, 2, 4], [1, 1, 2, 2]], [[0, 0, 6, 4]], []]
    assert polygons == [[[1, 0, 4]], [[0, 0, 3], [0, 3, 6]], []]
    assert vertices[1] == [[0, 0], [3, 0], [0, 2], [6, 4], [3, 4], [6, 2]]
    absent = [0, 0, 0]
    assert keypoints == [[[absent, absent], [[3, 2, 2], absent]], [[[6, 4, 1], absent]], []]


def test_shares_and_corners_in_every_epoch(read):
    _, boxes, _, _, vertices, _, keypoints = read(count=5, ratio=True, ltrb=True, **EVERYTHING)
    for index in (0, 3):
        np.testing.assert_allclose(boxes[index][1], [1 / 6, 0.25, 0.5, 0.75], 1e-6)
        assert vertices[index][2] == [0.5, 0.75]
        assert keypoints[index][1][0] == [0.5, 0.5, 2]


@pytest.mark.parametrize(
    ("arguments", "files", "labels"),
    [
        ({"skip_empty": True}, "bab", [[2, 1], [3], [2, 1]]),
        ({"include_iscrowd": False}, "bac", [[1], [3], []]),
        ({"size_threshold": 2.5, "skip_empty": True}, "aaa", [[3]] * 3),
        ({"avoid_class_remapping": True}, "bac", [[3, 7], [11], []]),
        ({"images": ["c", "a", "a"]}, "caa", [[], [3], [3]]),
    ],
)
def test_selection(read, arguments, files, labels):
    assert read(**arguments)[::2] == [files, labels]


def test_old_spellings(read):
    _, _, _, polygons, _, ids = read(masks=True, save_img_ids=True)
    assert (polygons[1], ids[0]) == ([[0, 0, 6], [0, 6, 12]], [5])
    assert fn.coco_reader is fn.readers.coco
    assert ops.COCOReader is ops.readers.COCO


@pytest.mark.parametrize("counts", [[5, 6, 13], "56="])
def test_the_highest_label_is_on_top(read, counts):
    crowd = CROWD | {"segmentation": {"size": [4, 6], "counts": counts}}
    wide = SQUARE | {"segmentation": [[1, 1, 99, 1, 99, 3, 1, 3]]}
    masks = np.array(read(document([crowd, wide]), pixelwise_masks=True)[3])[..., 0]
    rows = [[0, 0, 2, 0, 0, 0], [0, 2, 2, 1, 1, 1], [0, 2, 2, 1, 1, 1], [0, 2, 0, 0, 0, 0]]
    assert masks[0].tolist() == rows
    assert not masks[1:].any()


def test_compressed_runs_are_differences_of_any_sign_and_length(read):
    content = document([CROWD | {"segmentation": {"size": [40, 6], "counts": "T3b1:hNl1"}}], [5])
    content["images"][0]["height"] = 40
    mask = np.array(read(content, pixelwise_masks=True)[3][0])
    assert mask.T.ravel().tolist() == np.repeat([0, 2, 0, 2, 0], [100, 50, 10, 10, 70]).tolist()


def changed(**fields):
    return document([{name: x for name, x in (SQUARE | fields).items() if x != "absent"}])


@pytest.mark.parametrize(
    "content",
    [
        changed(iscrowd=False),
        changed(image_id="5", category_id=7.0),
        changed(bbox="absent"),
        changed(bbox=["1", "1.0", 2, 2]),
        changed(segmentation=[1, 1, 3, 1, 3, 3, 1, 3]),
        changed(segmentation=[[[1, 1], [3, 1], [3, 3], [1, 3]], []]),
        changed(keypoints=[[3, 2, 2], [0, 0, 0]]),
        json.dumps(changed()).encode("utf-8-sig"),
        json.dumps(changed()).encode("utf-16"),
    ],
)
def test_other_writers_give_the_clean_result(read, content):
    arguments = {"include_iscrowd": False, **EVERYTHING}
    assert read(content, **arguments) == read(changed(), **arguments)


def test_a_missing_box_is_taken_from_the_runs(read):
    assert read(document([CROWD | {"bbox": None}]))[1][0] == [CROWD["bbox"]]


def test_ids_that_are_text_or_large(read):
    text = document([SQUARE | {"image_id": "007"}], ["x", "007", "7"])
    assert read(text)[::2] == ["cba", [[], [1], []]]
    with pytest.raises(PipelineError, match="64-bit integer for 'image_ids', not 'x'"):
        read(text, image_ids=True)
    assert read(document([], [2**62 + 1, 2**62, 0]), image_ids=True)[3][2] == [2**62 + 1]


def test_annotations_without_an_image_are_reported(read):
    with pytest.warns(UserWarning, match="left out: 1, the first with 404"):
        assert read(document([SQUARE, SQUARE | {"image_id": 404}]))[2] == [[1], [], []]


@pytest.mark.filterwarnings("ignore:.*are left out")
@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        (changed(image_id="b"), {}, "such as 'b' where the first image has 9"),
        (document([PAIR, SQUARE | {"image_id": "005"}]), {}, "'005' is spelt 5 in 'images'"),
        (changed(bbox=[0.2, 0.2, 0.05, 0.05]), {}, "below 'size_threshold'"),
        (document([CROWD]), {"include_iscrowd": False}, "1 are crowds"),
        (document([CROWD]), {"polygon_masks": True}, "only run-length masks"),
        (changed(segmentation=[]), {"pixelwise_masks": True}, "every mask would be empty"),
        ({"images": document()["images"], "annotation": [SQUARE]}, {}, "has 'annotation', but"),
    ],
)
def test_annotations_that_miss_are_refused(read, content, arguments, cause):
    with pytest.raises(PipelineError, match=f"objects.json: .*{cause}.*allow_no_objects"):
        read(content, **arguments)
    assert read(content, allow_no_objects=True, **arguments)[0] == "bac"


def test_a_test_set_has_no_annotations(read):
    assert read({"images": document()["images"]})[2] == read(document([]))[2] == [[], [], []]


@pytest.mark.filterwarnings("error")
def test_labels_follow_the_ids_of_categories(read):
    in_order = document() | {"categories": [{"id": 3}, {"id": 7}, {"id": 11}]}
    labels = [[1, 2], [3], []]
    assert read(in_order, category_order=None)[2] == read(category_order="id")[2] == labels
    with pytest.warns(UserWarning, match="is {3: 1, 7: 2}.*is {3: 2, 7: 1}.*category_order='file'"):
        assert read(category_order=None)[2] == labels


@pytest.mark.parametrize("box", [[3, 4, -2, -3], [1, 4, 2, -3], [3, 1, -2, 3]])
def test_a_box_may_be_drawn_from_any_corner(read, box):
    content = document([SQUARE | {"bbox": each} for each in (box, [-1] * 4, [0, 0, 9, 9])])
    assert read(content)[1][0] == [[1, 1, 2, 3], [0, 0, 9, 9]]
    assert read(content, fix_negative_boxes=False)[1][0] == [[0, 0, 9, 9]]


def test_a_bad_box_is_named_with_its_image(read, tmp_path):
    read(changed(bbox=[1, 1, 50, 2]))
    given = {"annotations_file": tmp_path / "objects.json", "category_order": "id"}
    _, boxes, _ = fn.readers.coco(file_root=tmp_path, ratio=True, ltrb=True, **given)
    with pytest.raises(PipelineError, match=r"crop: b: .*from 0 to 1; box 0 is .*8\.5"):
        run(fn.random_bbox_crop(fn.bb_flip(boxes, ltrb=True, horizontal=0))[2])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"images": [', "not valid JSON.*line 1"),
        ('{"é": 1}'.encode("cp1252"), "byte 2 is not UTF-8"),
        ([SQUARE], "expected a JSON object with 'images'"),
        (document(ids=(5, 5)), r"images\[1\], the 'id' 5 is also that of 'a'"),
        ({"images": document()["images"], "Annotations": []}, "must be spelt 'annotations'"),
        (changed(category_id=4711), r"annotations\[0\], the 'category_id' 4711"),
        (changed(bbox=[1, None, 2, 2]), "'bbox' must be finite"),
        (changed(bbox="absent", segmentation=[]), "'bbox' is missing"),
        (changed(segmentation=[[1, 2, 3]]), "'segmentation' must be"),
        (changed(segmentation={"size": [4, 6], "counts": [9, 99]}), "covers 108 pixels"),
        (changed(segmentation={"size": [4, 6], "counts": "5~"}), "'counts' must be"),
        (changed(segmentation={"size": [6, 4], "counts": [24]}), r"'size' is \[6, 4\]"),
        (changed(keypoints="absent"), "no annotation has 'keypoints'"),
    ],
)
def test_bad_annotations_are_named(read, content, cause):
    with pytest.raises(PipelineError, match=f"objects.json: .*{cause}"):
        read(content, pixelwise_masks=True, keypoints=True)


def test_a_huge_mask_is_refused(read):
    content = document([], [5])
    content["images"][0] |= {"width": 2**30, "height": 2**30}
    with pytest.raises(RuntimeError, match="max_image_pixels"):
        read(content, pixelwise_masks=True)


@pytest.mark.parametrize("outputs", [EVERYTHING, {"pixelwise_masks": True}])
def test_saved_annotations_keep_their_options(read, tmp_path, outputs):
    folder = tmp_path / "saved"
    saving = {"save_preprocessed_annotations": True, "save_preprocessed_annotations_dir": folder}
    first = read(ltrb=True, ratio=True, **outputs, **saving)
    assert read(preprocessed_annotations=folder, **outputs) == first
    with pytest.raises(PipelineError, match=r"'ltrb' is False, but .* saved with True"):
        read(preprocessed_annotations=folder, ltrb=False)


@pytest.mark.parametrize(("version", "order", "other"), [(1, "file", "id"), (2, "id", "file")])
def test_stored_versions_keep_opening_with_their_labels(read, version, order, other):
    given = {"preprocessed_annotations": STORED.with_name(f"coco_version_{version}"), **EVERYTHING}
    assert read(**given) == read(category_order=order, **EVERYTHING)
    with pytest.raises(PipelineError, match=f"'category_order' is {other}, but"):
        read(category_order=other, **given)


def test_the_fingerprint_is_that_of_version_1(read, tmp_path):
    def fingerprint(**given):
        nodes = fn.readers.coco(file_root=tmp_path, category_order="file", **given, **EVERYTHING)
        with pipeline_of(*nodes) as pipeline:
            (reader,) = pipeline._executor().readers.values()
            return reader.fingerprint

    read()
    path = tmp_path / "objects.json"
    assert fingerprint(annotations_file=path) == fingerprint(preprocessed_annotations=STORED)


def test_saved_annotations_that_are_missing_or_damaged(read, tmp_path):
    def refusal(cause, **arrays):
        if arrays:
            with np.load(STORED / FILE_NAME) as sound:
                np.savez(tmp_path / FILE_NAME, **{**sound, **arrays})
        with pytest.raises(PipelineError, match=cause):
            read(preprocessed_annotations=tmp_path)

    refusal("is missing")
    (tmp_path / FILE_NAME).write_bytes((STORED / FILE_NAME).read_bytes()[:-99])
    refusal("is damaged")
    refusal("don't agree", object_starts=np.array([0, 9, 3, 3]))
    refusal("numbers or booleans", labels=np.array([None] * 3))
    refusal("version 3", header=np.frombuffer(b'{"version": 3}', np.uint8))


def test_writing_to_an_output_leaves_the_index_alone(read, tmp_path):
    expected = read()[1][0]
    nodes = fn.readers.coco(
        file_root=tmp_path, annotations_file=tmp_path / "objects.json", category_order="file"
    )
    with pipeline_of(nodes[1], batch_size=3) as pipeline:
        for _ in range(3):
            boxes = pipeline.run()[0].at(0)
            assert boxes.tolist() == expected
            boxes[...] = -1


def many_annotations(count=700):
    chance = np.random.default_rng(0)

    def numbers(count):
        return chance.uniform(-1, 6, count).round(2).tolist()

    return [
        {"image_id": [5, 9, 12][number % 7 % 3], "category_id": [3, 7, 11][number % 3]}
        | {
            "bbox": numbers(4),
            "iscrowd": int(number % 11 == 0),
            "keypoints": numbers(number % 3 * 3),
        }
        | {"segmentation": [numbers(2 * chance.integers(2, 6)) for _ in range(number % 4)]}
        for number in range(count)
    ]


@pytest.mark.parametrize("form", ["mixed", "nan", "utf-8-sig", "utf-16"])
def test_usual_entries_read_like_all_others(read, monkeypatch, form):
    monkeypatch.setattr("feedline._datasets.coco_objects._OWNERS_AT_ONCE", 50)
    entries, options = many_annotations(), EVERYTHING | {"include_iscrowd": False}
    usual = read(document(entries), **options)
    first = next(x for x in entries[1:] if x["image_id"] == 5 and min(x["bbox"]) > 0.1)
    assert np.float32(first["bbox"]).tolist() in usual[1][0]
    for entry in entries[::5]:
        entry |= {"image_id": str(entry["image_id"])} if form == "mixed" else {}
        entry["area"] = float("nan") if form == "nan" else "é"
    text = json.dumps(document(entries), ensure_ascii=False)
    assert read(text.encode(form if form.startswith("utf") else "utf-8"), **options) == usual


@pytest.mark.parametrize(
    "fault, message",
    [
        ({"segmentation": [[1, 2, 3, 4, 5]]}, r"groups of 2, not \[1, 2, 3, 4, 5\]"),
        ({"segmentation": [[1, 2, 3, 1e39]]}, "finite numbers"),
        ({"keypoints": [1, 2]}, r"groups of 3, not \[1, 2\]"),
        ({"category_id": 8}, "'category_id' 8 is not in"),
    ],
)
def test_the_first_bad_entry_of_many_is_named(read, fault, message):
    entries = many_annotations()
    entries[600], entries[601] = SQUARE | fault, {"image_id": None}
    with pytest.raises(PipelineError, match=rf"annotations\[600\], .*{message}"):
        read(document(entries), **EVERYTHING)


def test_text_that_is_skipped_must_be_utf8_too(read):
    text = json.dumps(document() | {"info": "é"}, ensure_ascii=False)
    with pytest.raises(PipelineError, match="is not UTF-8"):
        read(text.encode("latin-1"))
