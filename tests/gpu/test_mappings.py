"""Read-only mappings, remapping and sleeping, in host and GPU memory."""

import os
import re
from pathlib import Path

import pytest

from support import HOST, MIB, eventually
from support.cuda import GRANULE, POSIX_FD
from support.drivers import COPY
from support.varlink import memfd

SIZE = 3 * MIB + 5
PAGE = os.sysconf("SC_PAGESIZE")
on_both = pytest.mark.parametrize("device", [HOST, 0], ids=["host", "gpu"])


@on_both
def test_a_read_only_export_refuses_every_write(daemon, start_agent, device):
    agent = start_agent()
    agent.share("open", device, SIZE, seed=1, slot=0)
    agent.share("closed", device, SIZE, seed=2, slot=1, read_only=1, layout="rows")
    assert re.search(r"(?s)closed .* read-only .*\nopen .* writable ", daemon.gdrctl("ls").text)
    assert re.search(r"access +read-only\n +layout +rows\n", daemon.gdrctl("ls", "--all").text)
    assert not agent("import", 2, "open", device)["read_only"]
    assert agent("import", 3, "open", device, read_only=1)["read_only"]
    assert agent("import", 4, "closed", device)["read_only"]
    for slot in (3, 4):
        agent.fails("read-only", "write", slot, 0, "stray")
        agent.fails("read-only", "copy_from", slot, "open", 0, 0, 5)
    assert "'closed'" in agent.fails("read-only", "copy_to", 0, "closed", 0, 0, 5)["message"]
    if device != HOST:
        assert agent("import", 5, "closed", device, route=COPY)["read_only"]
        agent.fails("read-only", "write", 5, 0, "stray")
        assert agent.holds(5, 2)
    assert agent.holds(3, 1) and agent.holds(4, 2)
    agent("fill", 1, 7)
    assert agent.holds(4, 7), "the publisher can still write"


@on_both
def test_a_buffer_follows_its_name_and_sleeps(daemon, start_agent, device):
    publisher, reader = start_agent(), start_agent()
    first = publisher.share("weights", device, SIZE, seed=1)["generation"]
    reader("import", 0, "weights", device, read_only=1)
    assert reader("remap", 0, "weights")["generation"] == first
    reader.fails("wait-timed-out", "remap", 0, "weights", newer_than=first, timeout=1)
    reader.send("remap", 0, "weights", newer_than=first, timeout=60000)
    second = publisher.share("weights", device, SIZE, seed=2, slot=1)["generation"]
    assert reader.receive()["generation"] == second
    publisher("fill", 0, 9)
    assert reader.holds(0, 2)
    reader.fails("read-only", "write", 0, 0, "stray")

    assert reader("sleep", 0)["asleep"] and reader("sleep", 0)["generation"] == second
    assert "asleep" in reader.fails("invalid-argument", "read", 0, 0, 1)["message"]
    assert "asleep" in reader.fails("invalid-argument", "copy_to", 0, "weights", 0, 0, 1)["message"]
    reader.fails("no-such-export", "remap", 0, "absent")
    assert not reader("remap", 0, "weights")["asleep"] and reader.holds(0, 2)
    reader("sleep", 0)
    reader("release", 0)


@on_both
def test_another_layout_is_refused(daemon, folder, start_agent, device):
    index, other_index = folder / "index", folder / "other"
    index.write_text("a, then b")
    other_index.write_text("b, then a")
    agent = start_agent()
    agent.share("indexed", device, SIZE, seed=1, metadata=index)
    agent("publish", 0, "labelled", metadata=index, layout="ab")
    agent("import", 1, "indexed", device)
    agent("import", 2, "labelled", device)
    agent.share("smaller", device, SIZE - 1, slot=3, metadata=index)
    agent.share("elsewhere", 0 if device == HOST else HOST, SIZE, slot=4, metadata=index)
    agent.share("bare", device, SIZE, seed=2, slot=5)
    agent("publish", 5, "reordered", metadata=other_index)
    agent("publish", 5, "relabelled", metadata=index, layout="ba")
    agent("publish", 5, "closed", metadata=index, read_only=1)
    for name in ("smaller", "elsewhere", "bare", "reordered", "relabelled"):
        for slot in (1, 2):
            assert name in agent.fails("wrong-layout", "remap", slot, name)["message"]
    agent.fails("read-only", "remap", 1, "closed")
    assert agent.holds(1, 1) and agent.holds(2, 1)

    agent("publish", 5, "indexed", metadata=index)
    agent("publish", 5, "labelled", metadata=other_index, layout="ab")
    agent("remap", 1, "indexed")
    assert bytes.fromhex(agent("remap", 2, "labelled")["metadata"]) == b"b, then a"
    assert agent.holds(1, 2) and agent.holds(2, 2)


