"""JAX fixes its devices once, and makes a later `fork` unsafe, so it gets its own process."""

import os
import subprocess
import sys
from pathlib import Path


def test_the_cases_pass_on_four_devices():
    devices = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    cases = Path(__file__).with_name("jax_cases.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases],
        env=os.environ | devices,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
