"""What the files that are read by ranges share."""

import errno
import io
import os


class Seekable(io.RawIOBase):
    """A file that only counts where it is. A subclass reads from `_position`, and moves that on."""

    _size: int
    _position = 0
    _shown: str | None = None  # its name in errors

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self._shown)
        self._position = position
        return position
