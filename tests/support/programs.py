"""gdrd, gdrctl and the agent, as tests run them."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

from support import BUILD, clean_environment, eventually
from support.varlink import Connection

AGENT = "tests/agent"


def gdrctl(*words, status=0, env=None, stdin=b"", prefix=(), build=BUILD):
    done = subprocess.run(
        [*prefix, build / "gdrctl", *map(str, words)],
        env=clean_environment(**(env or {})),
        input=stdin,
        capture_output=True,
        timeout=120,
    )
    done.text, done.errors = done.stdout.decode(errors="replace"), done.stderr.decode()
    assert "Sanitizer" not in done.errors, done.errors
    assert done.returncode in (status if isinstance(status, tuple) else (status,)), done.errors
    return done


def gdrctl_json(*words, status=(0, 1), **options):
    return json.loads(gdrctl(*words, "--json", status=status, **options).stdout)


def children_of(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
        except OSError:
            continue
    return found


class Daemon:
    def __init__(self, folder, *words, env=None, prefix=()):
        self.locate(folder)
        sockets = ["--socket", self.socket, "--admin-socket", self.admin_socket]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, BUILD / "gdrd", *sockets, *map(str, words)],
                env=clean_environment(**(env or {})),
                stderr=log,
            )
        eventually(self._is_listening, "gdrd listens")

    def locate(self, folder):
        self.folder = folder
        self.socket, self.admin_socket = folder / "run/gdrd.sock", folder / "admin/admin.sock"
        self.env = {"GDRD_SOCKET": self.socket, "GDRD_ADMIN_SOCKET": self.admin_socket}
        self.log = folder / "gdrd.log"

    def _is_listening(self):
        assert self.process.poll() is None, self.log.read_text()
        return str(self.admin_socket) in self.log.read_text()

    @contextlib.contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def connect(self, admin=False):
        return Connection(self.admin_socket if admin else self.socket)

    def connect_as(self, uid):
        os.seteuid(uid)
        try:
            return self.connect()
        finally:
            os.seteuid(0)

    def gdrctl(self, *words, env=None, **options):
        return gdrctl(*words, env=self.env | (env or {}), **options)

    def json(self, *words, env=None, **options):
        return gdrctl_json(*words, env=self.env | (env or {}), **options)

    def names(self):
        return [export["name"] for export in self.json("ls", "--all")["exports"]]

    def metric(self, name, **labels):
        """Returns the value of a series, or None if there is no such series."""
        pairs = ",".join(f'{label}="{value}"' for label, value in labels.items())
        series = f"gdrd_{name}{{{pairs}}}" if labels else f"gdrd_{name}"
        lines = (line.rpartition(" ") for line in self.gdrctl("metrics").text.splitlines())
        return next((int(value) for found, _, value in lines if found == series), None)

    def descriptors(self):
        """Counts gdrd's open fds, at a moment when it is not sampling the node. A sample opens
        files, and can be recognised by the folder that it holds open meanwhile."""

        def count_between_samples():
            with contextlib.suppress(FileNotFoundError):
                folder = Path(f"/proc/{self.process.pid}/fd")
                targets = [os.readlink(fd) for fd in folder.iterdir() if int(fd.name) > 2]
                return not any(map(os.path.isdir, targets)) and len(targets)

        return min(eventually(count_between_samples, "no sample is under way") for _ in range(3))

    def helpers(self):
        return children_of(self.process.pid)

    def idle_descriptors(self):
        """Counts gdrd's open fds once the first scan is over and no client is connected."""
        self.json("topo")
        eventually(lambda: not self.helpers() and self._sockets() == 2, "it is idle")
        time.sleep(0.05)
        return self.descriptors()

    def _sockets(self):
        """Counts gdrd's sockets: the two listeners, and one for each client."""
        table = Path(f"/proc/{self.process.pid}/net/unix").read_text()
        return table.count(str(self.socket)) + table.count(str(self.admin_socket))

    def stop(self):
        """Stops gdrd, and asserts that it ended cleanly and that no sanitizer reported anything."""
        if self.process.returncode is None:
            self.process.terminate()
            assert self.process.wait(30) == 0, self.log.read_text()
        assert "Sanitizer" not in self.log.read_text(), self.log.read_text()
        assert "runtime error" not in self.log.read_text(), self.log.read_text()


class Agent:
    """A running tests/support/agent.c."""

    def __init__(self, command, env):
        self.process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def send(self, *words, **options):
        line = [*map(str, words), *(f"{name}={value}" for name, value in options.items())]
        self.process.stdin.write(" ".join(line) + "\n")
        self.process.stdin.flush()

    def has_answered(self, seconds):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def receive(self):
        assert self.has_answered(120), "the agent does not answer"
        line = self.process.stdout.readline()
        assert line, f"the agent ended with {self.process.wait()}"
        return json.loads(line)

    def __call__(self, *words, **options):
        self.send(*words, **options)
        reply = self.receive()
        assert reply["errno"] == 0, reply
        return reply

    def fails(self, code, *words, **options):
        self.send(*words, **options)
        reply = self.receive()
        assert reply["code"] == code, reply
        assert reply["errno"] > 0 and reply["message"] and reply["remedy"], reply
        return reply

    def holds(self, slot, seed):
        return self("holds", slot, seed)["holds"]

    def share(self, name, device, size, seed=1, slot=0, **options):
        self("alloc", slot, device, size)
        self("fill", slot, seed)
        return self("publish", slot, name, **options)

    def pid(self):
        """Returns the pid of the agent itself, which may be a descendant of runc or a wrapper."""
        pid = self.process.pid
        while below := children_of(pid):
            pid = below[0]
        return pid

    def kill(self):
        os.kill(self.pid(), signal.SIGKILL)
        self.process.wait(30)

    def stop(self):
        was_running = self.process.returncode is None
        self.process.stdin.close()
        try:
            status = self.process.wait(30)
        finally:
            if self.process.returncode is None:
                self.kill()
            self.process.stdout.close()
        assert status == 0 or not was_running
