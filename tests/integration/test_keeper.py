"""`gdrd --keep` through crashes, hangs and signals. test_handover.py has --replace."""

import fcntl
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest

from support import BUILD, HOST, cannot_run, clean_environment, eventually, need_root
from support.keeper import is_running, replace_program
from support.programs import children_of
from support.varlink import publish

BROKER = "io.gdrd.broker."
KILLS = int(os.environ.get("KEEPER_KILLS", 40))
# The kernel counts a store's descriptors in flight against its user. Under root, a large store
# would keep the relays and containers of tests that run beside it from sending any.
CAPABILITIES = "+sys_admin,+dac_override,+fowner"
AS_PRIVILEGED_USER = [
    "setpriv",
    "--reuid=60999",
    f"--inh-caps={CAPABILITIES}",
    f"--ambient-caps={CAPABILITIES}",
]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_exports_survive_the_servers_end(start_keeper, start_agent, number):
    keeper = start_keeper()
    publisher, importer = start_agent(), start_agent()
    publisher.share("bound", HOST, 5000, seed=3)
    before, inode = keeper.exports(), keeper.socket.stat().st_ino
    keeper.crash(number)
    importer("import", 0, "bound", HOST)
    assert importer.holds(0, 3)
    assert (keeper.exports(), keeper.socket.stat().st_ino) == (before, inode)
    assert keeper.json("status")["service"]["survives_restart"]
    eventually(lambda: keeper.stored_count() == 2, "the store has the export and its reader")
    publisher.kill()
    eventually(lambda: keeper.stored_export_count() == 0, "the keeper has let the memory go")


class Tenant(threading.Thread):
    """Changes its names at random, and knows from the replies what each must hold."""

    def __init__(self, number, agent):
        super().__init__()
        self.names = [f"t{number}-{i}" for i in range(20)]
        self.agent, self.random = agent, random.Random(number)
        self.known, self.changes, self.is_over, self.failure = {}, 0, False, None

    def check(self, name):
        if name not in self.known:
            self.agent.fails("no-such-export", "import", 1, name, HOST)
            return
        self.agent("import", 1, name, HOST)
        assert self.agent.holds(1, self.known[name]), name
        self.agent("release", 1)

    def change(self, name):
        self.changes += 1
        if name in self.known and self.random.random() < 0.4:
            self.agent("withdraw", name)
            del self.known[name]
            return
        options = {"exclusive": int(name not in self.known), "persistent": self.changes % 2}
        self.agent.share(name, HOST, 64, seed=self.changes, **options)
        self.agent("release", 0)
        self.known[name] = self.changes

    def run(self):
        try:
            while not self.is_over:
                name = self.random.choice(self.names)
                self.check(name)
                self.change(name)
            for name in self.names:
                self.check(name)
        except Exception as failure:
            self.failure = failure


def test_kills_at_random_moments_lose_nothing_that_was_acknowledged(start_keeper, start_agent):
    keeper = start_keeper()
    tenants = [Tenant(number, start_agent()) for number in range(3)]

    def changes():
        assert [tenant.failure for tenant in tenants] == [None] * len(tenants)
        return sum(tenant.changes for tenant in tenants)

    for tenant in tenants:
        tenant.start()
    try:
        moments = random.Random(5)
        for count in range(KILLS):
            # Every fifth kill comes while the server starts, and the others once it answers.
            goal = changes() + (6 if count % 5 else 0)
            eventually(lambda goal=goal: changes() >= goal, "the tenants go on", pause=0.001)
            time.sleep(moments.uniform(0, 0.01))
            keeper.crash()
            if count % 20 == 19:
                keeper = start_keeper("--replace")
    finally:
        for tenant in tenants:
            tenant.is_over = True
            tenant.join()
    print(f"{KILLS} kills, {KILLS // 20} replacements, {changes()} changes")
    known = sorted(name for tenant in tenants for name in tenant.known)
    assert keeper.names() == known
    eventually(lambda: keeper.stored_export_count() == len(known), "the store has no stray entry")


@pytest.mark.slow
def test_ten_thousand_exports_survive_a_crash_and_a_replacement(start_keeper, configure):
    need_root()
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 20000:
        cannot_run("it needs 20,000 open files")
    limits = {"Exports": 11000, "Descriptors": 40000}
    config = configure("".join(f"{k} = {n}\n{k}PerWorkload = {n}\n" for k, n in limits.items()))
    keeper = start_keeper(*config, prefix=AS_PRIVILEGED_USER)
    for uid in range(1000, 1010):
        with keeper.connect_as(uid) as connection:
            for number in range(1000):
                publish(connection, f"{number}", b"%d" % (uid * number), persistent=True)
    before = keeper.exports()
    assert len(before) == 10000

    def check_exports(keeper):
        # pytest would take many minutes to show the difference between two such lists.
        for export, expected in zip(keeper.exports(), before, strict=True):
            assert export == expected

    keeper.crash()
    check_exports(keeper)
    successor = start_keeper(*config, "--replace", prefix=AS_PRIVILEGED_USER)
    check_exports(successor)
    successor.crash()
    with successor.connect_as(1009) as connection:
        connection.call(BROKER + "Import", name="999")
        assert os.pread(connection.received_fds[-1], 99, 0) == b"%d" % (1009 * 999)


def test_a_server_that_hangs_is_restarted(start_keeper):
    keeper = start_keeper("--watchdog", 2)
    keeper.gdrctl("put", "x", "-", "--host", stdin=b"kept")
    keeper.crash(signal.SIGSTOP)
    assert keeper.gdrctl("get", "x").stdout == b"kept"
    assert "has not answered for 2 s" in keeper.log.read_text()


