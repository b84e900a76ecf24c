"""What needs a second GPU, MIG or a failing driver, and so runs only on the stand-in."""

import pytest

from support import ANYWHERE, MIB, eventually, need_root
from support.cuda import GRANULE, in_child
from support.drivers import GPU_A, GPU_B, PCI_B, StandinDriver
from support.varlink import memfd, publish_request

MIG = "MIG-cccccccc-0000-4000-8000-cccccccccccc"


@pytest.fixture
def driver(folder, request):
    return StandinDriver(folder, traits_b=getattr(request, "param", ""))


def test_ordinals_stay_within_each_process(daemon, start_agent):
    publisher = start_agent(CUDA_VISIBLE_DEVICES="1")
    assert publisher("gpus")["gpus"] == {GPU_B: PCI_B}
    assert publisher.share("x", 0, MIB)["gpu"] == GPU_B
    importer = start_agent()
    assert importer("import", 0, "x", ANYWHERE)["device"] == 1 and importer.holds(0, 1)
    assert importer("import", 1, "x", 0)["device"] == 0 and importer.holds(1, 1)


@pytest.mark.parametrize("device", [0, ANYWHERE])
def test_an_isolated_importer_is_told_why(daemon, start_agent, device):
    start_agent(STANDIN_OPENABLE=GPU_B).share("x", 0, MIB)
    refusal = start_agent(STANDIN_OPENABLE=GPU_A).fails("no-route", "import", 0, "x", device)
    assert GPU_B in refusal["message"] and "101" not in refusal["message"]


@pytest.mark.parametrize("driver", ["no-rdma"], indirect=True)
def test_rdma_is_asked_for_only_where_the_gpu_allows(daemon, start_agent):
    agent = start_agent()
    assert [agent("alloc", n, n, MIB)["rdma_capable"] for n in (0, 1)] == [True, False]


@pytest.mark.parametrize("driver", ["no-vmm"], indirect=True)
def test_a_gpu_that_cannot_share(daemon, start_agent):
    start_agent().fails("not-shareable", "alloc", 0, 1, MIB)


@pytest.mark.parametrize("driver", [f"mig={MIG}"], indirect=True)
def test_a_mig_instance_goes_by_its_own_uuid(daemon, start_agent):
    agent = start_agent(CUDA_VISIBLE_DEVICES=MIG)
    assert agent.share("x", 0, MIB)["gpu"] == MIG
    assert agent("nics", 0)["errno"] == 0
    assert next(g for g in daemon.json("topo")["gpus"] if g["uuid"] == GPU_B)["mig_instances"] == [
        MIG
    ]


def test_the_nics_of_my_device_0(start_daemon, start_agent, node):
    node.add_rails(2, nics_each=2)
    node.gpus[1].probe["uuid"] = GPU_B
    node.remove_peermem()
    start_daemon("--root", node.save())
    expected = {"port": 1, "path": "PIX", "verdict": "yes", "dmabuf": True, "peermem": False}
    assert start_agent(STANDIN_OPENABLE=GPU_B)("nics", 0)["nics"] == {
        "mlx5_2": expected,
        "mlx5_3": expected,
    }
    start_agent(STANDIN_OPENABLE=GPU_A).fails("no-such-gpu", "nics", 0)


def test_memory_of_one_gpu_cannot_pass_as_anothers(daemon, driver):
    def publish(cuda):
        with daemon.connect() as connection:
            fds = [cuda.start().exported_fd(device=1)]
            return connection.publish_chunks("lie", fds, [GRANULE], kind="cuda", gpu=GPU_A)

    assert in_child(driver.environment(), publish)["error"] == "io.gdrd.broker.FalseClaim"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("cuInit 802", "fabric"), ("cuMemImportFromShareableHandle crash", "ended")],
)
def test_a_failed_check_publishes_nothing_and_the_next_works(
    start_daemon, driver, start_agent, fault, cause
):
    daemon = start_daemon()
    daemon.idle_descriptors()
    agent = start_agent(STANDIN_FAULTS="")
    driver.faults.write_text(fault)
    agent("alloc", 0, 0, MIB)
    assert cause in agent.fails("check-failed", "publish", 0, "x")["message"]
    assert daemon.names() == []
    driver.faults.unlink()
    agent("publish", 0, "x")


def test_a_name_is_invisible_until_confirmed(daemon, driver, start_agent):
    descriptors = daemon.idle_descriptors()
    driver.faults.write_text("cuMemImportFromShareableHandle hang")
    agent = start_agent()
    agent("alloc", 0, 0, MIB)
    agent.send("publish", 0, "x")
    eventually(daemon.helpers, "the checker runs")
    assert not agent.has_answered(0.3) and daemon.names() == []
    agent.kill()
    eventually(lambda: daemon.descriptors() == descriptors + 1, "only the checker's socket is left")


def test_a_missing_driver_is_named(start_daemon, start_agent):
    start_daemon(env={"STANDIN_GPUS": ""})
    agent = start_agent()
    agent("alloc", 0, 0, MIB)
    assert "sees no such GPU" in agent.fails("check-failed", "publish", 0, "x")["message"]


def test_a_pid_namespace_without_its_own_proc(daemon, start_agent):
    need_root()
    agent = start_agent(prefix=["unshare", "--pid", "--fork"], ASAN_OPTIONS="detect_leaks=0")
    assert "/proc" in agent.fails("driver-failed", "alloc", 0, 0, MIB)["remedy"]


def test_made_up_gpus_do_not_use_up_the_checkers(daemon, start_agent):
    daemon.idle_descriptors()
    made_up = [f"GPU-{number:08x}-1111-4000-8000-000000000000" for number in range(130)]
    with daemon.connect() as connection:
        for gpu in made_up:
            connection.call("io.gdrd.broker.Prepare", gpu=gpu)
        assert daemon.helpers() == []
        for gpu in made_up:
            request = publish_request("x", b"x") | {"kind": "cuda", "gpu": gpu}
            reply = connection.exchange("io.gdrd.broker.Publish", [memfd(b"x")], **request)
            assert not reply["error"].endswith("LimitReached")
    start_agent().share("real", 0, MIB)
