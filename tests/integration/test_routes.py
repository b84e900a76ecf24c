"""Which route an importer gets, with two stand-in GPUs and device nodes that really differ."""

import pytest

from support import ANYWHERE, HOST, MIB, SOURCE, need_root
from support.drivers import COPY, FABRIC, FD, GPU_A, GPU_B, PCI_A, PCI_B, PREFER, REQUIRE, STANDINS
from support.nodes import Node
from support.programs import Daemon, gdrctl_json

MIG_A, MIG_B = (f"MIG-{c * 8}-0000-4000-8000-{c * 12}" for c in "cd")
GPU_C = "GPU-eeeeeeee-0000-4000-8000-eeeeeeeeeeee"
CLUSTER, NO_CLUSTER = "7c1f3a52-0000-4000-8000-000000000001", "0" * 32
SIZE = 3 * MIB + 5


class Machine:
    """A daemon that knows the stand-in's GPUs, and processes that have only some of their nodes."""

    def __init__(
        self,
        folder,
        cleanup,
        start_agent,
        imex=None,
        driver="580.65.06",
        cluster=CLUSTER,
        clique=1,
        gpus=None,
    ):
        need_root()
        gpus = gpus or [f"{GPU_A} {PCI_A}", f"{GPU_B} {PCI_B}"]
        folder.mkdir(exist_ok=True)
        node = Node(folder / "node")
        node.set_driver(f"Open Kernel Module for aarch64  {driver}")
        node.host = {"imex": imex == "running"}
        for uuid, address, *_ in map(str.split, gpus):
            probe = node.host_bridge().gpu(address=address).probe
            probe |= {"uuid": uuid, "fabric_state": 3, "cluster_uuid": cluster, "clique": clique}
        self.env = {"STANDIN_IMEX": imex, "STANDIN_DRIVER": driver, "LD_LIBRARY_PATH": STANDINS}
        self.daemon = Daemon(
            folder, "--root", node.save(), env=self.env | {"STANDIN_GPUS": ";".join(gpus)}
        )
        cleanup.callback(self.daemon.stop)
        with_minors = ";".join(f"{gpu} minor={minor}" for minor, gpu in enumerate(gpus))
        self.env |= self.daemon.env | {"STANDIN_GPUS": with_minors}
        self.start_agent = start_agent

    def prefix(self, minors, channel):
        nodes = [f"nvidia{minor}" for minor in minors]
        nodes += [] if channel is None else [f"nvidia-caps-imex-channels/channel{channel}"]
        return ["unshare", "--mount", SOURCE / "tests/support/with-nodes", *nodes, "--"]

    def start(self, minors, channel=None, visible=None):
        return self.start_agent(
            prefix=self.prefix(minors, channel), **self.env, CUDA_VISIBLE_DEVICES=visible
        )

    def ask(self, minors, channel, *words, **options):
        return gdrctl_json(*words, env=self.env, prefix=self.prefix(minors, channel), **options)


@pytest.fixture
def machine(folder, cleanup, start_agent):
    return lambda name="", **options: Machine(folder / name, cleanup, start_agent, **options)


IMEX = {"imex": "running"}
CLOSED = "cannot open /dev/nvidia0"
NO_P2P = [f"{GPU_A} {PCI_A}", f"{GPU_B} {PCI_B} no-p2p"]
MIGS = [f"{GPU_A} {PCI_A} mig={MIG_A}", f"{GPU_B} {PCI_B} mig={MIG_B}"]
ON_B = ([1], 0)

# Each row has the node's options; the importer's device nodes, IMEX channel and
# CUDA_VISIBLE_DEVICES; the route that it gets if it allows a copy; and what blocks each better
# route. The publisher has only GPU A, and channel 0.
DEPLOYMENTS = {
    "same GPU": ({}, ([0], None), FD, []),
    "visible peer": ({}, ([0, 1], None, "1,0"), FD, []),
    "hidden peer": ({}, ([0, 1], None, GPU_B), FD, []),
    "peer without P2P": (
        {"gpus": NO_P2P},
        ([0, 1], None, "1,0"),
        COPY,
        ["no peer access", "has none"],
    ),
    "isolated peer": ({}, ([1], None), COPY, [CLOSED, "has none"]),
    "isolated, IMEX": (IMEX, ON_B, FABRIC, [CLOSED]),
    "isolated, IMEX, zero cluster": (IMEX | {"cluster": NO_CLUSTER}, ON_B, FABRIC, [CLOSED]),
    "IMEX, no NVLink to it": (
        IMEX | {"gpus": NO_P2P},
        ON_B,
        COPY,
        [CLOSED, "no access over NVLink"],
    ),
    "channel, no IMEX daemon": (
        {"imex": "stopped"},
        ON_B,
        COPY,
        [CLOSED, "nvidia-imex does not run"],
    ),
    "driver 570.00": (IMEX | {"driver": "570.00"}, ON_B, COPY, [CLOSED, "driver 570.00 cannot"]),
    "other channel": (IMEX, ([1], 3), COPY, [CLOSED, "another IMEX channel"]),
    "no channel": (IMEX, ([1], None), COPY, [CLOSED, "holds no IMEX channel"]),
    "same MIG instance": ({"gpus": MIGS}, ([0], None), FD, []),
    "other MIG instance": ({"gpus": MIGS}, ([1], None), None, ["MIG keeps instances apart"] * 3),
}


