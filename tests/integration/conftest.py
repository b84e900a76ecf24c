"""Fixtures for a made-up node and for a staged installation."""

import subprocess

import pytest

from support import BUILD, need_programs
from support.nccl import Rank
from support.nodes import Node


@pytest.fixture
def node(folder):
    return Node(folder / "node")


@pytest.fixture
def installed(folder):
    """Installs the build in a staging folder, and returns the prefix inside it."""
    need_programs("meson", "pkg-config", "readelf", "nm")
    subprocess.check_output(
        ["meson", "install", "--no-rebuild", "-C", BUILD, "--destdir", folder / "stage"]
    )
    return next((folder / "stage").rglob("bin/gdrctl")).parents[1]


@pytest.fixture
def start_rank(folder, cleanup, driver):
    """Starts a stand-in for one of NCCL's ranks. All have the same key, unless `env` gives one."""

    def start(version=11, **env):
        own = {"GDRD_SOCKET": folder / "run/gdrd.sock", "GDRD_KEY": "k" * 32}
        rank = Rank(driver.environment() | own | env, version)
        cleanup.callback(rank.stop)
        return rank

    return start
