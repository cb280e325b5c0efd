"""The kernels for plain tars give what the general code gives, or decline."""

import io
import os
import random
import tarfile
import warnings
from contextlib import closing

import numpy as np
import pytest
from container_files import COMPRESSORS

from feedline import Pipeline, PipelineError, fn, types
from feedline._datasets import tar, tar_columns, tar_headers, tar_samples
from feedline._ops.readers.webdataset import WebdatasetReader

ROUNDS = int(os.environ.get("FEEDLINE_FUZZ_ROUNDS", "250"))
FOLDERS = ["", "", "a/", "./", "../v1.0/", "d" * 99 + "/", "é猫\udcff/"]
ODD_FOLDERS = [".git/", "__MACOSX/", "x/.../", "a b/", "a\u3000b/", "/", "l" * 700 + "/", "\n/"]
ODD_NAMES = ["README", "README.md", ".a.jpg", "0.jpg", "0.JPG", "1.png", "1.seg.png", "9.5.jpg"]
ODD_NAMES += ["k" * 120 + ".jpg", "x.", "x.jpg/", "0.cls"]
ODD_TYPES = [tarfile.DIRTYPE, tarfile.AREGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CONTTYPE]
ODD_RECORDS = [{"size": "0"}, {"comment": "a=\nb"}, {"path": ""}, {"GNU.sparse.name": "s.jpg"}]
CHOICES = {
    "ext": [["jpg", "cls"], ["jpg"], ["png;jpg", "CLS"], ["cls", "cls"], ["jpg", "seg.png"]],
    "case_sensitive_extensions": [None, None, True, False],
    "missing_component_behavior": [None, None, "empty", "skip", "error"],
    "dotted_keys": [None, True, False],
    "repeated_keys": [True, False],
    "include_hidden": [False, True],
    "follow_symlinks": [True, False],
}


def random_tar(draw):
    folder, endings = draw.choice(FOLDERS), ["jpg", "cls", *draw.sample(["JPG", "seg.png"], 1)]
    endings = endings[: draw.choice([2, 3])]
    names = [f"{folder}{key}.{x}" for key in range(draw.randrange(6)) for x in endings]
    for _ in range(draw.choice([0, 0, 1, 2])):
        names.append(draw.choice([folder, draw.choice(ODD_FOLDERS)]) + draw.choice(ODD_NAMES))
    if draw.random() < 0.4:
        draw.shuffle(names)
    stream, dialect = io.BytesIO(), draw.choice(["USTAR", "GNU", "PAX"])
    with tarfile.open(
        fileobj=stream, mode="w", format=getattr(tarfile, f"{dialect}_FORMAT")
    ) as out:
        for name in names:
            entry = tarfile.TarInfo(name)
            entry.mtime, entry.uid = draw.choice([1, 1.5]), draw.choice([0, 1 << 20, 1 << 22])
            if draw.random() < 0.03:
                entry.type, entry.linkname = draw.choice(ODD_TYPES), names[0]
            entry.size = draw.choice([0, 2, 511, 512, 514]) * entry.isreg()
            entry.pax_headers = draw.choice(ODD_RECORDS) if draw.random() < 0.02 else {}
            if dialect == "USTAR":
                entry.name, entry.linkname, entry.uid = name[-100:], entry.linkname[-60:], 0
                entry.name = name if name.startswith("d") and len(name) < 120 else entry.name[-80:]
            out.addfile(entry, io.BytesIO(b"x" * entry.size))
    return stream.getvalue()


def damaged_tar(draw, whole):
    """A header keeps a right checksum, so that the damage gets past that."""
    content = bytearray(whole)
    start = draw.randrange(0, len(whole.rstrip(b"\0")) + 600, 512)
    if draw.random() < 0.2:
        return whole[: start + draw.choice([0, 100])]
    start = min(start, len(whole) - 512)
    for _ in range(draw.randrange(1, 3)):
        place = draw.choice([draw.randrange(30), draw.randrange(97, 160), draw.randrange(325, 350)])
        content[start + place] = draw.choice(b"\0 079/.=\nxL5\x80\xff")
    if whole[start + 257 :].startswith(b"ustar") and draw.random() < 0.9:
        content[start + 148 : start + 156] = b" " * 8
        content[start + 148 : start + 155] = b"%06o\0" % sum(content[start : start + 512])
    return bytes(content)


