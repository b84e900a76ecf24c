"""Registering GPU memory, and `gdrctl verify`. The NIC is a stand-in, whatever the GPU is."""

import pytest

from support import BUILD, HOST, MIB
from support.drivers import STANDIN_FOLDER
from support.programs import gdrctl_json

BY_HOST, BY_DMABUF, BY_PEERMEM = 1, 2, 3
FOREIGN, REMOTE_ATOMIC = 7, 8


@pytest.fixture
def with_nic(folder, driver):
    (folder / "verbs").mkdir()
    (folder / "verbs/libibverbs.so.1").symlink_to(BUILD / STANDIN_FOLDER / "libibverbs.so.1")
    path = f"{folder}/verbs:{driver.environment()['LD_LIBRARY_PATH']}"
    return lambda nic: {
        "LD_LIBRARY_PATH": path,
        "STANDIN_NICS": f"nic0={nic}",
        "CUDA_VISIBLE_DEVICES": "0",
    }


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
