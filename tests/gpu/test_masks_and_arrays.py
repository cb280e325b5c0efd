import numpy as np
import pytest
from gpu_runs import host_outputs, on_gpu
from graph_runs import encode, feed, noise, pipeline_of

from feedline import fn
from feedline.tensors import TensorListGPU


def test_mixed_decoding_gives_indices():
    mask = noise(4, 5) > 99
    (output,) = on_gpu(
        fn.decoders.image(feed([encode(mask)]), device="mixed", palette_indices=True)
    )
    np.testing.assert_array_equal(output.samples[0], mask[..., None].astype(np.uint8), strict=True)


def test_a_colour_jpeg_has_no_indices_on_the_gpu_either():
    file = feed([encode(noise(8, 8, 3), "JPEG")])
    with pytest.raises(RuntimeError, match="stores 3 channels"):
        on_gpu(fn.decoders.image(file, device="mixed", palette_indices=True))


def test_arrays_are_read_on_the_cpu_and_uploaded(tmp_path):
    np.save(tmp_path / "a.npy", array := noise(3, 4, dtype=np.float32))
    node = fn.readers.numpy(device="gpu", file_root=tmp_path, roi_start=feed([[1, 2]]), name="r")
    with pipeline_of(node, node * 2) as pipeline:
        assert isinstance(pipeline.run()[0], TensorListGPU)
        assert pipeline.epoch_size("r") == 1
        plain, doubled = host_outputs(pipeline)
    np.testing.assert_array_equal(plain.samples[0], array[1:, 2:])
    np.testing.assert_array_equal(doubled.samples[0], array[1:, 2:] * 2)
