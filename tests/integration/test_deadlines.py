"""Clients keep their deadlines and can be interrupted, and ride out a restart of gdrd."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import IS_SANITIZED, clean_environment, eventually
from support.programs import gdrctl_json
from support.python import DEFINE_FAILURE, python_environment, run_python

PRELUDE = f"""
import errno, math, os, signal, sys, threading, time
{DEFINE_FAILURE}
"""
# The test acts between the script's two parts.
PAUSE = "print(flush=True); sys.stdin.readline()"
CALLS = """
client = gdrclient.Client(%s)
host, gpu = client.alloc(4096, gdrclient.HOST), client.alloc(4096)
calls = {
    "publish": lambda **options: client.publish("x", host, **options),
    "attach": lambda **options: client.attach("x", **options),
    "wait": lambda **options: client.attach("x", timeout=None, **options),
    "withdraw": lambda **options: client.withdraw("x", **options),
    "copy_from": lambda **options: client.copy_from("x", gpu, **options),
    "copy_to": lambda **options: client.copy_to("x", host, **options),
    "routes": lambda **options: client.routes("x", **options),
    "exports": client.exports,
    "nics": client.nics,
    "check": client.check,
}
"""


@pytest.fixture
def start_script(folder, cleanup, driver):
    """Runs `before`, and returns a function that runs `after` and waits for its end."""

    def start(before, after, **env):
        parts = map(textwrap.dedent, (PRELUDE, before, PAUSE, after))
        env = python_environment() | driver.environment() | env
        process = subprocess.Popen(
            [sys.executable, "-c", "\n".join(parts)],
            env=clean_environment(GDRD_SOCKET=folder / "run/gdrd.sock", **env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        assert process.stdout.readline() == "\n"

        def finish():
            process.communicate("\n", timeout=60)
            assert process.returncode == 0

        return finish

    return start


def listen(path, cleanup, backlog=8):
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    path.parent.mkdir(exist_ok=True)
    listener.bind(str(path))
    listener.listen(backlog)
    return listener


def listen_with_full_queue(path, cleanup):
    listen(path, cleanup, backlog=0)
    cleanup.enter_context(socket.socket(socket.AF_UNIX)).connect(str(path))


@pytest.mark.parametrize(
    ("of_client", "of_call", "env"),
    [
        ("deadline=0.05", "", {}),
        ("deadline=math.inf", "deadline=0.05", {}),
        ("", "", {"GDRD_DEADLINE": "0.05"}),
    ],
)
def test_every_call_keeps_its_deadline(daemon, start_script, of_client, of_call, env):
    after = f"""
        for name, call in calls.items():
            error = failure(call, {of_call})
            assert (error.code, error.errno) == ("daemon-silent", errno.ETIME), (name, error)
            if name in ("publish", "withdraw", "copy_from"):
                assert "may still" in error.message, error
    """
    finish = start_script(CALLS % of_client, after, **env)
    with daemon.stopped():
        finish()


def test_a_deadline_shortens_a_wait_without_blaming_gdrd(daemon):
    script = """
        error = failure(gdrclient.Client().attach, "x", timeout=None, deadline=1)
        assert error.code == "wait-timed-out", error
    """
    run_python(PRELUDE + textwrap.dedent(script), daemon.env)


@pytest.mark.skipif(IS_SANITIZED, reason="Python cannot load a sanitized library")
def test_one_deadline_covers_all_round_trips(folder, cleanup, start_script):
    """The test plays a gdrd that answers each request soon, but has chunks for an hour."""
    listener = listen(folder / "run/gdrd.sock", cleanup)
    size = 4096 * 100_000
    export = {"name": "x", "kind": "host", "size": size, "total_size": size, "generation": 1}
    reply = json.dumps({"parameters": {"export": export, "chunks": [{"fd": 0, "size": 4096}]}})

    def serve():
        with listener.accept()[0] as peer, open(os.memfd_create("chunk"), "wb") as chunk:
            chunk.truncate(4096)
            with contextlib.suppress(OSError):
                while peer.recv(4096):
                    time.sleep(0.04)
                    socket.send_fds(peer, [reply.encode() + b"\0"], [chunk.fileno()])

    threading.Thread(target=serve, daemon=True).start()
    after = 'assert failure(gdrclient.Client().attach, "x", deadline=0.5).code == "daemon-silent"'
    start_script("", after)()


def test_a_deadline_covers_a_full_queue(folder, cleanup, start_script):
    listen_with_full_queue(folder / "run/gdrd.sock", cleanup)
    start_script("", 'assert failure(gdrclient.Client, deadline=0.1).code == "daemon-silent"')()
    answer = gdrctl_json("ls", "--socket", folder / "run/gdrd.sock", "--deadline", "0.1", status=2)
    assert answer["error"]["code"] == "daemon-silent"


def test_a_timeout_holds_when_gdrd_is_stopped(daemon, start_script):
    calls = [
        'gdrclient.Client().attach, "x", timeout=0.1',
        'shards.await_version, gdrclient.Client(), "x", None, 0.1',
    ]
    finishes = [
        start_script(
            "from gdrclient import shards",
            f'assert "gdrd is not answering" in failure({call}).message',
        )
        for call in calls
    ]
    with daemon.stopped(), ThreadPoolExecutor() as pool:
        scripts = [pool.submit(finish) for finish in finishes]
        assert daemon.json("get", "x", "--wait", 0.1, status=2)["error"]["code"] == "daemon-silent"
        for script in scripts:
            script.result()


def test_a_timeout_holds_when_the_queue_is_full(folder, cleanup, start_script):
    """The client's own connection fills the queue, and its child needs another."""
    listen(folder / "run/gdrd.sock", cleanup, backlog=0)
    after = """
        if os.fork() == 0:
            error = failure(client.attach, "x", timeout=0.1)
            os._exit(error.code != "daemon-silent" or "connection" not in error.message)
        assert os.wait()[1] == 0
    """
    finish = start_script("client = gdrclient.Client()", after)
    with ThreadPoolExecutor() as pool:
        script = pool.submit(finish)
        words = ["get", "x", "--wait", 0.1, "--socket", folder / "run/gdrd.sock"]
        assert gdrctl_json(*words, status=2)["error"]["code"] == "daemon-silent"
        script.result()


