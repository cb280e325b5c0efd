import numpy as np
import pytest
from graph_runs import encode, feed, next_outputs, noise, pipeline_of

from feedline import fn, types
from feedline._ops.stages import ADDRESS, SIZE, SLACK, plan_memory


def test_values_take_turns_in_their_slots():
    slots, places = np.array([-1, 0, 1, 0, -1]), np.zeros((5, 2, 2), np.int64)
    places[:, SIZE] = [[9, 9], [100, 10], [64, 1], [200, 5], [9, 9]]
    needs = np.array([[0, 0], [64, 1024]])
    plan_memory(slots, places, needs, 800, most := np.empty(1, np.int64))
    assert most.item() == 64 + 64 + 256 + 2 * SLACK
    last = [128 + SLACK, 1088 + SLACK]
    assert (~places[1:4, ADDRESS]).tolist() == [last, [64, 1024], last]
    assert needs.tolist() == [[64, 1024], [384 + 2 * SLACK, 1152 + 2 * SLACK]]


def recipe(image):
    return fn.crop_mirror_normalize(fn.random_resized_crop(image, size=100))


def planned_chain(image):
    return fn.cast((fn.resize(image, size=[100, 100]) * 0.5 + 1) * 2, dtype=types.INT16)


def unbounded_chain(image):
    return fn.resize(image * 0.5 + 1, resize_x=100)


@pytest.mark.parametrize("graph", [recipe, planned_chain, unbounded_chain])
def test_the_steady_state_takes_no_new_buffer(graph, tmp_path):
    names = [tmp_path / f"{number}.jpg" for number in range(4)]
    for number, name in enumerate(names):
        name.write_bytes(encode(noise(120 + 20 * number, 150, 3), "JPEG").tobytes())
    output = graph(fn.decoders.image(fn.readers.file(files=names)[0]))
    with pipeline_of(output, batch_size=4, num_threads=1) as pipeline:
        counts = []
        for _ in range(30):
            next_outputs(pipeline)
            counts.append(pipeline._executor().resources.pool.allocations)
    assert counts[-1] == counts[10] > 0


def test_a_chain_in_planned_memory_is_right():
    pixels = noise(20, 20, 3, dtype=np.float32)
    first = fn.crop(feed([pixels] * 5, "HWC", typed=True), crop=[20, 20])
    first = first + types.Constant(np.zeros((20, 20, 3), np.float32))
    second = first * 2
    with pipeline_of((second + 1) * second - first, batch_size=5) as pipeline:
        (output,) = next_outputs(pipeline)
    np.testing.assert_array_equal(output.samples, [(pixels * 2 + 1) * (pixels * 2) - pixels] * 5)
