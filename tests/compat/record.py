"""Saves what this version must stay compatible with. tests/compat/record runs it."""

import json
import re
import shutil

import gdrclient
from support import SOURCE
from support.abi import dump_abi
from support.nodes import ACS, Node
from support.packed_snapshot import pack_snapshot
from support.programs import gdrctl, gdrctl_json
from support.stored_state import save_store
from support.surface import describe_surface
from support.varlink import memfd, publish, publish_request

COMPAT = SOURCE / "tests/compat"
BROKER = "io.gdrd.broker."
KEY = "ab" * 16
PAGE = 4096
# The ledger counts idle time from boot. The record is replayed after another boot, at any uptime,
# so its exports get a limit that cannot have passed.
CENTURY_MS = 100 * 365 * 86400 * 1000


def save(path, value):
    """Writes a JSON object with one member on each line."""
    lines = (f"{json.dumps(key)}: {json.dumps(item)}" for key, item in value.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_interfaces(record, folder):
    for interface in SOURCE.glob("proto/io.gdrd.*.varlink"):
        shutil.copy(interface, record)
    dump_abi(record / "libgdrclient.abi", folder)
    settings = re.findall(r"^#(\w+ = .*\n)", (SOURCE / "systemd/gdrd.conf").read_text(), re.M)
    (record / "gdrd.conf").write_text("".join(settings))


def record_snapshot(record, folder):
    node = Node(folder / "node")
    node.add_rails(2, layer="Ethernet")[1].nic_port.set_capabilities({ACS: 0x1D})
    node.write("etc/gdrd/gdrd.conf", "ExpectedNics = 3")
    gdrctl("--root", node.save(), "snapshot", folder / "snapshot")
    save(record / "snapshot.json", pack_snapshot(folder / "snapshot"))
    answers = {
        words: gdrctl_json("--root", folder / "snapshot", *words.split())
        for words in ("topo", "doctor", "env ucx")
    }
    save(record / "snapshot-answers.json", answers)
    return folder / "snapshot"


def record_restart_state(record, daemon):
    lasting = {"key": KEY, "persistent": True, "idle_limit_ms": CENTURY_MS}
    with daemon.connect() as connection:
        publish(connection, "small", b"one", metadata={"hex": "0001ff"}, **lasting)
        request = publish_request("described", b"two") | {"metadata": {"fd": 1, "size": 4}}
        connection.call(
            BROKER + "Publish", [memfd(b"two"), memfd(b"meta", seals=15)], **request, **lasting
        )
        chunks = [memfd(b"first", PAGE), memfd(b"second", PAGE)]
        connection.publish_chunks("chunks", chunks, [PAGE] * 2, offset=1, size=PAGE + 5, **lasting)
        publish(connection, "gone", request_id=7, **lasting)
        connection.call(BROKER + "Withdraw", name="gone", key=KEY)
    exports = daemon.json("ls", "--all")["exports"]
    for export in exports:
        del export["expires_at"]  # It depends on when the machine that loads this was booted.
    daemon.kill()
    save(record / "restart-state.json", {"key": KEY, "exports": exports} | save_store(daemon.store))


def test_record(folder, start_managed, configure):
    version = gdrclient.__version__
    released = (COMPAT / "released").read_text().splitlines()
    assert version not in released, f"{version} has been released; raise the version first"

    # The record is made aside, so that a failure leaves the earlier one as it was.
    record = folder / "record"
    record.mkdir()
    record_interfaces(record, folder)
    daemon = start_managed(*configure("Exports = 77"))
    surface = describe_surface(record_snapshot(record, folder), daemon)
    (record / "surface.json").write_text(json.dumps(surface, indent=1) + "\n")
    record_restart_state(record, daemon)

    shutil.rmtree(COMPAT / "releases" / version, ignore_errors=True)
    shutil.copytree(record, COMPAT / "releases" / version)
