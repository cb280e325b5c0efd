import subprocess
import sys

import pytest

from feedline._native import jit

SCRIPT = """
from feedline._native.jit import kernel

@kernel()
def doubled(number: int) -> int:
    return 2 * number

print(doubled(21))
"""


def test_only_the_run_that_compiles_says_so(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    first, second = (
        subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert first.stdout == second.stdout == "42\n"
    assert "compiling" in first.stderr and "compiling" not in second.stderr


@pytest.mark.parametrize(
    "statement",
    ["from feedline.inner.middle import name", "from feedline.inner import (\n middle,\n)"],
)
def test_the_stamp_follows_edits_to_the_callees_of_callees(tmp_path, monkeypatch, statement):
    monkeypatch.setattr(jit, "_PACKAGE", tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "entry.py").write_text(statement)
    (tmp_path / "inner" / "middle.py").write_text("from feedline.leaf import LIMIT")

    def stamp_with(name, source):
        (tmp_path / name).write_text(source)
        return jit._source_stamp.__wrapped__(tmp_path / "entry.py")

    before = stamp_with("leaf.py", "LIMIT = 1")
    assert stamp_with("unrelated.py", "LIMIT = 2") == before
    assert stamp_with("leaf.py", "LIMIT = 2") != before
