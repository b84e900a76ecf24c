"""`gdrd --keep --replace`, and what happens when either keeper fails half-way."""

import os
import signal
import socket

import pytest

from support import HOST, eventually, need_root
from support.keeper import is_running, replace_program
from support.varlink import publish

NEW_PID_NAMESPACE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
# What the new keeper sends if the store fits in one packet. daemon/keeper/handover.h explains it.
REQUESTS = ["REPLACE", "NEXT", "NEXT", "READY", "COMMIT"]


class Relay:
    """Stands between two keepers, so that a test can hold up a handover at any step."""

    def __init__(self, cleanup, old, start_new):
        path = old.handover_socket
        moved = path.rename(path.with_name("moved"))
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.settimeout(60)
            listener.bind(str(path))
            listener.listen()
            self.new = start_new()
            self.to_new = cleanup.enter_context(listener.accept()[0])
        moved.rename(path)
        self.to_old = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self.to_old.connect(str(path))
        self.to_old.settimeout(60)
        self.to_new.settimeout(60)

    @staticmethod
    def forward(source, target):
        text, fds, _, _ = socket.recv_fds(source, 1 << 16, 253)
        socket.send_fds(target, [text], fds)
        for fd in fds:
            os.close(fd)
        return text.decode()

    def request(self):
        return self.forward(self.to_new, self.to_old)

    def reply(self):
        return self.forward(self.to_old, self.to_new)

    def exchange(self, count):
        for expected in REQUESTS[:count]:
            assert self.request().startswith(expected)
            self.reply()


@pytest.fixture
def relay(cleanup, start_keeper):
    def start(old, *words, **options):
        return Relay(cleanup, old, lambda: start_keeper("--replace", *words, wait=False, **options))

    return start


def put(keeper, name):
    keeper.gdrctl("put", name, "-", "--host", stdin=name.encode())


def assert_whole(keeper, *names):
    """Checks that the keeper's store has these exports, and that it takes another."""
    put(keeper, "later")
    keeper.crash()
    assert keeper.names() == sorted([*names, "later"])
    for name in names:
        assert keeper.gdrctl("get", name).stdout == name.encode()
    assert keeper.state() == "serving"


def test_a_replacement_loses_nothing_and_clients_go_on(start_keeper, start_agent):
    old = start_keeper()
    publisher, waiter = start_agent(), start_agent()
    for number in range(70):
        publisher.share(f"n{number}", HOST, 100, seed=number, slot=0)
        publisher("release", 0)
    waiter.send("import", 0, "late", HOST, timeout=-1)
    before, inode, old_server = old.exports(), old.socket.stat().st_ino, old.server()

    new = start_keeper("--replace")
    assert old.process.wait(60) == 0
    assert not is_running(old_server)
    assert (old.state(), new.state()) == ("replaced", "serving")
    assert (new.exports(), new.socket.stat().st_ino) == (before, inode)
    publisher.share("late", HOST, 100, seed=9)
    assert waiter.receive()["errno"] == 0 and waiter.holds(0, 9)
    publisher.kill()
    eventually(lambda: new.stored_export_count() == 0, "the exports end with their publisher")
    new.stop()
    assert not new.socket.exists() and not new.handover_socket.exists()


def test_a_keeper_that_a_restart_would_bring_back_idles_and_holds_nothing(start_keeper):
    old = start_keeper("--replace")
    put(old, "x")
    new = start_keeper("--replace")
    old.await_log("idles")
    eventually(lambda: old.stored_count() == 0, "the old keeper has let go")
    assert old.process.poll() is None
    old.stop()
    assert old.state() == "replaced"
    assert_whole(new, "x")
    assert start_keeper("--replace").names() == ["later", "x"]


@pytest.mark.parametrize("step", range(len(REQUESTS)))
def test_the_old_keeper_goes_on_if_the_new_one_dies(start_keeper, relay, step):
    old = start_keeper()
    put(old, "x")
    between = relay(old)
    between.exchange(step)
    between.new.process.kill()
    between.new.process.wait()
    between.to_old.close()
    old.await_log("is not replaced")
    assert_whole(old, "x")


@pytest.mark.parametrize("step", range(len(REQUESTS)))
def test_the_old_keeper_goes_on_if_the_new_one_hangs(start_keeper, relay, step):
    old = start_keeper("--watchdog", 2)
    put(old, "x")
    between = relay(old)
    between.exchange(min(step, 3))
    if step >= 3:
        between.to_new.recv(1, socket.MSG_PEEK)
    between.new.process.send_signal(signal.SIGSTOP)
    if step == 4:
        assert (between.request(), between.reply()) == ("READY", "STOPPED")
    assert between.to_old.recv(7, socket.MSG_PEEK) == b"REFUSED"
    # From step 3 on, the new server is running and has the sockets, but must not answer on them.
    assert_whole(old, "x")

    between.to_new.shutdown(socket.SHUT_RD)
    between.reply()
    between.new.process.send_signal(signal.SIGCONT)
    assert between.new.process.wait(60) == 1
    assert "took longer than the watchdog allows" in between.new.log.read_text()
    assert between.new.state() is None
    assert old.names() == ["later", "x"]


