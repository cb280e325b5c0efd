import numpy as np
import pytest

from feedline import PipelineError, fn, pipeline_def


def values(batch):
    return [np.asarray(each).tolist() for each in batch]


def test_the_function_runs_for_each_batch_with_the_results_of_a_pipeline(tmp_path):
    for number in range(12):
        np.save(tmp_path / f"{number}.npy", np.full(2, number))
    seen = []

    @pipeline_def(batch_size=4, seed=3, enable_conditionals=True)
    def graph(looks):
        data = fn.readers.numpy(file_root=str(tmp_path), random_shuffle=True)
        data += fn.external_source(lambda step: np.full(4, 100 * step))
        if fn.random.coin_flip():
            data = -data
            if looks:
                seen.append(values(data.get()))
        if looks:
            assert data.shape() == [(2,)] * 4
        return data, fn.random.uniform()

    debugged, plain = graph(True, debug=True), graph(False)
    for step in range(3):
        made = list(map(values, debugged.run()))
        assert made == list(map(values, plain.run()))
        assert seen[step] == [each for each in made[0] if each[0] < 0]


def test_batches_can_be_passed_back():
    @pipeline_def(batch_size=2, debug=True)
    def graph():
        data = fn.external_source(lambda: np.int32([1, 2]))
        got, ragged = data.get(), [np.arange(1), np.arange(2)]
        inputs = got, got.as_array() * 2, ragged, np.arange(3)
        return *map(fn.copy, inputs), data + got, fn.random.normal(mean=got, stddev=0), got

    expected = [[1, 2], [2, 4], [[0], [0, 1]], [[0, 1, 2]] * 2, [2, 4], [1, 2], [1, 2]]
    assert list(map(values, graph().run())) == expected


def test_feeding_and_the_end_of_a_source():
    @pipeline_def(batch_size=2, debug=True)
    def graph():
        first, second = (fn.external_source([np.arange(2)], cycle="raise") for _ in range(2))
        return fn.external_source(name="x") + first * second

    pipeline = graph()
    for _ in range(2):
        assert values(pipeline.run(x=np.ones(2))[0]) == [1, 2]
        with pytest.raises(StopIteration):
            pipeline.run(x=np.ones(2))
        pipeline.reset()
    with pytest.raises(PipelineError, match="remove `debug`"):
        pipeline.serialize()


def test_other_nodes_have_no_value():
    with pytest.raises(PipelineError, match="debug=True"):
        fn.random.uniform().get()
