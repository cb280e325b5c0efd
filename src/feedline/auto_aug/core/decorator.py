"""Another of DALI's import paths for the decorator that makes augmentations."""

from feedline.auto_aug.core._augmentation import Augmentation, augmentation

__all__ = ["Augmentation", "augmentation"]
