import os
import subprocess
import sys

import pytest

from feedline.formats.file_list import list_folders, read_file_list

LISTING = [("dog.jpg", 0), ("small café.jpg", 12), ("a/7 8.png", -1)]
TEXT = "dog.jpg 0\nsmall café.jpg 12\na/7 8.png -1\n"


def read(tmp_path, content):
    (tmp_path / "list.txt").write_bytes(content)
    return read_file_list(str(tmp_path / "list.txt"))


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
    ],
)
def test_spellings_of_one_list(tmp_path, text):
    assert read(tmp_path, text.encode()) == LISTING


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.jpg 0\nb.jpg\n", "line 2 .* not a name, a space and an integer: 'b.jpg'"),
        (b"name label\na.jpg 0\n", "line 1"),
        (b"a.jpg,0\n", "line 1"),
        (b"a.jpg 1.5\n", "line 1"),
        (TEXT.encode("cp1252"), "not UTF-8"),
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
        "import os; from feedline.formats.file_list import read_file_list;"
        "print(os.fsencode(read_file_list('list.txt')[1][0]).hex())"
    )
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    name = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=ascii_only)
    assert bytes.fromhex(name.decode()) == "small café.jpg".encode()


@pytest.mark.parametrize(
    ("pattern", "case_sensitive", "expected"),
    [
        ("*", False, ["B.JPG", "a10.jpg", "a9.jpg"]),
        ("*.jpg", False, ["B.JPG", "a10.jpg", "a9.jpg"]),
        ("*.jpg", True, ["a10.jpg", "a9.jpg"]),
        ("a?.*", False, ["a9.jpg"]),
        ("a[!0-8]*", False, ["a9.jpg"]),
        ("a[^0-8]*", False, ["a9.jpg"]),
    ],
)
def test_folders_are_filtered_and_sorted_bytewise(tmp_path, pattern, case_sensitive, expected):
    (tmp_path / "class").mkdir()
    for name in ("a9.jpg", "B.JPG", "a10.jpg"):
        (tmp_path / "class" / name).touch()
    listing, _ = list_folders(str(tmp_path), [pattern], ["*"], case_sensitive)
    assert listing == [(f"class/{name}", 0) for name in expected]
