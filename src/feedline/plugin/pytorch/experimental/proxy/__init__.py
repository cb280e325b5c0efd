"""A pipeline as the transform of an existing PyTorch `Dataset`."""

from feedline.plugin.pytorch.experimental.proxy._loader import DataLoader
from feedline.plugin.pytorch.experimental.proxy._server import DALIServer

__all__ = ["DALIServer", "DataLoader"]
