"""What DALI marks as experimental for PyTorch."""

from feedline.plugin.pytorch.experimental import proxy

__all__ = ["proxy"]
