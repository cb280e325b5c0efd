"""`feedline run` is `python`, but for what `nvidia.dali` means."""

import signal

import pytest

DESCRIBE = """
import os, signal, sys
print(sys.argv, __name__, __file__, sys.path[0], input(), signal.getsignal(signal.SIGINT))
print(os.environ.get("LD_LIBRARY_PATH"), {"feedline", "numpy"} & set(sys.modules))
raise KeyError("the end")
"""
CHILDREN = """
import multiprocessing, subprocess, sys

def which(_):
    from nvidia.dali import types
    return types.FLOAT

if __name__ == "__main__":
    code = "import sys; print('feedline' in sys.modules); from nvidia import dali"
    code += "; print(dali.__name__)"
    subprocess.run([sys.executable, "-c", code], check=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(which, [0]) == [which(0)], type(which(0)).__module__.split(".")[0])
"""


@pytest.mark.parametrize("program", [["tools/describe.py"], ["-m", "tools.describe"]])
def test_a_program_sees_and_prints_what_it_would_under_python(
    program, tmp_path, python, feedline_run, monkeypatch
):
    if "-m" in program:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "describe.py").write_text(DESCRIBE)
    arguments = [*program, "--help", "-m", "--", "a b", "", "--version", "-x=é"]
    plain, ours = (run(*arguments, input="typed", check=False) for run in (python, feedline_run))
    assert "typed" in plain.stdout and "KeyError" in plain.stderr
    assert (ours.returncode, ours.stdout, ours.stderr) == (1, plain.stdout, plain.stderr)


@pytest.mark.parametrize(
    ("code", "status"),
    [("raise SystemExit(7)", 7), ("import signal; signal.raise_signal(15)", -signal.SIGTERM)],
)
def test_the_status_is_the_programs(code, status, feedline_run):
    assert feedline_run("-c", code, check=False).returncode == status


def test_children_get_feedline_and_load_it_only_if_they_ask(tmp_path, feedline_run, with_dali):
    (tmp_path / "parent.py").write_text(CHILDREN)
    assert feedline_run("parent.py").stdout.split() == ["False", "feedline", "True", "feedline"]


def test_the_users_sitecustomize_runs_once_and_keeps_its_name(site, feedline_run):
    (site / "sitecustomize.py").write_text("import sys; sys.runs = getattr(sys, 'runs', 0) + 1")
    code = "import sitecustomize, sys; print(sys.runs, sitecustomize.__file__)"
    nested = feedline_run("-m", "feedline", "run", "-c", code)
    assert nested.stdout.strip() == f"1 {site / 'sitecustomize.py'}"


def test_a_broken_sitecustomize_is_still_reported(site, feedline_run, without_nvidia):
    with open(site / "sitecustomize.py", "a") as file:
        file.write("import no_such_module")
    result = feedline_run("-c", "import nvidia.dali")
    assert result.stderr.count("No module named 'no_such_module'") == 2  # the command, the program
