"""Registering GPU memory, and `gdrctl verify`. The NIC is a stand-in, whatever the GPU is."""

import mmap

import pytest

from support import BUILD, HOST, MIB
from support.drivers import GPU_A, PCI_A, STANDIN_FOLDER
from support.nodes import Node
from support.programs import gdrctl_json

BY_HOST, BY_DMABUF, BY_PEERMEM, BY_DATA_DIRECT = 1, 2, 3, 4
FOREIGN, LOCAL_WRITE, REMOTE_READ, REMOTE_ATOMIC, ON_DEMAND = 7, 1, 4, 8, 64


@pytest.fixture
def with_nic(folder, driver):
    (folder / "verbs").mkdir()
    for name in ("libibverbs.so.1", "libmlx5.so.1"):
        (folder / "verbs" / name).symlink_to(BUILD / STANDIN_FOLDER / name)
    path = f"{folder}/verbs:{driver.environment()['LD_LIBRARY_PATH']}"
    return lambda nic: {
        "LD_LIBRARY_PATH": path,
        "STANDIN_NICS": f"nic0={nic}",
        "CUDA_VISIBLE_DEVICES": "0",
    }


@pytest.fixture
def with_c2c(driver, with_nic):
    """Like `with_nic`, on a GPU that reaches its CPU over C2C, as beside a Data Direct NIC."""
    if driver.is_real:
        pytest.skip("the stand-in libmlx5 tells the mappings of only the stand-in GPU apart")
    return lambda nic: with_nic(nic) | {"STANDIN_GPUS": f"{GPU_A} {PCI_A} c2c"}


@pytest.mark.parametrize(
    ("nic", "method"), [("EBADF,peermem", BY_DMABUF), ("EOPNOTSUPP,peermem", BY_PEERMEM)]
)
def test_dmabuf_comes_first_for_any_gpu_memory(daemon, start_agent, with_nic, nic, method):
    agent = start_agent(**with_nic(nic))
    agent("alloc", 0, 0, 4 * MIB)
    assert agent("register", 0, 0, 4 * MIB)["method"] == method
    assert agent("register", 0, 12345, 777)["method"] == method
    assert agent("context")["context"] == 0
    agent("malloc", 0, 3 * MIB)
    assert agent("register", FOREIGN, 1, MIB)["method"] == method


def test_a_refusal_names_the_cause_for_each_method(daemon, start_agent, with_nic):
    agent = start_agent(**with_nic("EPROTONOSUPPORT"))
    agent("alloc", 0, 0, MIB)
    refusal = agent.fails("cannot-register", "register", 0, 0, MIB)
    assert (
        "nic0: as a dma-buf, the kernel" in refusal["message"]
        and "as peer memory" in refusal["message"]
    )
    assert "5.12" in refusal["remedy"]
    assert (
        "peer memory"
        not in agent.fails("cannot-register", "register", 0, 0, MIB, method=BY_DMABUF)["message"]
    )
    agent.fails("wrong-memory-kind", "register", 0, 0, MIB, method=BY_HOST)
    agent.fails("invalid-argument", "register", 0, 0, 0)


def test_bad_access_flags_are_not_taken_for_a_lack_of_dmabuf(daemon, start_agent, with_nic):
    agent = start_agent(**with_nic("EBADF"))
    agent("alloc", 0, 0, MIB)
    refusal = agent.fails("cannot-register", "register", 0, 0, MIB, REMOTE_ATOMIC, method=BY_DMABUF)
    assert "access flags" in refusal["message"]


@pytest.mark.parametrize(("offset", "size"), [(0, MIB), (512, 777), (MIB - 1, 2), (5, 2 * MIB - 5)])
def test_data_direct_takes_a_range_at_any_offset(daemon, start_agent, with_c2c, offset, size):
    # With the ordinary mapping refused, only Data Direct can succeed.
    agent = start_agent(**with_c2c("EBADF,direct,veto"))
    agent("alloc", 0, 0, 2 * MIB)
    region = agent("register", 0, offset, size)
    assert (region["method"], region["size"]) == (BY_DMABUF, offset % mmap.PAGESIZE + size)
    assert agent("register", 0, offset, size, method=BY_DATA_DIRECT)["method"] == BY_DATA_DIRECT