def test_a_crash_loop_slows_down_and_loses_nothing(start_keeper, own_program, folder):
    keeper = start_keeper(program=own_program)
    keeper.gdrctl("put", "x", "-", "--host", stdin=b"kept")
    replace_program(own_program, f"#!/bin/sh\ndate +%s.%N >>{folder}/starts\nexit 1\n")
    os.kill(keeper.server(), signal.SIGKILL)
    keeper.await_log("the server exited with 1", count=7)
    starts = list(map(float, (folder / "starts").read_text().split()))
    assert starts[6] - starts[5] >= 0.3
    # Without its file, the keeper falls back on the program that it was started from.
    own_program.unlink()
    assert keeper.gdrctl("get", "x").stdout == b"kept"


def test_only_the_server_is_listened_to(start_keeper, own_program, folder):
    keeper = start_keeper(program=own_program)
    keeper.gdrctl("put", "x", "-", "--host", stdin=b"kept")
    # This server waits before it becomes gdrd, so that its socket's file is still there.
    os.mkfifo(folder / "go")
    replace_program(own_program, f'#!/bin/sh\nread x <{folder}/go\nexec {BUILD}/gdrd "$@"\n')
    environment = Path(f"/proc/{keeper.crash()}/environ").read_text().split("\0")
    address = Path(dict(line.partition("=")[::2] for line in environment)["NOTIFY_SOCKET"])
    assert address.parent == keeper.admin_socket.parent
    assert address.stat().st_mode & 0o777 == 0o600
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"FDSTOREREMOVE=1\nFDNAME=e0", str(address))
    (folder / "go").write_text("\n")
    assert keeper.names() == ["x"]
    shutil.copy(BUILD / "gdrd", folder / "gdrd.new")
    (folder / "gdrd.new").rename(own_program)
    keeper.crash()
    assert keeper.gdrctl("get", "x").stdout == b"kept"


def test_sighup_reaches_the_server_and_the_last_good_configuration_is_kept(start_keeper, configure):
    keeper = start_keeper(*configure("Exports = 7"))
    server = keeper.server()

    def limit():
        return keeper.json("status")["service"]["limits"]["Exports"]

    configure("Exports = 8")
    keeper.process.send_signal(signal.SIGHUP)
    eventually(lambda: limit() == 8, "the server has reloaded")
    assert keeper.server() == server
    configure("Exports = nine")
    keeper.process.send_signal(signal.SIGUSR1)
    keeper.server(other_than=server)
    assert limit() == 8


def test_a_stop_leaves_nothing_behind(start_keeper):
    keeper = start_keeper()
    server = keeper.server()
    assert keeper.handover_socket.stat().st_mode & 0o777 == 0o600
    keeper.stop()
    assert not is_running(server)
    assert keeper.state() == "stopped"
    sockets = [path for path in keeper.folder.glob("*/*") if path.is_socket()]
    assert {path.suffix for path in sockets} == {".stopped"}


def test_a_killed_keeper_takes_its_server_with_it(start_keeper):
    keeper = start_keeper()
    server = keeper.server()
    keeper.process.kill()
    keeper.process.wait()
    assert start_keeper("--replace").names() == []
    eventually(lambda: not is_running(server), "the server has ended")


def test_orphans_are_reaped_as_pid_1(start_keeper, folder):
    need_root()
    as_init = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    keeper = start_keeper(prefix=as_init)
    orphan = f"while [ ! -e {folder}/go ]; do sleep 0.05; done &"
    subprocess.run(["nsenter", "--pid", "-t", str(keeper.pid()), "sh", "-c", orphan], check=True)
    assert len(children_of(keeper.pid())) == 2
    (folder / "go").touch()
    eventually(lambda: len(children_of(keeper.pid())) == 1, "no zombie is left")


def test_a_log_that_nobody_reads_does_not_stop_the_keeper(start_keeper, folder, cleanup):
    os.mkfifo(folder / "log")
    pipe = os.open(folder / "log", os.O_RDWR)
    cleanup.callback(os.close, pipe)
    os.write(pipe, bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
    keeper = start_keeper(prefix=["sh", "-c", f'exec "$@" 2>{folder}/log', "-"], wait=False)
    eventually(lambda: keeper.state() == "serving", "the keeper serves")
    keeper.gdrctl("put", "x", "-", "--host", stdin=b"kept")
    keeper.crash()
    assert keeper.gdrctl("get", "x").stdout == b"kept"


def test_it_works_with_standard_input_and_output_closed(start_keeper):
    keeper = start_keeper(prefix=["sh", "-c", 'exec "$@" <&- >&-', "-"])
    keeper.gdrctl("put", "x", "-", "--host", stdin=b"kept")
    keeper.crash()
    assert keeper.gdrctl("get", "x").stdout == b"kept"


def test_a_mistake_at_the_first_start_ends_the_keeper(start_keeper, configure):
    keeper = start_keeper(*configure("Exports = seven"), wait=False)
    assert keeper.process.wait(60) == 2
    assert "gdrd.conf" in keeper.log.read_text()
    assert not keeper.socket.exists() and keeper.state() is None


def test_a_second_keeper_does_not_take_over_unasked(start_keeper):
    keeper = start_keeper()
    second = start_keeper(wait=False)
    assert second.process.wait(60) == 1
    assert "another daemon is listening" in second.log.read_text()
    assert keeper.names() == [] and keeper.handover_socket.is_socket()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--replace"], "Add --keep"),
        (["--keep", "--stdin"], "cannot be combined"),
        (["--keep", "--watchdog", "0"], "takes 1 to 3600 seconds"),
    ],
)
def test_mistakes_in_the_options(words, said):
    done = subprocess.run(
        [BUILD / "gdrd", *words, "--check-config"],
        env=clean_environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and said in done.stderr
