import subprocess
import sys
from pathlib import Path

# In its own process, as other tests add operators and aliases.
COMPARE = """
from tools.public_names import current, lacking, recorded

names, record = current(), recorded()
assert not lacking(record, names), f"promised, but gone: {lacking(record, names)}"
assert not lacking(names, record), (
    f"new: {lacking(names, record)}. Make them private, or run `python -m tools.public_names`."
)
"""


def test_the_public_names_are_those_on_record():
    done = subprocess.run(
        [sys.executable, "-c", COMPARE], cwd=Path(__file__).parents[1], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
