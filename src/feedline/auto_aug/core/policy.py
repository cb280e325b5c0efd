"""Another of DALI's import paths for `Policy`."""

from feedline.auto_aug.core._augmentation import Augmentation, Policy

__all__ = ["Augmentation", "Policy"]
