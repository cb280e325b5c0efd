"""The functional forms of the transforms are in `functional`."""

from feedline.experimental.torchvision.v2 import functional

__all__ = ["functional"]
