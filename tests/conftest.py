"""The fixtures that all suites share. Whatever they start is stopped when the test ends."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import (  # noqa: E402
    BUILD,
    clean_environment,
    need_programs,
    need_root,
    temporary_folder,
)
from support.containers import BUILD_INSIDE, CgroupBox, docker_cgroup, start_container  # noqa: E402
from support.cuda_ipc import IpcHost  # noqa: E402
from support.drivers import RealDriver, StandinDriver  # noqa: E402
from support.keeper import Keeper  # noqa: E402
from support.manager import ManagedDaemon  # noqa: E402
from support.programs import AGENT, Agent, Daemon  # noqa: E402


@pytest.fixture
def folder():
    with temporary_folder() as path:
        yield path


@pytest.fixture
def cleanup(folder):
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def driver(folder):
    """The GPU driver: the stand-in, unless tests/gpu/run asks for the real one."""
    return RealDriver() if os.environ.get("GDRD_TEST_DRIVER") == "real" else StandinDriver(folder)


@pytest.fixture
def start_daemon(folder, cleanup, driver):
    def start(*words, env=None, prefix=()):
        daemon = Daemon(folder, *words, env=driver.environment() | (env or {}), prefix=prefix)
        cleanup.callback(daemon.stop)
        return daemon

    return start


@pytest.fixture
def start_managed(folder, cleanup, driver):
    def start(*words, env=None, **options):
        daemon = ManagedDaemon(folder, *words, env=driver.environment() | (env or {}), **options)
        cleanup.callback(daemon.stop)
        return daemon

    return start


@pytest.fixture
def start_keeper(folder, cleanup, driver):
    def start(*words, env=None, wait=True, **options):
        keeper = Keeper(folder, *words, env=driver.environment() | (env or {}), **options)
        cleanup.callback(keeper.stop)
        return keeper.await_serving() if wait else keeper

    return start


@pytest.fixture
def own_program(folder):
    """A copy of gdrd, beside its helpers, that the test may replace or remove."""
    (folder / "bin").mkdir()
    for helper in BUILD.glob("gdrd-*"):
        (folder / "bin" / helper.name).symlink_to(helper)
    return Path(shutil.copy(BUILD / "gdrd", folder / "bin"))


@pytest.fixture
def configure(folder):
    """Writes gdrd.conf, and returns the arguments that make gdrd read it."""

    def write(content):
        (folder / "gdrd.conf").write_bytes(content.encode())
        return "--config", folder / "gdrd.conf"

    return write


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def start_agent(folder, cleanup, driver):
    """Starts a workload, already connected unless `connect` is false."""

    def start(connect=True, prefix=(), **env):
        env = driver.environment() | {"GDRD_SOCKET": folder / "run/gdrd.sock"} | env
        agent = Agent([*prefix, BUILD / AGENT], clean_environment(**env))
        cleanup.callback(agent.stop)
        if connect:
            agent("open")
        return agent

    return start


class ContainerHost:
    """A gdrd, and the means to start agents beside it in runc containers."""

    def __init__(self, cleanup, driver, start_daemon):
        need_root()
        need_programs("runc", "unshare", "findmnt")
        self.cleanup, self.driver, self.box = cleanup, driver, CgroupBox()
        cleanup.callback(self.box.remove)
        self.daemon = start_daemon(prefix=self.box.prefix)

    def start(self, uid, cgroup=None, **env):
        nodes = Path("/dev").glob("nvidia*") if self.driver.is_real else []
        devices = [node for node in nodes if node.is_char_device()]
        env = self.driver.environment(BUILD_INSIDE) | env
        agent = start_container(self.box, self.daemon, uid, cgroup or docker_cgroup(), env, devices)
        self.cleanup.callback(agent.stop)
        agent("open")
        return agent


@pytest.fixture
def containers(cleanup, driver, start_daemon):
    return ContainerHost(cleanup, driver, start_daemon)


@pytest.fixture
def ipc(containers):
    """Containers for programs that use CUDA's own IPC; see support/cuda_ipc.py."""
    return IpcHost(containers)
