"""Runs scripts under the Python that has PyTorch and transformers.

GDRD_TEST_TORCH_PYTHON names that Python. Without it, the one that runs pytest is used if it has
them. Importing PyTorch takes seconds, so each pytest process keeps a fork server that has imported
it, and every script is a fork of that. A script that needs a new interpreter, for instance to run
in a container or under a preload, is started with torch_python() instead.
"""

import atexit
import functools
import importlib.util
import json
import os
import select
import signal
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

from support import cannot_run, clean_environment
from support.programs import Agent
from support.python import python_environment

# The start of a script that needs models of transformers, and the `imports` that make it quick.
TINY_MODELS = Path(__file__).with_name("tiny_models.py").read_text()
TRANSFORMERS = [
    "transformers.generation.utils",
    "transformers.models.auto.modeling_auto",
    "transformers.models.llama.modeling_llama",
]


def torch_python():
    """Returns the path of the Python that has PyTorch, or ends a test that cannot run."""
    python_environment()
    if named := os.environ.get("GDRD_TEST_TORCH_PYTHON"):
        return named
    if not importlib.util.find_spec("torch"):
        cannot_run("PyTorch is not installed, and GDRD_TEST_TORCH_PYTHON names no other Python")
    return sys.executable


@functools.cache
def _fork_server(library_path):
    """The dynamic loader reads LD_LIBRARY_PATH only at the start, so each value has its server."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    # The other way of asking whether there is a GPU starts CUDA, which a fork could not use.
    env = clean_environment(LD_LIBRARY_PATH=library_path, PYTORCH_NVML_BASED_CUDA_CHECK=1)
    env |= {"PYTHONPATH": str(python_environment()["PYTHONPATH"]), "HF_HUB_OFFLINE": "1"}
    program = Path(__file__).with_name("fork_server.py").read_text()
    with theirs:
        server = subprocess.Popen([torch_python(), "-c", program], env=env, stdin=theirs)
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


class _Fork:
    """A script that the fork server runs, with as much of Popen's interface as tests need."""

    def __init__(self, script, env, imports):
        torch_python()
        env = clean_environment(**(python_environment() | env))
        server = _fork_server(env.get("LD_LIBRARY_PATH"))
        request = {"script": textwrap.dedent(script), "env": env, "imports": ["torch", *imports]}
        self.reports, reporter = socket.socketpair(type=socket.SOCK_SEQPACKET)
        (read_in, write_in), (read_out, write_out) = os.pipe(), os.pipe()
        with reporter:
            fds = [read_in, write_out, 2, reporter.fileno()]
            socket.send_fds(server, [json.dumps(request).encode()], fds)
        os.close(read_in)
        os.close(write_out)
        self.stdin, self.stdout = os.fdopen(write_in, "w"), os.fdopen(read_out)
        self.returncode = None
        self.pid = self._receive_number(300)

    def _receive_number(self, seconds):
        if not select.select([self.reports], [], [], seconds)[0]:
            raise subprocess.TimeoutExpired("the script", seconds)
        number = self.reports.recv(32)
        assert number, "the fork server has ended"
        return int(number)

    def wait(self, timeout=None):
        if self.returncode is None:
            self.returncode = self._receive_number(timeout)
            self.reports.close()
        return self.returncode


class TorchScript(Agent):
    """A running script, which reads lines from send() and prints lines of JSON for receive().

    `imports` are further slow modules, such as "transformers.modeling_utils", which the fork server
    imports once for all later scripts. Pass `stop` to the `cleanup` fixture."""

    def __init__(self, script, env, imports=()):
        self.process = _Fork(script, env, imports)

    def pid(self):
        return self.process.pid


def run_torch(script, env, imports=()):
    """Runs a script that must succeed, and returns what it printed."""
    process = _Fork(script, env, imports)
    process.stdin.close()
    output = b""
    with process.stdout:
        while select.select([process.stdout], [], [], 300)[0]:
            if not (more := os.read(process.stdout.fileno(), 1 << 16)):
                break
            output += more
        else:
            os.kill(process.pid, signal.SIGKILL)
    status = process.wait(300)
    assert status == 0, f"the script ended with {status}, after printing {output.decode()!r}"
    return output.decode()
