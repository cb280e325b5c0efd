import numpy as np
import torch
from gpu_runs import assert_kernels_agree, host_outputs
from graph_runs import feed, noise, pipeline_of

from feedline import fn, types
from feedline.plugin.pytorch import DALIGenericIterator


def test_rounding_to_bfloat16():
    edges = [0x3F80_8000, 0x3F81_8000, 0x7F7F_FFFF, 0xFF80_0000, 0x7F80_0001, 0xFFFF_FFFF, 1]
    anything = np.random.default_rng(0).integers(0, 1 << 32, 20, np.uint32)
    data = feed([np.array(each, np.uint32).view(np.float32) for each in (edges, anything)]).gpu()
    rounded = fn.cast(data, dtype=types.BFLOAT16)
    assert_kernels_agree(fn.reinterpret(rounded, dtype=types.UINT16), batch_size=2)


def test_casting_from_bfloat16():
    given = torch.tensor([[1.5, -3]], dtype=torch.bfloat16)
    data = fn.external_source(lambda: given).gpu()
    (output,) = host_outputs(pipeline_of(fn.cast(data, dtype=types.FLOAT) * 2))
    assert output.samples[0].tolist() == [3, -6]


def test_the_iterator_gives_bfloat16_and_text():
    image = feed([noise(3, 2, 3)], "HWC").gpu()
    outputs = [fn.crop_mirror_normalize(image, std=[7], dtype=x) for x in (types.BFLOAT16, None)]
    text = fn.copy(fn.external_source(lambda: ["é"]).gpu())
    (batch,) = next(DALIGenericIterator(pipeline_of(*outputs, text), ["narrow", "exact", "text"]))
    assert torch.equal(batch["narrow"], batch["exact"].to(torch.bfloat16))
    assert batch["text"] == ["é"]