@pytest.mark.parametrize("script", ["exit 1", "kill -9 $$", "exec sleep 600"])
def test_the_old_server_is_undisturbed_if_the_new_one_fails(
    start_keeper, relay, own_program, script
):
    old = start_keeper()
    put(old, "x")
    server = old.server()
    between = relay(old, "--watchdog", 2, program=own_program)
    replace_program(own_program, f"#!/bin/sh\n{script}\n")
    between.exchange(3)
    assert old.gdrctl("get", "x").stdout == b"x"
    assert between.new.process.wait(60) == 1
    assert "the new server did not start" in between.new.log.read_text()
    between.to_old.close()
    put(old, "y")
    assert old.server() == server
    assert_whole(old, "x", "y")


@pytest.mark.parametrize("succeeds", [True, False])
def test_a_change_during_a_handover_waits_for_its_outcome(
    start_keeper, start_agent, relay, succeeds
):
    old = start_keeper()
    put(old, "x")
    publisher = start_agent()
    publisher("alloc", 0, HOST, 10)
    between = relay(old)
    between.exchange(3)
    publisher.send("publish", 0, "during", exclusive=1)
    eventually(lambda: "during" in old.names(), "the old server has it")
    assert not publisher.has_answered(0.2)
    if succeeds:
        assert (between.request(), between.reply()) == ("READY", "STOPPED")
        assert between.request() == "COMMIT"
    else:
        between.new.process.kill()
        between.new.process.wait()
        between.to_old.close()
    assert publisher.receive()["errno"] == 0
    winner = between.new if succeeds else old
    winner.crash()
    assert winner.names() == ["during", "x"]


def test_the_new_keeper_goes_on_if_the_old_one_dies_after_giving_everything(start_keeper, relay):
    old = start_keeper()
    put(old, "x")
    between = relay(old)
    between.exchange(3)
    old.process.kill()
    old.process.wait()
    between.to_new.close()
    assert_whole(between.new.await_serving(), "x")


def test_a_stop_waits_for_a_handover_and_a_third_keeper_is_refused(start_keeper, relay):
    old = start_keeper()
    put(old, "x")
    between = relay(old)
    between.exchange(1)
    old.process.terminate()
    third = start_keeper("--replace", wait=False)
    assert third.process.wait(60) == 1
    assert "another handover is under way" in third.log.read_text()
    while between.request() != "COMMIT":
        between.reply()
    assert old.process.wait(60) == 0
    assert_whole(between.new.await_serving(), "x")


def test_a_keeper_that_does_not_answer_is_left_alone(start_keeper):
    old = start_keeper()
    put(old, "x")
    old.process.send_signal(signal.SIGSTOP)
    new = start_keeper("--replace", "--watchdog", 1, wait=False)
    assert new.process.wait(60) == 1
    assert "has not answered for 1 s" in new.log.read_text()
    old.process.send_signal(signal.SIGCONT)
    assert_whole(old, "x")


@pytest.mark.parametrize("script", ["exit 1", "exec sleep 600"])
def test_a_keeper_whose_server_cannot_start_can_be_replaced(start_keeper, own_program, script):
    old = start_keeper(program=own_program)
    put(old, "x")
    replace_program(own_program, f"#!/bin/sh\n{script}\n")
    os.kill(old.server(), signal.SIGKILL)
    old.await_log("the server was ended")
    assert_whole(start_keeper("--replace"), "x")


def test_another_socket_path_is_refused(start_keeper, folder):
    old = start_keeper()
    put(old, "x")
    new = start_keeper("--replace", "--socket", folder / "other.sock", wait=False)
    assert new.process.wait(60) == 2
    assert "the same --socket" in new.log.read_text()
    assert_whole(old, "x")


def test_a_store_that_does_not_fit_is_refused(start_keeper):
    old = start_keeper()
    for name in "xyz":
        put(old, name)
    new = start_keeper("--replace", prefix=["prlimit", "--nofile=130"], wait=False)
    assert new.process.wait(60) == 1
    assert "limit on open files" in new.log.read_text()
    assert_whole(old, *"xyz")


def test_owners_are_still_watched_from_another_pid_namespace(start_keeper, start_agent):
    need_root()
    old = start_keeper(prefix=NEW_PID_NAMESPACE)
    publisher = start_agent(GDRD_KEY="ab" * 16)
    publisher.share("bound", HOST, 10)
    new = start_keeper("--replace", prefix=NEW_PID_NAMESPACE)
    assert old.process.wait(60) == 0
    assert new.names() == ["bound"]
    publisher.kill()
    eventually(lambda: new.stored_export_count() == 0, "the export has ended with its publisher")


def test_a_keeper_that_could_not_see_the_owners_is_refused(start_keeper):
    need_root()
    old = start_keeper()
    put(old, "x")
    new = start_keeper("--replace", prefix=NEW_PID_NAMESPACE, wait=False)
    assert new.process.wait(60) == 1
    assert "PID namespace" in new.log.read_text()
    assert_whole(old, "x")


@pytest.mark.parametrize("fault", ["configuration", "gdrd-probe", "gdrd-copier", "snapshot"])
def test_a_faulty_newcomer_does_not_take_over(start_keeper, configure, own_program, folder, fault):
    old = start_keeper()
    with old.connect() as connection:
        publish(connection, "kept")
    words, said = (), fault
    if fault == "configuration":
        words, said = configure("Exports = many"), "gdrd.conf:1"
    elif fault == "snapshot":
        words = ("--root", folder / "nowhere")
    else:
        own_program.with_name(fault).unlink()
    new = start_keeper("--replace", *words, program=own_program, wait=False)
    assert new.process.wait(60) != 0
    assert said in new.log.read_text()
    assert old.state() == "serving" and old.names() == ["kept"]
