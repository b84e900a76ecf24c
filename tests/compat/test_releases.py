"""Every release's interfaces still hold, and what it stored still opens whole."""

import json
import os
import signal
import subprocess
import sys

import pytest

import gdrclient
from support import BUILD, IS_SANITIZED, SOURCE
from support.abi import abi_breaks
from support.idl import interface, parse_interface
from support.keeper import replace_program
from support.packed_snapshot import unpack_snapshot
from support.programs import gdrctl_json
from support.stored_state import load_store
from support.surface import describe_surface
from support.varlink import publish
from support.varlink_changes import interface_breaks

RELEASES = SOURCE / "tests/compat/releases"
BROKER = "io.gdrd.broker."
with_gcc = pytest.mark.skipif(IS_SANITIZED, reason="the ABI is that of the plain build")


@pytest.fixture(params=sorted(RELEASES.iterdir()), ids=lambda path: path.name)
def release(request):
    return request.param


def load(path):
    return json.loads(path.read_text())


def is_within(old, new):
    """Later versions may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and is_within(item, new[key]) for key, item in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_this_version_is_recorded():
    assert (RELEASES / gdrclient.__version__).exists(), "run tests/compat/record"


@with_gcc
def test_the_abi(release, folder):
    assert abi_breaks(release / "libgdrclient.abi", folder) == ""


@with_gcc
@pytest.mark.parametrize(
    ("now", "before"),
    [
        ("gdrclient_withdraw", "gdrclient_gone"),
        ("'GDRCLIENT_ROUTE_COPY' value='3'", "'GDRCLIENT_ROUTE_COPY' value='4'"),
        ("name='ret_fd'/>", "name='ret_fd'/><parameter is-variadic='yes'/>"),
    ],
)
def test_a_break_of_the_abi_is_noticed(release, folder, now, before):
    text = (release / "libgdrclient.abi").read_text()
    assert now in text
    (folder / "other.abi").write_text(text.replace(now, before))
    assert "Functions changes summary" in abi_breaks(folder / "other.abi", folder)


def test_the_varlink_interfaces(release):
    files = list(release.glob("*.varlink"))
    assert files
    for file in files:
        old = parse_interface(file.stem, file.read_text())
        assert list(interface_breaks(old, interface(file.stem))) == []


@pytest.mark.parametrize(
    ("new", "is_break"),
    [
        (
            "type T (a: int, z: int) method M(x: ?int, y: ?int) -> (t: T, more: int) error E ()",
            False,
        ),
        ("type U (a: int) method M(x: int) -> (t: U) error E ()", False),
        ("type T (a: int) method N(x: int) -> (t: T) error E ()", True),
        ("type T (a: int) method M(x: int) -> (t: T)", True),
        ("type T (a: int) method M(x: int, y: int) -> (t: T) error E ()", True),
        ("type T (a: int) method M(x: string) -> (t: T) error E ()", True),
        ("type T (b: int) method M(x: int) -> (t: T) error E ()", True),
        ("type T (a: ?int) method M(x: int) -> (t: T) error E ()", True),
        ("type T (a: int) method M(x: int) -> (t: []T) error E ()", True),
    ],
)
def test_a_break_of_an_interface_is_noticed(new, is_break):
    old = "type T (a: int) method M(x: int) -> (t: T) error E ()"
    breaks = interface_breaks(*(parse_interface("a.b", f"interface a.b {t}") for t in (old, new)))
    assert bool(list(breaks)) == is_break


def test_flags_keys_codes_and_metrics(release, folder, daemon):
    now = describe_surface(unpack_snapshot(release / "snapshot.json", folder / "saved"), daemon)
    for kind, names in load(release / "surface.json").items():
        assert names and set(names) - set(now[kind]) == set(), kind


def test_the_configuration(release):
    command = [BUILD / "gdrd", "--check-config", "--config", release / "gdrd.conf"]
    assert subprocess.check_output(command) == (release / "gdrd.conf").read_bytes()


def test_the_snapshot(release, folder):
    root = unpack_snapshot(release / "snapshot.json", folder / "saved")
    for words, old in load(release / "snapshot-answers.json").items():
        new = gdrctl_json("--root", root, *words.split())
        # A finding's words can be improved, and findings can be added.
        found = {(f["code"], *f["subjects"]) for f in new.pop("findings", [])}
        assert {(f["code"], *f["subjects"]) for f in old.pop("findings", [])} <= found
        assert is_within(old, new), words


def test_the_restart_state(release, start_managed, configure):
    saved = load(release / "restart-state.json")
    key, exports = saved.pop("key"), saved.pop("exports")
    daemon = start_managed(*configure(""))
    daemon.kill()
    for fd in daemon.store.values():
        os.close(fd)
    daemon.store = load_store(saved)
    configure("a mistake, so that the stored configuration counts")
    daemon.start()

    assert is_within(exports, daemon.json("ls", "--all")["exports"])
    assert daemon.json("status")["service"]["limits"]["Exports"] == 77
    # A release that knew no readers may have left some behind.
    for export in daemon.json("ls", "--all")["exports"]:
        assert export.get("unknown_readers", False) == ("readers1" not in saved)
    with daemon.connect() as connection:

        def contents(name):
            reply = connection.call(BROKER + "Import", name=name, key=key)
            count = len(reply["chunks"]) + ("fd" in (reply.get("metadata") or {}))
            files = connection.received_fds[-count:]
            return reply.get("metadata"), {os.pread(fd, 9, 0).rstrip(b"\0") for fd in files}

        metadata, files = contents("small")
        assert (metadata["hex"], files) == ("0001ff", {b"one"})
        assert contents("described")[1] == {b"two", b"meta"}
        assert contents("chunks")[1] == {b"first", b"second"}
        publish(connection, "gone", request_id=7, key=key)
    assert "gone" not in daemon.names()


STORES_AND_ENDS = """#!{python}
import json, os, socket, sys
sys.path[:0] = {path}
from support.stored_state import load_store
saved = json.load(open("{state}"))
del saved["key"], saved["exports"]
keeper = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
keeper.connect(os.environ["NOTIFY_SOCKET"])
for name, fd in load_store(saved).items():
    keeper.send(f"FDSTOREREMOVE=1\\nFDNAME={{name}}".encode())
    socket.send_fds(keeper, [f"FDSTORE=1\\nFDPOLL=0\\nFDNAME={{name}}".encode()], [fd])
os.unlink(sys.argv[0])
"""


def test_the_restart_state_under_a_keeper(release, start_keeper, own_program):
    """A script stands in for the release's server. Today's gdrd comes after it."""
    state = release / "restart-state.json"
    keeper = start_keeper(program=own_program)
    script = STORES_AND_ENDS.format(python=sys.executable, path=sys.path, state=state)
    replace_program(own_program, script)
    os.kill(keeper.server(), signal.SIGKILL)
    keeper.await_log("the server exited with 0")
    assert is_within(load(state)["exports"], keeper.exports())
    successor = start_keeper("--replace")
    assert is_within(load(state)["exports"], successor.exports())
    with successor.connect() as connection:
        connection.call(BROKER + "Import", name="small", key=load(state)["key"])
        assert os.pread(connection.received_fds[-1], 3, 0) == b"one"
