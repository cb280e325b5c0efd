"""Writers of containers, which share no code with the readers."""

import bz2
import gzip
import io
import lzma
import struct
import sys
import tarfile
import zlib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSORS = {
    "gzip": gzip.compress,
    "zstd": zstd.compress,
    "bzip2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
    "zlib": zlib.compress,
}
RECORDIO_MAGIC = struct.pack("<I", 0xCED7230A)


def varint(number):
    number %= 1 << 64
    digits = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([digit | 128 for digit in digits[:-1]] + digits[-1:])


def sized(number, content):
    return varint(number * 8 + 2) + varint(len(content)) + content


def repeated(number, values, packed=True):
    floats = any(isinstance(value, float) for value in values)
    items = [struct.pack("<f", value) if floats else varint(value) for value in values]
    if packed:
        return sized(number, b"".join(items))
    return b"".join(varint(number * 8 + 5 * floats) + item for item in items)


def example(features, packed=True):
    """From bytes, tuples of bytes, and lists of integers or floats."""
    entries = []
    for name, value in features.items():
        if isinstance(value, list):
            feature = sized(2 if float in map(type, value) else 3, repeated(1, value, packed))
        else:
            strings = value if isinstance(value, tuple) else [value]
            feature = sized(1, b"".join(sized(1, each) for each in strings))
        entries.append(sized(1, sized(1, name.encode()) + sized(2, feature)))
    return sized(1, b"".join(entries))


def masked_crc(content):
    import google_crc32c

    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) % (1 << 32))


def tfrecord_bytes(records):
    pieces = [piece for record in records for piece in (struct.pack("<Q", len(record)), record)]
    return b"".join(piece + masked_crc(piece) for piece in pieces)


def recordio_bytes(samples):
    """From pairs of content and a label, or a list of labels."""
    stream = b""
    for content, label in samples:
        listed = label if isinstance(label, list) else []
        record = struct.pack(f"<If16x{len(listed)}f", len(listed), 0 if listed else label, *listed)
        record, pieces = record + content, [b""]
        for start in range(0, len(record), 4):
            if record[start : start + 4] == RECORDIO_MAGIC:
                pieces.append(b"")
            else:
                pieces[-1] += record[start : start + 4]
        for number, piece in enumerate(pieces):
            flag = 0 if len(pieces) == 1 else 1 + (number > 0) + (number == len(pieces) - 1)
            stream += RECORDIO_MAGIC + struct.pack("<I", (flag << 29) + len(piece))
            stream += piece + bytes(-len(piece) % 4)
    return stream


def tar_bytes(members, dialect=tarfile.GNU_FORMAT):
    """From names and contents, as a dict or as pairs.

    A string in place of bytes makes a hard link, and a `PurePosixPath` a symbolic one.
    """
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=dialect, encoding="utf-8") as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            entry = tarfile.TarInfo(name)
            if not isinstance(content, bytes):
                entry.type = tarfile.LNKTYPE if isinstance(content, str) else tarfile.SYMTYPE
                entry.linkname, content = str(content), b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()
