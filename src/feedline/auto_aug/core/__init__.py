"""What custom augmentations and policies are made with."""

from feedline.auto_aug.core._augmentation import Augmentation, augmentation
from feedline.auto_aug.core._magnitudes import signed_bin
from feedline.auto_aug.core._policy import Policy
from feedline.auto_aug.core._select import select

_Augmentation = Augmentation

__all__ = ["Augmentation", "Policy", "_Augmentation", "augmentation", "select", "signed_bin"]
