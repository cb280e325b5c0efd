"""The small modules and names that exist because DALI's scripts import them."""

import mmap
import weakref
from pathlib import Path

import numpy as np
import pytest

import feedline
from feedline import backend_impl, fn, pipeline_def, sysconfig, tensors, types
from feedline._storage.pool import BufferPool
from feedline.external_source import external_source
from feedline.plugin.pytorch.torch_utils import to_torch_tensor


def test_releasing_frees_idle_buffers_and_no_others():
    pool = BufferPool()
    held, idle = (pool.empty([64 * mmap.PAGESIZE], np.dtype(np.uint8)) for _ in range(2))
    held[:] = 7
    memory = weakref.ref(idle.base.block.memory)
    del idle
    assert memory() is not None
    backend_impl.ReleaseUnusedMemory()
    assert memory() is None and (held == 7).all()


def test_executor_hints_are_taken_and_can_be_read_back():
    @pipeline_def(
        batch_size=1,
        stream_policy=feedline.StreamPolicy.PER_BACKEND,
        concurrency=feedline.OperatorConcurrency.FULL,
    )
    def model():
        return external_source(name="input") * 2

    (output,) = feedline.Pipeline.deserialize(model().serialize()).run(input=np.int32([[1, 2]]))
    assert isinstance(output, backend_impl.TensorListCPU) and output.at(0).tolist() == [2, 4]
    assert model().concurrency is feedline.OperatorConcurrency.FULL
    assert model(set_affinity=True).set_affinity and not model().set_affinity


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("kind", [tensors.TensorCPU, tensors.TensorListCPU])
def test_a_torch_tensor_shares_memory_unless_copied(kind, copy):
    array = np.ones((2, 3), np.float32)
    tensor = to_torch_tensor(kind(array), copy)
    array[:] = 2
    assert tensor.tolist() == [[1 if copy else 2] * 3] * 2


def test_the_include_flags_lead_to_the_c_api():
    (flag,) = sysconfig.get_compile_flags()
    assert Path(flag.removeprefix("-I"), "dali", "dali.h").is_file()


@pytest.mark.parametrize("module", [feedline, fn, fn.readers, types, tensors, feedline.math])
def test_a_missing_name_is_explained_yet_can_be_probed(module):
    assert not hasattr(module, "absent")
    with pytest.raises(AttributeError, match=r"'absent'.*docs/differences\.md"):
        _ = module.absent
    with pytest.raises(ImportError, match=r"cannot import name 'absent'.*docs/differences\.md"):
        exec(f"from {module.__name__} import absent")
