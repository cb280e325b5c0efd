"""What programs that were written for DALI rely on, beyond its operators' values."""

import ctypes
import importlib
import io
import json
import pickle
import wave

import numpy as np
import pytest
from graph_runs import batches_of, feed, noise

from feedline import backend, fn, ops, pipeline_def, reducers, types
from feedline._ir.errors import PipelineError
from feedline.auto_aug import augmentations, rand_augment
from feedline.plugin.base_iterator import _DaliBaseIterator
from feedline.tensors import TensorCPU, TensorListCPU


@pytest.mark.parametrize(
    ("module", "name", "advice"),
    [
        ("plugin_manager", "load_library", "feedline.custom"),
        ("plugin.triton", "autoserialize", "export_onnx"),
        ("plugin.paddle", "DALIGenericIterator", "Pipeline.run"),
        ("fn", "optical_flow", "python_function"),
        ("fn.experimental.readers", "fits", "astropy"),
        ("backend_impl", "OpSpec", "feedline.ir"),
        ("internal", "get_submodule", "inner workings"),
    ],
)
def test_a_refused_name_imports_and_says_what_to_use(module, name, advice):
    refused = getattr(importlib.import_module(f"feedline.{module}"), name)
    with pytest.raises(NotImplementedError, match=advice):
        refused()
    with pytest.raises(NotImplementedError, match=advice):

        class Derived(refused):
            pass


def test_a_functions_parameters_leave_the_decorators_settings_alone():
    @pipeline_def(batch_size=2, num_threads=1)
    def graph(batch_size, output_layout, checkpoint, seed):
        return batch_size + len(output_layout + checkpoint + seed)

    (sums,) = graph(batch_size=5, output_layout="CHW", checkpoint="a.pt", seed="x").run()
    assert sums.as_array().tolist() == [13, 13]


def counting():
    def define():
        return fn.external_source(lambda info: np.int32(info.idx_in_epoch), batch=False)

    return pipeline_def(define, batch_size=2, num_threads=1)()


def test_an_own_iterator_may_drive_the_pipeline_by_dalis_inner_names():
    pipeline = counting()
    for step in range(3):
        with pipeline._check_api_type_scope(types.PipelineAPIType.ITERATOR):
            pipeline._prefetch()
        assert pipeline.share_outputs()[0].as_array().tolist() == [2 * step, 2 * step + 1]
        pipeline.release_outputs()
        pipeline._run_once()


def test_an_own_iterator_may_derive_from_dalis_base():
    class Lists(_DaliBaseIterator):
        def __next__(self):
            numbers = self._get_outputs()[0][0].as_array().tolist()
            self._schedule_runs()
            self._advance_and_check_drop_last()
            assert not self._remove_padded()[0].any()
            return numbers

    assert list(Lists(counting(), size=4)) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(("shape", "layout"), [(None, "C"), (6, "NC"), (999, "NC"), ([2, 3], "")])
def test_choice_keeps_the_labels_that_still_apply(shape, layout):
    (picks,) = batches_of(fn.random.choice(feed([noise(4, 3)], "NC", typed=True), shape=shape))
    assert picks.layout() == layout


def test_slice_takes_another_number_of_axes_for_each_sample():
    def sliced(*shapes):
        axes, shape = (feed(list(map(np.int32, each))) for each in ([[0], [0, 1]], shapes))
        return batches_of(fn.slice(feed([noise(4, 4)] * 2), axes=axes, shape=shape), batch_size=2)[
            0
        ]

    assert sliced([2], [3, 1]).shape() == [(2, 4), (3, 1)]
    with pytest.raises(PipelineError, match="outside the bounds"):
        sliced([2], [3, 5])


def test_the_fast_resize_has_no_antialiasing_by_default():
    images = feed([noise(32, 32, 3)], "HWC")
    old, new = batches_of(
        fn.fast_resize_crop_mirror(images, size=[5, 5]),
        fn.resize_crop_mirror(images, size=[5, 5], antialias=False),
    )
    assert (old.at(0) == new.at(0)).all()


def test_each_manifest_counts_its_entries_from_zero(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(160))
    paths = [tmp_path / "first.json", tmp_path / "second.json"]
    for path in paths:
        path.write_text((json.dumps({"audio_filepath": str(tmp_path / "a.wav")}) + "\n") * 2)
    places = fn.readers.nemo_asr(manifest_filepaths=paths, read_idxs=True)[-1]
    assert batches_of(places, batch_size=4)[0].as_array().ravel().tolist() == [0, 1, 0, 1]


def test_tensors_come_from_capsules_and_can_be_reinterpreted():
    rows = [np.int32([1, -1]), np.int32([3])]
    tensor = TensorCPU(rows[0].__dlpack__())
    batch = TensorListCPU.from_dlpack_list([each.__dlpack__() for each in rows], "X")
    for each in (tensor, batch):
        each.reinterpret(types.UINT32)
        with pytest.raises(ValueError, match="sizes differ"):
            each.reinterpret(types.UINT8)
    assert np.array(tensor).tolist() == batch.at(0).tolist() == [1, 2**32 - 1]
    batch.reset()
    assert (len(batch), batch.shape(), batch.layout()) == (0, [], "")


def test_a_list_of_scattered_samples_has_an_address():
    values = np.arange(9, dtype=np.uint8)
    batch = TensorListCPU([values[5:7], values[:0], values[1:4]])
    assert list(ctypes.string_at(batch.data_ptr(), 5)) == [5, 6, 1, 2, 3]
    assert batch.data_ptr() == batch.at(0).ctypes.data
    assert not np.shares_memory(TensorListCPU([values], contiguous=True).at(0), values)


def test_the_registry_lists_operators_by_device():
    assert {"readers__File", "FileReader", "SSDRandomCrop"} <= ops.cpu_ops() - ops.gpu_ops()
    assert "decoders__Image" in backend.RegisteredMixedOps()
    assert ops.readers.File.schema_name == "readers__File"


def test_dalis_pickler_takes_a_lambda():
    reducers.DaliCallbackPickler(stream := io.BytesIO()).dump(lambda: 7)
    assert pickle.loads(stream.getvalue())() == 7


def test_a_constant_node_is_a_node_even_for_a_number():
    assert batches_of(types.ConstantNode("cpu", 3, types.UINT8, None, None))[0].at(0) == 3


def test_the_slots_of_parallel_sources_are_measured():
    def define():
        return fn.external_source(lambda _: np.ones(5000, np.uint8), batch=False, parallel=True)

    with pipeline_def(define, batch_size=2, num_threads=1, py_start_method="spawn")() as pipeline:
        pipeline.run()
        assert max(pipeline.external_source_shm_statistics()["per_sample_capacities"]) >= 5000


def test_a_scalar_constant_truncates():
    assert [types.Constant(x).int32().value for x in (2.7, -2.7)] == [2, -2]


def test_tensors_give_their_bytes_and_print_their_values():
    batch = TensorListCPU([np.uint8([7, 8]), np.uint8([9])])
    assert (bytes(batch[0]), str(batch).splitlines()[1:]) == (b"\x07\x08", ["[[7 8],", " [9]]"])


def test_a_policy_may_have_one_augmentation():
    def define():
        images = feed([np.zeros((4, 4, 3), np.uint8)], "HWC")
        return rand_augment.apply_rand_augment([augmentations.invert], images, n=1, m=3)

    (images,) = pipeline_def(define, batch_size=1, enable_conditionals=True)().run()
    assert (images.as_array() == 255).all()
