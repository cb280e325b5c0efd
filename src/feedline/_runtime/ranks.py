"""Which process of a distributed job this is."""

import os
import sys
from typing import NamedTuple


class Rank(NamedTuple):
    number: int
    total: int


def process_rank() -> Rank | None:
    """From PyTorch's default process group, or else from the variables that `torchrun` sets."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Rank(distributed.get_rank(), distributed.get_world_size())
    number, count = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    return Rank(int(number), int(count)) if number.isdecimal() and count.isdecimal() else None
