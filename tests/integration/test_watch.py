"""Waiting for an export without mapping it, and watching a prefix."""

import asyncio
import os
import select
import signal
import threading
import time

import pytest

import gdrclient
from support import eventually
from support.python import open_client
from support.varlink import encode, publish

WATCH = "io.gdrd.broker.Watch"
KEY = "ab" * 16


@pytest.fixture
def client(daemon, monkeypatch):
    with open_client(daemon, monkeypatch) as client:
        yield client


def share(client, name, **options):
    return client.publish(name, client.alloc(1, gdrclient.HOST), **options)


def names(exports):
    return [export.name for export in exports]


def is_readable(watched, seconds=0):
    return bool(select.select([watched], [], [], seconds)[0])


def failure(call, *arguments, **options):
    with pytest.raises(gdrclient.Error) as raised:
        call(*arguments, **options)
    return raised.value


def test_a_wait_gives_the_next_generation_and_imports_nothing(client, daemon):
    first = share(client, "w")
    assert client.wait("w") == gdrclient.Export("w", 1, None, first, False)
    assert failure(client.wait, "w", newer_than=first, timeout=0).code == "no-such-export"
    assert failure(client.wait, "w", newer_than=first, timeout=0.01).code == "wait-timed-out"
    assert failure(client.wait, "absent", deadline=1).code == "wait-timed-out"
    assert failure(client.wait, "w", timeout=float("nan")).code == "invalid-argument"
    later = threading.Timer(0.05, share, (client, "w"))
    later.start()
    assert client.wait("w", newer_than=first, timeout=60).generation > first
    later.join()
    assert daemon.json("ls", "--all")["exports"][0]["importers"] == []


def test_a_watch_gives_the_list_at_once_and_then_each_change(client):
    for name in ("a", "m", "m/1", "m0", "z"):
        share(client, name)
    with client.watch("m/") as watch:
        assert is_readable(watch)
        assert names(watch.wait(0)) == ["m/1"]
        share(client, "m.")
        client.withdraw("z")
        assert not is_readable(watch, 0.05) and watch.wait(0) is None and watch.wait(0.01) is None
        generation = share(client, "m/1")
        assert is_readable(watch, 60)
        assert [export.generation for export in watch.wait(60)] == [generation]
        client.withdraw("m/1")
        assert watch.wait() == []
    assert failure(watch.wait).code == "invalid-argument"
    assert failure(client.watch, "\n").code == "invalid-argument"


def test_a_watch_sees_an_export_go_with_its_publisher(client, start_agent):
    holder = start_agent()
    holder.share("lock", "host", 1)
    watch = client.watch("lock")
    client.close()
    assert names(watch.wait()) == ["lock"]
    holder.kill()
    assert watch.wait(60) == []


def test_what_came_and_went_between_two_calls_is_still_news(daemon):
    with daemon.connect() as watcher, daemon.connect() as other:
        assert watcher.call(WATCH, prefix="x") == {"exports": []}
        publish(other, "x")
        other.call("io.gdrd.broker.Withdraw", name="x")
        assert watcher.call(WATCH, prefix="x") == {"exports": []}
        assert watcher.call(WATCH, prefix="y") == {"exports": []}
        assert watcher.call(WATCH, prefix="y", key=KEY) == {"exports": []}


def test_a_watch_hears_nothing_of_other_spaces(daemon):
    with daemon.connect() as watcher, daemon.connect() as other:
        watcher.call(WATCH, key=KEY)
        watcher.send(encode(WATCH, key=KEY))
        publish(other, "x")
        publish(other, "x", key="cd" * 16)
        assert not is_readable(watcher.socket, 0.05)
        publish(other, "y", key=KEY)
        assert [export["name"] for export in watcher.receive()["parameters"]["exports"]] == ["y"]


def test_a_watch_is_charged_until_its_connection_ends(start_daemon, configure):
    daemon = start_daemon(*configure("WaitersPerWorkload = 1\n"))
    with daemon.connect() as second:
        with daemon.connect() as first:
            first.call(WATCH)
            first.call(WATCH, prefix="other")
            second.fails("LimitReached", WATCH)
        eventually(lambda: "error" not in second.exchange(WATCH), "the first watch has ended")


def test_a_watch_keeps_its_descriptor_through_crashes(start_keeper, monkeypatch):
    keeper = start_keeper()
    with open_client(keeper, monkeypatch) as client, client.watch() as watch:
        poller = select.epoll()
        poller.register(watch, select.EPOLLIN)
        for name in "ab":
            keeper.crash()
            share(client, name)
            while name not in names(watch.wait(0) or []):
                assert poller.poll(60)
        poller.close()


def test_waits_with_a_timeout_outlast_a_long_absence(start_daemon, monkeypatch):
    daemon = start_daemon()
    with open_client(daemon, monkeypatch) as client, client.watch() as watch:
        assert watch.wait() == []
        found = []
        waiter = threading.Thread(target=lambda: found.append(client.wait("w", timeout=100)))
        waiter.start()
        daemon.stop()
        assert failure(watch.wait).code == "daemon-lost"
        time.sleep(0.3)
        start_daemon()
        generation = share(client, "w")
        waiter.join()
        assert [export.generation for export in found] == [generation]
        while names(watch.wait(60)) != ["w"]:
            pass


def test_a_stopped_daemon_blocks_no_watch_and_a_signal_cancels_one(client, daemon):
    def interrupt(*_):
        raise KeyboardInterrupt

    watch = client.watch()
    assert watch.wait() == []
    daemon.process.send_signal(signal.SIGSTOP)
    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        assert watch.wait(0.01) is None
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1)).start()
            watch.wait()
    finally:
        signal.signal(signal.SIGUSR1, previous)
        daemon.process.send_signal(signal.SIGCONT)
    share(client, "w")
    assert names(watch.wait(60)) == ["w"]


def test_asyncio_can_wait_time_out_and_cancel(client):
    async def follow(watch):
        assert await watch.wait_async() == []
        assert await watch.wait_async(0.01) is None
        task = asyncio.ensure_future(watch.wait_async())
        await asyncio.sleep(0)
        assert failure(watch.wait, 0).code == "invalid-argument"
        task.cancel()
        share(client, "a")
        await asyncio.wait([task])
        assert names(await watch.wait_async(60)) == ["a"]
        asyncio.get_running_loop().call_later(0.01, share, client, "b")
        assert names(await watch.wait_async()) == ["a", "b"]

    asyncio.run(follow(client.watch()))


def test_a_child_cannot_take_its_parents_news(client):
    watch = client.watch()
    if (child := os.fork()) == 0:
        try:
            is_refused = failure(watch.wait, 0).code == "invalid-argument"
            watch.close()
            os._exit(0 if is_refused else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert watch.wait(0) == []
    share(client, "w")
    assert names(watch.wait(60)) == ["w"]
