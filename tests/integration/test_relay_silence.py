"""A relay that is frozen ends its jobs with an error, and nothing else is taken for one."""

import contextlib
import os
import signal
import time

import pytest

from support import eventually
from support.nccl import REMOTE_ERROR, link, relay_of, stream

LIMIT_SECONDS = 4
SILENCE = "relay has not answered for"


@pytest.fixture
def start_rank(start_rank):
    return lambda: start_rank(GDRD_DEADLINE=LIMIT_SECONDS)


@pytest.fixture
def pair(start_rank):
    return start_rank(), start_rank()


def signal_all(number, *pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def await_status_of_silence(daemon):
    eventually(lambda: (relay_of(daemon) or {}).get("silent_seconds"), "gdrd has noticed")
    text = " ".join(daemon.gdrctl("status", status=(0, 1)).text.split())
    assert SILENCE in text and "relay serves" not in text


@pytest.mark.parametrize("fault", [None, "cuMemcpyHtoDAsync hang"], ids=["stopped", "stuck"])
def test_old_and_new_jobs_fail_and_status_says_why(
    cleanup, driver, start_daemon, configure, start_rank, pair, fault
):
    daemon, late = start_daemon(*configure("RelayRoute = host")), start_rank()
    link(*pair)
    pid = relay_of(daemon)["pid"]
    cleanup.callback(signal_all, signal.SIGKILL, pid)
    if fault:
        driver.faults.write_text(fault)
    else:
        signal_all(signal.SIGSTOP, pid)
    for rank in pair:
        rank("post", 0, 0, 100000)
        rank.send("await", 0)
    assert not pair[0].has_answered(0.5)
    late("listen", 0)
    late.fails(REMOTE_ERROR, SILENCE, "accept", 0)
    for rank in pair:
        reply = rank.receive()
        assert reply["result"] == REMOTE_ERROR
        assert "slow to answer" in reply["log"] and SILENCE in reply["log"]
        # NCCL's abort makes these calls, which would warn again if they waited.
        assert rank("deregister", 0)["log"] == rank("close", 0)["log"] == ""
    await_status_of_silence(daemon)

    driver.faults.write_text("")
    signal_all(signal.SIGKILL, pid)
    eventually(lambda: not relay_of(daemon), "the relay has gone")
    link(*pair)
    stream(*pair)


def test_a_new_gdrd_tells_of_a_stopped_relay_until_it_recovers(cleanup, start_daemon, pair):
    daemon = start_daemon()
    link(*pair)
    pid = relay_of(daemon)["pid"]
    cleanup.callback(signal_all, signal.SIGCONT, pid)
    signal_all(signal.SIGSTOP, pid)
    daemon.stop()
    daemon = start_daemon()
    await_status_of_silence(daemon)
    signal_all(signal.SIGCONT, pid)
    eventually(lambda: relay_of(daemon)["silent_seconds"] == 0, "it answers again")
    stream(*pair)


@pytest.mark.parametrize("is_paused", [False, True], ids=["late-peers", "paused-machine"])
def test_a_long_wait_is_no_failure(cleanup, daemon, start_rank, pair, is_paused):
    """One rank waits to receive, one to send, and one to be connected to."""
    first, second = pair
    listener = start_rank()
    link(first, second)
    handle = listener("listen", 0)["handle"]
    listener.send("accept", 0)
    sender = start_rank()
    link(sender, first, 2)
    for rank, slot in (second, 0), (sender, 2):
        rank("post", slot, 0, 8)
        rank.send("await", slot)
    assert not second.has_answered(0.3)

    waiting = [listener, second, sender]
    pids = [*(rank.pid() for rank in waiting), daemon.process.pid, relay_of(daemon)["pid"]]
    cleanup.callback(signal_all, signal.SIGCONT, *pids)
    if is_paused:
        signal_all(signal.SIGSTOP, *pids)
    time.sleep(LIMIT_SECONDS + 0.5)
    # The ranks look for a pulse before the relay has had a chance to show one.
    signal_all(signal.SIGCONT, *pids[:-1])
    assert not second.has_answered(0.3)
    signal_all(signal.SIGCONT, pids[-1])

    first("connect", 3, handle)
    for slot in 0, 2:
        first("post", slot, 0, 8)
    for rank in waiting:
        assert "relay has" not in rank.succeed()["log"]
    assert relay_of(daemon)["silent_seconds"] == 0
