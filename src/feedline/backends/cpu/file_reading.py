"""Reading a batch of files into one pooled buffer, off the GIL. It needs the POSIX calls."""

import os
from collections.abc import Sequence

import numpy as np
from numba import types

from feedline.backends.step import Section, Step, Work, for_each
from feedline.ir.graph import Node
from feedline.native.jit import Bytes, Int64s, Int64Table, kernel, routine
from feedline.native.memory import ALIGNMENT, address_of, claim, fetch_add
from feedline.operators.context import Context
from feedline.operators.readers.file import FileReader, read_file
from feedline.storage.arrays import BYTE
from feedline.storage.batch import Packed, Samples
from feedline.storage.tensor_list import TensorList

_open = types.ExternalFunction("open", types.intc(types.intp, types.intc))
_seek = types.ExternalFunction("lseek", types.long_(types.intc, types.long_, types.intc))
_read_at = types.ExternalFunction(
    "pread", types.intp(types.intc, types.intp, types.intp, types.long_)
)
_close = types.ExternalFunction("close", types.intc(types.intc))

# Without O_NONBLOCK, opening a pipe would wait for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0) | getattr(os, "O_NONBLOCK", 0)
_FROM_END = os.SEEK_END
_NOT_READ = -1
_LARGEST_FILE = 1 << 30  # larger files get a buffer of their own
_FIRST_GUESS = 256 << 10  # bytes a file, until a batch has been seen
_HEADROOM = 1.5
_FORGETTING = 0.98  # so that one batch of huge files does not set the buffer's size for good


@routine
def _read_file(descriptor: int, buffer: Bytes, used: Int64s) -> tuple[int, int]:
    """Where in the buffer the file now is, and its size."""
    size = _seek(descriptor, 0, _FROM_END)
    if not 0 < size <= _LARGEST_FILE:
        return 0, _NOT_READ
    offset = fetch_add(used, 0, (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT)
    if offset + size > len(buffer):
        return 0, _NOT_READ
    done = 0
    while done < size:
        count = _read_at(descriptor, address_of(buffer) + offset + done, size - done, done)
        if count <= 0:
            return 0, _NOT_READ
        done += count
    return offset, size


@kernel(nogil=True)
def read_files(
    counter: Int64s,
    paths: Bytes,
    path_starts: Int64s,
    buffer: Bytes,
    used: Int64s,
    offsets: Int64s,
    addresses: Int64s,
    sizes: Int64Table,
) -> None:
    sample = claim(counter)
    while sample < len(sizes):
        descriptor = _open(address_of(paths) + path_starts[sample], _OPEN_FLAGS)
        offset, size = 0, _NOT_READ
        if descriptor >= 0:
            offset, size = _read_file(descriptor, buffer, used)
            _close(descriptor)
        offsets[sample], sizes[sample, 0] = offset, size
        addresses[sample] = address_of(buffer) + offset
        sample = claim(counter)


class FileStep(Step):
    method = "kernel"

    def __init__(self, node: Node) -> None:
        self.node = node
        self.operator = self._reader = FileReader(node)
        self._reader.open()
        self._bytes_per_file = 0.0
        read_files.load()

    def run(self, context: Context, operands: Sequence[TensorList]) -> Work[Sequence[TensorList]]:
        indices = self._reader.indices(context)
        paths, count = self._reader.paths.select(indices), len(indices)
        capacity = int((self._bytes_per_file * _HEADROOM or _FIRST_GUESS) * count)
        buffer = context.resources.pool.empty((capacity,), BYTE)
        counter, used = np.zeros(1, np.int64), np.zeros(1, np.int64)
        offsets, addresses = np.empty(count, np.int64), np.empty(count, np.int64)
        sizes = np.empty((count, 1), np.int64)
        arguments = (counter, paths.text, paths.starts, buffer, used, offsets, addresses, sizes)
        yield Section(lambda _: read_files(*arguments), count)
        self._bytes_per_file = max(int(used[0]) / count, self._bytes_per_file * _FORGETTING)
        contents: Samples = Packed(buffer, offsets, sizes, BYTE, addresses)
        if _NOT_READ in (read := sizes.ravel().tolist()):
            # Python reads what did not fit, and finds the words for what can't be read.
            left = [index for index, size in enumerate(read) if size == _NOT_READ]
            sizes[left] = 0
            contents = files = list(contents)
            yield from for_each(
                left, lambda index, _: files.__setitem__(index, read_file(paths, index))
            )
        return self._reader.outputs(indices, paths, contents)
