"""Brokered copies on one GPU."""

import subprocess

import pytest

from support import BUILD, HOST, MIB, clean_environment, eventually
from support.drivers import COPY, LOCALLY, WITHIN_DEVICE

KEY = "a key that two containers hold"
SLACK = 32 * MIB


def test_the_copy_route_in_both_directions_between_containers(containers, driver):
    size = driver.large_size
    first, second = (containers.start(uid, GDRD_KEY=KEY) for uid in (1001, 1002))
    first.share("weights", 0, size, seed=1)
    snapshot = second("import", 0, "weights", 0, route=COPY)
    assert (snapshot["route"], snapshot["path"], snapshot["size"]) == (COPY, WITHIN_DEVICE, size)
    first("fill", 0, 2)
    assert second.holds(0, 1)
    second("copy_from", 0, "weights", 0, 0, size)
    assert second.holds(0, 2)
    second("fill", 0, 3)
    second("copy_to", 0, "weights", 0, 0, size)
    assert first.holds(0, 3)


@pytest.mark.parametrize(
    ("export", "own", "path"), [(0, 0, WITHIN_DEVICE), (HOST, 0, LOCALLY), (HOST, HOST, LOCALLY)]
)
def test_ranges(daemon, start_agent, export, own, path):
    owner, other = start_agent(), start_agent()
    owner("alloc", 0, export, 1000)
    owner("write", 0, 500, "0123456789")
    generation = owner("publish", 0, "x")["generation"]
    other("alloc", 0, own, 100)
    other("write", 0, 90, "..........")
    copied = other("copy_from", 0, "x", 503, 93, 4)
    assert (copied["path"], copied["generation"]) == (path, generation)
    assert bytes.fromhex(other("read", 0, 90, 10)["hex"]) == b"...3456..."
    other("copy_to", 0, "x", 501, 91, 3)
    other("copy_from", 0, "x", 1000, 100, 0)
    for offset, own_offset, size in [(997, 0, 4), (0, 97, 4), (-1, 0, 2), (0, -1, 2), (1, 1, -1)]:
        for call in ("copy_from", "copy_to"):
            assert (
                "pass the end"
                in other.fails("invalid-argument", call, 0, "x", offset, own_offset, size)[
                    "message"
                ]
            )
    other.fails("superseded", "copy_to", 0, "x", 0, 0, 1, generation=generation - 1)
    other.fails("no-such-export", "copy_from", 0, "absent", 0, 0, 1)
    assert bytes.fromhex(owner("read", 0, 500, 10)["hex"]) == b"0..3456789"


def test_buffers_that_the_copier_cannot_take(daemon, start_agent):
    agent = start_agent()
    agent.share("x", 0, MIB)
    agent("import", 1, "x", 0)
    agent.fails("not-shareable", "copy_from", 1, "x", 0, 0, 1)
    agent("alloc", 2, HOST, MIB)
    agent.fails("wrong-memory-kind", "copy_from", 2, "x", 0, 0, 1)


def test_the_copier_pins_no_freed_memory_and_ends_when_idle(daemon, driver, start_agent):
    size = 128 * MIB
    descriptors, baseline = daemon.idle_descriptors(), driver.used_memory()
    agent = start_agent()
    for slot, (name, bytes_) in enumerate([("gone", size), ("kept", MIB)]):
        agent("alloc", slot, 0, bytes_)
        agent("publish", slot, name)
    agent("alloc", 2, 0, size)
    agent("alloc", 3, 0, MIB)
    agent("copy_from", 2, "gone", 0, 0, size)
    before = driver.used_memory()
    for command in (("release", 0), ("withdraw", "gone"), ("release", 2)):
        agent(*command)

    def is_freed_while_the_copier_works():
        agent("copy_from", 3, "kept", 0, 0, 1)
        return driver.used_memory() <= before - 2 * size + SLACK

    eventually(is_freed_while_the_copier_works, "both buffers are freed")
    agent.stop()
    eventually(lambda: driver.used_memory() <= baseline, "the copier has ended")
    eventually(lambda: daemon.descriptors() == descriptors, "nothing is left")


def test_a_gpu_that_is_nearly_full(daemon, driver, start_agent):
    if not driver.is_real:
        pytest.skip("the stand-in does not count memory; test_copier.py has its full GPU")
    owner, other, filler = start_agent(), start_agent(), start_agent()
    owner.share("x", 0, 512 * MIB)
    other("alloc", 0, 0, 512 * MIB)
    other("fill", 0, 9)
    filler("gpus")
    filler("alloc", 0, 0, driver.free_memory() - 200 * MIB)
    assert (
        "too full" in other.fails("copy-refused", "copy_from", 0, "x", 0, 0, 512 * MIB)["message"]
    )
    other.fails("gpu-out-of-memory", "import", 1, "x", 0, route=COPY)
    assert other.holds(0, 9) and owner.holds(0, 1)

    filler("release", 0)
    filler("alloc", 0, 0, driver.free_memory() - 700 * MIB)
    other("copy_from", 0, "x", 0, 0, 512 * MIB)
    assert other.holds(0, 1)


def test_a_host_export_is_copied_with_an_imported_mapping_and_by_generation(daemon, start_agent):
    agent = start_agent()
    generation = agent.share("host", HOST, MIB, seed=4)["generation"]
    agent.share("gpu", 0, MIB, slot=1)
    agent("import", 2, "gpu", 0)
    agent("copy_from", 2, "host", 0, 0, MIB)
    assert agent.holds(1, 4)
    agent.fails("not-shareable", "copy_from", 2, "gpu", 0, 0, 1)
    agent("withdraw", "host")
    for slot in (0, 1):
        agent.fails("superseded", "copy_from", slot, "host", 0, 0, 1, generation=generation)


def test_the_way_through_host_memory(driver):
    env = clean_environment(**driver.environment(), ASAN_OPTIONS="detect_leaks=0")
    assert subprocess.check_output([BUILD / "tests/staged-copy"], env=env) == b"arrived\n"


def test_verify_share_on_one_gpu(daemon, driver):
    answer = daemon.json(
        "verify", "--share", env=driver.environment() | {"CUDA_VISIBLE_DEVICES": 0}, status=0
    )
    results = {trial["route"]: trial["result"] for trial in answer["trials"]}
    assert results == {
        "fd": "passed",
        "fabric": "passed" if driver.has_imex_channel() else "blocked",
        "copy": "passed",
    }
    assert daemon.names() == []