@pytest.mark.parametrize(
    ("nic", "access", "cause"),
    [
        ("EBADF,direct,isolated", 0, "topology check"),
        ("EBADF,direct", ON_DEMAND, "access flags"),
        ("EBADF", 0, "no Data Direct function"),
    ],
)
def test_data_direct_falls_back_unless_it_is_required(
    daemon, start_agent, with_c2c, nic, access, cause
):
    agent = start_agent(**with_c2c(nic))
    agent("alloc", 0, 0, MIB)
    region = agent("register", 0, 512, 777, access)
    assert (region["method"], region["size"]) == (BY_DMABUF, 777)
    refusal = agent.fails("cannot-register", "register", 0, 512, 777, access, method=BY_DATA_DIRECT)
    assert "by Data Direct" in refusal["message"] and cause in refusal["message"]


def test_a_data_direct_nic_serves_a_gpu_without_c2c(daemon, start_agent, with_nic):
    agent = start_agent(**with_nic("EBADF,direct"))
    agent("alloc", 0, 0, MIB)
    assert agent("register", 0, 512, 777)["method"] == BY_DMABUF


@pytest.mark.parametrize(("traits", "result"), [("", "passed"), (",isolated", "refused")])
def test_verify_tells_whether_data_direct_works(start_daemon, folder, with_c2c, traits, result):
    node = Node(folder / "node")
    switch = node.host_bridge().switch()
    switch.bridge().gpu(address=PCI_A).probe["uuid"] = GPU_A
    function = switch.bridge().function((0x15B3, 0x2100), 0x0801, "mlx5_ib")
    node.host_bridge().bridge().nic("nic0").probe["data_direct"] = function.address
    env = start_daemon("--root", node.save()).env | with_c2c(f"EBADF,direct{traits}")
    trials = {t["method"]: t["result"] for t in gdrctl_json("verify", env=env, status=0)["trials"]}
    assert (trials["dmabuf"], trials["data_direct"]) == ("passed", result)


def test_host_memory_and_its_limit(daemon, start_agent, with_nic):
    agent = start_agent(prefix=["prlimit", f"--memlock={MIB}"], **with_nic("EBADF"))
    agent("alloc", 0, HOST, 2 * MIB)
    assert agent("register", 0, 0, MIB)["method"] == BY_HOST
    assert "ulimit -l" in agent.fails("memlock-limit", "register", 0, 0, 2 * MIB)["remedy"]
    agent.fails("wrong-memory-kind", "dmabuf", 0, 0, MIB)


def test_an_imported_buffer_gives_a_dmabuf(daemon, start_agent, with_nic):
    publisher, importer = start_agent(), start_agent(**with_nic("EBADF"))
    publisher.share("weights", 0, 4 * MIB)
    importer("import", 0, "weights", 0)
    exported = importer("dmabuf", 0, MIB + 5, MIB)
    assert exported["offset"] == 5 and MIB < exported["size"] < 2 * MIB
    assert importer("register", 0, 0, 4 * MIB)["method"] == BY_DMABUF
    assert (
        "passes the end" in importer.fails("cannot-register", "dmabuf", 0, 0, 64 * MIB)["message"]
    )


@pytest.mark.parametrize(
    ("nic", "dmabuf", "peermem", "cause"),
    [
        ("EBADF,peermem", "passed", "passed", None),
        ("EBADF", "passed", "refused", None),
        ("EBADF,tenant", "passed", "refused", None),
        ("EOPNOTSUPP", "refused", "refused", "takes none"),
        ("EBADF,veto", "refused", "refused", "topology check"),
        ("EBADF,redirect", "failed", "refused", "local protection error"),
        ("EBADF,peermem,astray", "failed", "failed", "bytes that arrived are wrong"),
        ("EBADF,hang", "failed", "refused", "did not end in time"),
    ],
)
def test_verify(start_daemon, driver, with_nic, nic, dmabuf, peermem, cause):
    daemon = start_daemon()
    env = daemon.env | driver.environment() | with_nic(nic)
    result = gdrctl_json(
        "verify", "--timeout", 15 if "hang" in nic else 60, env=env, status=int(bool(cause))
    )
    trials = {trial["method"]: trial for trial in result["trials"]}
    assert {m: t["result"] for m, t in trials.items()} == {
        "host": "passed",
        "dmabuf": dmabuf,
        "peermem": peermem,
    }
    assert all(t["mbps"] if t["result"] == "passed" else t["remedy"] for t in trials.values())
    assert result["verified"] == (cause is None)
    assert cause is None or cause in trials["dmabuf"]["message"]


def test_read_only_gpu_memory_is_registered_only_for_reading(daemon, start_agent, with_nic):
    agent = start_agent(**with_nic("EBADF"))
    agent.share("weights", 0, MIB, read_only=1)
    agent("import", 1, "weights", 0)
    assert "read-only" in agent.fails("cannot-register", "register", 1, 0, MIB)["message"]
    assert agent("register", 1, 0, MIB, REMOTE_READ, LOCAL_WRITE)["method"] == BY_DMABUF
