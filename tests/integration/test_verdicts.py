"""Methods, verdicts and the findings behind them."""

import pytest

from support.nodes import ACS, ATS, EFA
from support.programs import gdrctl

PROPRIETARY = "x86_64 Kernel Module  535.216.03"


def judged(node):
    pair = node.ask("doctor")["pairs"][0]
    return pair["gdr"], pair["methods"]


def test_a_healthy_node_has_no_finding(node):
    node.add_rails(8)
    assert judged(node) == ("yes", ["dmabuf", "peermem"])
    assert node.findings() == {}


@pytest.mark.parametrize(
    ("gpu", "probe", "peermem", "verdict", "methods", "findings"),
    [
        ({}, "EBADF", False, "yes", ["dmabuf"], {"peermem-unavailable": "info"}),
        (
            {},
            "EOPNOTSUPP",
            True,
            "yes",
            ["peermem"],
            {
                "dmabuf-unavailable": "info",
                "vmm-needs-rdma-flag": "info",
                "nvshmem-assumes-dmabuf": "info",
            },
        ),
        ({}, "EOPNOTSUPP", False, "no", [], {"no-gdr-method": "error"}),
        ({}, "EINVAL", True, "yes", ["peermem"], {}),
        (
            {},
            "EINVAL",
            False,
            "unknown",
            [],
            {"gdr-unknown": "info", "peermem-unavailable": "info"},
        ),
        ({"dmabuf": False}, None, False, "no", [], {"no-gdr-method": "error"}),
        ({"dmabuf": False, "gdr": False}, "EBADF", True, "no", [], {"no-gdr-method": "error"}),
        ({"dmabuf": None, "gdr": None}, "EBADF", True, "unknown", [], {"gdr-unknown": "info"}),
    ],
)
def test_methods(node, gpu, probe, peermem, verdict, methods, findings):
    node.add_rails(1)
    node.gpus[0].probe |= gpu
    node.nics["mlx5_0"].probe["dmabuf_probe"] = probe
    if not peermem:
        node.remove_peermem()
    assert judged(node) == (verdict, methods)
    assert node.severities() == findings
    gdrctl("--root", node.root, "doctor", status=int(verdict == "no"))


def test_one_cause_is_one_finding_with_a_remedy_for_each_method(node):
    node.add_rails(8)
    node.set_driver(PROPRIETARY)
    node.remove_peermem()
    for gpu in node.gpus:
        gpu.probe["dmabuf"] = False
    (finding,) = node.ask("doctor")["findings"]
    assert len(finding["subjects"]) == 16
    assert (
        "open kernel module" in finding["remedy"] and "modprobe nvidia_peermem" in finding["remedy"]
    )


def test_no_remedy_is_offered_that_cannot_work(node):
    switch = node.host_bridge().switch()
    volta = switch.bridge().gpu(ids=(0x10DE, 0x1DB1))
    switch.bridge().nic("nic")
    node.set_driver(PROPRIETARY)
    node.remove_peermem()
    volta.probe["dmabuf"] = False
    assert "open kernel module" not in node.findings()["no-gdr-method"]["remedy"]
    volta.probe["gdr"] = False
    assert "modprobe" not in node.findings()["no-gdr-method"]["remedy"]


@pytest.mark.parametrize(
    ("p2p", "verdict"),
    [("NVIDIA", "yes"), ("NVIDIA peermem", "yes"), ("", "no"), ("NEURON", "no"), (None, "no")],
)
def test_efa_has_its_own_peer_memory(node, p2p, verdict):
    node.add_rails(1, ids=EFA, layer="Unknown")
    node.gpus[0].probe["dmabuf"] = False
    if p2p is not None:
        node.nics["mlx5_0"].set("p2p", p2p)
    assert judged(node)[0] == verdict


def test_peermem_says_nothing_of_other_vendors(node):
    node.add_rails(1, ids=(0x14E4, 0x1760), layer="Ethernet")
    node.gpus[0].probe["dmabuf"] = False
    assert judged(node) == ("unknown", [])


def test_a_software_device_reaches_no_gpu(node):
    node.host_bridge().bridge().gpu()
    node.add_rdma_device("sys/devices/virtual/infiniband/rxe0", 2.5, "Ethernet")
    (nic,) = node.ask("topo")["nics"]
    assert (nic["pci"], nic["ports"][0]["rate_mbps"]) == (None, 2500)
    assert judged(node) == ("no", [])


@pytest.mark.parametrize(
    ("side", "control", "verdict"),
    [
        ("nic_port", 0x1D, "degraded"),
        ("gpu_port", 0x1D, "degraded"),
        ("nic_port", 0x20, "degraded"),
        ("nic_port", 0x11, "yes"),
    ],
)
def test_acs_on_the_pairs_own_path(node, side, control, verdict):
    port = getattr(node.add_rails(2)[0], side)
    port.set_capabilities({ACS: control})
    assert [pair["gdr"] for pair in node.ask("doctor")["pairs"]] == [verdict, "yes", "yes", "yes"]
    if verdict == "degraded":
        assert f"in {port.address}; do setpci" in node.findings()["acs-redirect"]["remedy"]


def test_acs_elsewhere_does_not_matter(node):
    (switch,) = node.add_rails(1)
    switch.set_capabilities({ACS: 0x1D})
    switch.bridge().set_capabilities({ACS: 0x1D})
    assert node.findings() == {}


def test_a_guest_is_told_to_use_ats_and_ats_is_enough(node):
    (switch,) = node.add_rails(1)
    node.set_virtual(True)
    switch.gpu_port.set_capabilities({ACS: 0x1D})
    switch.nic_port.set_capabilities({ACS: 0x5D})
    remedy = node.findings()["acs-redirect"]["remedy"]
    assert "ATS" in remedy and "setpci" not in remedy
    node.nics["mlx5_0"].set_capabilities({ATS: 0x8000})
    assert node.findings() == {}


@pytest.mark.parametrize("size", [0, 64, 0x102, 0x144])
def test_unreadable_acs_is_unknown_and_lowers_nothing(node, size):
    (switch,) = node.add_rails(1)
    switch.nic_port.set_capabilities({ACS: 0x1D})
    switch.nic_port.set("config", (node.root / switch.nic_port.path / "config").read_bytes()[:size])
    assert judged(node)[0] == "yes"
    assert node.severities() == {"acs-unknown": "info"}


def test_a_missing_driver_is_an_error_only_beside_a_nic(node):
    gpu = node.host_bridge().bridge().gpu()
    gpu.bind("nouveau")
    gpu.probe = None
    assert node.severities() == {"gpu-driver-missing": "info", "no-rdma-device": "info"}
    node.host_bridge().bridge().nic("nic")
    assert node.alarms() == {"gpu-driver-missing": "error"}


@pytest.mark.parametrize(
    ("description", "version", "flavour"),
    [
        ("x86_64 Kernel Module  550.135", "550.135", "proprietary"),
        ("Open Kernel Module for aarch64  570.00  Release Build  (a@b)", "570.00", "open"),
        ("nonsense", None, None),
    ],
)
def test_driver_version_and_flavour(node, description, version, flavour):
    node.set_driver(description)
    driver = node.ask("topo")["driver"]
    assert (driver["version"], driver["flavour"]) == (version, flavour)
