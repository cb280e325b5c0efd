"""The reader of NeMo's speech manifests."""

import itertools
import math
import os
from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from feedline._codecs.audio.recording import Recording
from feedline._datasets.lists import spelling_of
from feedline._datasets.manifests import Entry, read_manifest
from feedline._datasets.names import shard_files
from feedline._datasets.paths import Paths
from feedline._io import access
from feedline._io.progress import tracked
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Sample
from feedline._ops.context import Resources
from feedline._ops.decoders.arrays import RATE, AudioDecoding
from feedline._ops.readers.file import relative_to_argument
from feedline._ops.readers.reader import PathReader
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Strings, argument

_TEXT = TensorType(DataType.UINT8, PartialShape.dynamic(1), "")
_INDEX = TensorType(DataType.INT64, PartialShape([1]), "")


@register("readers.nemo_asr")
class NemoAsrReader(AudioDecoding, PathReader):
    """Read and decode the speech that NeMo manifests list.

    Each line is a JSON object with "audio_filepath", and perhaps "text", and "offset" and
    "duration" in seconds. The outputs are the waveform, then the rate, the text and the index.
    """

    locations = ("manifest_filepaths", "relative_to")

    manifest_filepaths: Strings = argument(REQUIRED, "The manifests, in UTF-8.")
    relative_to: str = relative_to_argument("a manifest")
    downmix: bool = argument(True, "Average the channels, and drop their axis.")
    sample_rate: float = argument(-1.0, "If above 0, the rate to resample to, in hertz.")
    min_duration: float = argument(0.0, "If above 0, leave out entries of fewer seconds.")
    max_duration: float = argument(0.0, "If above 0, leave out entries of more seconds.")
    read_sample_rate: bool = argument(True, "Also give the rate of the file, before resampling.")
    read_text: bool = argument(True, "Also give the text, as UTF-8 bytes.")
    read_idxs: bool = argument(False, "Also give the entry's place among its manifest's kept ones.")
    normalize_text: bool = argument(False, "Retired. The text is always given as it is written.")

    def check(self) -> None:
        super().check()
        if not self.manifest_filepaths:
            raise ValueError("'manifest_filepaths' is empty")
        if self.normalize_text:
            raise ValueError("'normalize_text' is retired; normalize the text in the manifest")

    def output_count(self) -> int:
        return 1 + self.read_sample_rate + self.read_text + self.read_idxs

    def infer(self) -> Sequence[TensorType]:
        types = self.waveform_type(), RATE, _TEXT, _INDEX
        return list(itertools.compress(types, self._wanted))

    @property
    def _wanted(self) -> tuple[bool, ...]:
        return True, self.read_sample_rate, self.read_text, self.read_idxs

    def load_index(self) -> int:
        names, texts = bytearray(), bytearray()
        name_starts, text_bounds = array("q"), array("q", [0])
        places, times = array("q"), array("d")
        seen, self._manifests = 0, shard_files(self.manifest_filepaths, ["*.json", "*.jsonl"])
        for manifest, path in enumerate(self._manifests):
            for line, entry in read_manifest(path, self.relative_to):
                if self._keeps(entry):
                    name_starts.append(len(names))
                    names += entry.path + b"\0"
                    texts += entry.text
                    text_bounds.append(len(texts))
                    places.extend((manifest, line))
                    times.extend((entry.offset, entry.duration))
                seen += 1
        if not name_starts:
            where = ", ".join(map(access.shown, self.manifest_filepaths))
            limits = " from 'min_duration' to 'max_duration'" if seen else ""
            raise ValueError(f"there are no entries{limits} in {where}")
        self.paths = Paths.packed("", names, np.array(name_starts)).mend_backslashes()
        self._texts, self._text_bounds = np.frombuffer(texts, np.uint8), np.array(text_bounds)
        self._places, self._times = np.reshape(places, (-1, 2)), np.reshape(times, (-1, 2))
        self._firsts = self._places[:, 0].searchsorted(range(len(self._manifests)))
        return len(name_starts)

    def lengths(self, name: str | None) -> np.ndarray:
        """In seconds. A file is opened if its entry has no duration."""
        if name not in (None, "duration"):
            raise ValueError(f"a manifest has only the lengths 'duration', not {name!r}")
        seconds = self._times[:, 1].copy()
        unknown = np.flatnonzero(seconds == math.inf).tolist()
        for index in tracked(unknown, len(unknown), "Measuring"):
            seconds[index] = max(_seconds(self.paths.full(index), self._times[index, 0]) or 0, 0)
        return seconds

    def _keeps(self, entry: Entry) -> bool:
        seconds: float | None = entry.duration
        if seconds == math.inf and max(self.min_duration, self.max_duration) > 0:
            seconds = _seconds(spelling_of(os.fsdecode(entry.path)), entry.offset)
        if seconds is None:
            return True  # so that it is named, or replaced, when its turn comes
        return not (seconds < self.min_duration > 0 or seconds > self.max_duration > 0)

    def place_of(self, index: int) -> str:
        manifest, line = self._places[index].tolist()
        listing = access.shown(self._manifests[manifest])
        return f"{access.shown(self.paths.full(index))} (line {line} of {listing})"

    def identity(self) -> Iterable[bytes | np.ndarray]:
        yield from self.paths.identity()
        yield from (self._times, self._texts, self._text_bounds)

    def sample(self, index: int, parts: Sequence[np.ndarray]) -> list[Sample]:
        offset, duration = self._times[index].tolist()
        with (
            access.open_file(self.paths.full(index)) as file,
            Recording(file, self.context.resources.max_values) as recording,
        ):
            if offset and offset * recording.rate >= recording.length:
                seconds = recording.length / recording.rate
                raise ValueError(f"the offset is {offset:g} s, but the audio ends at {seconds:g} s")
            start = int(offset * recording.rate)
            count = int(min(duration * recording.rate, recording.length - start))
            waveform, _ = self.decoded(recording, start, count)
        text = self._texts[self._text_bounds[index] : self._text_bounds[index + 1]]
        rate = np.array(recording.rate, np.float32)
        place = np.array([index - self._firsts[self._places[index, 0]]], np.int64)
        outputs: list[np.ndarray] = [waveform, rate, text.copy(), place]
        return list(map(Sample, itertools.compress(outputs, self._wanted)))


def _seconds(path: str, offset: float) -> float | None:
    """From the offset to the end. None for a file that is broken."""
    try:
        with access.open_file(path) as file, Recording(file, Resources().max_values) as recording:
            return recording.length / recording.rate - offset
    except (ValueError, OSError) as error:
        if isinstance(error, OSError) and not access.blames_the_file(error):
            raise  # or an outage would change the listing
        return None
