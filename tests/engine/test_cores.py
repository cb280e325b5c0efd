"""How many threads a rank takes by default."""

import os

import pytest

from feedline import Pipeline
from feedline._data import machine

TORCHRUN = {"RANK": "9", "WORLD_SIZE": "16", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "8"}
SLURM = {"SLURM_STEP_TASKS_PER_NODE": "8(x2),4", "SLURM_CPUS_ON_NODE": "32"}


@pytest.fixture
def host(monkeypatch, tmp_path):
    """One of 64 cores, where this process has some and its parent has some."""

    def make(variables, own=32, parent=32, groups="", files=()):
        (tmp_path / "cgroup").write_text(groups)
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
        monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "cgroup")
        monkeypatch.setattr(machine, "_affinity", lambda x: set(range(parent if x else own)))
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return Pipeline(1).num_threads

    return make


@pytest.mark.parametrize(
    ("variables", "own", "parent", "threads"),
    [
        ({}, 32, 32, 32),
        ({}, 3, 64, 3),
        (TORCHRUN, 32, 32, 4),
        (TORCHRUN, 4, 32, 4),  # bound to cores of its own
        (TORCHRUN, 16, 32, 4),  # bound to a socket
        (TORCHRUN, 2, 2, 1),
        (SLURM, 4, 4, 4),  # bound, and started through a shell script
        (SLURM, 32, 64, 4),
        (SLURM | {"SLURM_NODEID": "2"}, 32, 64, 8),
        (TORCHRUN | {"SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, 32, 32, 4),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 32, 64, 16),
        ({"WORLD_SIZE": "4", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1"}, 32, 32, 8),
        ({"WORLD_SIZE": "4", "RANK": "1", "MASTER_ADDR": "head"}, 32, 32, 32),
        ({"LOCAL_WORLD_SIZE": "many", "WORLD_SIZE": "0"}, 32, 32, 32),
    ],
)
def test_local_ranks_divide_the_cores_that_they_share(host, variables, own, parent, threads):
    assert host(variables, own, parent) == threads


@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 4),
        ("0::/\n", {"cpu.max": "1600000 100000\n"}, 2),
        ("0::/a/b\n", {"a/cpu.max": "800000 100000\n", "a/b/cpu.max": "max 100000\n"}, 1),
        (
            "3:memory:/a\n2:cpu,cpuacct:/on/the/host\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "240\n", "cpu,cpuacct/cpu.cfs_period_us": "10\n"},
            3,
        ),
        ("2:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "10\n"}, 4),
    ],
)
def test_they_divide_a_quota_too(host, groups, files, threads):
    assert host(TORCHRUN, groups=groups, files=files) == threads


def test_a_given_count_wins(host):
    assert host(TORCHRUN) == 4 and Pipeline(1, 20).num_threads == 20
