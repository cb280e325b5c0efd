"""What a reader knows of its videos: their lengths from the start, and their frames once used."""

import threading
from collections.abc import Container

from feedline._codecs.video.counting import count_frames
from feedline._codecs.video.index import FrameIndex, read_index
from feedline._datasets.paths import Paths
from feedline._io import access
from feedline._io.progress import scanned
from feedline._ops.readers.spans import unreadable


class Catalogue:
    def __init__(self, paths: Paths, count: int, indexed_at_once: Container[int]) -> None:
        self._paths = paths
        self._indexes: dict[int, FrameIndex] = {}
        self._locks: dict[int, threading.Lock] = {}
        self.faults: dict[int, str] = {}
        """Why a file has no frames."""
        counts = scanned(lambda x: self._count(x, x in indexed_at_once), range(count), "Counting")
        self.frame_counts = list(counts)

    def index(self, file: int) -> FrameIndex:
        if file in self.faults:
            raise ValueError(self.faults[file])
        # The clips of a batch are often of one video, which one worker reads for all.
        with self._locks.setdefault(file, threading.Lock()):
            if file not in self._indexes:
                with access.open_file(self._paths.full(file)) as opened:
                    self._indexes[file] = read_index(opened)
        found, counted = self._indexes[file], self.frame_counts[file]
        if found.frame_count != counted:
            raise ValueError(
                f"the video is damaged or has changed: it has {found.frame_count} frames, but had "
                f"{counted} when the pipeline was built"
            )
        return found

    def _count(self, file: int, needs_index: bool) -> int:
        path = self._paths.full(file)
        try:
            with access.open_file(path) as opened:
                if not needs_index and (count := count_frames(opened)):
                    return count
                self._indexes[file] = read_index(opened)
        except (ValueError, OSError) as error:
            fault = unreadable(0, path, error)
            if fault.is_mistake:  # an outage says nothing of the file
                raise
            self.faults[file] = str(fault)
            return 0
        return self._indexes[file].frame_count
