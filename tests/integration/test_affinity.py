"""Path classes, the compute fabric and the assignment."""

import pytest

from support.nodes import CX6, CX7, EFA


def test_every_path_class(node):
    bridge = node.host_bridge()
    top = bridge.switch()
    lower = top.switch()
    lower.bridge().gpu()
    lower.bridge().nic("pix")
    top.bridge().nic("pxb")
    top.switch().bridge().nic("pxb_far")
    bridge.bridge().nic("phb")
    node.host_bridge().bridge().nic("node")
    node.host_bridge(numa=1).bridge().nic("sys")
    node.host_bridge(numa=-1).bridge().nic("unknown")
    (gpu,) = node.ask("topo")["gpus"]
    assert {name: path.lower() for name, path in gpu["paths"].items()} == {
        name: name.removesuffix("_far") for name in node.nics
    }
    assert gpu["nics"] == ["pix"]


def test_one_numa_node_needs_no_numa_numbers(node):
    node.host_bridge(numa=-1).bridge().gpu()
    node.host_bridge(numa=-1).bridge().nic("nic")
    assert node.ask("topo")["gpus"][0]["paths"] == {"nic": "NODE"}


def test_five_digit_pci_domains(node):
    switch = node.host_bridge(domain=0x10000).switch()
    gpu = switch.bridge().gpu()
    switch.bridge().nic("nic")
    assert [(g["pci"], g["paths"]) for g in node.ask("topo")["gpus"]] == [
        (gpu.address, {"nic": "PIX"})
    ]


@pytest.mark.parametrize(
    ("gpus", "nics", "expected"),
    [
        (2, 4, [[0, 1], [2, 3]]),
        (4, 2, [[0], [1], [0], [1]]),
        (3, 2, [[0], [1], [0]]),
        (2, 3, [[0], [1]]),
    ],
)
def test_even_shares_on_one_switch(node, gpus, nics, expected):
    switch = node.host_bridge().switch()
    for _ in range(gpus):
        switch.bridge().gpu()
    for number in range(nics):
        switch.bridge().nic(f"n{number}")
    assert node.assigned() == [[f"n{n}" for n in share] for share in expected]


def test_a_gpu_without_a_near_nic_takes_the_spare_one(node):
    node.host_bridge().bridge().gpu()
    switch = node.host_bridge().switch()
    switch.bridge().gpu()
    switch.bridge().nic("near")
    node.host_bridge().bridge().nic("spare")
    assert node.assigned() == [["spare"], ["near"]]


def test_sharing_a_near_nic_beats_owning_a_far_one(node):
    first, second = (node.host_bridge(numa).switch() for numa in (0, 1))
    for switch in (first, first, second, second):
        switch.bridge().gpu()
    first.bridge().nic("a")
    for name in "bcd":
        second.bridge().nic(name)
    assert node.assigned() == [["a"], ["a"], ["b"], ["c"]]


def test_fewer_switches_win_within_a_class(node):
    top = node.host_bridge().switch()
    halves = [top.switch(), top.switch()]
    for half in halves:
        half.switch().bridge().gpu()
    halves[1].bridge().nic("second")
    halves[0].bridge().nic("first")
    assert node.assigned() == [["first"], ["second"]]


RAILS = [[f"mlx5_{n}"] for n in range(4)]


@pytest.mark.parametrize(
    "card",
    [
        {"ids": CX6, "rate": 100, "layer": "Ethernet"},
        {"ids": CX7, "rate": 200, "layer": "Ethernet"},
        {"ids": CX7, "rate": 200},
        {"ids": CX7, "rate": 100, "width": 2},
    ],
    ids=["front-end", "other-layer", "storage", "nvswitch-management"],
)
def test_other_cards_on_a_gpus_switch_stay_out(node, card):
    node.add_rails(4)[0].bridge().card(["extra0", "extra1"], **card)
    assert node.assigned() == RAILS
    assert [nic["name"] for nic in node.ask("topo")["nics"] if not nic["fabric"]] == [
        "extra0",
        "extra1",
    ]


def test_a_replacement_card_of_another_model_stays_in(node):
    node.add_rails(4)
    node.nics["mlx5_2"].set("subsystem_device", "0x0042")
    assert node.assigned() == RAILS


def test_virtual_functions_do_not_outnumber_their_parents(node):
    for rail, switch in enumerate(node.add_rails(4)):
        for number in range(3):
            function = switch.nic_port.nic(f"vf{rail}{number}", ids=(0x15B3, 0x101E))
            node.link(f"{function.path}/physfn", node.nics[f"mlx5_{rail}"].path)
    assert node.assigned() == RAILS


def test_a_slow_member_stays_in(node):
    node.add_rails(4)
    node.set_port("mlx5_1", "active", rate=100)
    assert node.assigned() == RAILS


@pytest.mark.parametrize("fault", ["down", "init", "unbound"])
def test_a_gpu_borrows_while_its_own_nic_is_out(node, fault):
    node.add_rails(4)[0].bridge().nic("front", CX6, 100, "Ethernet")
    if fault == "unbound":
        node.unbind("mlx5_0")
    else:
        node.set_port("mlx5_0", fault, rate=10)
    assert node.assigned() == [["mlx5_1"], *RAILS[1:]]
    assert [gpu["borrowing"] for gpu in node.ask("topo")["gpus"]] == [True, False, False, False]


def test_a_gpu_with_some_nics_left_borrows_none(node):
    node.add_rails(2, nics_each=2, ids=EFA, rate=100, layer="Unknown")
    node.set_port("mlx5_0", "down")
    assert node.assigned() == [["mlx5_1"], ["mlx5_2", "mlx5_3"]]
    assert node.severities()["port-down"] == "warning"


def test_a_dead_fabric_is_not_replaced_by_the_front_end(node):
    node.add_rails(4)[0].bridge().card(["front0", "front1"], ids=CX6, rate=100, layer="Ethernet")
    for number in range(4):
        node.set_port(f"mlx5_{number}", "down", rate=10)
    assert node.assigned() == [[]] * 4
    assert node.severities() == {"fabric-down": "error"}


def test_an_unreadable_port_is_not_a_dead_one(node):
    node.add_rails(4)
    for name in ("state", "link_layer", "rate"):
        node.remove(f"sys/class/infiniband/mlx5_0/ports/1/{name}")
    assert node.assigned() == RAILS
    assert node.severities() == {}


def test_a_gpu_set_aside_for_a_guest_gets_nothing(node):
    node.add_rails(2)
    node.gpus[0].bind("vfio-pci")
    node.gpus[0].probe = None
    assert node.assigned() == [[], ["mlx5_1"]]
    assert node.severities() == {"gpu-passed-through": "info"}
