"""Unmodified torch.distributed over gdrd's plugin, with each rank in a container of its own."""

import importlib.util
import os
import signal

import pytest

from support import GIB, MIB, eventually, need_programs, need_root
from support.containers import CgroupBox
from support.keeper import is_running
from support.nccl import PLUGIN, relay_of
from support.torch_job import SHARE, Job, start_mps

SIZES = (4, 4096, 65540, MIB + 4, 32 * MIB, GIB)
# NCCL sends these by the protocol LL. The relay uploads the last in one row, and the others in two.
LL_SIZES = (4, 4104, 20000, 32768)
PHRASES = {"host": "through host memory", "device": "within the GPU", "peer": "by peer copies"}


@pytest.fixture
def box(cleanup, driver):
    if not driver.is_real or not importlib.util.find_spec("torch"):
        pytest.skip("it needs a real GPU and torch")
    need_root()
    need_programs("runc", "unshare", "findmnt")
    box = CgroupBox()
    cleanup.callback(box.remove)
    return box


@pytest.fixture
def one_gpu(driver, box):
    return {"CUDA_VISIBLE_DEVICES": next(iter(driver.gpus()))}


def check_route(daemon, job, *paths):
    """Checks that gdrd and NCCL's log agree on the route, and returns the reason for it."""
    route = relay_of(daemon)["routes"][0]
    assert route["path"] in paths, route
    for text in PHRASES[route["path"]], "via NET/gdrd/0/GDRDMA", " 8 coll channels":
        assert text in job.log()
    return route["reason"]


def check_everything(job):
    assert not any(job("check", *SIZES))
    assert not any(job("check_odd_bytes", 1, 3, 4097, MIB + 1))
    assert not any(job("count_wrong_words", 2000, *LL_SIZES))
    assert all(job("check_graph"))


def test_every_operation_by_both_routes(cleanup, folder, box, one_gpu, start_daemon, configure):
    need_programs("nvidia-cuda-mps-control")
    env = one_gpu | start_mps(cleanup, folder)
    daemon = start_daemon(*configure(""), env=env, prefix=box.prefix)
    pairs = [
        [Job(cleanup, box, daemon, env, [{}] * size, prefix=prefix) for prefix in (SHARE, ())]
        for size in (2, 4)
    ]
    jobs = [job for pair in pairs for job in pair]
    for job in jobs:
        job.init()
        job.send("train")
    losses = {job: job.receive() for job in jobs}
    for job, over_sockets in pairs:
        assert "via NET/Socket" in over_sockets.log()
        over_sockets.stop()
        # With more than two ranks, the order of a sum depends on NCCL's choice of channels.
        for own, expected in zip(losses[job], losses[over_sockets], strict=True):
            assert own == pytest.approx(expected, rel=0 if len(job.ranks) == 2 else 1e-5, abs=0)

    for job, _ in pairs:
        assert "runs beside a spinning kernel" in check_route(daemon, job, "device")
        check_everything(job)
        job("destroy")
    configure("RelayRoute = host")
    daemon.gdrctl("reload")
    for job, _ in pairs:
        job.init()
        check_everything(job)
        assert job("train") == losses[job]
        check_route(daemon, job, "host")
        job("destroy")


def await_baseline(driver, baseline):
    if "PYTEST_XDIST_WORKER" not in os.environ:
        eventually(lambda: driver.used_memory() <= baseline, "the memory is back", 20)


def warm_up(*jobs):
    """This loads the kernels, which would keep PyTorch's watchdog waiting for the driver."""
    for job in jobs:
        job.init()
        assert job("repeat", 0) == [1, 1]


def test_the_death_of_a_rank_ends_only_its_job(cleanup, driver, box, one_gpu, start_keeper):
    baseline = driver.used_memory()
    keeper = start_keeper(prefix=box.prefix)
    job, bystander = (Job(cleanup, box, keeper, one_gpu) for _ in range(2))
    warm_up(job, bystander)
    assert "waits for a spinning kernel" in check_route(keeper, job, "host")
    relay = relay_of(keeper)["pid"]

    job.send("repeat", 60)
    bystander.send("repeat", 2)
    assert not job.ranks[0].has_answered(0.3)
    keeper.crash()
    job.ranks[1].kill()
    job.await_failure("the peer's process has ended")
    assert all(isinstance(rounds, int) for rounds in bystander.receive())
    assert eventually(lambda: relay_of(keeper), "gdrd has found the relay")["pid"] == relay
    job.stop()
    bystander.stop()
    eventually(lambda: not is_running(relay), "the relay has gone")
    await_baseline(driver, baseline)


def test_the_death_of_the_relay_ends_the_job(cleanup, driver, box, one_gpu, start_daemon):
    """This takes the table of version 8, by hiding the other from NCCL."""
    baseline = driver.used_memory()
    daemon = start_daemon(prefix=box.prefix)
    older = daemon.folder / "lib" / PLUGIN.name
    older.parent.mkdir()
    older.write_bytes(PLUGIN.read_bytes().replace(b"ncclNetPlugin_v11", b"ncclNetPlugin_x11"))
    job = Job(cleanup, box, daemon, one_gpu | {"NCCL_NET_PLUGIN": older})
    warm_up(job)
    assert "(v8)" in job.log()

    job.send("repeat", 60)
    assert not job.ranks[0].has_answered(0.3)
    os.kill(relay_of(daemon)["pid"], signal.SIGKILL)
    job.await_failure("relay has ended")
    job.stop()
    await_baseline(driver, baseline)


def test_a_job_that_cannot_work_says_why(cleanup, driver, box, one_gpu, start_daemon):
    baseline = driver.used_memory()
    daemon = start_daemon(prefix=box.prefix)
    cases = {
        "in another space": [{}, {"GDRD_KEY": "o" * 32}],
        "does not use gdrd's plugin": [{}, {"NCCL_NET": "Socket"}],
        "cannot be exported": [{"NCCL_CUMEM_ENABLE": 0}] * 2,
        "/run/none.sock": [{"GDRD_SOCKET": "/run/none.sock"}, {}],
    }
    env = one_gpu | {"NCCL_DEBUG": None}
    jobs = {cause: Job(cleanup, box, daemon, env, ranks) for cause, ranks in cases.items()}
    for job in jobs.values():
        job.await_start()
    for cause, job in jobs.items():
        job.begin_init()
        # Some settings make NCCL connect at once, and not in the first collective.
        has_failed = {"error" in answer for _, answer in job.answers()}
        if has_failed != {True}:
            assert has_failed == {False}, job.logs_for_failure()
            job.send("check", 4)
            job.await_failure(cause)
        assert cause in job.log(0)
        job.stop()
    eventually(lambda: not relay_of(daemon), "the relay has gone")
    await_baseline(driver, baseline)


@pytest.mark.parametrize("route", ["auto", "host"])
def test_two_gpus_in_containers_of_their_own(
    request, cleanup, driver, start_daemon, configure, route
):
    if len(driver.gpus()) < 2:
        pytest.skip("two GPUs: this host has one")
    box = request.getfixturevalue("box")
    daemon = start_daemon(*configure(f"RelayRoute = {route}"), prefix=box.prefix)
    job = Job(cleanup, box, daemon, {}, gpus=list(driver.gpus().values())[:2])
    job.init()
    check_everything(job)
    print(check_route(daemon, job, "host", "peer" if route == "auto" else "host"))
    job("destroy")
