"""What gdrctl prints for people."""

import contextlib
import os
import pty
import re
import subprocess

import pytest

from support import BUILD, clean_environment
from support.nodes import EFA
from support.programs import gdrctl

COMMANDS = ["status", "topo", "doctor", "check"]


def report(node, command):
    return gdrctl("--root", node.save(), command, status=(0, 1)).text


def report_on_terminal(node, command, **env):
    ours, theirs = pty.openpty()
    environment = clean_environment(**{"TERM": "xterm", "NO_COLOR": None} | env)
    words = [BUILD / "gdrctl", "--root", node.save(), command]
    output = b""
    with subprocess.Popen(words, stdout=theirs, env=environment) as process:
        os.close(theirs)
        # A terminal reports its end as an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                output += chunk
    os.close(ours)
    assert process.returncode in (0, 1)
    return output.decode().replace("\r\n", "\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_large_sick_node_fits_100_columns(node, command):
    node.add_rails(8, nics_each=4, ids=EFA, layer="Unknown")
    node.set_port("mlx5_5", "down")
    node.gpus[2].probe["dmabuf"] = False
    node.nics["mlx5_30"].probe = None
    text = report_on_terminal(node, command, NO_COLOR="1")
    # A remedy's command stays on one line however long it is, so that it can be pasted.
    wrapped = [line for line in text.splitlines() if not re.match(r" {21}\S", line)]
    assert max(map(len, wrapped)) <= 100
    assert all(re.search(rf"\b{name}\b", text) for name in node.nics)
    assert "\x1b" not in report(node, command) and " \n" not in text


def test_status_is_one_screen(node):
    node.add_rails(8, nics_each=4)
    assert len(report(node, "status").splitlines()) <= 24


def test_status_sums_up_planes_and_names_the_device_of_a_finding(node):
    node.add_rails(8, rate=200)
    for name, nic in node.nics.items():
        for port in range(2, 13):
            is_up = port <= 4 and (name, port) != ("mlx5_5", 4)
            nic.set(f"infiniband/{name}/ports/{port}/state", "4: ACTIVE" if is_up else "1: DOWN")
            nic.set(f"infiniband/{name}/ports/{port}/link_layer", "InfiniBand")
            nic.set(f"infiniband/{name}/ports/{port}/rate", f"{200 if is_up else 40} Gb/sec")
    node.gpus[2].set_link(32, 4)
    text = report(node, "status")
    assert len(text.splitlines()) <= 28
    assert re.search(r"4 x 200 Gb/s  4 of 12 active  mlx5_0 .*", text)
    assert re.search(r"3 x 200 Gb/s  3 of 12 active  mlx5_5\n", text)
    assert node.gpus[2].address in text.partition("\nwarning")[2]


def test_status_tells_unlike_gpus_apart(node):
    node.add_rails(3)
    node.gpus[1].probe |= {"model": "NVIDIA L4", "memory": 24 << 30}
    assert "80 GiB (GPU0 GPU2)\n          L4, 24 GiB (GPU1)\n" in report(node, "status")


def test_the_matrix_is_aligned_and_splits_when_too_wide(node):
    node.add_rails(16)
    blocks = [b.splitlines() for b in report(node, "topo").split("\n\n") if b.startswith("Path")]
    assert len(blocks) == 2
    for header, *rows in blocks:
        for title in re.finditer(r"GPU(\d+)", header):
            assert rows[int(title[1])][title.start() :].startswith("PIX*")


def test_no_gpu_and_no_nic_are_plain_statements(node):
    done = gdrctl("--root", node.root, "status")
    assert "No NVIDIA GPU" in done.text and "No RDMA NIC" in done.text and not done.errors
    assert set(node.severities().values()) == {"info"}


@pytest.mark.parametrize("command", COMMANDS)
def test_names_from_the_host_stay_text(node, command):
    switch = node.host_bridge().switch()
    switch.bridge().gpu()
    switch.bridge().nic('evil\x1b[2J"\\\u009b')
    node.write("proc/sys/kernel/hostname", b"caf\xe9\x07")
    assert not re.search("[\x07\x1b\x9b]", report(node, command))
    assert node.ask(command)["pairs"][0]["nic"] == 'evil\x1b[2J"\\\u009b'


@pytest.mark.parametrize(("env", "is_coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_only_on_a_terminal(node, env, is_coloured):
    assert ("\x1b[" in report_on_terminal(node, "status", **env)) == is_coloured


def test_brief_prints_a_line_for_each_finding_that_fails(node):
    node.add_rails(2)
    brief = ("--root", node.save(), "doctor", "--brief")
    assert gdrctl(*brief).text == ""
    node.set_port("mlx5_1", "down")
    assert gdrctl(*brief, "--fail-on", "acs-redirect").text == ""
    (line,) = gdrctl(*brief, "--fail-on", "Port-Down", status=1).text.splitlines()
    assert line.startswith("warning port-down: ") and "mlx5_1" in line
    gdrctl(*brief, "--json", status=2)
