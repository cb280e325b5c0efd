import pytest
from graph_passes import analysed
from graph_runs import encode, feed, noise

from feedline import fn, types
from feedline._ir.errors import PipelineError


def decoded():
    return fn.decoders.image(feed([encode(noise(8, 8, 3))]))


def fixed():
    return fn.resize(decoded(), size=[10, 20])


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (decoded, "uint8[1..,1..,3] HWC"),
        (fixed, "uint8[10,20,3] HWC"),
        (lambda: fn.resize(fixed(), resize_shorter=5), "uint8[5,10,3] HWC"),
        (lambda: fn.resize(decoded(), resize_shorter=5), "uint8[5..,5..,3] HWC"),
        (lambda: fn.resize(decoded(), resize_longer=5), "uint8[1..5,1..5,3] HWC"),
        (lambda: fn.crop(fixed(), crop_h=fn.random.uniform(), crop_w=4), "uint8[..10,4,3] HWC"),
        (lambda: fn.crop_mirror_normalize(fixed(), pad_output=True), "float32[4,10,20] CHW"),
        (lambda: fixed() * 0.5, "float32[10,20,3] HWC"),
        (lambda: fn.cast(fixed(), dtype=types.INT16).shape(), "int64[3]"),
    ],
)
def test_types(make, expected):
    assert str(analysed(make()).outputs[0].type) == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fn.crop(fixed(), crop=[11, 5]), "crop: the height of 11 in 'crop'"),
        (lambda: fn.flip(fixed().shape()), "flip: needs an image"),
        (lambda: fn.decoders.image(fixed()), "decoders.image: needs the bytes"),
        (lambda: fn.flip(fixed(), vertical=fixed().shape()), "flip: 'vertical' needs one value"),
        (lambda: fn.crop_mirror_normalize(decoded(), mean=[1, 2]), "'mean' has 2 values"),
        (
            lambda: fn.crop(decoded(), out_of_bounds_policy="pad", fill_values=[1, 2]),
            "'fill_values' has 2 values",
        ),
        (lambda: fixed() + fn.random.uniform(shape=[2]), "do not broadcast"),
    ],
)
def test_mistakes_are_found_without_data(make, message):
    with pytest.raises(PipelineError, match=message) as caught:
        analysed(make())
    assert __file__ in str(caught.value)
