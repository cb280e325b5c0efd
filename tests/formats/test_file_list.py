import itertools
import os
import re
import subprocess
import sys

import pytest

from feedline._formats import file_list
from feedline._formats.file_list import read_file_list, write_file_list

LISTING = [("dog.jpg", 0), ("small café.jpg", 12), ("a/7 8.png", -1)]
TEXT = "dog.jpg 0\nsmall café.jpg 12\na/7 8.png -1\n"


def read(tmp_path, content):
    (tmp_path / "list.txt").write_bytes(content)
    return entries(tmp_path / "list.txt")


def entries(path):
    names, starts, labels = read_file_list(str(path))
    found = [names[start : names.index(0, start)].decode() for start in starts]
    return list(zip(found, labels.tolist(), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.rstrip(),
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \n\n  "),
        TEXT.replace("g ", "g\t"),
        TEXT.replace("g ", "g \t "),
        TEXT.replace("\n", "\r\r\n"),
        TEXT.replace("\n", "\n\ufeff"),
        TEXT.replace("\n", ".0\n"),
        TEXT.replace(" 12", " +000000000000000000000012"),
        TEXT.replace("small café.jpg 12", '"small café.jpg" "12"'),
    ],
)
def test_spellings_of_one_list(tmp_path, text):
    assert read(tmp_path, text.encode()) == LISTING


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.jpg 0\nb.jpg\n", "line 2 .* not a name, a space and an integer: 'b.jpg'"),
        (b"name label\na.jpg 0\n", "line 1 .* no header"),
        (b"a.jpg 0\r\n\r\nb.jpg 1\r\r7\n", "line 5 .*: '7'"),
        (b"a.jpg -\n", "line 1"),
        (b"a.jpg .0\n", "line 1"),
        (b"a.jpg 2147483648\n", "line 1 .* 32 bits: 'a.jpg 2147483648'"),
        (b"a.jpg -2147483649\n", "line 1 .* 32 bits"),
        (b"a.jpg 18446744073709551617\n", "line 1 .* 32 bits"),
        (b"a.jpg 1.000\n", "line 1 .* not written as an integer"),
        (b"a.jpg 0\nb.jpg 1\xc3", "line 2 .* not UTF-8"),
        (b"a.jpg,0\n", "line 1 .* spaces or tabs"),
        (b"a.jpg 1E+00\n", "line 1 .* not written as an integer"),
        (b"a.jpg 1.5\n", "line 1 .* 'labels'"),
        (TEXT.encode("cp1252"), "line 2 .* not UTF-8"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        ("a.jpg 0\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_other_text_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_names_do_not_depend_on_the_locale(tmp_path):
    read(tmp_path, TEXT.encode())
    code = (
        "import os; from feedline._formats.file_list import read_file_list;"
        "from feedline._operators.readers.paths import Paths;"
        "print(os.fsencode(Paths.packed('', *read_file_list('list.txt')[:2])[1]).hex())"
    )
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    name = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=ascii_only)
    assert bytes.fromhex(name.decode()) == "small café.jpg".encode()


def test_labels_reach_the_limits_of_32_bits(tmp_path):
    assert read(tmp_path, b"a 2147483647\nb -2147483648") == [("a", 2**31 - 1), ("b", -(2**31))]


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf", b" \r\n\t\r"])
def test_a_blank_list_names_nothing(tmp_path, content):
    assert read(tmp_path, content) == []


@pytest.mark.parametrize("size", [1, 2, 7])
def test_a_character_may_lie_across_chunks(tmp_path, monkeypatch, size):
    monkeypatch.setattr(file_list, "_CHUNK_BYTES", size)
    assert read(tmp_path, (TEXT + "猫 3").encode()) == [*LISTING, ("猫", 3)]
    with pytest.raises(ValueError, match="line 4 "):
        read(tmp_path, TEXT.encode() + b"\xe7\x8c 3")


def test_what_is_written_is_read_back(tmp_path):
    letters = ["a", " ", "\t", '"', "7", "\ufeff", "\u2028"]
    names = ["".join(x) for size in (1, 2, 3, 4) for x in itertools.product(letters, repeat=size)]
    write_file_list(str(tmp_path / "list.txt"), names, range(len(names)))
    assert entries(tmp_path / "list.txt") == [(name, label) for label, name in enumerate(names)]


@pytest.mark.parametrize("name", ["a\nb", "a\r", "caf\udce9"])
def test_a_name_that_cannot_be_written_leaves_the_old_list(tmp_path, name):
    read(tmp_path, TEXT.encode())
    with pytest.raises(ValueError, match=re.escape(repr(name))):
        write_file_list(str(tmp_path / "list.txt"), ["fine", name], [0, 1])
    assert [entries(path) for path in tmp_path.iterdir()] == [LISTING]
