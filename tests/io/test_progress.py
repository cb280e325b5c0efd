import io
import sys
import threading
import time

import pytest

from feedline._io import progress


def test_a_slow_disk_is_scanned_on_threads_and_in_order():
    def scan(number):
        time.sleep(0.03)
        return number, threading.current_thread()

    numbers, threads = zip(*progress.scanned(scan, range(20), "Listing"), strict=True)
    assert numbers == tuple(range(20))
    assert threads[0] is threading.current_thread() is not threads[-1]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_bar_shows_only_on_a_terminal(monkeypatch, is_terminal):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setattr(progress, "PATIENCE", -1)
    assert list(progress.tracked(range(3), 3, "[Listing]")) == [0, 1, 2]
    assert ("[Listing]" in screen.getvalue()) == is_terminal