def damaged_index(draw, whole):
    head, *lines = whole.splitlines(keepends=True)
    if lines and draw.random() < 0.5:
        lines = draw.choice([lines[:-1], lines[1:], lines[::-1], lines + lines[:1]])
        return b"v1.2 %d\n" % len(lines) + b"".join(lines)
    place = draw.randrange(len(whole))
    put = draw.choice([b"", b" ", b"\n", b"\r", b"\t", b"0", b"9" * 20, b".", b"/", b"\xc2\xa0"])
    return draw.choice([whole[:place] + put + whole[place + draw.randrange(2) :], head])


def outcome(arguments):
    """The reader's tables or its error, and its warnings."""
    with warnings.catch_warnings(record=True) as caught, closing(Pipeline(1, 1)) as pipeline:
        warnings.simplefilter("always")
        try:
            nodes = fn.readers.webdataset(**arguments)
            pipeline.set_outputs(*(nodes if len(arguments["ext"]) > 1 else [nodes]))
            (reader,) = pipeline._executor().readers.values()
            found = reader.fingerprint, reader._names, reader._name_bounds.tolist(), reader._seen
        except PipelineError as error:
            found = str(error).splitlines()[0]
    return found, [str(each.message) for each in caught]


def test_a_scan_gives_the_members_that_tarfile_does(tmp_path, monkeypatch):
    monkeypatch.setattr(tar_headers, "_FIRST_ROWS", 1)
    monkeypatch.setattr(tar_headers, "_FIRST_TEXT", tar_headers._WINDOW + 9)
    draw, taken, path = random.Random(1), 0, tmp_path / "t.tar"
    for number in range(3 * ROUNDS):
        content = damaged_tar(draw, random_tar(draw)) if number % 3 else random_tar(draw)
        path.write_bytes(content)
        with open(path, "rb") if number % 2 else io.BytesIO(content) as file:
            if columns := tar_headers.scan(file):
                members = [member for group in columns.groups() for member in group]
                assert members == tar.scan(file, "t.tar"), number
                taken += 1
    assert taken > ROUNDS


def test_both_ways_give_one_reader(tmp_path, monkeypatch):
    draw, taken = random.Random(2), []
    path, index = tmp_path / "t.tar", tmp_path / "t.idx"
    plainly = WebdatasetReader._choose_plainly

    def counted(reader, listing):
        taken.append(plainly(reader, listing))
        return taken[-1]

    for number in range(ROUNDS):
        path.write_bytes(content := random_tar(draw))
        given = {name: draw.choice(values) for name, values in CHOICES.items()} | {"paths": path}
        if draw.random() < 0.1:
            given["dtypes"] = [types.INT16] * len(given["ext"])
        if number % 2:
            try:
                text, _ = tar_samples.format_index(str(path))
            except ValueError:
                continue
            index.write_bytes(damaged_index(draw, text) if draw.random() < 0.4 else text)
            given["index_paths"] = index
        content = damaged_tar(draw, content) if draw.random() < 0.2 else content
        path.write_bytes(COMPRESSORS["zstd"](content) if draw.random() < 0.2 else content)
        with monkeypatch.context() as patch:
            patch.setattr(WebdatasetReader, "_choose_plainly", counted)
            fast = outcome(given)
            patch.setattr(tar_headers, "scan", lambda file: None)
            patch.setattr(tar_columns, "of_index", lambda content: None)
            assert outcome(given) == fast, number
    assert sum(each is not None for each in taken) > ROUNDS / 6


@pytest.mark.parametrize("count", [63, 64, 200])
def test_any_number_of_extensions(count):
    entries = " ".join(f"e{n} 512 1 a.e{n}" for n in range(count))
    grouped = tar_columns.of_index(f"v1.2 1\n{entries}\n".encode()).grouped()
    assert grouped is None if count > 63 else np.array_equal(grouped.kinds, range(count))
