"""GPU memory across a crash of gdrd. The store is a keeper's, or the test plays systemd's side."""

import os
import signal

from support import MIB, eventually
from support.keeper import is_running
from support.programs import children_of


def test_the_bytes_are_intact_when_only_the_store_held_them(start_managed, start_agent):
    daemon = start_managed()
    publisher = start_agent()
    publisher.share("weights", 0, 64 * MIB, seed=7, persistent=1)
    before = daemon.json("ls")["exports"]
    publisher.kill()
    for _ in range(3):
        daemon.crash()
    assert daemon.json("ls")["exports"] == before

    importer = start_agent()
    importer("import", 0, "weights", 0)
    assert importer.holds(0, 7)
    importer("withdraw", "weights")
    assert daemon.stored_exports() == []


def test_a_running_job_goes_on_through_a_crash(start_managed, start_agent):
    daemon = start_managed()
    publisher, importer = start_agent(), start_agent()
    publisher.share("step", 0, 8 * MIB, seed=1)
    importer("alloc", 0, 0, 8 * MIB)
    importer("copy_from", 0, "step", 0, 0, 8 * MIB)
    daemon.crash()
    publisher("fill", 0, 2)
    importer("copy_from", 0, "step", 0, 0, 8 * MIB)
    assert importer.holds(0, 2)
    publisher.kill()
    eventually(lambda: not daemon.stored_exports(), "the export has ended with its publisher")


def test_memory_that_only_the_keeper_holds_is_intact(start_keeper, start_agent):
    keeper = start_keeper()
    publisher = start_agent()
    publisher.share("weights", 0, 64 * MIB, seed=7, persistent=1)
    before = keeper.exports()
    publisher.kill()

    def assert_intact(keeper):
        # If the driver had freed the memory, this would be likely to get it and overwrite it.
        importer = start_agent()
        importer("alloc", 1, 0, 64 * MIB)
        importer("fill", 1, 8)
        importer("import", 0, "weights", 0)
        assert importer.holds(0, 7)
        importer.kill()
        assert keeper.exports() == before

    # The keeper is stopped meanwhile, so that no server and no helper has the memory.
    server = keeper.server()
    others = [server, *children_of(server)]
    keeper.process.send_signal(signal.SIGSTOP)
    os.kill(server, signal.SIGKILL)
    eventually(lambda: not any(map(is_running, others)), "only the keeper is left")
    keeper.process.send_signal(signal.SIGCONT)
    assert_intact(keeper)

    successor = start_keeper("--replace")
    assert keeper.process.wait(60) == 0
    assert_intact(successor)
    successor.crash()
    assert_intact(successor)
    successor.gdrctl("rm", "weights")
    eventually(lambda: successor.stored_export_count() == 0, "the keeper has let the memory go")
