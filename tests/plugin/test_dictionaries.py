"""Pipelines that return a dictionary, and the values that iterators give as lists."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from feedline import Pipeline, PipelineError, fn, pipeline_def
from feedline.plugin.pytorch import (
    DALIClassificationIterator,
    DALIGenericIterator,
    DALIRaggedIterator,
)


def made(define):
    return pipeline_def(batch_size=2, num_threads=1, seed=1)(define)()


def numbers():
    return {"label": fn.constant(idata=[1]), "data": fn.constant(idata=[2])}


class Numbers(Pipeline):
    def define_graph(self):
        return numbers()


def plain(outputs):
    return [(name, int(np.array(batch).flat[0])) for name, batch in outputs.items()]


def test_run_gives_a_dictionary_however_it_was_defined_or_stored():
    by_call, built_later = Pipeline(2), Pipeline(2)
    by_call.set_outputs(numbers())
    built_later.deserialize_and_build(by_call.serialize())
    stored = Pipeline.deserialize(by_call.serialize())
    for pipeline in (made(numbers), Numbers(2), by_call, stored, built_later):
        assert plain(pipeline.run()) == plain(pipeline.outputs()) == [("label", 1), ("data", 2)]


@pytest.mark.parametrize("outputs", [lambda: {}, lambda: {0: 1}, lambda: (numbers(), 1)])
def test_bad_dictionaries(outputs):
    with pytest.raises((PipelineError, ValueError), match="output"):
        made(outputs)


def test_stored_names_must_fit_the_outputs():
    pipeline = made(numbers)
    pipeline._internals.output_names = ["a", "a"]
    with pytest.raises(PipelineError, match="names do not match"):
        Pipeline.deserialize(pipeline.serialize())


def test_iterators_take_the_keys():
    for kind in (DALIGenericIterator, DALIClassificationIterator, DALIRaggedIterator):
        batch = next(kind(made(numbers)))[0]
        assert {x: int(y[0]) for x, y in batch.items()} == {"label": 1, "data": 2}
    assert list(next(DALIGenericIterator(made(numbers), ["a", "b"]))[0]) == ["a", "b"]
    tags = ["sparse_list", "dense"]
    batch = next(DALIRaggedIterator(made(numbers), ["data", "label"], output_types=tags))[0]
    assert (type(batch["data"]), type(batch["label"])) == (list, torch.Tensor)
    with pytest.raises(ValueError, match="needs an 'output_map'"):
        DALIGenericIterator(made(lambda: fn.constant(idata=[1])))


def test_text_objects_and_uneven_samples_are_lists():
    def define():
        given = {"text": ["a", "b"], "meta": [{"a": 1}, {}], "x": [np.ones(1), np.ones(2)]}
        return {name: fn.external_source([each]) for name, each in given.items()}

    batch = next(DALIGenericIterator(made(define)))[0]
    assert (batch["text"], batch["meta"]) == (["a", "b"], [{"a": 1}, {}])
    assert [each.tolist() for each in batch["x"]] == [[1], [1, 1]]


@pytest.fixture
def coco(tmp_path):
    """The first batch has one box in each image, and the second has one and two."""
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg")
    images = [{"id": x, "file_name": "a.jpg", "width": 8, "height": 8} for x in range(4)]
    boxes = [
        {"id": number, "image_id": x, "category_id": 1, "bbox": [1, 1, 2, 2]}
        for number, x in enumerate([0, 1, 2, 3, 3])
    ]
    path = tmp_path / "coco.json"
    path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1}]}))
    return lambda: fn.readers.coco(file_root=tmp_path, annotations_file=path, ratio=True, ltrb=True)


def test_what_the_dataset_lets_vary_is_always_a_list_in_a_dictionary(coco):
    def define():
        files, boxes, labels = coco()
        crop = fn.random_bbox_crop(boxes, labels, bbox_layout="xyXY")
        return {
            "boxes": fn.bb_flip(boxes, ltrb=True) * 2,
            "labels": crop[3],
            "corner": crop[0],
            "image": fn.decoders.image(files),
            "padded": fn.pad(boxes),
            "sum": fn.reductions.sum(boxes),
            "shape": fn.shapes(boxes),
            "first": boxes[0],
            "window": fn.slice(labels, start=[0], shape=[3], axes=[0], out_of_bounds_policy="pad"),
        }

    iterator = DALIGenericIterator(made(define))
    for _ in range(2):
        lists = [x for x, y in next(iterator)[0].items() if isinstance(y, list)]
        assert lists == ["boxes", "labels"]


def test_with_an_output_map_an_even_batch_stays_dense(coco):
    iterator = DALIGenericIterator(made(lambda: coco()[1]), ["boxes"])
    assert next(iterator)[0]["boxes"].shape == (2, 1, 4)
    assert [each.shape for each in next(iterator)[0]["boxes"]] == [(1, 4), (2, 4)]
