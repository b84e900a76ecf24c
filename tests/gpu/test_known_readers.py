"""Readers of GPU memory, whose processes take the driver a while to tear down."""

import os
import signal

from support import MIB
from support.varlink import encode

AWAIT = "io.gdrd.broker.AwaitNoReaders"


def test_readers_are_known_through_a_crash_until_they_leave(start_keeper, start_agent):
    keeper = start_keeper()
    publisher, releasing, dying, copying = (start_agent() for _ in range(4))
    generation = publisher.share("weights", 0, 64 * MIB, seed=7)["generation"]
    for reader in (releasing, dying):
        reader("import", 0, "weights", 0)
        assert reader.holds(0, 7)
    copying("alloc", 0, 0, 64 * MIB)
    copying("copy_from", 0, "weights", 0, 0, 64 * MIB)
    assert keeper.json("ls")["exports"][0]["readers"] == 2
    publisher("withdraw", "weights")
    keeper.crash()
    with keeper.connect() as connection:
        wanted = {"name": "weights", "generation": generation}
        releasing("release", 0)
        message = connection.fails("WaitTimedOut", AWAIT, **wanted)["message"]
        assert f"has 1 reader: pid {dying.pid()} " in message
        connection.send(encode(AWAIT, wait=True, **wanted))
        dying.kill()
        assert connection.receive() == {"parameters": {}}


def test_a_child_does_not_keep_its_dead_parent_a_reader(daemon, start_agent):
    publisher, reader = start_agent(), start_agent()
    generation = publisher.share("weights", 0, MIB)["generation"]
    reader("import", 0, "weights", 0)
    reader("fork_idler")
    os.kill(reader.process.pid, signal.SIGKILL)
    reader.process.wait()
    with daemon.connect() as connection:
        connection.call(AWAIT, name="weights", generation=generation, wait=True, timeout_ms=20000)
