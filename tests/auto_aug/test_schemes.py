"""How AutoAugment, RandAugment and TrivialAugment choose."""

from collections import Counter

import numpy as np
import pytest
from graph_runs import feed, next_outputs, noise, pipeline_of, run

from feedline import Pipeline, PipelineError, types
from feedline.auto_aug.auto_augment import apply_auto_augment, auto_augment
from feedline.auto_aug.core import Policy, augmentation, select
from feedline.auto_aug.rand_augment import apply_rand_augment, rand_augment
from feedline.auto_aug.trivial_augment import apply_trivial_augment, trivial_augment_wide

COUNT = 2000


@augmentation(mag_range=(1, 3))
def append_digit(data, digit):
    return data * 10 + digit


@augmentation
def append_nine(data, _):
    return data * 10 + 9


def assert_shares(scheme, expected):
    [output] = run(scheme(types.Constant(np.float32([0]))), batch_size=COUNT)
    shares = {x: n / COUNT for x, n in Counter(each.item() for each in output.samples).items()}
    assert shares == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("seed", [None, 3])
def test_rand_augment_draws_each_stage_anew(seed):
    suite = [append_digit, append_nine]
    expected = dict.fromkeys([22, 29, 92, 99], 0.25)
    assert_shares(lambda x: apply_rand_augment(suite, x, 2, 1, 3, seed), expected)


@pytest.mark.parametrize("seed", [None, 3])
def test_trivial_augment_draws_the_bin_too(seed):
    suite = [append_digit, append_nine]
    assert_shares(lambda x: apply_trivial_augment(suite, x, 2, seed), {1: 0.25, 3: 0.25, 9: 0.5})


@pytest.mark.parametrize("seed", [None, 3])
def test_auto_augment_follows_one_sub_policy(seed):
    rows = [[(append_digit, 0.5, 0), (append_nine, 0.2, None)], [(append_digit, 1.0, 2)]]
    expected = {0: 0.2, 1: 0.2, 9: 0.05, 19: 0.05, 3: 0.5}
    assert_shares(lambda x: apply_auto_augment(Policy("two", 3, rows), x, seed), expected)


def test_select_runs_the_chosen_function_which_may_branch():
    def absolute(x):
        return x if x > 0 else -x

    node = select([absolute, lambda x: x * 10], feed([0, 1, 0]), feed(np.int32([-1, 2, 3])))
    assert run(node, batch_size=3)[0].samples == [1, 20, 3]


@pytest.mark.parametrize(
    "scheme",
    [
        lambda x: rand_augment(x, 2, 9, shape=x.shape(), excluded=["rotate"]),
        lambda x: rand_augment(x, 1, 20, monotonic_mag=False, max_translate_abs=(2, 4)),
        lambda x: trivial_augment_wide(x, fill_value=None, interp_type=types.INTERP_NN),
        lambda x: auto_augment(x, "svhn", shape=(12, 16), max_translate_rel=0.3),
        lambda x: auto_augment(x, "reduced_image_net", shape=(12, 16)),
    ],
)
def test_schemes_keep_the_type_vary_and_serialize(scheme):
    pipeline = pipeline_of(scheme(types.Constant(noise(12, 16, 3), layout="HWC")), batch_size=48)
    plain = Pipeline.deserialize(pipeline.serialize(), backend="interpreter")
    assert str(pipeline.output_types()[0]) == "uint8[12,16,3] HWC"
    images = np.array(next_outputs(pipeline)[0].samples)
    assert len({image.tobytes() for image in images}) > 8
    assert np.mean(abs(images.astype(int) - next_outputs(plain)[0].samples) > 2) < 0.01


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda x: rand_augment(x, 2, 31), "'m'"),
        (lambda x: rand_augment(x, -1, 3), "'n'"),
        (lambda x: rand_augment(x, 1, 3, excluded=["rotat"]), "Did you mean 'rotate'"),
        (lambda x: rand_augment(x, 1, 3, max_translate_rel=0.5), "needs a shape"),
        (lambda x: apply_trivial_augment([append_nine], x, fill_value=0), "'fill_value'"),
        (lambda x: auto_augment(x, "imagenet"), "Did you mean 'image_net'"),
        (lambda x: Policy("bad", 3, [[(append_digit, 1.5, 0)]]), "probability"),
        (lambda x: select([abs, abs], feed([2]), x), "the index 2 is not one of 0 to 1"),
    ],
)
def test_mistakes_are_explained(use, reason):
    with pytest.raises(PipelineError, match=rf"(?s){reason}.*test_schemes.py"):
        run(use(feed([noise(4, 4, 3)], "HWC")))
