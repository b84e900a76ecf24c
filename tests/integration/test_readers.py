"""gdrd knows which processes hold which generation, and says so when it does not."""

import json
import math
import mmap
import os
import random
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import gdrclient
from support import SOURCE, clean_environment, code_blocks, eventually, need_programs, need_root
from support.python import open_client, python_environment, run_python
from support.varlink import encode, memfd, publish

BROKER = "io.gdrd.broker."
KEY = "ab" * 16
SLOTS = 1024
# Evaluates each line of its input, and answers with the result.
INTERPRETER = """
import os, signal, sys, gdrclient
client = gdrclient.Client()
held = []
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
"""


@pytest.fixture
def client(daemon, monkeypatch):
    with open_client(daemon, monkeypatch) as client:
        yield client


@pytest.fixture
def start_reader(folder, cleanup):
    """Starts a process that has attached a name, and returns a function that runs code in it."""

    def start(name, prefix=()):
        env = clean_environment(**python_environment(), GDRD_SOCKET=folder / "run/gdrd.sock")
        command = [*prefix, sys.executable, "-c", INTERPRETER]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = cleanup.enter_context(subprocess.Popen(command, env=env, **pipes))

        def run(code):
            print(code, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        run.process = process
        assert run(f"held.append(client.attach({name!r}))") == "None"
        return run

    return start


@pytest.fixture
def background():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def share(client, name, **options):
    return client.publish(name, client.alloc(1, gdrclient.HOST), **options)


def outcome(client, name, generation, timeout=0):
    try:
        client.wait_for_no_readers(name, generation, timeout=timeout)
    except gdrclient.Error as error:
        return error.code
    return "none"


def readers(client):
    return [export.readers for export in client.exports()]


def await_waiters(daemon, count=1):
    eventually(lambda: daemon.metric("limit_used", limit="Waiters") == count, "the calls wait")


class RawReader:
    """A reader that speaks the protocol itself."""

    def __init__(self, connection):
        self.id = connection.call(BROKER + "AddReader")["reader"]
        end, table = connection.received_fds.pop(), connection.received_fds.pop()
        self.table, self.socket = mmap.mmap(table, 0), socket.socket(fileno=end)
        os.close(table)

    def write(self, slot, ticket):
        struct.pack_into("Q", self.table, 8 + 40 * slot, ticket)
        return {"reader": self.id, "ticket": ticket}

    def close(self):
        self.table.close()
        self.socket.close()


def test_a_publisher_waits_for_the_last_buffer_of_the_last_reader(
    client, daemon, start_reader, background
):
    generation = share(client, "w")
    assert readers(client) == [0] and outcome(client, "w", generation) == "none"
    first, second = start_reader("w"), start_reader("w")
    first("held.append(gdrclient.Client().attach('w'))")
    first("client.close()")
    assert readers(client) == [2]
    with pytest.raises(
        gdrclient.Error, match=f"generation {generation} of 'w' still has 2"
    ) as info:
        client.wait_for_no_readers("w", generation, timeout=0.01)
    assert all(f"pid {run.process.pid} of " in info.value.message for run in (first, second))

    wait = background(outcome, client, "w", generation, 60)
    await_waiters(daemon)
    second("held.clear()")
    first("held.pop() and None")
    assert readers(client) == [1] and not wait.done()
    first("held.clear()")
    assert wait.result() == "none"


def test_bad_arguments_are_refused(client):
    for name, generation in [("w", 0), ("w", -1), ("w", (1 << 62) + 1), ("", 1), ("a\0b", 1)]:
        assert outcome(client, name, generation) == "invalid-argument"
    assert outcome(client, "w", 1, math.nan) == "invalid-argument"
    with pytest.raises(gdrclient.Error, match="the idle limit is not a number"):
        share(client, "w", persistent=True, idle_limit=math.nan)
    share(client, "w", persistent=True, idle_limit=math.inf)
    assert client.exports()[0].expires_at > time.time() + 50 * 365 * 86400


def test_readers_of_replaced_and_withdrawn_generations_stay_known(client):
    old = share(client, "w")
    old_buffer = client.attach("w")
    new = share(client, "w")
    assert readers(client) == [0]
    new_buffer = client.attach("w")
    client.withdraw("w")
    assert outcome(client, "w", old) == outcome(client, "w", new) == "wait-timed-out"
    del old_buffer
    assert (outcome(client, "w", old), outcome(client, "w", new)) == ("none", "wait-timed-out")
    del new_buffer
    assert outcome(client, "w", new) == "none"


def test_a_buffer_reads_what_it_maps_now(client):
    old = share(client, "w")
    buffer = client.attach("w")
    new = share(client, "w")
    client.remap(buffer, "w")
    assert (outcome(client, "w", old), outcome(client, "w", new)) == ("none", "wait-timed-out")
    unlike = client.publish("w", client.alloc(2, gdrclient.HOST))
    with pytest.raises(gdrclient.Error):
        client.remap(buffer, "w")
    assert (outcome(client, "w", new), outcome(client, "w", unlike)) == ("wait-timed-out", "none")
    buffer.sleep()
    assert outcome(client, "w", new) == "none"
    share(client, "w")
    client.wake(buffer, "w")
    assert readers(client) == [1]


def test_what_maps_nothing_makes_no_reader(client, daemon):
    share(client, "w")
    client.routes("w")
    client.copy_from("w", client.alloc(1, gdrclient.HOST))
    daemon.gdrctl("get", "w")
    with pytest.raises(gdrclient.Error):
        client.attach("w", 0)
    assert readers(client) == [0]


ENDINGS = {
    "death": "os.kill(os.getpid(), signal.SIGKILL)",
    "exec": "os.execvp('sh', ['sh', '-c', 'echo; read line'])",
    "death beside a child": "os.fork() and os._exit(0) or print(flush=True) or os.read(0, 1) "
    "or os._exit(0)",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_reader_ends_with_its_address_space(client, daemon, start_reader, background, ending):
    generation = share(client, "w")
    reader = start_reader("w")
    wait = background(outcome, client, "w", generation, 60)
    await_waiters(daemon)
    reader(ENDINGS[ending])
    assert wait.result() == "none"
    eventually(lambda: daemon.metric("limit_used", limit="Readers") == 0, "nothing is charged")


def test_a_child_neither_ends_its_parents_hold_nor_shares_it(client, start_reader):
    share(client, "a"), share(client, "b")
    parent = start_reader("a")
    child = "(held.clear(), held.append(client.attach('b')))"
    assert parent(f"os.wait()[1] if os.fork() else {child} and 'child'") == "'child'"
    assert readers(client) == [1, 1]
    assert parent("os._exit(0)") == "0"
    eventually(lambda: readers(client) == [1, 0], "the child has gone")


def test_a_reader_that_closes_its_descriptors_still_counts(client, start_reader):
    generation = share(client, "w")
    reader = start_reader("w")
    reader("os.closerange(3, 1000)")
    assert outcome(client, "w", generation, 0.1) == "wait-timed-out"
    reader("held.clear()")
    assert outcome(client, "w", generation, 60) == "none"


@pytest.mark.parametrize("hidden", ["reader", "gdrd"])
def test_pid_namespaces_hide_no_reader(start_daemon, start_reader, monkeypatch, cleanup, hidden):
    need_root()
    need_programs("unshare")
    unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    daemon = start_daemon(prefix=unshare if hidden == "gdrd" else ())
    if hidden == "gdrd":
        # unshare ignores the signal with which a daemon is stopped.
        cleanup.callback(daemon.process.wait)
        cleanup.callback(daemon.process.kill)
    monkeypatch.setenv("GDRD_KEY", KEY)
    with open_client(daemon, monkeypatch, key=KEY) as client:
        generation = share(client, "w", persistent=True)
        reader = start_reader("w", ["env", f"GDRD_KEY={KEY}", *unshare * (hidden == "reader")])
        with pytest.raises(gdrclient.Error, match=f"pid {reader('os.getpid()')} in its own name"):
            client.wait_for_no_readers("w", generation, timeout=0)
        reader("os._exit(0)")
        assert outcome(client, "w", generation, 60) == "none"


def test_a_process_can_hold_more_buffers_than_one_table_has_slots(client, daemon):
    first, last = share(client, "first"), share(client, "last")
    held = [client.attach("first") for _ in range(SLOTS)] + [client.attach("last")]
    del held[:SLOTS]
    assert outcome(client, "first", first) == "none"
    assert outcome(client, "last", last) == "wait-timed-out"
    held.clear()
    client.close()
    eventually(lambda: daemon.metric("limit_used", limit="HeldBuffers") == 0, "nothing is charged")


def test_an_export_in_use_does_not_expire_and_idles_from_when_it_is_left(client, daemon):
    share(client, "w", persistent=True, idle_limit=3600)
    assert client.exports()[0].expires_at == pytest.approx(time.time() + 3600, abs=60)
    assert "0 in 59 min" in " ".join(daemon.gdrctl("ls").text.replace("60 min", "59 min").split())
    watch = client.watch()
    with ThreadPoolExecutor() as pool:
        attaching = pool.submit(client.attach, "brief", timeout=60)
        await_waiters(daemon, 2)
        share(client, "brief", persistent=True, idle_limit=0.3)
        held = [attaching.result(), client.attach("w")]
    del attaching
    time.sleep(0.5)
    assert [(export.readers, export.expires_at) for export in client.exports()] == [(1, None)] * 2
    assert "1 60 min after use" in " ".join(daemon.gdrctl("ls").text.split())
    for words in (["ls"], ["ls", "--all"]):
        assert daemon.json(*words)["exports"][1]["held_by"][0]["pid"] == os.getpid()
    while len(watch.wait(60)) < 2:
        pass
    left_at = time.monotonic()
    held.clear()
    while len(watch.wait(60)) > 1:
        pass
    assert time.monotonic() - left_at > 0.28


def test_readers_are_known_through_crashes(start_managed, start_reader, monkeypatch, background):
    daemon = start_managed()
    with open_client(daemon, monkeypatch) as client:
        generation = share(client, "w")
        stays, releases, dies = (start_reader("w") for _ in range(3))
        client.withdraw("w")
        wait = background(outcome, client, "w", generation, 60)
        daemon.kill()
        releases("held.clear()")
        dies("os._exit(0)")
        dies.process.wait()
        daemon.start()
        daemon.crash()
        with pytest.raises(gdrclient.Error, match=f"has 1 reader: pid {stays.process.pid} "):
            client.wait_for_no_readers("w", generation, timeout=0.05)
        assert not wait.done()
        stays("held.clear()")
        assert wait.result() == "none"
        share(client, "w")
        releases("held.append(client.attach('w'))")
        assert readers(client) == [1] and daemon.metric("limit_used", limit="Readers") == 2
    for reader in (stays, releases):
        reader("os._exit(0)")
    eventually(lambda: set(daemon.store) == {"ledger1", "readers1", "e0"}, "the readers have gone")


def test_no_reader_is_missed_or_left_over_when_gdrd_is_killed_at_random(
    start_managed, monkeypatch, background
):
    daemon = start_managed()
    is_over = False

    def work(name):
        rounds = 0
        with open_client(daemon, monkeypatch) as client:
            while not is_over:
                generation = share(client, name)
                buffer = client.attach(name, timeout=60)
                client.withdraw(name)
                assert outcome(client, name, generation) == "wait-timed-out"
                del buffer
                assert outcome(client, name, generation) == "none"
                rounds += 1
        return rounds

    workers = [background(work, name) for name in "abc"]
    try:
        for _ in range(20):
            time.sleep(random.uniform(0.005, 0.02))
            daemon.crash()
    finally:
        is_over = True
    assert all(worker.result() > 0 for worker in workers)


def test_idle_time_does_not_count_what_a_restart_hid(start_keeper, monkeypatch):
    keeper = start_keeper()
    with open_client(keeper, monkeypatch) as client:
        share(client, "w", persistent=True, idle_limit=3600)
        buffer = client.attach("w")
        keeper.crash()
        assert readers(client) == [1]
        time.sleep(1.1)
        os.kill(keeper.server(), signal.SIGSTOP)
        left_at = time.time()
        del buffer
        keeper.crash()
        assert client.exports()[0].expires_at >= int(left_at + 3600 - 0.01)


def test_an_import_that_reports_no_release_is_not_taken_for_none(start_managed, monkeypatch):
    daemon = start_managed()
    with open_client(daemon, monkeypatch) as client, daemon.connect() as raw:
        other, imported, fetched = share(client, "a"), share(client, "b"), share(client, "c")
        raw.call(BROKER + "Import", name="b")
        raw.call(BROKER + "GetChunks", name="c", generation=fetched, first=0)
        buffer = client.attach("b")
        assert "1 or more" in daemon.gdrctl("ls").text
        assert outcome(client, "b", imported) == "wait-timed-out"
        del buffer
        daemon.crash()
        assert readers(client) == [0, None, None]
        client.withdraw("a")
        later = share(client, "b")
        daemon.crash()
        assert outcome(client, "b", imported, 60) == "readers-unknown"
        assert outcome(client, "b", later) == outcome(client, "a", other) == "none"


def serve_as_release_0_1_0(listener):
    """Answers one connection, and returns the methods that were called."""
    export = {"name": "w", "kind": "host", "size": 1, "total_size": 1, "generation": 1}
    answers = {
        "Import": {"export": export, "chunks": [{"fd": 0, "size": 1}]},
        "List": {"exports": [export]},
    }
    methods = []
    with listener.accept()[0] as connection, open(memfd(b"x"), "rb") as memory:
        while text := connection.recv(4096):
            call = json.loads(text[:-1])
            methods.append(method := call["method"].removeprefix(BROKER))
            assert "reader" not in call["parameters"]
            reply = {"error": "org.varlink.service.MethodNotFound", "parameters": call}
            if method in answers:
                reply = {"parameters": answers[method]}
            fds = [memory.fileno()] * (method == "Import")
            socket.send_fds(connection, [json.dumps(reply).encode() + b"\0"], fds)
    return methods


def test_a_gdrd_that_knows_no_readers_is_asked_once_and_not_taken_for_none(folder, monkeypatch):
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        old = SimpleNamespace(socket=folder / "old.sock")
        listener.bind(str(old.socket))
        listener.listen()
        with open_client(old, monkeypatch) as client:
            serving = pool.submit(serve_as_release_0_1_0, listener)
            assert client.attach("w").read() == client.attach("w").read() == b"x"
            assert readers(client) == [None]
            assert outcome(client, "w", 1) == "unknown-method"
        assert serving.result() == ["AddReader", "Import", "Import", "List", "AwaitNoReaders"]


@pytest.mark.parametrize("lost", ["r0", "readers1", "everything"])
def test_a_restart_that_loses_readers_says_so(start_managed, monkeypatch, lost):
    daemon = start_managed()
    with open_client(daemon, monkeypatch) as client:
        before = share(client, "w")
        held = [client.attach("w")]
        share(client, "other")
        daemon.kill()
        for name in list(daemon.store) if lost == "everything" else [lost]:
            os.close(daemon.store.pop(name))
        daemon.start()
        held.clear()
        assert outcome(client, "w", before) == "readers-unknown"
        after = share(client, "w")
        held.append(client.attach("w"))
        daemon.crash()
        assert outcome(client, "w", after) == "wait-timed-out"
        held.clear()
        assert outcome(client, "w", after) == "none"


@pytest.mark.parametrize("limit", ["Readers = 0", "HeldBuffersPerWorkload = 1"])
def test_an_import_beyond_the_limits_works_and_is_unknown(
    start_daemon, configure, monkeypatch, limit
):
    daemon = start_daemon(*configure(limit))
    with open_client(daemon, monkeypatch) as client:
        generation = share(client, "w")
        held = [client.attach("w"), client.attach("w")]
        assert readers(client) == [None]
        held.clear()
        assert outcome(client, "w", generation) == "readers-unknown"


def test_other_spaces_learn_nothing_of_readers(client, daemon, monkeypatch):
    generation = share(client, "w")
    buffer = client.attach("w")
    with daemon.connect() as raw, open_client(daemon, monkeypatch, key=KEY) as outsider:
        raw.call(BROKER + "Import", name="w")
        assert outcome(outsider, "w", buffer.generation) == "none"
    assert outcome(client, "w", generation) == "wait-timed-out"


def test_a_waiting_import_is_a_reader_before_its_turn_has_come(daemon):
    with daemon.connect() as importer, daemon.connect() as publisher:
        reader = RawReader(importer)
        importer.send(encode(BROKER + "Import", name="w", wait=True, **reader.write(0, SLOTS)))
        await_waiters(daemon)
        generation = publish(publisher, "w")["generation"]
        publisher.call(BROKER + "Withdraw", name="w")
        publisher.fails("WaitTimedOut", BROKER + "AwaitNoReaders", name="w", generation=generation)
        assert importer.receive()["parameters"]["export"]["generation"] == generation
        reader.close()
        publisher.call(BROKER + "AwaitNoReaders", name="w", generation=generation, wait=True)


def test_an_import_that_was_given_up_leaves_no_reader(daemon):
    with daemon.connect() as importer, daemon.connect() as publisher:
        reader = RawReader(importer)
        importer.send(encode(BROKER + "Import", name="w", wait=True, **reader.write(0, SLOTS)))
        await_waiters(daemon)
        reader.write(0, 2 * SLOTS)
        generation = publish(publisher, "w")["generation"]
        assert importer.receive()["parameters"]["parameter"] == "ticket"
        publisher.call(BROKER + "AwaitNoReaders", name="w", generation=generation)
        for wrong in ({"reader": 1, "ticket": 2 * SLOTS}, {"reader": reader.id, "ticket": 1}):
            importer.fails("InvalidParameter", BROKER + "Import", name="w", **wrong)
        importer.fails("InvalidParameter", BROKER + "AddReader", own_pid=1 << 40)
        reader.close()


def test_nudges_that_were_not_asked_for_are_slowed_and_descriptors_are_not_read(daemon):
    idle_count = daemon.idle_descriptors()
    with daemon.connect() as connection:
        flooding, sending = RawReader(connection), RawReader(connection)
        while select.select([], [flooding.socket], [], 0)[1]:
            flooding.socket.send(b".")
        for _ in range(100):
            connection.call(BROKER + "List")
        with pytest.raises(BlockingIOError):
            for _ in range(1000):
                flooding.socket.send(b".", socket.MSG_DONTWAIT)
        socket.send_fds(sending.socket, [b"."], [junk := memfd()])
        os.close(junk)
        assert sending.socket.recv(1) == b""
        flooding.close(), sending.close()
    eventually(lambda: daemon.descriptors() == idle_count, "both readers have gone")


def test_the_manuals_examples_run(daemon):
    reusing, watching = code_blocks(SOURCE / "docs/readers.md", "python")
    last_step = "\nprint(client.attach('step').read()[0])"
    assert run_python(reusing + last_step, daemon.env) == "9\n"
    assert run_python(watching.replace("timeout=1", "timeout=0.01"), daemon.env) == "[]\n"
