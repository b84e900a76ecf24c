"""Kills the installed gdrd again and again, and prints what is left. under-systemd runs this
inside the system that it boots, and test_systemd.py checks the output."""

import contextlib
import ctypes
import errno
import json
import os
import random
import signal
import subprocess
import threading
import time

HOST = -1
KILLS = 200
library = ctypes.CDLL("libgdrclient.so.1")
handle, size_t = ctypes.c_void_p, ctypes.c_size_t


def run(*command):
    return subprocess.check_output(command, text=True).strip()


def unit(name):
    return run("systemctl", "show", "--value", "-p", name, "gdrd.service")


def exports():
    return json.loads(run("gdrctl", "ls", "--all", "--json"))["exports"]


def strays():
    """Counts the entries of the store that are no export, reader or ledger."""
    readers = run("gdrctl", "metrics").split('gdrd_limit_used{limit="Readers"} ')[1].split()[0]
    return int(unit("NFileDescriptorStore")) - 2 - len(exports()) - int(readers)


def await_other_pid(previous):
    while (pid := int(unit("MainPID"))) in (0, previous):
        time.sleep(0.01)
    return pid


class Client:
    def __init__(self):
        self.client, self.options = handle(), handle()
        assert library.gdrclient_open(None, ctypes.byref(self.client), None) == 0
        library.gdrclient_options_new(ctypes.byref(self.options))

    def publish(self, name, number, is_new, is_persistent):
        buffer = handle()
        library.gdrclient_options_set_exclusive(self.options, is_new)
        library.gdrclient_options_set_persistent(self.options, is_persistent)
        library.gdrclient_alloc(self.client, HOST, size_t(8), None, ctypes.byref(buffer), None)
        library.gdrclient_buffer_write(buffer, size_t(0), b"%08d" % number, size_t(8), None)
        result = library.gdrclient_publish(self.client, buffer, name, self.options, None)
        library.gdrclient_release(buffer)
        return result

    def read(self, name):
        buffer, content = handle(), ctypes.create_string_buffer(8)
        result = library.gdrclient_import(self.client, name, HOST, None, ctypes.byref(buffer), None)
        if result < 0:
            return result
        library.gdrclient_buffer_read(buffer, size_t(0), content, size_t(8), None)
        library.gdrclient_release(buffer)
        return int(content.raw)

    def withdraw(self, name):
        return library.gdrclient_withdraw(self.client, name, None, None)


class Worker(threading.Thread):
    """A client that tracks what each of its names must hold, from the replies that it gets."""

    def __init__(self, number):
        super().__init__()
        self.names = [b"w%d-%d" % (number, i) for i in range(25)]
        self.random, self.client = random.Random(number), Client()
        self.known, self.mistakes, self.calls, self.is_over = {}, [], 0, False

    def check(self, name):
        if (found := self.client.read(name)) != self.known.get(name, -errno.ENOENT):
            self.mistakes.append((name, found))

    def run(self):
        while not self.is_over:
            name = self.random.choice(self.names)
            self.check(name)
            self.calls += 2
            if name in self.known and self.random.random() < 0.4:
                result = self.client.withdraw(name)
                del self.known[name]
            else:
                lasts = self.random.random() < 0.5
                result = self.client.publish(name, self.calls, name not in self.known, lasts)
                self.known[name] = self.calls
            if result != 0:
                self.mistakes.append((name, result))
        for name in self.names:
            self.check(name)


def kill_at_random_moments():
    workers = [Worker(number) for number in range(4)]
    for worker in workers:
        worker.start()
    moments, pid = random.Random(5), 0
    for count in range(KILLS):
        pid = await_other_pid(pid)
        # Every tenth kill comes while gdrd reads the store, and the others once it answers.
        calls = sum(worker.calls for worker in workers)
        while count % 10 and sum(worker.calls for worker in workers) < calls + 20:
            time.sleep(0.001)
        time.sleep(moments.uniform(0, 0.02))
        os.kill(pid, signal.SIGKILL)
    for worker in workers:
        worker.is_over = True
        worker.join()
    print("calls", sum(worker.calls for worker in workers))
    print("restarts", unit("NRestarts"))
    print("mistakes", [mistake for worker in workers for mistake in worker.mistakes])
    print("unexpected-exports", len(exports()) - sum(len(worker.known) for worker in workers))
    print("strays-after-kills", strays())
    run("gdrctl", "rm", "--all")


def fill_to_the_limit():
    for uid in (1001, 1002, 1003):
        os.seteuid(uid)
        client = Client()
        os.seteuid(0)
        results = [client.publish(b"%d" % i, i, True, True) for i in range(1000)]
    print("past-the-limit", errno.errorcode[-results[-1]])
    return exports()


def crash_ten_times():
    pid = 0
    for _ in range(10):
        os.kill(pid := await_other_pid(pid), signal.SIGKILL)


def hang():
    os.makedirs("/units/gdrd.service.d")
    with open("/units/gdrd.service.d/quick.conf", "w") as drop_in:
        drop_in.write("[Service]\nWatchdogSec=2\nLimitCORE=0\n")
    run("systemctl", "daemon-reload")
    run("systemctl", "restart", "gdrd.service")
    os.kill(pid := await_other_pid(0), signal.SIGSTOP)
    await_other_pid(pid)
    os.remove("/units/gdrd.service.d/quick.conf")
    run("systemctl", "daemon-reload")
    run("systemctl", "restart", "gdrd.service")


def reload(content):
    os.makedirs("/etc/gdrd", exist_ok=True)
    with open("/etc/gdrd/gdrd.conf", "w") as file:
        file.write(content)
    return subprocess.call(["systemctl", "reload", "gdrd.service"])


def read_journal():
    run("journalctl", "--sync")
    lines = run("journalctl", "-o", "json", "GDRD_EVENT=publish", "GDRD_UID=1001").splitlines()
    print("journal-has", json.loads(lines[0])["GDRD_EXPORT"], len(lines))


def main():
    run("systemctl", "start", "systemd-journald.service", "gdrd.socket", "gdrd-admin.socket")
    run("gdrctl", "topo")
    folder = os.stat("/run/gdrd/gdrd.sock").st_ino
    kill_at_random_moments()

    before = fill_to_the_limit()
    print("held", len(before))
    read_journal()
    ordeals = {
        "restart": lambda: run("systemctl", "restart", "gdrd.service"),
        "ten-crashes": crash_ten_times,
        "watchdog": hang,
    }
    for name, ordeal in ordeals.items():
        ordeal()
        print(f"same-after-{name}", exports() == before and strays() == 0)
    print("same-socket", os.stat("/run/gdrd/gdrd.sock").st_ino == folder)

    print("bad-reload-fails", reload("Nonsense = 1") != 0)
    print("good-reload", reload("MetricsFile = /var/lib/gdrd/gdrd.prom"))
    for _ in range(100):
        with contextlib.suppress(FileNotFoundError), open("/var/lib/gdrd/gdrd.prom") as metrics:
            print("metrics-file", f'used{{limit="Exports"}} {len(before)}\n' in metrics.read())
            break
        time.sleep(0.1)
    run("systemctl", "stop", "gdrd.service")
    print("left-after-stop", len(exports()))


main()
