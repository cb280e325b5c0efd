"""Another of DALI's import paths for `Policy`."""

from feedline.auto_aug.core._policy import Policy

__all__ = ["Policy"]
