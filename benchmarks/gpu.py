"""Run the GPU tests on this machine's GPU, then time the ImageNet recipe there and on the CPU.

It takes the options of `python -m benchmarks`.
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.__main__ import main

if __name__ == "__main__":
    tests = [sys.executable, "-m", "pytest", "-q", "tests/gpu", "--device", "gpu"]
    status = subprocess.call(tests, cwd=Path(__file__).parents[1])
    main([*sys.argv[1:], "gpu", "cores"])
    sys.exit(status)
