"""Containers in which programs share through CUDA's own IPC, with or without libgdrshare.so.

Each program is PID 1 of a container with its own uid and /dev/shm. They have in common only the
GPU, gdrd's socket, a key, and `folder`, in which they can meet over sockets of their own."""

import json
import os
import re
import sys
from pathlib import Path

from support import IS_SANITIZED, clean_environment
from support.containers import BUILD_INSIDE, docker_cgroup, start_container
from support.programs import Agent

PRELOAD = "client/preload/libgdrshare.so"
KEY = "a key that the containers hold"
# The driver's results.
INVALID_CONTEXT, MAP_FAILED, INVALID_HANDLE, NOT_READY = 201, 205, 400, 600
COUNTS_BYTES = 80064


class IpcAgent:
    """A running tests/support/ipc_agent.c."""

    def __init__(self, agent):
        self.agent, self.kill, self.pid = agent, agent.kill, agent.pid
        assert agent.receive()["result"] == 0, "CUDA does not start"

    def ask(self, command, word="", slot=0):
        self.agent.send(command, slot, word)
        return self.agent.receive()

    def result(self, command, word="", slot=0):
        return self.ask(command, word, slot)["result"]

    def __call__(self, command, word="", slot=0):
        """Runs a command that must succeed, and returns its text."""
        reply = self.ask(command, word, slot)
        assert reply["result"] == 0, (command, reply)
        return reply["text"]

    def share(self, byte, slot=0):
        self("alloc", byte, slot)
        return self("export", slot=slot)

    def descriptors(self):
        return list(Path(f"/proc/{self.pid()}/fd").iterdir())

    def has_socket(self):
        return any(fd.is_socket() for fd in self.descriptors())

    def shm(self):
        return Path(f"/proc/{self.pid()}/root/dev/shm")


class IpcHost:
    def __init__(self, containers):
        self.containers, self.daemon = containers, containers.daemon
        self.folder = self.daemon.folder / "common"
        self.folder.mkdir()
        self.folder.chmod(0o777)
        self.errors = self.folder / "errors"
        self.errors.touch()
        self.errors.chmod(0o666)
        containers.cleanup.callback(lambda: print(self.errors.read_text()))
        self.next_uid = 1001

    def environment(self, preload, env):
        """A value of None in `env` removes a variable."""
        own = self.containers.driver.environment(BUILD_INSIDE) | {"GDRD_KEY": KEY, "HOME": "/tmp"}
        own |= {"STANDIN_IPC": self.folder, "PATH": os.environ["PATH"]}
        own |= {"LD_PRELOAD": f"{BUILD_INSIDE}/{PRELOAD}" if preload else ""}
        return {name: str(value) for name, value in (own | env).items() if value is not None}

    def start(self, program, preload=True, uid=None, folders=(), **env):
        """Runs a command in a new container, and returns an Agent for its input and output."""
        host = self.containers
        self.next_uid += 1
        nodes = Path("/dev").glob("nvidia*") if host.driver.is_real else []
        agent = start_container(
            host.box,
            self.daemon,
            uid or self.next_uid,
            docker_cgroup(),
            self.environment(preload, env),
            [node for node in nodes if node.is_char_device()],
            program=list(map(str, program)),
            folders=folders,
            writable=[self.folder],
        )
        host.cleanup.callback(agent.stop)
        return agent

    def start_python(self, script, *words, python=sys.executable, prefix=(), **options):
        """Runs a script under a Python of the host's, with the script's folder mounted."""
        homes = {Path(python).parents[1], Path(python).resolve().parents[1], Path(script).parent}
        folders = [home for home in homes if not home.is_relative_to("/usr")]
        return self.start(
            [*prefix, python, script, *words], folders=folders, USER="tenant", **options
        )

    def agent_command(self, route):
        name = "ipc-agent-linked" if route == "linked" else "ipc-agent"
        return [f"{BUILD_INSIDE}/tests/{name}", route, self.errors]

    def agent(self, route="runtime", **options):
        return IpcAgent(self.start(self.agent_command(route), **options))

    def agent_beside(self, first, preload=True, uid=None, **env):
        """Starts a second process in the container of `first`."""
        words = first.agent.process.args
        runc = words[: words.index("run")]
        if IS_SANITIZED:
            env["ASAN_OPTIONS"] = "detect_leaks=0"
        options = [
            f"--env={name}={value}" for name, value in self.environment(preload, env).items()
        ]
        options += [f"--user={uid}:{uid}"] if uid else []
        command = [*runc, "exec", *options, words[-1], *self.agent_command("runtime")]
        agent = Agent(command, clean_environment())
        self.containers.cleanup.callback(agent.stop)
        return IpcAgent(agent)

    def notes(self):
        """Returns what the library has written to the standard error of any agent."""
        return re.findall(r"^libgdrshare\[\d+\]: (.*)", self.errors.read_text(), re.M)

    def exporters(self):
        """Returns what `gdrctl ls` knows of the processes that share with the key."""
        listing = self.daemon.gdrctl("ls", "--json", env={"GDRD_KEY": KEY})
        return json.loads(listing.stdout).get("ipc_exporters", [])
