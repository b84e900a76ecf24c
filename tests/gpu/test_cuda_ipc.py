"""libgdrshare.so between containers, by the driver's own calls. It is all run on the stand-in too,
which shows that the stand-in fails where the driver does."""

import errno

import pytest

from support import eventually
from support.cuda_ipc import INVALID_CONTEXT, INVALID_HANDLE, KEY, MAP_FAILED, NOT_READY


def test_without_it_equal_pids_break_handles_and_another_shm_or_uid_breaks_events(ipc):
    exporter, twin = ipc.agent(preload=False, uid=1001), ipc.agent(preload=False, uid=1001)
    memory, event = exporter.share(7), exporter("export-event")
    assert twin.result("open", memory) == INVALID_CONTEXT
    assert twin.result("open-event", event) == INVALID_CONTEXT

    other_shm = ipc.agent_beside(twin, preload=False)
    other_uid = ipc.agent_beside(exporter, preload=False, uid=1002)
    for importer in (other_shm, other_uid):
        importer("open", memory)
        assert importer("read") == "7"
        assert importer.result("open-event", event) == MAP_FAILED


def test_memory_and_events_pass_in_order(ipc):
    exporter, importer = ipc.agent("linked"), ipc.agent()
    memory, event = exporter.share(1), exporter("export-event")
    importer("open", memory)
    importer("open-event", event)
    exporter("hold", 1)
    exporter("write", 2)
    exporter("record")
    assert (importer.result("query"), importer("read")) == (NOT_READY, "1")
    importer("wait")
    importer.agent.send("read", 0)
    assert not importer.agent.has_answered(0.1)
    exporter("hold", 0)
    assert importer.agent.receive() == {"result": 0, "text": "2"}

    # The driver refuses a process its own handles, and must go on doing so.
    assert exporter.result("open", memory, slot=1) == INVALID_CONTEXT
    assert exporter.result("open-event", event, slot=1) == INVALID_CONTEXT

    # A process without the library can use both in the exporter's container.
    plain = ipc.agent_beside(exporter, preload=False)
    plain("open", memory)
    plain("open-event", event)
    assert (plain.result("query"), plain("read")) == (0, "2")


@pytest.mark.parametrize("free", ["free", "free-unseen"])
def test_a_stale_memory_handle_is_refused_where_the_driver_gives_other_memory(ipc, free):
    exporter, importer, plain = ipc.agent(), ipc.agent(), ipc.agent(preload=False)
    stale = exporter.share(1)
    exporter(free)
    fresh = exporter.share(2)
    plain("open", stale)
    assert plain("read") == "2"
    assert importer.result("open", stale) == INVALID_HANDLE
    importer("open", fresh)
    assert importer("read") == "2"


def test_a_memory_handle_of_another_space_is_refused(ipc):
    exporter = ipc.agent()
    stranger = ipc.agent(GDRD_KEY="the key of another space", GDRD_DEADLINE=0.5)
    assert stranger.result("open", exporter.share(1)) == INVALID_HANDLE
    (note,) = ipc.notes()
    assert "cannot be checked" in note


def test_a_handle_stays_valid_if_the_driver_refuses_to_free_its_memory(ipc):
    exporter, importer = ipc.agent(), ipc.agent()
    memory = exporter.share(4)
    exporter("fail-to-free")
    importer("open", memory)
    assert importer("read") == "4"


def test_segments_pass_and_a_stale_one_is_refused(ipc):
    exporter, importer = ipc.agent(), ipc.agent()
    stale = exporter("export-segments", "45,10")
    importer("open-segments", stale)
    assert importer("read").split() == [str(byte) for byte in range(10, 55)]
    importer("free-segments")
    exporter("free-segments")
    fresh = exporter("export-segments", "45,100")
    neighbour = ipc.agent_beside(exporter)
    assert neighbour.result("open-segments", stale) == -errno.ESTALE
    for process in (importer, neighbour):
        process("open-segments", fresh)
        assert process("read").split() == [str(byte) for byte in range(100, 145)]


def test_an_exporter_that_dies_with_an_event_pending_is_shown_and_releases_nothing(ipc):
    exporter, finished, importer = ipc.agent(), ipc.agent(), ipc.agent()
    finished("export-event")
    finished("record")
    importer("open-event", exporter("export-event"))
    eventually(lambda: finished.result("query") == 0, "the other's event is complete")
    exporter("hold", 1)
    exporter("record")
    exporter.kill()
    finished.kill()

    (ended,) = eventually(lambda: [e for e in ipc.exporters() if "ended_at" in e], "it is shown")
    assert ipc.exporters() == [ended]
    assert (ended["pending_events"], ended["shm_files"]) == (1, 0)
    for words in (["ls"], ["ls", "--all"], ["status"]):
        said = ipc.daemon.gdrctl(*words, env={"GDRD_KEY": KEY}, status=(0, 1)).text
        assert "with 1 CUDA event pending" in " ".join(said.split()), words
    assert importer.result("query") == NOT_READY