def test_only_a_mapping_can_move(daemon, start_agent):
    agent = start_agent()
    agent.share("weights", 0, SIZE)
    agent("import", 1, "weights", 0, route=COPY)
    for command in (["remap", 0, "weights"], ["sleep", 0]):
        assert "imported" in agent.fails("invalid-argument", *command)["message"]
    for command in (["remap", 1, "weights"], ["sleep", 1]):
        assert "copy_from" in agent.fails("invalid-argument", *command)["remedy"]


def publish_in_chunks(agent, name, count, seed):
    agent("vmm", count, GRANULE, POSIX_FD)
    agent("wrap", 1, 0, count * GRANULE)
    agent("fill", 1, seed)
    agent("publish", 1, name)


def test_generations_may_be_chunked_differently(daemon, start_agent):
    publisher, reader = start_agent(), start_agent()
    publisher.share("whole", 0, 40 * GRANULE, seed=1)
    publish_in_chunks(publisher, "chunked", 40, seed=2)
    reader("import", 0, "whole", 0)
    for name, seed in [("chunked", 2), ("whole", 1), ("chunked", 2)]:
        reader("remap", 0, name)
        assert reader.holds(0, seed)


@pytest.mark.parametrize("fault", ["cuMemMap nth 3 2", "cuMemSetAccess nth 1 2"])
def test_a_gpu_remap_that_fails_halfway_leaves_the_old_memory(daemon, driver, start_agent, fault):
    if driver.is_real:
        pytest.skip("only the stand-in driver fails on request")
    publisher, reader = start_agent(), start_agent()
    publisher.share("old", 0, 5 * GRANULE, seed=1)
    publish_in_chunks(publisher, "new", 5, seed=2)
    generation = reader("import", 0, "old", 0)["generation"]
    driver.faults.write_text(fault)
    reader.fails("gpu-out-of-memory", "remap", 0, "new")
    assert reader.holds(0, 1) and reader("remap", 0, "old")["generation"] == generation

    driver.faults.write_text(fault.split()[0] + " 2")
    assert "asleep" in reader.fails("gpu-out-of-memory", "remap", 0, "new")["message"]
    reader.fails("invalid-argument", "read", 0, 0, 1)
    driver.faults.unlink()
    reader("remap", 0, "new")
    assert reader.holds(0, 2)


def test_a_host_remap_that_fails_anywhere_leaves_the_old_memory(daemon, start_agent):
    reader = start_agent()

    def first_bytes():
        return b"".join(bytes.fromhex(reader("read", 0, i * PAGE, 1)["hex"]) for i in range(3))

    with daemon.connect() as connection:
        for name in ("old", "new"):
            chunks = [memfd(letter.encode(), PAGE) for letter in name]
            connection.publish_chunks(name, chunks, [PAGE] * 3)
    reader("import", 0, "old", HOST)
    for failing_call in range(1, 7):
        reader.fails("no-memory", "remap", 0, "new", failing_call)
        assert first_bytes() == b"old"
    reader("sleep", 0)
    reader.fails("no-memory", "remap", 0, "new", 2)
    assert "memfd:test" not in Path(f"/proc/{reader.pid()}/maps").read_text()
    reader("remap", 0, "new")
    assert first_bytes() == b"new"


def test_remapping_and_sleeping_let_host_memory_go(daemon, start_agent):
    publisher, reader = start_agent(), start_agent()

    def mapped_files():
        maps = Path(f"/proc/{reader.pid()}/maps").read_text()
        return re.findall(r"(\d+) +/memfd:gdrd-buffer", maps)

    publisher.share("weights", HOST, SIZE)
    reader("import", 0, "weights", HOST)
    (old,) = mapped_files()
    publisher.share("weights", HOST, SIZE, slot=1)
    reader("remap", 0, "weights")
    (new,) = mapped_files()
    assert new != old
    reader("sleep", 0)
    assert not mapped_files()


def test_remapping_and_sleeping_let_gpu_memory_go(daemon, driver, start_agent):
    agent, size = start_agent(), driver.large_size
    agent("context", 1)
    before = driver.used_memory()

    def publish():
        agent("alloc", 0, 0, size)
        agent("publish", 0, "weights")
        agent("release", 0)

    def holds_copies(count):
        return round((driver.used_memory() - before) / size) == count

    publish()
    agent("import", 1, "weights", 0)
    publish()
    eventually(lambda: holds_copies(2), "both generations exist")
    agent("remap", 1, "weights")
    agent("withdraw", "weights")
    eventually(lambda: holds_copies(1), "the old generation is freed")
    agent("sleep", 1)
    eventually(lambda: holds_copies(0), "the new one is freed too")
