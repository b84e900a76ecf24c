"""GPU memory across a crash of gdrd. The test plays systemd's side of the store."""

from support import MIB, eventually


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
