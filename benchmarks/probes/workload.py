"""What a loader is asked to do, in terms that suit every library."""

from typing import NamedTuple

CROP_SIDE = 224
SHORTER_SIDE = 256
CROP_AREAS = (0.08, 1.0)
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class Workload(NamedTuple):
    library: str  # the module to import
    recipe: str  # "training" or "validation"
    folder: str
    batch_size: int
    steps: int  # batches in an epoch
    threads: int
    device: str = "cpu"  # or "gpu"
