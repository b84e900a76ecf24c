"""Plays systemd's side of socket activation and of the file descriptor store. A test can
thus crash gdrd, and inspect or change the store before gdrd starts again."""

import fcntl
import os
import resource
import select
import signal
import socket
import subprocess
import threading

from support import BUILD, clean_environment, eventually
from support.programs import Daemon

# gdrd gets its fds as 3, 4, 5 and so on. They are held above that range, so that moving one into
# its place never overwrites another.
HELD_FROM = 4200


def hold(fd):
    """Moves an fd up to the held range."""
    held = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, HELD_FROM)
    os.close(fd)
    return held


def bundle_fds(*fds):
    """Makes an entry of the store as gdrd does: a socket whose one unread message has the fds."""
    kept, sender = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    with sender:
        socket.send_fds(sender, [b"."], fds)
    for fd in fds:
        os.close(fd)
    return hold(kept.detach())


def listen(path):
    path.parent.mkdir(exist_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen(4096)
    path.chmod(0o666)
    return hold(listener.detach())


class ManagedDaemon(Daemon):
    def __init__(self, folder, *words, env, prefix=(), capacity=4096, build=BUILD):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.locate(folder)
        self.command = [*prefix, build / "gdrd", *map(str, words)]
        self.sockets = {"workload": listen(self.socket), "operator": listen(self.admin_socket)}
        self.store, self.capacity, self.states, self.mistakes = {}, capacity, [], []
        self.open_inbox()
        self.variables = env | {"NOTIFY_SOCKET": folder / "notify", "FDSTORE": capacity}
        self.busy = threading.Lock()  # A test holds this to keep the manager from reading.
        self.is_over = self.has_lost_messages = False
        self.reader = threading.Thread(target=self._serve)
        self.reader.start()
        self.start()

    def open_inbox(self):
        self.inbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.inbox.bind(str(self.folder / "notify"))
        (self.folder / "notify").chmod(0o666)

    def close_inbox(self):
        """Drops the unread messages too. The caller holds `busy` until it has opened another."""
        (self.folder / "notify").unlink()
        self.inbox.close()
        self.has_lost_messages = True

    def _serve(self):
        while not self.is_over:
            with self.busy:
                self._read_all()
                inbox = self.inbox.fileno()
            # Unlike select(), this does not mind a socket that has been closed meanwhile.
            waiting = select.poll()
            waiting.register(inbox, select.POLLIN)
            waiting.poll(50)

    def _read_all(self):
        while select.select([self.inbox], [], [], 0)[0]:
            text, fds, _, _ = socket.recv_fds(self.inbox, 4096, 8)
            note = dict(line.split("=", 1) for line in text.decode().splitlines())
            name = note.get("FDNAME")
            if "FDSTORE" in note:
                if name in self.store or len(self.store) >= self.capacity:
                    self.mistakes.append(note)
                self.store[name] = hold(fds.pop())
            elif "FDSTOREREMOVE" in note:
                if name in self.store:
                    os.close(self.store.pop(name))
                elif not self.has_lost_messages:
                    self.mistakes.append(note)
            else:
                self.states += note
            for fd in fds:
                os.close(fd)

    def stored_exports(self):
        with self.busy:
            return sorted(name for name in self.store if name != "ledger1" and name[0] != "r")

    def start(self, awaits_ready=True):
        with self.busy:
            self._read_all()
            self.states.clear()
            passed = self.sockets | self.store
        moves = " ".join(f"{3 + i}<&{fd}-" for i, fd in enumerate(passed.values()))
        listing = {"LISTEN_FDS": len(passed), "LISTEN_FDNAMES": ":".join(passed)}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                ["bash", "-c", f'exec {moves}; LISTEN_PID=$$ exec "$@"', "-", *self.command],
                env=clean_environment(**self.variables, **listing),
                pass_fds=list(passed.values()),
                stderr=log,
            )
        if awaits_ready:
            eventually(self._is_ready, "gdrd is ready")

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        return "READY" in self.states

    def kill(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        self.process.wait(30)

    def crash(self):
        self.kill()
        self.start()

    def stop(self):
        try:
            super().stop()
        finally:
            self.is_over = True
            self.reader.join()
            self.inbox.close()
            for fd in [*self.sockets.values(), *self.store.values()]:
                os.close(fd)
        assert not self.mistakes
