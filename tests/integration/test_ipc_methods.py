"""OfferIpc, RetractIpc and FetchIpc, with what libgdrshare.so would never send."""

import os
import struct

import pytest

from support import MIB, eventually
from support.varlink import memfd

OFFER, RETRACT, FETCH, LIST = (
    f"io.gdrd.broker.{name}" for name in ("OfferIpc", "RetractIpc", "FetchIpc", "List")
)
KEY = "ab" * 16


def one_file(kind="table", name="file"):
    return {"name": "exporter", "files": [{"kind": kind, "name": name, "fd": 0}]}


def fetch(connection, *names, **parameters):
    first = len(connection.received_fds)
    files = connection.call(FETCH, names=names, **parameters)["files"]
    return [os.pread(connection.received_fds[first + f["fd"]], 9, 0) if f else None for f in files]


def events(pending, size=81920):
    """The driver's file, with one event complete and others pending."""
    content = bytearray(size)
    struct.pack_into("I", content, 0, 3)
    struct.pack_into(f"{1 + pending}I", content, 65536, *[3] * (1 + pending))
    return memfd(content)


def test_a_file_is_found_only_in_its_space_and_only_if_one_process_offers_it(daemon):
    with daemon.connect() as first, daemon.connect() as second:
        first.call(OFFER, [memfd(b"old")], key=KEY, **one_file())
        first.call(OFFER, [memfd(b"new")], key=KEY, **one_file())
        assert fetch(second, "other", "file", key=KEY) == [None, b"new"]
        assert fetch(second, "file") == [None]
        assert "ipc_exporters" not in second.call(LIST)
        second.call(RETRACT, name="file")
        assert fetch(second, "file", key=KEY) == [b"new"]

        second.call(OFFER, [memfd(b"rival")], key=KEY, **one_file())
        assert fetch(second, "file", key=KEY) == [None]
        second.call(RETRACT, name="file")
        assert fetch(second, "file", key=KEY) == [b"new"]
        first.fails("InvalidParameter", OFFER, name="exporter", files=[])
        first.fails("InvalidParameter", FETCH, names=["file"] * 33)


def test_only_harmless_descriptors_are_taken(daemon, folder):
    descriptors = daemon.idle_descriptors()
    reader, writer = os.pipe()
    os.close(writer)
    unsealed = os.memfd_create("unsealed")
    refused = [
        ("table", reader),
        ("table", os.open("/dev/null", os.O_RDWR)),
        ("table", os.open("/dev/shm", os.O_RDONLY)),
        ("events", os.open(f"/proc/self/fd/{unsealed}", os.O_RDONLY)),
        ("events", memfd(size=MIB + 1)),
        ("segment", unsealed),
    ]
    with daemon.connect() as connection:
        for kind, fd in refused:
            connection.fails("BadDescriptor", OFFER, [fd], **one_file(kind))
        connection.fails("InvalidParameter", OFFER, **one_file())
        connection.fails("InvalidParameter", OFFER, [memfd(b"x")], **one_file(name="\n"))
        connection.call(OFFER, [memfd(b"x")], **one_file("segment"))
    eventually(lambda: daemon.descriptors() == descriptors, "gdrd has closed them all")


@pytest.mark.parametrize("crash_count", [1, 20])
def test_only_a_process_that_is_gone_with_events_pending_is_remembered(daemon, crash_count):
    def leave(name, fd):
        with daemon.connect() as connection:
            connection.call(OFFER, [fd], **one_file("events") | {"name": name})

    def listed():
        return daemon.json("ls", "--all").get("ipc_exporters", [])

    descriptors = daemon.idle_descriptors()
    leave("complete", events(0))
    leave("unknown layout", events(1, size=90000))
    leave("reconnected", events(1))
    with daemon.connect() as again:
        again.call(OFFER, name="reconnected", files=[])
        for number in range(crash_count):
            leave(f"crashed {number}", events(2))
        last = f"crashed {crash_count - 1}"
        eventually(lambda: last in [exporter["name"] for exporter in listed()], "it is listed")
        ended = [exporter for exporter in listed() if "ended_at" in exporter]
        assert [(e["name"][:7], e["pending_events"]) for e in ended] == [("crashed", 2)] * min(
            crash_count, 16
        )
    eventually(lambda: daemon.descriptors() == descriptors, "gdrd has closed the files")
    assert daemon.json("ls", "--gpu", "host") == {"exports": []}
