from collections.abc import Callable
from typing import Any

from benchmarks.operators.inputs import Case, Inputs


def _branch(d: Inputs) -> Any:
    images = d.images()
    if d.fn.random.coin_flip():
        images = d.fn.flip(images)
    return images


def _rand_augment_recipe(d: Inputs) -> Any:
    images = d.fn.resize(d.fn.decoders.image_random_crop(d.files()), size=[224, 224])
    images = d.module("auto_aug.rand_augment").rand_augment(images, n=2, m=9)
    return d.fn.crop_mirror_normalize(
        images, mirror=d.fn.random.coin_flip(), mean=[124, 116, 104], std=[58, 57, 57]
    )


def _scheme(module: str, name: str, **options: Any) -> Callable[[Inputs], Any]:
    return lambda d: getattr(d.module(f"auto_aug.{module}"), name)(d.images(), **options)


CASES: dict[str, Case] = {
    "branch": _branch,
    "auto_aug.auto_augment": _scheme("auto_augment", "auto_augment"),
    "auto_aug.rand_augment": _scheme("rand_augment", "rand_augment", n=2, m=9),
    "auto_aug.trivial_augment": _scheme("trivial_augment", "trivial_augment_wide"),
    "recipe: RandAugment": _rand_augment_recipe,
}
for _case in CASES.values():
    vars(_case)["has_branches"] = True
