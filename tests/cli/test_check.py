import json
from pathlib import Path

import numpy as np
import pytest
from container_files import COMPRESSORS, example, tar_bytes, tfrecord_bytes
from graph_runs import encode, noise
from typer.testing import CliRunner

from feedline._cli import app
from feedline._ops.readers.webdataset import WebdatasetReader

JPEG = encode(noise(40, 40, 3), "JPEG").tobytes()
CUT, JUNK = JPEG[: len(JPEG) // 2], b"<html>"


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def check(*arguments):
    """The lines about broken samples, and the summary."""
    result = CliRunner().invoke(app, ["check", *arguments], catch_exceptions=False)
    *problems, summary = result.output.splitlines()
    assert result.exit_code == bool(problems or summary.startswith("Error"))
    return problems, summary


def test_a_folder_is_checked_at_any_depth():
    write({"d/a/1.jpg": JPEG, "d/a/b/2.JPG": CUT, "d/3.png": b"", "d/notes.txt": JUNK})
    write({"d/a/._1.jpg": JUNK, "d/\x1b[2J[red].jpg": JUNK})
    np.save("d/whole.npy", np.ones(9))
    write({"d/cut.npy": Path("d/whole.npy").read_bytes()[:-1]})
    problems, summary = check("d")
    assert summary == "Checked: 6. Broken: 4."
    found = dict(line.split(": ", 1) for line in problems)
    assert set(found) == {"d/a/b/2.JPG", "d/3.png", "d/cut.npy", r"d/\x1b[2J[red].jpg"}
    assert "truncated" in found["d/a/b/2.JPG"] and "empty" in found["d/3.png"]


def test_containers_are_checked_inside_and_a_cut_one_does_not_stop_the_rest():
    members = {"a.jpg": JPEG, "a.txt": b"BMW", "b.jpg": CUT, "b.txt": b"x", "c.txt": b"y"}
    rows = [example({"image": x, "name": b"n", "label": [1]}) for x in (JPEG, JUNK, JPEG)]
    write({"d/0.tar": tar_bytes(members)[:700], "d/1.tar": tar_bytes(members)})
    write({"d/train-00001": tfrecord_bytes(rows), "d/z.tfrecord": JUNK * 9})
    problems, summary = check("d")
    assert summary == "Checked: 8. Broken: 4."
    for problem, words in zip(problems, ["0.tar", "b.jpg", "train-00001", "z.tf"], strict=True):
        assert words in problem


def test_a_tar_with_dots_in_its_keys_is_checked_by_sample():
    members = {f"cat.{number}.jpg": CUT if number == 7 else JPEG for number in range(40)}
    write({"t.tar": tar_bytes(members | {"__MACOSX/a.jpg": JUNK})})
    (problem,), summary = check("t.tar")
    assert "cat.7.jpg" in problem and summary == "Checked: 40. Broken: 1."


def test_file_lists_and_annotations_are_followed():
    write({"images/a.jpg": JPEG, "list.txt": b"a.jpg 0\nlost.jpg 1\n"})
    images = [{"id": 1, "file_name": "a.jpg", "width": 40, "height": 40}]
    write({"c.json": json.dumps({"images": images, "annotations": [], "categories": []}).encode()})
    assert check("c.json", "--file-root", "images") == ([], "Checked: 1. Broken: 0.")
    (problem,), _ = check("list.txt", "--file-root", "images")
    assert problem.startswith("images/lost.jpg: No such file")


def test_a_path_with_nothing_to_check_is_no_success():
    write({"d/notes.txt": b"x"})
    assert "no media" in check("d")[1]
    assert "No such file" in check("lost")[0][0]


def test_patterns_and_compressed_shards():
    members = {"a.jpg": JPEG, "b.jpg": CUT}
    rows = [example({"image": x}) for x in (JPEG, JPEG, JUNK)]
    write({"d/0.tgz": COMPRESSORS["gzip"](tar_bytes(members)), "d/notes.gz": b"\x1f\x8b\x08junk"})
    write({"d/1.tar.zst": COMPRESSORS["zstd"](tar_bytes(members))[:-9]})
    write({"d/2": COMPRESSORS["zlib"](tfrecord_bytes(rows))})
    for names in (["d"], ["d/[0-2]*"], ["d/{0.tgz,1.tar.zst}", "d/2"]):
        problems, summary = check(*names)
        assert summary == "Checked: 6. Broken: 3."
        for problem, words in zip(problems, ["b.jpg", "zst' is cut", "record 2"], strict=True):
            assert words in problem
    assert "no file matches" in check("d/*.rec")[1]


@pytest.mark.parametrize("fails", [False, True])
def test_a_block_is_not_loaded_for_each_sample(monkeypatch, fails):
    write({"t.tgz": COMPRESSORS["gzip"](tar_bytes({f"{n}.txt": b"x" for n in range(300)}))})
    loads, load_block = [], WebdatasetReader.load_block

    def counted(reader, number):
        loads.append(number)
        if fails:
            raise ValueError("damaged")
        return load_block(reader, number)

    monkeypatch.setattr(WebdatasetReader, "load_block", counted)
    problems, summary = check("t.tgz")
    assert summary == f"Checked: 300. Broken: {300 * fails}." and len(problems) == fails
    assert len(loads) <= (20 if fails else 1)


def test_tables_are_checked_by_row():
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    images = [x and {"bytes": x, "path": None} for x in (JPEG, JPEG, None, CUT)]
    write({"d/README.md": b"x", "e/a.jpg": JPEG, "e/b.jpg": CUT})
    parquet.write_table(pa.table({"text": list("abcd"), "image": images}), "d/t.parquet", 2)
    (missing, cut), summary = check("d")
    assert "row 2: 'image' has no value" in missing and "t.parquet, row 3" in cut
    assert summary == "Checked: 4. Broken: 2."
    write({"t.csv": b"caption,image\na cat,a.jpg\na dog,b.jpg\n"})
    assert check("t.csv", "--file-column", "image", "--file-root", "e")[1].endswith("Broken: 1.")
    assert "--file-column" in CliRunner().invoke(app, ["check", "t.csv"]).output


def test_a_csv_of_names_and_labels_is_a_file_list():
    write({"b.jpg": CUT, "t.csv": b"file,label\nb.jpg,0\n"})
    assert check("t.csv")[1] == "Checked: 1. Broken: 1."


def test_the_index_command_takes_folders_patterns_and_tables():
    shard = tar_bytes({"a.jpg": JPEG})
    write({"d/train/0.tar": shard, "d/test/0.tgz": COMPRESSORS["gzip"](shard), "d/0.parquet": b""})
    for names in (["d"], ["d/*/0.*"], ["d/{test,train}"]):
        result = CliRunner().invoke(app, ["index", *names])
        assert sorted(result.output.split()[::3]) == ["d/test/0.tgz.idx:", "d/train/0.tar.idx:"]
    result = CliRunner().invoke(app, ["index", "d/0.parquet"])
    assert (result.exit_code, result.output) == (0, "d/0.parquet: a table needs no index\n")
    for name in ("d/lost.parquet", "d/*.rec"):
        assert CliRunner().invoke(app, ["index", name]).exit_code == 1
