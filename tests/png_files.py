"""PNG files of every kind and filter, which no library writes on request."""

import struct
import zlib

import numpy as np

GREY, RGB, INDEXED, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
KINDS = [(kind, bits) for kind in (GREY, INDEXED) for bits in (1, 2, 4, 8)]
KINDS += [(RGB, 8), (GREY_ALPHA, 8), (RGBA, 8)]
SIGNATURE = b"\x89PNG\r\n\x1a\n"


def chunk(kind, content):
    checked = kind + content
    return struct.pack(">I", len(content)) + checked + struct.pack(">I", zlib.crc32(checked))


def filtered(rows, step, filters):
    rows = rows.astype(int)
    left, above = np.pad(rows, [(0, 0), (step, 0)])[:, :-step], np.pad(rows, [(1, 0), (0, 0)])[:-1]
    corner = np.pad(left, [(1, 0), (0, 0)])[:-1]
    near = np.stack([left, above, corner])
    paeth = np.choose(abs(left + above - corner - near).argmin(0), near)
    guesses = np.choose(filters[:, None], [0, left, above, (left + above) // 2, paeth], mode="clip")
    return np.column_stack([filters, rows - guesses]).astype(np.uint8).tobytes()


def random_png(random, kind, bits, largest=70, more=b"", last_filter=4):
    """`more` are chunks for after the data, which is cut into several."""
    height, width = random.integers(1, largest, 2).tolist()
    samples = {RGB: 3, GREY_ALPHA: 2, RGBA: 4}.get(kind, 1)
    size = height, -(-width * samples * bits // 8)
    # Few levels make many ties for Paeth's predictor.
    rows = random.choice(random.integers(0, 256, random.choice([3, 256])), size)
    filters = random.integers(random.choice([0, 2, 4]), last_filter + 1, height)
    data = zlib.compress(filtered(rows, -(-samples * bits // 8), filters))
    cuts = [0, *sorted(random.integers(0, len(data), 2).tolist()), len(data)]
    parts = [chunk(b"IHDR", struct.pack(">IIBB3x", width, height, bits, kind))]
    parts += [chunk(b"PLTE", random.bytes(3 << bits))] if kind == INDEXED else []
    parts += [chunk(b"IDAT", data[cuts[n] : cuts[n + 1]]) for n in range(3)]
    return b"".join([SIGNATURE, *parts, more, chunk(b"IEND", b"")])


def with_right_checksums(content):
    """So that damage gets past them."""
    parts, start = [content[:8]], 8
    while start + 12 <= len(content):
        end = start + 8 + int.from_bytes(content[start : start + 4], "big")
        parts.append(chunk(content[start + 4 : start + 8], content[start + 8 : end]))
        start = end + 4
    return b"".join(parts)
