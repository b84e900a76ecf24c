"""The main job: memory passes between real containers that share only a socket folder and a key."""

import pytest

from support import HOST, MIB, eventually

KEY = "a key that two containers hold"
# The driver's own use of memory moves a little.
SLACK = 32 * MIB


@pytest.mark.parametrize("device", [0, HOST], ids=["gpu", "host"])
def test_two_containers_share_a_buffer_and_a_third_cannot_find_it(containers, driver, device):
    size = driver.large_size
    first, second = (containers.start(uid, GDRD_KEY=KEY) for uid in (1001, 1002))
    stranger = containers.start(1001)
    identities = [container("whoami") for container in (first, second)]
    assert all(identities[0][k] != identities[1][k] for k in ("uid", "pid", "ipc", "net", "mnt"))

    second.send("import", 0, "weights", device, timeout=100000)
    published = first.share("weights", device, size, seed=1)
    imported = second.receive()
    assert (imported["errno"], imported["size"], imported["gpu"]) == (0, size, published["gpu"])
    assert second.holds(0, 1)

    second("fill", 0, 2)
    assert first.holds(0, 2) and not first.holds(0, 1)
    first("fill", 0, 3)
    assert second.holds(0, 3)

    assert stranger("list")["exports"] == {}
    stranger.fails("no-such-export", "import", 0, "weights", device)
    stranger.fails("no-such-export", "withdraw", "weights")


def test_an_import_takes_no_second_copy(containers, driver):
    size = driver.large_size
    first, second = (containers.start(uid, GDRD_KEY=KEY) for uid in (1001, 1002))
    first.share("weights", 0, size)
    second("gpus")
    before = driver.used_memory()
    second("import", 0, "weights", 0)
    assert before >= size
    assert driver.used_memory() < before + SLACK


def test_a_persistent_export_outlives_kill_and_withdrawing_frees_it(containers, driver):
    size, daemon = driver.large_size, containers.daemon
    daemon.idle_descriptors()
    baseline = driver.used_memory()
    publisher = containers.start(1001, GDRD_KEY=KEY)
    publisher.share("kept", 0, size, seed=7, persistent=1)
    publisher.share("bound", 0, MIB, slot=1)
    publisher.kill()
    eventually(lambda: daemon.names() == ["kept"], "the process-bound export has gone")
    eventually(
        lambda: driver.used_memory() < baseline + size + SLACK, "the publisher's context has gone"
    )
    assert driver.used_memory() >= baseline + size

    importer = containers.start(1002, GDRD_KEY=KEY)
    importer("import", 0, "kept", 0)
    assert importer.holds(0, 7)
    importer.stop()
    assert driver.used_memory() >= baseline + size

    daemon.gdrctl("rm", "kept", env={"GDRD_KEY": KEY})
    eventually(lambda: driver.used_memory() <= baseline, "all the memory is back")
