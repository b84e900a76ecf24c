"""The fork server of pytorch.py, which runs under the Python that has PyTorch.

Standard input is a socket. Each request on it brings a script, its environment, the modules to
import first, and four descriptors: the script's standard streams, and a socket for reports. A fork
of the server starts the script as its own child, and reports the script's pid and then its status.
"""

import contextlib
import gc
import importlib
import json
import linecache
import os
import signal
import socket
import sys
import types


def fork_and_report(reports):
    """Returns only in the process that is to run the script."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        os.close(0)
        os.close(1)
        with contextlib.suppress(BrokenPipeError):
            os.write(reports, b"%d" % pid)
            os.write(reports, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(reports)


def await_own_request():
    """Serves requests, and returns one in each fork that is to run a script."""
    requests = socket.socket(fileno=os.dup(0))
    while True:
        message, fds, _, _ = socket.recv_fds(requests, 1 << 20, 4)
        if not message:
            os._exit(0)
        request = json.loads(message)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for module in request["imports"]:
            importlib.import_module(module)
        # A fork would otherwise spend most of a second collecting the modules' objects at its end.
        gc.freeze()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if os.fork() == 0:
            requests.close()
            for number, fd in enumerate(fds[:3]):
                os.dup2(fd, number)
                os.close(fd)
            fork_and_report(fds[3])
            return request
        for fd in fds:
            os.close(fd)


def run(script, env):
    os.environ.clear()
    os.environ.update(env)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    # Each fork would otherwise draw the same random numbers.
    sys.modules["torch"].default_generator.seed()
    # This lets a traceback show the script's lines.
    linecache.cache["script"] = (len(script), None, script.splitlines(True), "script")
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    exec(compile(script, "script", "exec"), main.__dict__)


if __name__ == "__main__":
    own = await_own_request()
    run(own["script"], own["env"])
