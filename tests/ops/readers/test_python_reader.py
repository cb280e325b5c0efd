import numpy as np
import pytest
from PIL import Image
from small_pipelines import epoch, joined, pipeline_of, run

from feedline import PipelineError, fn
from feedline.plugin.pytorch import DALIGenericIterator, LastBatchPolicy


def reading(dataset, batch_size=2, settings=(), **arguments):
    return pipeline_of(
        lambda: fn.readers.python(dataset=dataset, **arguments), batch_size, **dict(settings)
    )


def test_the_outputs_have_the_form_of_an_item():
    items = [
        {"image": Image.new("L", (3, 2), n), "text": "é" * n, "raw": b"ab", "tags": tags, "x": x}
        for n, tags, x in ((1, ["a"], [[0.5, 1]]), (2, [], []))
    ]
    batch = reading(items).run()
    assert (batch["image"].layout(), batch["image"].shape()) == ("HWC", [(2, 3, 1)] * 2)
    assert list(batch["text"]) == ["é", "éé"] and list(batch["tags"]) == [["a"], []]
    assert batch["raw"].at(0).tobytes() == b"ab" and batch["x"].shape() == [(1, 2), (0, 0)]
    first, second = reading([(0.5, 1), (2, 3)]).run()
    assert (first.as_array().tolist(), second.as_array().tolist()) == ([0.5, 2.0], [1, 3])


def test_shards_and_resuming_are_those_of_any_reader():
    def loader(shard, checkpoint=None):
        settings = {"seed": 1, "checkpoint": checkpoint}
        order = {"random_shuffle": True, "shard_id": shard, "num_shards": 2}
        pipeline = reading(range(21), 4, settings, **order)
        return DALIGenericIterator(pipeline, ["n"], last_batch_policy=LastBatchPolicy.PARTIAL)

    epochs = [epoch(loader(shard)) for shard in range(2)]
    assert sorted(joined(joined(epochs))) == list(range(21)) != joined(joined(epochs))
    next(first := loader(1))
    assert epoch(loader(1, first.checkpoints()[0])) == epochs[1][1:]


def test_a_dataset_may_reuse_its_array_and_have_broken_items():
    class Reusing:
        array = np.zeros(1000, np.int64)

        def __len__(self):
            return 64

        def __getitem__(self, index):
            if index == 0:
                raise OSError("cut")
            self.array[:] = index
            return self.array

    pipeline = reading(Reusing(), 64, {"on_error": "replace"})
    assert run(pipeline)[1000:] == np.arange(1, 64).repeat(1000).tolist()
    assert [x.reason for x in pipeline.bad_samples] == ["cut"]


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        ([1, 1.5], r"item 1.*float64\[\], but int64\[\]"),
        ([{"a": 1}, {"b": 1}], "must be a dict of"),
        ([(1, 2), (1,)], "must be 2 values"),
        ([object()], "no sample"),
        ([], "is empty"),
        ("data/train", "not name them"),
        (iter([1]), "needs a length"),
    ],
)
def test_what_does_not_fit_is_refused(dataset, cause):
    with pytest.raises(PipelineError, match=cause):
        reading(dataset).run()


def test_an_empty_first_list_takes_the_type_of_a_later_one():
    labels, tags = reading([([], []), ([1], ["a"])]).run()
    assert labels.at(1).dtype == np.int64 and list(tags) == [[], ["a"]]
