"""An environment in which a local Ray cluster talks to nothing but itself."""

import functools
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


@functools.cache
def _home():
    """One for the process, as Ray remembers what it wrote there. Its sockets need a short path."""
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


@contextmanager
def ray_on_loopback():
    """Enter this before Ray is imported."""
    home = _home().name
    with pytest.MonkeyPatch.context() as patch:
        # Without this file Ray asks the clouds' metadata servers, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # or 127.0.0.1 becomes the LAN's
        patch.setenv("RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES", str(100 << 20))
        patch.setenv("RAY_memory_monitor_refresh_ms", "0")  # other tests' memory must kill no actor
        patch.delenv("RAY_ADDRESS", raising=False)
        import ray

        assert ray.util.get_node_ip_address() == "127.0.0.1"
        try:
            yield ray
        finally:
            ray.shutdown()
