"""What survives a restart, with the test as service manager. test_systemd.py has the real one."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from support import HOST, eventually
from support.manager import bundle_fds, hold
from support.varlink import memfd, publish, publish_request

BROKER = "io.gdrd.broker."
KEY = "ab" * 16
PAGE = os.sysconf("SC_PAGESIZE")


def owned_exports(daemon):
    return [export | {"importers": []} for export in daemon.json("ls", "--all")["exports"]]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_everything_about_an_export_comes_back(start_managed, number):
    daemon = start_managed()
    large = bytes(range(256)) * 100
    with daemon.connect() as connection:
        publish(connection, "bound", b"one", metadata={"hex": "0001ff"})
        publish(connection, "keyed", b"two", key=KEY, persistent=True, read_only=True, layout="é")
        publish(connection, "withdrawn")
        publish(connection, "replaced", b"old")
        publish(connection, "replaced", b"new")
        connection.call(BROKER + "Withdraw", name="withdrawn")
        chunks = [memfd(bytes([i % 251]), PAGE) for i in range(600)]
        connection.publish_chunks("many", chunks, [PAGE] * 600, offset=5, size=599 * PAGE)
        request = publish_request("described", b"x") | {"metadata": {"fd": 1, "size": len(large)}}
        connection.call(BROKER + "Publish", [memfd(b"x"), memfd(large, seals=15)], **request)
    before = owned_exports(daemon)
    for _ in range(2):
        daemon.kill(number)
        daemon.start()
    assert owned_exports(daemon) == before
    assert len(daemon.stored_exports()) == len(before) == 5
    assert [(e["read_only"], e["layout"]) for e in before if "layout" in e] == [(True, "é")]
    assert daemon.gdrctl("get", "replaced").stdout == b"new"
    assert daemon.gdrctl("get", "many").stdout[PAGE - 5 :: PAGE][:599] == bytes(
        i % 251 for i in range(1, 600)
    )
    with daemon.connect() as connection:
        connection.call(BROKER + "Import", name="keyed", key=KEY)
        assert os.pread(connection.received_fds[-1], 9, 0) == b"two"
        assert connection.call(BROKER + "Import", name="bound")["metadata"]["hex"] == "0001ff"
        connection.call(BROKER + "Import", name="described")
        assert os.pread(connection.received_fds[-1], 1 << 20, 0) == large


def test_a_publisher_that_died_meanwhile_loses_its_export(start_managed, start_agent):
    daemon = start_managed()
    early, late = start_agent(), start_agent()
    early.share("early", HOST, 10)
    late.share("late", HOST, 10)
    daemon.kill()
    early.kill()
    daemon.start()
    assert daemon.names() == ["late"]
    assert "event=expire" in daemon.log.read_text()
    late.kill()
    eventually(lambda: not daemon.stored_exports(), "the store is empty")


def test_idle_time_runs_on_from_the_last_import(start_managed):
    daemon = start_managed()
    with daemon.connect() as connection:
        publish(connection, "used", persistent=True, idle_limit_ms=8000)
        publish(connection, "unused", persistent=True, idle_limit_ms=8000)
        time.sleep(4)
        connection.call(BROKER + "Import", name="used")
    daemon.kill()
    daemon.start()
    eventually(lambda: not daemon.stored_exports(), "both have ended")
    ended = [line for line in daemon.log.read_text().splitlines() if "event=expire" in line]
    assert ["export=unused" in line for line in ended] == [True, False]


def test_no_answer_comes_before_the_store_has_it_and_others_are_served(start_managed, start_agent):
    daemon = start_managed()
    publisher = start_agent()
    publisher("alloc", 0, HOST, 10)
    with daemon.busy:
        publisher.send("publish", 0, "slow")
        eventually(lambda: daemon.names() == ["slow"], "gdrd has it")
        assert not publisher.has_answered(0.3)
    assert publisher.receive()["errno"] == 0
    assert len(daemon.stored_exports()) == 1


@pytest.mark.parametrize("call", ["publish", "withdraw"])
def test_a_call_whose_answer_was_lost_happens_once(start_managed, start_agent, call):
    daemon = start_managed()
    agent = start_agent()
    agent.share("old", HOST, 10)
    with daemon.busy:
        if call == "publish":
            agent.send("publish", 0, "new", exclusive=1)
        else:
            agent.send("withdraw", "old")
        eventually(lambda: daemon.names() != ["old"], "gdrd has acted")
        before = owned_exports(daemon)
        daemon.kill()
    daemon.start()
    assert agent.receive()["errno"] == 0
    assert owned_exports(daemon) == before


def test_a_repeated_request_does_not_bring_back_what_has_gone(start_managed):
    daemon = start_managed()
    with daemon.connect() as connection:
        first = publish(connection, "x", request_id=77)
        connection.call(BROKER + "Withdraw", name="x")
    daemon.crash()
    with daemon.connect() as connection:
        assert publish(connection, "x", request_id=77)["generation"] == first["generation"]
    assert daemon.names() == []


def test_a_repeated_withdrawal_spares_what_was_published_since(start_managed):
    daemon = start_managed()
    with daemon.connect() as connection:
        publish(connection, "x", b"old")
        connection.call(BROKER + "Withdraw", name="x", request_id=78)
        publish(connection, "x", b"new")
    daemon.crash()
    with daemon.connect() as connection:
        connection.call(BROKER + "Withdraw", name="x", request_id=78)
    assert daemon.gdrctl("get", "x").stdout == b"new"


def test_a_repeated_withdrawal_finishes_one_that_missed_the_store(start_managed):
    daemon = start_managed()
    with daemon.connect() as connection:
        publish(connection, "x")
        entry = hold(os.dup(daemon.store["e0"]))
        connection.call(BROKER + "Withdraw", name="x", request_id=79)
    daemon.kill()
    daemon.store["e0"] = entry
    daemon.start()
    with daemon.connect() as connection:
        connection.call(BROKER + "Withdraw", name="x", request_id=79)
    assert daemon.names() == daemon.stored_exports() == []


def test_two_clients_can_choose_the_same_request_id(daemon):
    with daemon.connect() as connection:
        for name, key in (("x", KEY), ("y", KEY), ("x", "cd" * 16)):
            publish(connection, name, key=key, request_id=1)
            assert daemon.names() == [name]
            connection.call(BROKER + "Withdraw", name=name, key=key, request_id=2)
            assert daemon.names() == []


def test_waits_resume(start_managed, start_agent):
    daemon = start_managed()
    patient, hasty = start_agent(), start_agent()
    patient.send("import", 0, "late", HOST, timeout=-1)
    hasty.send("import", 0, "never", HOST, timeout=700)
    while not hasty.has_answered(0.1):
        daemon.crash()
    assert hasty.receive()["code"] == "wait-timed-out"
    start_agent().share("late", HOST, 10, seed=3)
    assert patient.receive()["errno"] == 0
    assert patient.holds(0, 3)


def test_a_crash_within_a_replacement_leaves_the_newer(start_managed):
    daemon = start_managed()
    with daemon.connect() as connection:
        publish(connection, "x", b"old")
        old = hold(os.dup(daemon.store["e0"]))
        publish(connection, "x", b"new")
    daemon.kill()
    daemon.store["e0"] = old
    daemon.start()
    assert daemon.gdrctl("get", "x").stdout == b"new"
    eventually(lambda: daemon.stored_exports() == ["e1"], "the older has left the store")


def test_format_1_is_read(start_managed):
    daemon = start_managed()
    space = daemon.json("ls")["space"]
    record = {
        "version": 1,
        "space_hex": space.encode().hex(),
        "name": "kept",
        "generation": 4 * 10**15,
        "request_id": 0,
        "offset": 1,
        "size": 3,
        "chunks": [{"fd": 1, "size": 5}],
        "metadata_size": 0,
        "metadata_hex": "",
        "persistent": True,
        "idle_limit_ms": 60000,
        "publisher": {"workload": space, "uid": 5, "pid": 6, "at": 7},
    }
    daemon.kill()
    daemon.store["e9"] = bundle_fds(memfd(json.dumps(record).encode()), memfd(b"hello"))
    daemon.start()
    assert daemon.gdrctl("get", "kept").stdout == b"ell"
    assert owned_exports(daemon)[0]["publisher"] == record["publisher"]
    # That generation is from a clock that was decades ahead.
    with daemon.connect() as connection:
        assert publish(connection, "next")["generation"] > record["generation"]


def test_what_cannot_be_read_is_kept_and_reported(start_managed):
    daemon = start_managed()
    daemon.kill()
    daemon.store["e0"] = bundle_fds(memfd(b'{"version": 2}'), memfd(b"precious"))
    daemon.store["e1"] = bundle_fds(memfd(b"{broken"))
    daemon.store["e2"] = hold(memfd(b"no bundle"))
    daemon.store["ledger2"] = hold(memfd(b"newer"))
    daemon.start()
    with daemon.connect() as connection:
        publish(connection, "x")
    assert daemon.stored_exports() == ["e0", "e1", "e2", "e3", "ledger2"]
    assert "'e0' is set aside: it is from a newer gdrd" in daemon.log.read_text()
    assert "that this gdrd cannot read: 4" in daemon.gdrctl("status", status=(0, 1)).text
    daemon.gdrctl("rm", "--all")
    assert daemon.stored_exports() == []


def test_a_full_store_refuses_rather_than_forgets(start_managed):
    daemon = start_managed(capacity=3)
    with daemon.connect() as connection:
        publish(connection, "a")
        publish(connection, "b")
        request = publish_request("c", b"x")
        refusal = connection.fails("LimitReached", BROKER + "Publish", [memfd(b"x")], **request)
    assert "FileDescriptorStoreMax" in refusal["remedy"]
    assert daemon.names() == ["a", "b"]


def test_the_watchdog_is_fed(start_managed):
    daemon = start_managed(env={"WATCHDOG_USEC": 200000})
    eventually(lambda: daemon.states.count("WATCHDOG") >= 3, "it has been fed")


def test_status_says_whether_exports_would_survive(start_managed):
    assert start_managed().json("status")["service"]["survives_restart"]


def test_status_says_that_they_would_not(daemon):
    assert not daemon.json("status")["service"]["survives_restart"]
    assert "Exports end with this gdrd" in daemon.gdrctl("status", status=(0, 1)).text


def test_a_crash_keeps_the_last_good_configuration(start_managed, configure):
    daemon = start_managed(*configure("Exports = 7"))
    configure("Exports = seven")
    daemon.crash()
    service = daemon.json("status")["service"]
    assert service["limits"]["Exports"] == 7
    assert any("has a mistake" in note for note in service["notes"])


def survives_restart(daemon):
    return daemon.json("status")["service"]["survives_restart"]


def test_stored_exports_come_back_if_the_stores_size_is_unknown(start_managed):
    daemon = start_managed()
    with daemon.connect() as connection:
        publish(connection, "x", b"kept")
    daemon.variables["FDSTORE"] = None
    daemon.crash()
    assert daemon.gdrctl("get", "x").stdout == b"kept"
    assert not survives_restart(daemon)
    daemon.gdrctl("rm", "x")
    assert daemon.stored_exports() == []


def test_stored_exports_come_back_while_the_manager_is_out_of_reach(start_managed, folder):
    daemon = start_managed()
    with daemon.connect() as connection:
        publish(connection, "x", b"kept")
    daemon.kill()
    (folder / "notify").rename(folder / "away")
    daemon.start(awaits_ready=False)
    assert daemon.gdrctl("get", "x").stdout == b"kept"
    assert not survives_restart(daemon)
    (folder / "away").rename(folder / "notify")
    eventually(lambda: "READY" in daemon.states, "gdrd has found the manager")
    assert survives_restart(daemon)


def test_messages_that_a_new_notify_socket_lost_are_sent_again(start_managed, start_agent):
    daemon = start_managed(env={"WATCHDOG_USEC": 200000})
    publisher = start_agent()
    publisher("alloc", 0, HOST, 10)
    with daemon.busy:
        publisher.send("publish", 0, "x")
        eventually(lambda: daemon.names() == ["x"], "gdrd has it")
        daemon.close_inbox()
        daemon.open_inbox()
        daemon.states.clear()
        assert not publisher.has_answered(0.2)
    assert publisher.receive()["errno"] == 0
    assert daemon.stored_exports() == ["e0"]
    eventually(lambda: "WATCHDOG" in daemon.states, "the watchdog is fed again")


def test_the_store_catches_up_after_the_manager_was_away_for_long(start_managed):
    daemon = start_managed()
    with daemon.connect() as connection:
        publish(connection, "withdrawn")
        with daemon.busy:
            daemon.close_inbox()
            try:
                for number in range(200):
                    publish(connection, "replaced", b"%d" % number)
                connection.call(BROKER + "Withdraw", name="withdrawn")
                assert not survives_restart(daemon)
                eventually(lambda: daemon.descriptors() < 50, "gdrd holds nothing that has gone")
            finally:
                daemon.open_inbox()
        eventually(lambda: survives_restart(daemon), "gdrd has found the manager")
        publish(connection, "later")
    daemon.crash()
    assert daemon.names() == ["later", "replaced"] and len(daemon.stored_exports()) == 2
    assert daemon.gdrctl("get", "replaced").stdout == b"199"


def test_generations_rise_although_the_clock_was_ahead_for_the_last_gdrd(start_daemon):
    hour = 3600 * 10**6
    daemon = start_daemon()
    with daemon.connect() as connection:
        first = publish(connection, "x")["generation"]
    daemon.stop()
    origin = Path(f"{daemon.admin_socket}.generations")
    origin.write_text(f"{int(origin.read_text()) + hour}\n")
    for _ in range(2):
        daemon = start_daemon()
        with daemon.connect() as connection:
            assert publish(connection, "x")["generation"] > first + hour
        daemon.stop()


def test_a_damaged_file_of_generations_does_not_keep_gdrd_from_serving(start_daemon, folder):
    (folder / "admin").mkdir()
    (folder / "admin/admin.sock.generations").write_text("9" * 30)
    daemon = start_daemon()
    with daemon.connect() as connection:
        assert abs(publish(connection, "x")["generation"] / 1e6 - time.time()) < 60
    eventually(lambda: "is damaged" in daemon.log.read_text(), "it is logged")
