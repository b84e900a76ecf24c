"""Changes that gdrd notices by itself, gdrctl watch, metrics and the audit lines."""

import json
import shutil
import subprocess

import pytest

from support import BUILD, HOST, clean_environment, eventually, need_programs
from support.varlink import publish

BROKER = "io.gdrd.broker."


@pytest.fixture
def watch(cleanup):
    def start(daemon):
        command = [BUILD / "gdrctl", "watch", "--json"]
        errors = cleanup.enter_context((daemon.folder / "watch.log").open("w+"))
        process = subprocess.Popen(
            command, env=clean_environment(**daemon.env), stdout=errors, stderr=errors
        )
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        log = daemon.folder / "watch.log"
        eventually(lambda: "watching" in log.read_text(), "it watches")

        def changes():
            lines = log.read_text().split("\n")[:-1]
            found = [json.loads(line) for line in lines if line.startswith("{")]
            return [(c["subject"], c["name"], c["from"], c["to"]) for c in found]

        return changes

    return start


def test_ports_gids_modules_and_hot_plug_show_unasked(node, start_managed, watch):
    switches = node.add_rails(2, layer="Ethernet")
    node.set_addresses("mlx5_1", "10.0.0.1")
    daemon = start_managed("--root", node.save())
    changes = watch(daemon)

    def shows(*parts):
        eventually(lambda: any(set(parts) <= set(change) for change in changes()), parts)

    node.set_port("mlx5_0", "down")
    shows("state", "active", "down")
    node.set_addresses("mlx5_1", "10.0.0.2")
    shows("address", "10.0.0.1", "10.0.0.2")
    daemon.crash()
    daemon.json("topo")
    node.remove_peermem()
    shows("nvidia_peermem", "no")
    switches[0].bridge().nic("mlx5_7", layer="Ethernet")
    shows("absent", "present")
    assert any("mlx5_7" in change[0] for change in changes())


def test_a_quiet_node_is_not_scanned_again(node, start_daemon):
    node.add_rails(1)
    daemon = start_daemon("--root", node.save())
    with daemon.connect() as connection:
        first = connection.call("io.gdrd.node.AwaitChange")
        for count in range(3):
            node.set_port_file("mlx5_0", "counters/port_xmit_data", count)
            assert daemon.metric("node_scanned") == 1
        assert connection.call("io.gdrd.node.AwaitChange") == first


def test_reading_the_files_again_leaves_the_drivers_alone(start_daemon, configure):
    daemon = start_daemon(*configure(""))
    before = daemon.json("topo")
    daemon.gdrctl("reload")
    assert before["gpus"] and daemon.json("topo") == before
    assert daemon.log.read_text().count("the node has") == 1


def test_metrics(node, start_daemon, configure, folder):
    node.add_rails(2)
    node.set_port("mlx5_1", "down")
    node.set_port_file("mlx5_0", "counters/port_xmit_data", 100)
    node.set_port_file("mlx5_1", "hw_counters/tx_bytes", 7)
    daemon = start_daemon("--root", node.save(), *configure(""))
    first, second = (gpu.address for gpu in node.gpus)
    with daemon.connect() as connection:
        publish(connection, "a", b"123")
        publish(connection, "b", b"4567")
        connection.fails("BadKey", BROKER + "List", key="00")
    workload = daemon.json("ls")["space"].rpartition("@")[2]
    assert daemon.metric("exports", workload=workload, memory="host") == 2
    assert daemon.metric("export_bytes", workload=workload, memory="host") == 7
    assert daemon.metric("refusals_total", code="bad-key") == 1
    assert daemon.metric("pair_verdict", gpu=first, nic="mlx5_0", verdict="yes") == 1
    assert daemon.metric("findings", code="port-down", severity="warning") == 1
    assert daemon.metric("port_active", gpu=second, nic="mlx5_1", port=1) == 0
    assert daemon.metric("port_transmit_bytes_total", gpu=first, nic="mlx5_0", port=1) == 400
    assert daemon.metric("port_transmit_bytes_total", gpu=second, nic="mlx5_1", port=1) == 7

    configure(f"MetricsFile = {folder}/gdrd.prom")
    daemon.gdrctl("reload")
    eventually((folder / "gdrd.prom").exists, "the file is there")
    need_programs("promtool")
    for text in (daemon.gdrctl("metrics").stdout, (folder / "gdrd.prom").read_bytes()):
        assert b"gdrd_port_transmit_bytes_total{" in text
        subprocess.run([shutil.which("promtool"), "check", "metrics"], input=text, check=True)


def test_a_metrics_file_that_cannot_be_written_is_reported(start_daemon, configure, folder):
    daemon = start_daemon(*configure(f"MetricsFile = {folder}/absent/gdrd.prom"))
    eventually(lambda: "ReadWritePaths" in daemon.log.read_text(), "it says so")


def audit_lines(daemon):
    return [line for line in daemon.log.read_text().splitlines() if "audit:" in line]


def test_the_audit_tells_who_did_what_and_never_the_key(daemon, start_agent):
    key = "a-key-that-must-stay-secret"
    agent = start_agent(GDRD_KEY=key)
    agent.share('x"y', HOST, 5)
    agent("import", 1, 'x"y', HOST)
    agent.fails("name-taken", "publish", 0, 'x"y', exclusive=1)
    agent("withdraw", 'x"y')
    lines = audit_lines(daemon)
    events = [line.split()[2] for line in lines]
    assert events == ["event=publish", "event=import", "event=refuse", "event=withdraw"]
    assert all(f" pid={agent.pid()} " in line for line in lines)
    assert r' export="x\"y" ' in lines[0]
    assert key not in daemon.log.read_text() and key.encode().hex() not in daemon.log.read_text()


def test_audit_lines_are_limited_and_the_rest_counted(start_daemon, configure):
    daemon = start_daemon(*configure("AuditLinesPerWorkload = 3"))
    for number in range(10):
        with daemon.connect() as connection:
            publish(connection, str(number))
    assert len(audit_lines(daemon)) == 3
    assert daemon.metric("limit_hits_total", limit="AuditLines") == 7


def test_status_says_what_an_old_kernel_makes_weaker(start_daemon):
    daemon = start_daemon(prefix=[BUILD / "tests/without-pidfd"])
    assert "Without pidfds (Linux 5.3)" in daemon.gdrctl("status", status=(0, 1)).text
