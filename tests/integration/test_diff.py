"""gdrctl diff."""

import pytest

from support.nodes import ACS, Node
from support.programs import gdrctl, gdrctl_json


@pytest.fixture
def twins(folder):
    nodes = [Node(folder / name) for name in "ab"]
    for node in nodes:
        node.switches = node.add_rails(4, layer="Ethernet")
    return nodes


def differences(a, b):
    answer = gdrctl_json("diff", a.save(), b.save())
    return {(d["subject"], d["name"]): (d["a"], d["b"]) for d in answer["differences"]}


def test_what_differs_between_any_two_nodes_is_left_out(twins):
    a, b = twins
    b.gpus[0].probe["uuid"] = b.gpus[0].uuid.replace("4000", "4abc")
    b.set_addresses("mlx5_0", "10.1.0.8")
    b.gpus[1].set_link(2.5, 16)
    b.set_port_file("mlx5_1", "counters/link_downed", 1)
    b.write("proc/cmdline", "root=UUID=1234")
    assert set(differences(a, b)) == {
        (f"GPU {a.gpus[0].address}", "UUID"),
        ("port mlx5_0:1", "address"),
    }
    b.write("proc/sys/kernel/hostname", "another")
    assert "Nothing that matters" in gdrctl("diff", a.save(), b.save(), status=0).text


def test_what_matters(twins):
    a, b = twins
    b.set_driver("Open Kernel Module for x86_64  575.57.08")
    b.switches[2].nic_port.set_capabilities({ACS: 0x1D})
    b.unbind("mlx5_3")
    b.write("proc/cmdline", "password=secret iommu=pt")
    found = differences(a, b)
    assert (
        found.items()
        >= {
            ("driver", "version"): ("580.65.06", "575.57.08"),
            ("node", "kernel arguments"): ("none", "iommu=pt"),
            (f"bridge {b.switches[2].nic_port.address}", "ACS control"): ("none", "0x001d"),
            ("NIC mlx5_3", ""): ("present", "absent"),
            ("finding acs-redirect", ""): ("absent", "error"),
        }.items()
    )
    assert differences(b, a) == {key: (second, first) for key, (first, second) in found.items()}
    assert max(map(len, gdrctl("diff", a.root, b.root, status=1).text.splitlines())) <= 100


def test_a_missing_snapshot_is_named(twins, folder):
    assert str(folder / "c") in gdrctl("diff", twins[0].save(), folder / "c", status=2).errors
