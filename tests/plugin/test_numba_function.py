"""Users' functions, compiled by Numba."""

import time

import numba
import numpy as np
import pytest
from small_pipelines import LONG_WAIT, pipeline_of

from feedline import fn, pipeline_def, types
from feedline._ir.errors import PipelineError
from feedline.plugin.numba import NumbaFunction, experimental
from feedline.plugin.numba import fn as numba_fn

SAMPLES = [np.arange(6 * n, dtype=np.uint8).reshape(2 * n, 3) for n in (1, 3, 2)]
DECLARED = {
    "out_types": [types.UINT8],
    "in_types": [types.UINT8],
    "outs_ndim": [2],
    "ins_ndim": [2],
}


def source():
    return fn.external_source(lambda: SAMPLES)


def lists_from(define, **settings):
    outputs = pipeline_of(define, len(SAMPLES), **settings).run()
    return [[np.asarray(sample).tolist() for sample in batch] for batch in outputs]


def invert(out, image):
    for row in range(len(image)):
        for column in range(image.shape[1]):
            out[row, column] = 255 - image[row, column]


def transposed_and_scalar(outs, ins):
    for sample in range(len(outs[0])):
        outs[0][sample][0], outs[0][sample][1] = ins[0][sample][1], ins[0][sample][0]


def transpose_and_sum(out, total, image, scale):
    for row in range(len(image)):
        for column in range(image.shape[1]):
            out[column, row] = image[row, column]
            total[()] += image[row, column] * scale[()]


one_sample = numba.njit(transpose_and_sum)


def transpose_and_sum_all(outs, totals, images, scales):
    for sample in range(len(images)):
        one_sample(outs[sample], totals[sample], images[sample], scales[sample])


@pytest.mark.parametrize(
    "apply",
    [
        lambda x: numba_fn.numba_function(x, run_fn=invert, **DECLARED),
        lambda x: numba_fn.experimental.numba_function(x, run_fn=numba.njit(invert), **DECLARED),
        lambda x: NumbaFunction(invert, *DECLARED.values())(x),
        lambda x: experimental.NumbaFunction(run_fn=invert)(x, **DECLARED),
    ],
)
def test_outputs_are_shaped_like_the_inputs(apply):
    assert lists_from(lambda: apply(source())) == [[(255 - x).tolist() for x in SAMPLES]]


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("run_fn", [transpose_and_sum, transpose_and_sum_all])
def test_a_setup_function_shapes_several_outputs(run_fn, backend):
    def define():
        return numba_fn.numba_function(
            source(),
            0.5,
            run_fn=run_fn,
            setup_fn=transposed_and_scalar,
            batch_processing=run_fn is transpose_and_sum_all,
            out_types=[types.UINT8, types.FLOAT64],
            in_types=[types.UINT8, types.FLOAT],
            outs_ndim=[2, 0],
            ins_ndim=[2, 0],
        )

    expected = [[x.T.tolist() for x in SAMPLES], [x.sum() / 2 for x in SAMPLES]]
    assert lists_from(define, backend=backend) == expected


def test_it_runs_in_a_branch_and_between_other_operators():
    @pipeline_def(batch_size=3, enable_conditionals=True)
    def branching():
        image = fn.flip(fn.reshape(source(), src_dims=[0, 1, -1], layout="HWC"))[:, :, 0]
        if fn.external_source(lambda: np.array([True, False, True])):
            image = numba_fn.numba_function(image, run_fn=invert, **DECLARED)
        else:
            image = fn.reshape(image, shape=[-1, 3], layout="")
        return fn.cast(image, dtype=types.INT32)

    expected = [x[:, ::-1] if n == 1 else 255 - x[:, ::-1] for n, x in enumerate(SAMPLES)]
    assert all(map(np.array_equal, branching().run()[0], expected))


def test_python_goes_on_while_the_function_runs():
    most = LONG_WAIT * 10**8

    def wait(out, flag):
        while flag[0] == 0 and out[0] < most:
            out[0] += 1 + (np.random.random() > 1)  # a call, so that the flag is read again

    flag, declared = np.zeros((1, 1), np.int64), {"outs_ndim": [1], "ins_ndim": [1]}
    declared |= {"out_types": [types.INT64], "in_types": [types.INT64]}
    pipeline = pipeline_of(
        lambda: numba_fn.numba_function(
            fn.external_source(lambda: flag, no_copy=True), run_fn=wait, **declared
        ),
        1,
    )
    pipeline.schedule_run()
    time.sleep(0.1)  # if the function held the GIL, this would return only after it gave up
    flag[0] = 1
    assert pipeline.run()[0].at(0)[0] < most


def overrun(out, image):
    out[5, 0] = 1


def overwrite(out, image):
    image[0, 0] = 1


def enormous(outs, ins):
    outs[0][0, 0] = outs[0][1, 0] = outs[0][2, 0] = 1 << 40
    outs[0][0, 1] = outs[0][1, 1] = outs[0][2, 1] = 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"run_fn": overrun}, "IndexError"),
        ({"run_fn": overwrite}, "can't compile 'run_fn'"),
        ({"run_fn": transpose_and_sum}, "must take 2 arguments"),
        ({"run_fn": 3}, "must be a function"),
        ({"in_types": [types.INT8]}, r"input 0 is uint8\[.,3\], but"),
        ({"in_types": [types.UINT8] * 2}, "one type for each"),
        ({"ins_ndim": [2, 2]}, "2 values for 1 inputs"),
        ({"outs_ndim": [1]}, "need a 'setup_fn'"),
        ({"out_types": [types.FLOAT16]}, "FLOAT16"),
        ({"setup_fn": lambda outs, ins: None}, "unset"),
        ({"setup_fn": enormous}, "past the limit"),
        ({"setup_fn": enormous, "batch_processing": True, "run_fn": lambda x, y: None}, "limit"),
        ({"device": "gpu"}, "CUDA kernels"),
        ({"blocks": [1, 1, 1]}, "CUDA kernels"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(PipelineError, match=message):
        lists_from(
            lambda: numba_fn.numba_function(source(), **{"run_fn": invert} | DECLARED | arguments)
        )
