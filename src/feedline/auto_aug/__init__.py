"""Automatic augmentation: AutoAugment, RandAugment, TrivialAugment and their parts."""

from feedline.auto_aug import augmentations, auto_augment, core, rand_augment, trivial_augment

__all__ = ["augmentations", "auto_augment", "core", "rand_augment", "trivial_augment"]