@pytest.mark.parametrize(
    ("options", "view", "route", "obstacles"), DEPLOYMENTS.values(), ids=DEPLOYMENTS
)
def test_route_bytes_and_message(machine, options, view, route, obstacles):
    host = machine(**options)
    publisher, importer = host.start([0], channel=0), host.start(*view)
    assert len(publisher("gpus")["gpus"]) == 1
    publisher("alloc", 0, 0, SIZE, fabric=PREFER)
    publisher("fill", 0, 1)
    publisher("publish", 0, "x")

    tried = importer("routes", "x", 0, allow_copy=1)["routes"]
    assert [trial["route"] for trial in tried if trial["works"]] == ([route] if route else [])
    blocked = [trial for trial in tried if not trial["works"]]
    for trial, obstacle in zip(blocked, obstacles, strict=True):
        assert obstacle in trial["obstacle"] and trial["remedy"]

    if route not in (FD, FABRIC):
        refusal = importer.fails("no-route", "import", 0, "x", 0)
        assert all(obstacle in refusal["message"] for obstacle in obstacles)
        assert "CUDA error" not in refusal["message"] and refusal["remedy"].endswith(".")
    if not route:
        importer.fails("no-route", "import", 0, "x", 0, allow_copy=1)
        return
    buffer = importer("import", 0, "x", 0, allow_copy=1)
    assert (buffer["route"], buffer["device"], buffer["size"]) == (route, 0, SIZE)
    assert all(obstacle in buffer["note"] for obstacle in obstacles)
    assert importer.holds(0, 1)
    publisher("fill", 0, 2)
    assert importer.holds(0, 1 if route == COPY else 2)


def test_a_gpu_whose_node_is_closed_is_not_even_tried(machine, driver):
    host = machine()
    host.start([0]).share("x", 0, MIB)
    importer = host.start([1])
    driver.faults.write_text("cuMemImportFromShareableHandle crash")
    assert CLOSED in importer.fails("no-route", "import", 0, "x", 0)["message"]


def test_the_daemon_keeps_the_handle_with_its_clique(machine):
    host = machine(**IMEX)
    publisher = host.start([0], channel=0)
    publisher.share("plain", 0, MIB, slot=1)
    assert publisher("alloc", 0, 0, MIB, fabric=REQUIRE)["fabric"]
    publisher("publish", 0, "fabric")
    with_handle, plain = host.daemon.json("ls", "--all")["exports"]
    assert (with_handle["gpu"], with_handle["cluster_uuid"], with_handle["clique"]) == (
        GPU_A,
        CLUSTER,
        1,
    )
    assert with_handle["fabric"] and not plain["fabric"]
    assert host.ask(*ON_B, "route", "fabric", status=0)["route"] == "fabric"
    answer = host.ask(*ON_B, "route", "plain", status=0)
    assert (answer["route"], [b["route"] for b in answer["blocked"]]) == ("copy", ["fd", "fabric"])


def test_memory_with_only_a_fabric_handle_is_refused_for_that_reason(machine):
    publisher = machine(**IMEX).start([0], channel=0)
    publisher("vmm", 1, 2 * MIB, 8)
    refusal = publisher.fails("not-shareable", "wrap", 0, 0, 2 * MIB)
    assert "fabric handle type" in refusal["message"]
    assert "gdrclient_alloc" in refusal["remedy"] and "expandable" not in refusal["remedy"]


def test_a_driver_too_old_to_wrap_is_named_and_still_shares(machine):
    publisher = machine(driver="470.256.02").start([0])
    publisher("vmm", 1, 2 * MIB, 1)
    refusal = publisher.fails("not-shareable", "wrap", 0, 0, 2 * MIB)
    assert "CUDA 11.4" in refusal["message"] and "515" in refusal["remedy"]
    publisher.share("x", 0, MIB)


def test_many_chunks_by_fabric_and_a_handle_that_has_gone(machine):
    host = machine(**IMEX)
    publisher, importer = host.start([0], channel=0), host.start(*ON_B)
    publisher("vmm", 40, 2 * MIB, 9)
    publisher("wrap", 0, 0, 80 * MIB, fabric=REQUIRE)
    publisher("fill", 0, 4)
    publisher("publish", 0, "x", persistent=1)
    assert importer("import", 0, "x", 0)["route"] == FABRIC and importer.holds(0, 4)
    publisher.stop()
    buffer = importer("import", 1, "x", 0, allow_copy=1)
    assert buffer["route"] == COPY and "no longer valid" in buffer["note"] and importer.holds(1, 4)


