import os
import subprocess
import sys

import pytest

# As a user's own `sitecustomize`, so each test that uses it also shows that it is still run.
HIDE_NVIDIA = """
import sys
from importlib.machinery import PathFinder

class WithoutNvidia(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if not name.startswith("nvidia.dali") and (name != "nvidia" or {keeps_nvidia}):
            return super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutNvidia
"""


@pytest.fixture
def site(tmp_path):
    """A folder on the PYTHONPATH of the programs that `python` starts."""
    (tmp_path / "site").mkdir()
    return tmp_path / "site"


@pytest.fixture
def python(tmp_path, site):
    def run(*arguments, check=True, **options):
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )
        assert not (check and result.returncode), result.stderr
        return result

    return run


@pytest.fixture
def feedline_run(python):
    return lambda *arguments, **options: python("-m", "feedline", "run", *arguments, **options)


@pytest.fixture
def without_nvidia(site):
    (site / "sitecustomize.py").write_text(HIDE_NVIDIA.format(keeps_nvidia=False))


@pytest.fixture
def without_dali(site):
    """PyTorch's CUDA builds need the other `nvidia` packages."""
    (site / "sitecustomize.py").write_text(HIDE_NVIDIA.format(keeps_nvidia=True))


@pytest.fixture
def with_dali(site):
    """A package in DALI's place, and another beside it."""
    for name in ("dali", "sibling"):
        (site / "nvidia" / name).mkdir(parents=True)
        (site / "nvidia" / name / "__init__.py").write_text(f"NAME = {name!r}")
    (site / "nvidia" / "dali" / "reducers.py").touch()
    (site / "nvidia" / "__init__.py").touch()
