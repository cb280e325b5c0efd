from contextlib import closing

import numpy as np
from gpu_runs import assert_equal_outputs, host_outputs, interpreted
from graph_runs import feed, pipeline_of
from video_files import write_video

from feedline import fn
from feedline.tensors import TensorListGPU


def test_clips_are_decoded_on_the_cpu_and_uploaded(tmp_path):
    path = write_video(tmp_path / "a.mp4", 2, size=(16, 16))
    options = {"device": "gpu", "filenames": path, "sequence_length": 2}
    clips, labels = fn.readers.video(labels=[4], **options)
    decoded = fn.decoders.video(feed([np.fromfile(path, np.uint8)]), device="mixed")
    nodes = clips, labels, fn.crop(decoded, crop=(3, 4)), fn.readers.video_resize(size=4, **options)
    with closing(pipeline_of(*nodes)) as pipeline:
        assert all(isinstance(batch, TensorListGPU) for batch in pipeline.run())
        assert_equal_outputs(host_outputs(pipeline), interpreted(*nodes), levels=1)