@pytest.mark.parametrize(
    ("there", "here", "obstacle"),
    [
        ({}, {}, None),
        ({}, {"clique": 2}, f"clique {CLUSTER}.1, and this GPU in {CLUSTER}.2"),
        ({}, {"cluster": CLUSTER[:-1] + "2"}, "and this GPU in"),
        ({"cluster": NO_CLUSTER}, {"cluster": NO_CLUSTER}, "no multi-node NVLink"),
        ({}, {"imex": "stopped"}, "nvidia-imex does not run"),
        ({"driver": "570.00"}, {"driver": "570.00"}, None),
    ],
    ids=["same clique", "other clique", "other cluster", "zero cluster", "no IMEX", "570.00"],
)
def test_a_text_descriptor_on_another_node(machine, there, here, obstacle):
    publisher = machine("there", **IMEX | there).start([0], channel=0)
    importer = machine("here", gpus=[f"{GPU_C} {PCI_A}"], **IMEX | here).start([0], channel=0)
    publisher("alloc", 0, 0, SIZE, fabric=REQUIRE)
    publisher("fill", 0, 6)
    text = publisher("describe", 0)["text"]
    if obstacle:
        assert obstacle in importer.fails("no-route", "import_descriptor", 0, text, 0)["message"]
        return
    buffer = importer("import_descriptor", 0, f"{text}\r", 0)
    assert (buffer["route"], buffer["size"], buffer["gpu"]) == (FABRIC, SIZE, GPU_A)
    assert importer.holds(0, 6)


def test_a_text_descriptor_within_the_node_and_garbled(machine):
    host = machine(**IMEX, cluster=NO_CLUSTER)
    publisher, importer = host.start([0], channel=0), host.start(*ON_B)
    publisher("alloc", 1, 0, MIB)
    publisher.fails("no-fabric", "describe", 1)
    publisher("alloc", 0, 0, MIB, fabric=REQUIRE)
    text = publisher("describe", 0)["text"]
    assert importer("import_descriptor", 0, text, 0)["route"] == FABRIC
    assert importer("import_descriptor", 2, text, ANYWHERE)["route"] == FABRIC
    importer.fails("wrong-memory-kind", "import_descriptor", 1, text, HOST)
    past_the_end = text.replace(f":0:{MIB}:", f":{2**64 - 1}:2:")
    for garbled in (text[:-1], text + "0", text + ":", text[5:], past_the_end, "x" * 900):
        assert (
            "garbled"
            in importer.fails("invalid-argument", "import_descriptor", 1, garbled, 0)["message"]
        )
    newer = importer.fails(
        "invalid-argument", "import_descriptor", 1, text.replace("-1:", "-2:", 1), 0
    )
    assert "newer" in newer["message"]


@pytest.mark.parametrize(
    ("options", "fabric", "cause"),
    [
        (IMEX, "passed", None),
        (IMEX | {"driver": "570.00"}, "blocked", "570.00"),
        ({}, "blocked", "no IMEX channel"),
    ],
)
def test_verify_share_really_isolates(machine, options, fabric, cause):
    host = machine(**options)
    answer = host.ask([0, 1], 0 if options else None, "verify", "--share", status=0)
    trials = {(trial["placement"], trial["route"]): trial for trial in answer["trials"]}
    assert [trials[placement, "fd"]["result"] for placement in ("same", "hidden", "isolated")] == [
        "passed",
        "passed",
        "blocked",
    ]
    assert trials["isolated", "copy"]["path"] == "peer"
    assert trials["isolated", "fabric"]["result"] == fabric
    assert cause is None or cause in trials["isolated", "fabric"]["message"]


def test_a_remap_keeps_to_the_buffer_s_route(machine):
    node = machine(**IMEX)
    publisher, importer = node.start([0], 0), node.start(*ON_B)
    for slot, name in enumerate(["old", "new"]):
        publisher("alloc", slot, 0, SIZE, fabric=REQUIRE)
        publisher("fill", slot, slot + 1)
        publisher("publish", slot, name)
    publisher.share("without", 0, SIZE, slot=2)
    assert importer("import", 0, "old", 0)["route"] == FABRIC
    importer.fails("no-route", "remap", 0, "without", allow_copy=1)
    assert importer.holds(0, 1)
    assert importer("remap", 0, "new")["route"] == FABRIC and importer.holds(0, 2)
    text = publisher("describe", 0)["text"]
    assert importer("import_descriptor", 1, text, 0, read_only=1)["read_only"]


def test_a_remap_does_not_move_to_another_gpu(daemon, start_agent):
    agent = start_agent()
    agent.share("here", 0, SIZE)
    agent.share("there", 1, SIZE, slot=1)
    agent("import", 2, "here", 0)
    assert GPU_B in agent.fails("wrong-layout", "remap", 2, "there")["message"]
