"""`gdrd --keep` as tests run it."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from support import BUILD, clean_environment, eventually
from support.programs import Daemon, children_of


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def replace_program(path, script):
    """Puts a script in the place of gdrd, from which a keeper starts its next server."""
    path.unlink()
    path.write_text(script)
    path.chmod(0o755)


class Keeper(Daemon):
    """Keepers in one folder share their sockets, and each has its own log and state file."""

    def __init__(self, folder, *words, env=None, prefix=(), program=BUILD / "gdrd"):
        self.locate(folder)
        number = len(list(folder.glob("keeper*.log")))
        self.log, self.state_file = folder / f"keeper{number}.log", folder / f"keeper{number}.state"
        self.handover_socket = Path(f"{self.admin_socket}.keeper")
        self.is_wrapped = "--fork" in prefix
        places = ["--socket", self.socket, "--admin-socket", self.admin_socket]
        places += ["--state-file", self.state_file]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, program, "--keep", *places, *map(str, words)],
                env=clean_environment(**(env or {})),
                stderr=log,
            )

    def await_serving(self):
        eventually(self._is_listening, "the keeper serves")
        return self

    def await_log(self, text, count=1):
        eventually(lambda: self.log.read_text().count(text) >= count, f"the log says '{text}'")

    def state(self):
        return self.state_file.read_text().strip() if self.state_file.exists() else None

    def pid(self):
        """Returns the pid of the keeper itself, which may be the child of `unshare --fork`."""
        return children_of(self.process.pid)[0] if self.is_wrapped else self.process.pid

    def server(self, other_than=None):
        """Waits for a server, which can be told from an orphaned helper by its environment."""

        def find():
            assert self.process.poll() is None, self.log.read_text()
            for pid in children_of(self.pid()):
                with contextlib.suppress(OSError):
                    environment = Path(f"/proc/{pid}/environ").read_bytes()
                    if pid != other_than and b"LISTEN_FDNAMES=" in environment:
                        return pid
            return None

        return eventually(find, "there is a server", pause=0.005)

    def exports(self):
        """Lists what must survive a restart, which is not who has imported it since."""
        unused = {"importers": [], "readers": 0, "held_by": [], "expires_at": None}
        return [export | unused for export in self.json("ls", "--all")["exports"]]

    def stored_count(self):
        """Counts the stored exports and readers. Each is a datagram socket without an address."""
        rows = map(str.split, Path("/proc/net/unix").read_text().splitlines())
        bundles = {f"socket:[{row[6]}]" for row in rows if len(row) == 7 and row[4] == "0002"}
        count = 0
        for fd in Path(f"/proc/{self.pid()}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                count += os.readlink(fd) in bundles
        return count

    def stored_export_count(self):
        return self.stored_count() - self.metric("limit_used", limit="Readers")

    def crash(self, number=signal.SIGKILL):
        """Returns once the next server has been started."""
        os.kill(server := self.server(), number)
        return self.server(other_than=server)

    def stop(self):
        if self.process.poll() is None:
            os.kill(self.pid(), signal.SIGCONT)
            os.kill(self.pid(), signal.SIGTERM)
            assert self.process.wait(60) == 0, self.log.read_text()
        super().stop()
