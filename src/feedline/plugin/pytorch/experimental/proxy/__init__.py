"""A pipeline as the transform of an existing PyTorch `Dataset`."""

from feedline.plugin.pytorch.experimental.proxy._server import DALIServer, DataLoader
from feedline.plugin.pytorch.torch_utils import to_torch_tensor

__all__ = ["DALIServer", "DataLoader", "to_torch_tensor"]
