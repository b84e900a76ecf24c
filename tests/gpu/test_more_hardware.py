"""What takes a second GPU, IMEX or an RDMA NIC. Each test skips by name without it."""

import glob

import pytest

from support import MIB, need_root
from support.drivers import COPY, FD, PEER, THROUGH_HOST


@pytest.fixture
def two_gpus(driver):
    if len(driver.gpus()) < 2:
        pytest.skip("two GPUs: this host has one")
    return list(driver.gpus())[:2]


@pytest.fixture
def isolated_trials(daemon, driver, two_gpus):
    if not driver.is_real:
        pytest.skip("two GPUs with device nodes: test_routes.py has this on the stand-in")
    need_root()
    answer = daemon.json("verify", "--share", env=driver.environment(), status=0)
    return {trial["route"]: trial for trial in answer["trials"] if trial["placement"] == "isolated"}


@pytest.mark.parametrize("is_hidden", [False, True], ids=["visible", "hidden"])
def test_two_gpus_a_peer_maps(daemon, start_agent, two_gpus, is_hidden):
    first, second = two_gpus
    publisher = start_agent(CUDA_VISIBLE_DEVICES=first)
    importer = start_agent(CUDA_VISIBLE_DEVICES=second if is_hidden else f"{second},{first}")
    publisher.share("x", 0, 64 * MIB)
    buffer = importer("import", 0, "x", 0, allow_copy=1)
    if buffer["route"] == COPY and buffer["path"] == THROUGH_HOST:
        pytest.skip("two GPUs with peer access: these have none")
    assert buffer["route"] == FD and importer.holds(0, 1), buffer["note"]
    importer("fill", 0, 2)
    assert publisher.holds(0, 2)


def test_two_gpus_a_copy_goes_both_ways(daemon, start_agent, two_gpus):
    owner, other = (start_agent(CUDA_VISIBLE_DEVICES=gpu) for gpu in two_gpus)
    owner.share("x", 0, 300 * MIB)
    assert other("import", 0, "x", 0, route=COPY)["path"] in (PEER, THROUGH_HOST) and other.holds(
        0, 1
    )
    other("fill", 0, 2)
    other("copy_to", 0, "x", 0, 0, 300 * MIB)
    assert owner.holds(0, 2)


def test_two_gpus_isolated_get_only_a_copy_or_a_fabric_handle(isolated_trials):
    assert (isolated_trials["fd"]["result"], isolated_trials["copy"]["result"]) == (
        "blocked",
        "passed",
    )


def test_imex_maps_an_isolated_gpu(driver, request):
    if not driver.has_imex_channel():
        pytest.skip("IMEX: this host has no channel")
    trial = request.getfixturevalue("isolated_trials")["fabric"]
    if "does not run" in (trial["message"] or ""):
        pytest.skip("IMEX: nvidia-imex does not run")
    assert trial["result"] == "passed", trial["message"]


def test_nic_moves_gpu_memory_as_the_doctor_says(daemon, driver):
    if not driver.is_real or not glob.glob("/dev/infiniband/uverbs*"):
        pytest.skip("an RDMA NIC: this host has none beside a real GPU")
    trials = daemon.json("verify", env=driver.environment(), status=0)["trials"]
    worked = {
        (t["gpu"], t["nic"], t["method"]) for t in trials if t["result"] in ("passed", "registered")
    }
    pairs = [
        pair for pair in daemon.json("check", env=driver.environment())["pairs"] if pair["assigned"]
    ]
    assert worked >= {
        (pair["gpu"], pair["nic"], method) for pair in pairs for method in pair["methods"]
    }
