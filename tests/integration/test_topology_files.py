"""NCCL topology files, on a guest whose PCI tree is flat."""

import pytest

DEFAULT = "var/run/nvidia-topologyd/virtualTopology.xml"
CROSSED = """<system version="1">
  <cpu numaid="0">
    <pci busid="ffff:ff:01.0"><pci busid="0000:00:0a.0"/><pci busid="0000:00:0d.0"/></pci>
  </cpu>
  <cpu numaid="1">
    <pci busid="ffff:ff:02.0">
      <pci busid="ffff:ff:03.0"><pci busid="0000:00:0b.0"><gpu dev="1"/></pci></pci>
      <pci busid="0000:00:0c.0"/>
    </pci>
  </cpu>
</system>
"""
BY_FILE = [{"c": "SYS", "d": "PIX"}, {"c": "PXB", "d": "SYS"}]
BY_TREE = [{"c": "PHB", "d": "PHB"}] * 2


@pytest.fixture
def guest(node):
    node.set_virtual(True)
    bus = node.host_bridge(numa=-1)
    for slot in "ab":
        bus.gpu(address=f"0000:00:0{slot}.0")
    for slot in "cd":
        bus.nic(slot, address=f"0000:00:0{slot}.0")
    return node


def paths(node):
    return [gpu["paths"] for gpu in node.ask("topo")["gpus"]]


@pytest.mark.parametrize(
    "content",
    [
        CROSSED.encode(),
        CROSSED.encode("utf-8-sig"),
        CROSSED.encode("utf-16"),
        CROSSED.replace("\n", "\r\n").encode(),
        b'\n<?xml version="1.0"?>\n<!-- made with --dump, caf\xe9 -->\n' + CROSSED.encode(),
        CROSSED.replace("ffff:ff", "FFFF:FF").replace('"0000:00:0a', '" 00000000:00:0A').encode(),
    ],
    ids=["plain", "bom", "utf-16", "crlf", "prolog-and-comment", "spelling"],
)
def test_the_file_overrides_the_tree(guest, content):
    assert paths(guest) == BY_TREE
    guest.write(DEFAULT, content)
    assert paths(guest) == BY_FILE
    assert guest.assigned() == [["d"], ["c"]]
    assert set(guest.findings()) == {"nvshmem-device-prefix"}


def test_bare_metal_takes_only_the_operators_file(guest):
    guest.set_virtual(False)
    guest.write(DEFAULT, CROSSED)
    assert paths(guest) == BY_TREE
    guest.write("etc/gdrd/topology.xml", CROSSED)
    assert paths(guest) == BY_FILE


def test_a_cards_other_ports_go_with_its_first(guest):
    guest.host_bridge(numa=-1).nic("d2", address="0000:00:0d.1")
    guest.write(DEFAULT, CROSSED)
    assert paths(guest)[0]["d2"] == "PIX"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "line"),
        (CROSSED[:-30], "line 10"),
        (CROSSED.replace("0000:00:0c.0", "eth0"), 'line 8: busid "eth0"'),
        (CROSSED.replace('numaid="1"', 'numaid="one"'), "line 5: numaid"),
        (CROSSED.replace("0000:00", "0001:00"), "none of its bus ids"),
        ("<topology/>", "<system>"),
        ("<system>" + "<cpu>" * 1000, "nested"),
        ('<!DOCTYPE system [<!ENTITY a "b">]>' + CROSSED, "DOCTYPE"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_and_not_half_used(guest, content, complaint):
    guest.write(DEFAULT, content)
    assert paths(guest) == BY_TREE
    (evidence,) = guest.findings()["topology-file-unusable"]["evidence"]
    assert DEFAULT in evidence and complaint in evidence
