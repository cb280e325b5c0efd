import os

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["simulator", "compiled", "gpu"],
        default="simulator",
        help="Where tests/gpu runs: in Numba's simulator; compiled to PTX, and run as CPU code; "
        "or on this machine's GPU.",
    )


def pytest_configure(config):
    if config.getoption("--device") == "simulator":
        os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # before any test module imports the dialect


@pytest.fixture(autouse=True, scope="session")
def no_gpu():
    """Outside tests/gpu, every machine is one without a GPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEEDLINE_CUDA", "off")
        yield