def test_gdrctl_keeps_its_deadline(daemon):
    commands = ["status", "ls", "ls --all", "get x", "rm x", "put x - --host", "env nccl", "watch"]
    with daemon.stopped():
        for command in commands:
            answer = daemon.json(*command.split(), "--deadline", "0.05", status=2)
            assert answer["error"]["code"] == "daemon-silent", command
        answer = daemon.json("doctor", env={"GDRD_DEADLINE": "0.05"}, status=2)
        assert answer["error"]["code"] == "daemon-silent"
    answer = daemon.json("ls", env={"GDRD_DEADLINE": "soon"}, status=2)
    assert "GDRD_DEADLINE" in answer["error"]["message"]


@pytest.mark.parametrize("thread", ["threading.main_thread().ident", "threading.get_ident()"])
def test_ctrl_c_ends_every_call_whichever_thread_gets_it(daemon, start_script, thread):
    after = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for name, call in calls.items():
            try:
                threading.Timer(0.05, lambda: signal.pthread_kill({thread}, signal.SIGINT)).start()
                call()
            except KeyboardInterrupt:
                continue
            raise AssertionError(name)
    """
    finish = start_script(CALLS % "", after)
    with daemon.stopped():
        finish()


def test_ctrl_c_ends_connecting(folder, cleanup, start_script):
    listen_with_full_queue(folder / "run/gdrd.sock", cleanup)
    after = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            gdrclient.Client(deadline=math.inf)
        except KeyboardInterrupt:
            sys.exit(0)
        sys.exit(1)
    """
    start_script("", after)()


def test_a_handler_that_does_not_raise_lets_the_call_go_on(daemon, start_script):
    """The handler itself wakes gdrd, so it must have run during the call."""
    after = f"""
        signals = []
        def on_alarm(*_):
            signals.append(1)
            if len(signals) == 20:
                os.kill({daemon.process.pid}, signal.SIGCONT)
        signal.signal(signal.SIGALRM, on_alarm)
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        generation = client.publish("x", host, exclusive=True)
        assert [export.generation for export in client.exports()] == [generation]
        assert failure(client.attach, "y", timeout=0.1).code == "wait-timed-out"
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    finish = start_script(CALLS % "", after)
    with daemon.stopped():
        finish()
    eventually(lambda: "event=publish" in daemon.log.read_text(), "the publish is logged")
    assert daemon.log.read_text().count("event=publish") == 1


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_every_caller_rides_out_a_restart(start_daemon, start_script, ending):
    daemon = start_daemon()
    after = """
        child = os.fork()
        if child == 0:
            client.exports()
            os._exit(0)
        with ThreadPoolExecutor(8) as pool:
            calls = [pool.submit(client.publish, f"t{i}", host) for i in range(4)]
            calls.append(pool.submit(client.attach, "t1", timeout=30))
            calls.append(pool.submit(lambda: gdrclient.Client().attach("t0", timeout=30)))
        for call in calls:
            call.result()
        assert os.waitpid(child, 0)[1] == 0
    """
    finish = start_script("from concurrent.futures import ThreadPoolExecutor" + CALLS % "", after)
    daemon.process.send_signal(ending)
    daemon.process.wait()
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(finish), pool.submit(daemon.gdrctl, "ls")]
        time.sleep(0.5)
        start_daemon()
        for caller in callers:
            caller.result()
    assert os.listdir(daemon.socket.parent) == [daemon.socket.name]


def test_gdrctl_repeats_a_question_that_a_restart_cuts_off(start_daemon):
    daemon = start_daemon()
    with ThreadPoolExecutor() as pool:
        daemon.process.send_signal(signal.SIGSTOP)
        callers = [pool.submit(daemon.json, command) for command in ("ls", "status")]
        time.sleep(0.3)
        daemon.process.kill()
        daemon.process.wait()
        start_daemon()
        assert [caller.result()["exports"] for caller in callers] == [[], []]


@pytest.mark.parametrize("has_run", [False, True])
def test_a_node_without_gdrd_gives_its_error_without_waiting(start_daemon, start_script, has_run):
    if has_run:
        start_daemon().stop()
        time.sleep(3)
    after = """
        import resource
        gdrclient.library_version()
        sleeps = lambda: resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        before = sleeps()
        error = failure(gdrclient.Client)
        assert sleeps() - before < 20
        assert (error.code, error.errno) == ("no-daemon", errno.ECONNREFUSED)
        assert error.system_errno == errno.ENOENT
    """
    start_script("", after)()
