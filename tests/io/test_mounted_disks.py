"""A mounted disk's outage is waited out, and never makes a sound sample a bad one."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from feedline._io import access

HERE = Path(__file__).parent


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)
def test_every_reader_gives_the_same_batch_or_names_the_outage(tmp_path):
    library, folder = tmp_path / "failing_disk.so", tmp_path / "mount"
    folder.mkdir()
    compiler = ["cc", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", HERE / "failing_disk.c", "-ldl"]
    subprocess.run([*compiler, "-o", library], check=True)
    search = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"LD_PRELOAD": str(library), "PYTHONPATH": search}
    program = [sys.executable, HERE / "read_through_outages.py", folder]
    subprocess.run(program, env=environment, check=True)


@pytest.mark.parametrize(
    ("numbers", "last"),
    [
        ([errno.ESTALE, errno.ENOENT, errno.EACCES], None),  # as while it is mounted again
        ([errno.ENOENT], errno.ENOENT),
        ([errno.EMFILE], errno.EMFILE),
        ([errno.EIO] + [errno.ENOENT] * 5, errno.ENOENT),
        ([errno.ETIMEDOUT] * 6, errno.ETIMEDOUT),
    ],
)
def test_opening_is_tried_again_only_in_an_outage(tmp_path, monkeypatch, numbers, last):
    (path := tmp_path / "data").write_bytes(b"data")
    left, real_stat = list(numbers), os.stat

    def stat(name, **options):
        if name == str(path) and left:
            raise OSError(left.pop(0), "failed")
        return real_stat(name, **options)

    monkeypatch.setattr(os, "stat", stat)
    if last is None:
        assert access.read_whole(str(path)) == b"data"
    else:
        with pytest.raises(OSError) as caught:
            access.read_whole(str(path))
        assert (caught.value.errno, left) == (last, [])
        assert access.blames_the_file(caught.value) == (last == errno.ENOENT)
