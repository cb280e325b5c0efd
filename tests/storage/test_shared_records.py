"""The store behind the JPEG index and the decoded cache, between processes."""

import json
import os
import pickle
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from jpeg_files import random_jpeg

from feedline._codecs.native.cache import DecodedCache
from feedline._storage import shared_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares by name")
BYTE, LIMIT = np.dtype(np.uint8), 1 << 30
LONG_WAIT = 120  # seconds

RANK = """
import json, sys
from feedline import fn, pipeline_def

@pipeline_def(batch_size=4, num_threads=1, exec_pipelined=False, shard_by_rank=True)
def graph():
    files, _ = fn.readers.file(file_root=sys.argv[1], shuffle_after_epoch=True)
    return fn.decoders.image_random_crop(files)

pipeline = graph(decoded_cache_limit=int(sys.argv[2]))
for _ in sys.stdin:
    pipeline.run()
    print(json.dumps(pipeline.stats()), flush=True)
"""
WRITER = """
import itertools, sys
sys.path.insert(0, sys.argv[1])
from test_shared_records import *

cache = DecodedCache(LIMIT, sys.argv[2])
print(flush=True)
for number in itertools.count(int(sys.argv[3])):
    fetch(cache, number, 1 << 18)
"""


@pytest.fixture
def name(tmp_path):
    return str(tmp_path)


def fetch(cache, number, size=64):
    """What is kept for a number, after keeping the right thing if there was nothing."""
    file = np.int64([number]).view(BYTE)
    return cache.through(file, "", [size], BYTE, lambda: np.full(size, number % 251 + 1, BYTE))


def python(stack, *arguments, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command, environment = [sys.executable, "-c", *map(str, arguments)], os.environ | variables
    child = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
    stack.callback(child.kill)
    return child


@pytest.mark.parametrize(("store", "limit"), [("index", 0), ("cache", LIMIT)])
def test_the_ranks_of_a_job_share_one_copy_and_leave_nothing(tmp_path, store, limit):
    random, before = np.random.default_rng(0), set(os.listdir("/dev/shm"))
    (tmp_path / "a").mkdir()
    for number in range(12):
        (tmp_path / "a" / f"{number}.jpg").write_bytes(random_jpeg(random))

    def step(rank):
        print(file=rank.stdin, flush=True)
        return json.loads(rank.stdout.readline())

    with ExitStack() as stack:
        job = {"WORLD_SIZE": "3", "MASTER_ADDR": str(tmp_path)}
        ranks = [python(stack, RANK, tmp_path, limit, RANK=str(n), **job) for n in range(3)]
        stranger = python(stack, RANK, tmp_path, limit, RANK="0", **job, MASTER_PORT="1")
        with ThreadPoolExecutor(3) as pool:  # so that they start at once
            list(pool.map(step, ranks))
        ranks[0].kill()
        for stats in (step(rank) for rank in ranks[1:] * 3):
            assert stats[store]["files"] == stats["index"]["surveys"] == 12
        assert step(stranger)[store]["files"] < 12
    assert not [x for x in set(os.listdir("/dev/shm")) - before if "feedline" in x]


def test_writers_that_are_killed_leave_only_whole_records(name):
    cache, apart = DecodedCache(LIMIT, name), 1000
    for turn in range(3):
        with ExitStack() as stack:
            writers = [
                python(
                    stack,
                    WRITER,
                    Path(__file__).parent,
                    name,
                    turn * apart,
                    PYTHONPATH=os.pathsep.join(sys.path),
                )
                for _ in range(2)
            ]
            before = cache.counts().records
            assert all(each.stdout.readline() for each in writers)
            deadline = time.monotonic() + LONG_WAIT
            while cache.counts().records < before + 20:
                assert time.monotonic() < deadline, "the writers have a store of their own"
                time.sleep(0.001)
        for number in range(turn * apart, turn * apart + 100):
            assert (fetch(cache, number, 1 << 18) == number % 251 + 1).all()


def test_a_python_built_without_memfd_shares_too(name, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    fetch(first := DecodedCache(LIMIT, name), 1)
    assert DecodedCache(LIMIT, name).counts() == first.counts()


def test_threads_that_race_keep_each_record_once():
    cache = DecodedCache(LIMIT)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda _: [fetch(cache, n)[0] for n in range(5000)], range(4))
        assert all(each == [n % 251 + 1 for n in range(5000)] for each in found)
    assert cache.counts().records == 5000


def test_the_memory_is_private_to_the_user_and_ends_with_its_last_holder(name):
    def descriptors():
        links = (x for x in Path("/proc/self/fd").iterdir() if x.exists())
        return [x for x in links if cache_label in os.readlink(x)]

    one, other = DecodedCache(LIMIT, name), DecodedCache(LIMIT, name)
    cache_label = one._memory._label
    fetch(one, 1)
    assert other.counts().records == 1
    assert {each.stat().st_mode & 0o777 for each in descriptors()} == {0o600}
    one.close(), other.close()
    assert not descriptors() and cache_label not in Path("/proc/net/unix").read_text()
    assert DecodedCache(LIMIT, name).counts().records == 0


def test_a_pickled_store_is_the_same_memory_while_its_sender_has_it():
    fetch(cache := DecodedCache(LIMIT), 1)
    sent = pickle.dumps(cache)
    assert pickle.loads(sent).counts().records == 1
    cache.close()
    assert pickle.loads(sent).counts().records == 0


@pytest.mark.parametrize("obstacle", ["another owner", "no sockets", "a deaf holder", "no memfd"])
def test_whatever_fails_a_store_is_private(name, monkeypatch, obstacle):
    fetch(first := DecodedCache(LIMIT, name), 1)
    with ExitStack() as stack:
        if obstacle == "another owner":
            monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        elif obstacle == "no sockets":
            monkeypatch.setattr(shared_memory.socket, "AF_UNIX", -5)
        elif obstacle == "no memfd":
            first.close()
            monkeypatch.setattr(shared_memory, "anonymous_file", mock.Mock(side_effect=OSError))
        else:
            label = first._memory._label
            first.close()
            stack.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0{label}-{os.getuid()}")
        second = DecodedCache(LIMIT, name)
    assert second.counts().records == 0 and fetch(second, 2)[0] == 3
    assert second.counts().records == 1


def test_a_limit_on_addresses_is_mostly_left_to_the_user(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (LIMIT, LIMIT))
    assert DecodedCache(LIMIT).words.nbytes == LIMIT // 16
