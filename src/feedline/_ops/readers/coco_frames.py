"""Whether annotations were drawn on a photograph as it is stored or as EXIF turns it upright."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from feedline._codecs.native.picture import UNUSUAL, UPRIGHT
from feedline._datasets import coco
from feedline._datasets.paths import Paths
from feedline._io import access
from feedline._ir.errors import SampleError
from feedline._ops.readers.containers import extents_of
from feedline._storage.batch import Samples

FRAMES = ("stored", "upright")
AS_WRITTEN = "as_written"

_MOST_WITNESSES = 256
_WITNESSES_AT_ONCE = 16
_HEADER_BYTES = 256 << 10
_BOX_SLACK = 1.1  # boxes do run a little past the edge

_Size = list[int]


class Turns(NamedTuple):
    """For each sample, the orientation to apply to its annotations, and its size after that."""

    orientations: np.ndarray
    sizes: np.ndarray

    def repeated(self, counts: np.ndarray) -> "Turns":
        return Turns(self.orientations.repeat(counts), self.sizes.repeat(counts, 0))


class Frames:
    """Takes each image's annotations to the frame that is wanted."""

    def __init__(
        self,
        annotations: coco.Annotations,
        paths: Paths,
        uses_sizes: bool,
        wanted: str,
        usual: str | None,
        warn: Callable[[str], None],
    ) -> None:
        self._annotations, self._paths, self._uses_sizes = annotations, paths, uses_sizes
        self._wanted, self._warn = wanted, warn
        self._usual = {usual} if usual else None
        """The frames that the dataset uses, once a photograph whose size doesn't tell has come."""
        self._lock = threading.Lock()

    def turns(self, indices: np.ndarray, files: Samples) -> Turns | None:
        """None if every sample stays as it is written."""
        found = np.empty((len(indices), 3), np.int64)
        if not coco.describe_usual(*extents_of(files), found):
            for slot in np.flatnonzero(found[:, coco.ORIENTATION] == UNUSUAL).tolist():
                found[slot] = coco.describe(files[slot])
        sizes, rows = self._annotations.sizes[indices].tolist(), found.tolist()
        orientations = [UPRIGHT] * len(rows)
        for slot, (row, declared) in enumerate(zip(rows, sizes, strict=True)):
            if row[coco.ORIENTATION] != UPRIGHT or row[coco.WIDTH] != declared[0]:
                try:
                    orientations[slot], sizes[slot] = self._turn(int(indices[slot]), declared, *row)
                except ValueError as error:
                    raise SampleError(slot, str(error)) from None
        if max(orientations) == UPRIGHT:
            return None
        return Turns(np.array(orientations), np.array(sizes, np.float32))

    def _turn(
        self, index: int, declared: _Size, orientation: int, width: int, height: int
    ) -> tuple[int, _Size]:
        transposes = orientation >= coco.FIRST_TRANSPOSED
        if self._uses_sizes and not transposes and declared == [height, width] != [width, height]:
            raise ValueError(
                f"the annotations declare {height} x {width} pixels, but the photograph has "
                f"{width} x {height}, and no EXIF orientation turns it so. Correct its 'width' and "
                f"'height' or its orientation, or set output_frame={AS_WRITTEN!r}"
            )
        if orientation == UPRIGHT:
            return UPRIGHT, declared
        told = _frame_by_size(declared, orientation, width, height)
        frame = told or self._usual_frame(index, orientation)
        if frame == self._wanted:
            return UPRIGHT, declared
        if told:
            self._require_boxes_in(index, declared)
        if not declared[0]:
            declared = [height, width] if transposes and frame == "upright" else [width, height]
        turn = orientation if frame == "stored" else coco.UNDOING[orientation]
        return turn, declared[::-1] if transposes else declared

    def _require_boxes_in(self, index: int, declared: _Size) -> None:
        """Some exporters declare the size of one frame, and give the boxes in the other."""
        first, end = self._annotations.object_starts[index : index + 2].tolist()
        boxes = self._annotations.boxes[first:end]
        right, bottom = (boxes[:, :2] + boxes[:, 2:]).max(0, initial=0).tolist()
        width, height = (side * _BOX_SLACK for side in declared)
        if (right > width or bottom > height) and right <= height and bottom <= width:
            raise ValueError(
                f"the annotations declare {declared[0]} x {declared[1]} pixels, but the boxes only "
                "fit those sides swapped, as the EXIF orientation swaps them. Correct 'width' and "
                f"'height', or set output_frame={AS_WRITTEN!r}"
            )

    def _usual_frame(self, index: int, orientation: int) -> str:
        with self._lock:
            if self._usual is None:
                self._usual = self._frames_in_use()
                if not self._usual:
                    self._warn(
                        f"{access.shown(self._paths.full(index))} has the EXIF orientation "
                        f"{orientation}, and no declared size tells which way its annotations are. "
                        f"They are taken to fit the {self._wanted} photograph; set "
                        "'annotation_frame' to 'upright' or 'stored'"
                    )
        if len(self._usual) > 1:
            raise ValueError(
                f"the declared size does not tell whether the annotations follow the EXIF "
                f"orientation {orientation}, and other images have it both ways; set "
                "'annotation_frame' to 'upright' or 'stored'"
            )
        return next(iter(self._usual), self._wanted)

    def _frames_in_use(self) -> set[str]:
        """What a fixed sample of the images shows, so that no thread or rank finds another."""
        sizes = self._annotations.sizes
        oblong = np.flatnonzero(sizes[:, 0] != sizes[:, 1])
        chosen = oblong[:: len(oblong) // _MOST_WITNESSES + 1].tolist()

        def frame_of(index: int) -> str | None:
            with contextlib.suppress(FileNotFoundError):  # it is reported when its turn comes
                head = access.read_range(self._paths.full(index), 0, _HEADER_BYTES)
                row = coco.describe(np.frombuffer(head, np.uint8))
                return _frame_by_size(sizes[index].tolist(), *row)
            return None

        with ThreadPoolExecutor(_WITNESSES_AT_ONCE) as pool:
            return set(filter(None, pool.map(frame_of, chosen)))


def _frame_by_size(declared: _Size, orientation: int, width: int, height: int) -> str | None:
    """Only the longer side is compared, as images are often scaled after they were annotated."""
    agreement = (declared[0] - declared[1]) * (width - height)
    if orientation < coco.FIRST_TRANSPOSED or not agreement:
        return None
    return "stored" if agreement > 0 else "upright"
