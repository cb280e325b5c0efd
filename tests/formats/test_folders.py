import os

import pytest

from feedline._formats.folders import Spellings, list_classes

needs_links = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def listed(root, recursive=False, files=None, folders=("*",), case_sensitive=False):
    spellings = Spellings("RECURSIVE", "FILTERS")
    found = list_classes(str(root), files, folders, case_sensitive, recursive, spellings)
    return list(zip(found.names, found.labels, strict=True)), " ".join(found.warnings)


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
    tree(tmp_path / "class", "a9.jpg", "B.JPG", "a10.jpg", "._a9.jpg")
    found = listed(tmp_path, files=[pattern], case_sensitive=case_sensitive)
    assert found == ([(f"class/{name}", 0) for name in expected], "")


def test_a_folder_s_own_files_come_before_those_below(tmp_path):
    expected = [("a/z.jpg", 0), ("a/b/2.jpg", 0), ("a/b/c/1.jpg", 0), ("a/c/0.jpg", 0)]
    expected += [("b/x/y/3.jpg", 1)]
    assert listed(tree(tmp_path, *dict(expected)), recursive=True) == (expected, "")


@pytest.mark.parametrize("stray", ["a/x/y/2.jpg", "2.jpg"])
def test_files_at_another_depth_are_reported(tmp_path, stray):
    found, warning = listed(tree(tmp_path, "a/1.jpg", stray))
    assert found == [("a/1.jpg", 0)]
    assert repr(stray) in warning
    assert "RECURSIVE" in warning


def test_nothing_is_reported_that_was_not_wanted(tmp_path):
    tree(tmp_path, "a/1.jpg", "a/x/notes.txt", "a/x/._2.jpg", "a/._3.gif", "b/x/4.jpg", "5.jpg")
    for recursive in (False, True):
        assert listed(tmp_path, recursive, folders=["a"]) == ([("a/1.jpg", 0)], "")


def test_a_flat_folder_is_one_class_when_searched_recursively(tmp_path):
    tree(tmp_path, "1.jpg", "2.jpg", ".cache/index")
    with pytest.raises(ValueError, match=r"'1\.jpg'.*RECURSIVE"):
        listed(tmp_path)
    assert listed(tmp_path, recursive=True) == ([("1.jpg", 0), ("2.jpg", 0)], "")


def test_files_beside_class_folders_shift_no_label(tmp_path):
    found, warning = listed(tree(tmp_path, "0.jpg", "a/1.jpg", "b/2.jpg"), recursive=True)
    assert found == [("a/1.jpg", 0), ("b/2.jpg", 1), ("0.jpg", 2)]
    assert "'0.jpg', get the label 2" in warning


def test_an_empty_result_names_the_kinds_that_were_passed_over(tmp_path):
    with pytest.raises(ValueError, match=r"\.avif files"):
        listed(tree(tmp_path, "a/1.AVIF"))


@needs_links
def test_links_are_followed_but_never_in_a_circle(tmp_path):
    root = tree(tmp_path, "set/a/1.jpg", "set/b/2.jpg", "other/3.jpg", "outside.jpg") / "set"
    links = {"a/self": ".", "a/up": "..", "a/top": "../..", "b/more": "../../other", "c": "a"}
    for name, target in {**links, "b/more/back": "../set/b", "d": "."}.items():
        (root / name).symlink_to(target)
    expected = [("a/1.jpg", 0), ("b/2.jpg", 1), ("b/more/3.jpg", 1), ("c/1.jpg", 2)]
    assert listed(root, recursive=True) == (expected, "")
