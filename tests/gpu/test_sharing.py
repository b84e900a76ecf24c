"""GPU memory through the library and the checker."""

import glob
import os

import pytest

from support import ANYWHERE, HOST, MIB, eventually
from support.cuda import GRANULE, in_child
from support.varlink import memfd


@pytest.fixture
def gpu(daemon, start_agent):
    return next(iter(start_agent()("gpus")["gpus"]))


def test_a_buffer_keeps_its_exact_size_gpu_and_rdma_flag(daemon, start_agent, gpu):
    publisher, importer = start_agent(), start_agent()
    published = publisher.share("odd", 0, 3 * MIB + 5)
    imported = importer("import", 0, "odd", ANYWHERE)
    allows_rdma = next(g for g in daemon.json("topo")["gpus"] if g["uuid"] == gpu)
    for buffer, route in ((published, 0), (imported, 1)):
        assert (buffer["size"], buffer["gpu"], buffer["device"]) == (3 * MIB + 5, gpu, 0)
        assert buffer["route"] == route
    assert not imported["rdma_capable"]
    assert published["rdma_capable"] == allows_rdma["rdma_capable_allocations"]
    assert importer.holds(0, 1)


def test_a_mapping_outlives_the_export_the_publisher_and_the_daemon(daemon, start_agent):
    publisher, importer = start_agent(), start_agent()
    publisher.share("weights", 0, 4 * MIB, seed=5)
    importer("import", 0, "weights", 0)
    publisher("withdraw", "weights")
    publisher.kill()
    daemon.stop()
    importer("close")
    assert importer.holds(0, 5)


@pytest.mark.parametrize("has_context", [0, 1])
def test_the_callers_context_is_left_as_found(daemon, start_agent, has_context):
    agent = start_agent()
    before = agent("context", has_context)["context"]
    assert bool(before) == bool(has_context)
    agent("alloc", 0, 0, MIB)
    agent("write", 0, 7, "hello")
    agent("publish", 0, "text")
    agent("import", 1, "text", 0)
    assert bytes.fromhex(agent("read", 1, 7, 5)["hex"]) == b"hello"
    agent("release", 0)
    agent("release", 1)
    assert agent("context", 0)["context"] == before


@pytest.mark.parametrize("size", [0, 1, 20 * MIB + 3])
def test_put_and_get(daemon, driver, gpu, size):
    content, env = os.urandom(size), driver.environment()
    assert daemon.json("put", "file", "-", stdin=content, env=env, status=0)["gpu"] == gpu
    assert daemon.gdrctl("get", "file", env=env).stdout == content


def test_refusals_name_their_cause(daemon, start_agent):
    agent = start_agent()
    assert "1099511627776" in agent.fails("gpu-out-of-memory", "alloc", 0, 0, 1 << 40)["message"]
    assert "no device 99" in agent.fails("no-such-gpu", "alloc", 0, 99, MIB)["message"]
    agent.share("on-gpu", 0, MIB)
    agent.fails("wrong-memory-kind", "import", 1, "on-gpu", HOST)
    agent("import", 1, "on-gpu", 0)
    agent.fails("not-shareable", "publish", 1, "again")

    blind = start_agent(CUDA_VISIBLE_DEVICES="")
    assert blind("gpus")["gpus"] == {}
    assert "sees no GPU" in blind.fails("no-such-gpu", "import", 0, "on-gpu", 0)["message"]


@pytest.mark.parametrize(
    ("make_fd", "claimed_size", "claimed_gpu", "error"),
    [
        (lambda cuda: cuda.exported_fd(2 * GRANULE), GRANULE, None, "FalseClaim"),
        (lambda cuda: cuda.exported_fd(2 * GRANULE), 3 * GRANULE, None, "FalseClaim"),
        (lambda cuda: cuda.exported_fd(), GRANULE - 1, None, "FalseClaim"),
        (lambda cuda: cuda.exported_fd(), 1 << 47, None, "FalseClaim"),
        (
            lambda cuda: cuda.exported_fd(),
            GRANULE,
            "GPU-00000000-0000-0000-0000-000000000000",
            "CheckFailed",
        ),
        (lambda cuda: memfd(size=GRANULE), GRANULE, None, "BadDescriptor"),
    ],
    ids=["too-small", "too-large", "unaligned", "vast", "unknown-gpu", "host-memory"],
)
def test_the_checker_refuses_false_claims(
    start_daemon, driver, make_fd, claimed_size, claimed_gpu, error
):
    daemon = start_daemon()
    descriptors = daemon.idle_descriptors()
    gpu = claimed_gpu or next(iter(driver.gpus()))

    def publish(cuda):
        with daemon.connect() as connection:
            fds = [make_fd(cuda.start())]
            return connection.publish_chunks("lie", fds, [claimed_size], kind="cuda", gpu=gpu)

    reply = in_child(driver.environment() | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, publish)
    assert reply["error"] == f"io.gdrd.broker.{error}", reply
    assert daemon.names() == []
    # What remains is the socket of a checker that has not yet ended.
    eventually(
        lambda: daemon.descriptors() == descriptors + len(daemon.helpers()), "nothing is left"
    )


@pytest.mark.parametrize(
    ("node", "cause"), [("/dev/nvidiactl", "driver"), ("/dev/nvidia[0-9]*", "neither")]
)
def test_the_drivers_own_nodes_are_refused(daemon, driver, gpu, node, cause):
    if not driver.is_real:
        pytest.skip("the stand-in has no device nodes")
    fd = os.open(glob.glob(node)[0], os.O_RDWR)
    with daemon.connect() as connection:
        chunks = [{"fd": 0, "size": GRANULE}]
        parameters = {"name": "node", "kind": "cuda", "gpu": gpu, "size": 1, "chunks": chunks}
        refusal = connection.fails("BadDescriptor", "io.gdrd.broker.Publish", [fd], **parameters)
    assert cause in refusal["message"]


def test_many_chunks_map_end_to_end(daemon, driver, start_agent, gpu):
    count, offset = 70, 100

    def publish(cuda):
        cuda.start().push_context()
        fds = [cuda.exported_fd() for _ in range(count)]
        for number, fd in enumerate(fds):
            address = cuda.map(cuda.import_fd(fd)[1], GRANULE)[1]
            assert (
                cuda.grant(address, GRANULE) == cuda.write(address, bytes([number]) * GRANULE) == 0
            )
        claims = {"kind": "cuda", "gpu": gpu, "offset": offset, "size": count * GRANULE - 200}
        with daemon.connect() as connection:
            return connection.publish_chunks(
                "many", fds, [GRANULE] * count, persistent=True, **claims
            )

    assert in_child(driver.environment(), publish)["parameters"]["export"]["chunk_count"] == count
    importer = start_agent()
    importer("import", 0, "many", 0)
    for number in range(1, count):
        across_the_seam = importer("read", 0, number * GRANULE - offset - 1, 2)["hex"]
        assert bytes.fromhex(across_the_seam) == bytes([number - 1, number])

    importer("withdraw", "many")
    before = driver.used_memory()
    importer("release", 0)
    eventually(lambda: driver.used_memory() <= before - count * GRANULE, "every chunk is freed")
