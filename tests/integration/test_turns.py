"""Workloads take turns, and slow questions are answered beside the loop. These tests look at the
order of the replies. The times are in the benchmark."""

import itertools
import select
import signal

from bench.fairness import check_requests
from support import eventually, need_root
from support.varlink import encode, publish

BROKER = "io.gdrd.broker."
NODE = "io.gdrd.node."


def test_a_workload_gains_no_turns_by_opening_connections(daemon, cleanup):
    """Each Publish gets the next generation, so generations show the order of the turns."""
    need_root()
    many = [cleanup.enter_context(daemon.connect_as(2000)) for _ in range(64)]
    one = cleanup.enter_context(daemon.connect_as(2001))
    for connection in (*many, one):
        connection.call(BROKER + "List")
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        for number, connection in enumerate((*many, one)):
            connection.send_publish(str(number))
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    *others, own = (c.receive()["parameters"]["export"]["generation"] for c in (*many, one))
    assert sum(generation < own for generation in others) <= 2


def test_pipelined_calls_take_turns_too(daemon, cleanup):
    need_root()
    hasty, polite = (cleanup.enter_context(daemon.connect_as(uid)) for uid in (2000, 2001))
    for connection in (hasty, polite):
        publish(connection, "x")
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        hasty.send(encode(BROKER + "Import", name="x") * 20)
        polite.send(encode(BROKER + "Import", name="x"))
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    eventually(lambda: daemon.log.read_text().count("event=import") == 21, "all are served")
    imports = [line for line in daemon.log.read_text().splitlines() if "event=import" in line]
    assert any("uid=2001" in line for line in imports[:3])


def test_slow_questions_hold_up_no_import(start_daemon, node, cleanup):
    """The questions are of the importer's own workload, so taking turns would not be enough."""
    node.add_rails(32)
    daemon = start_daemon("--root", node.save())
    importer = cleanup.enter_context(daemon.connect())
    publish(importer, "x")
    topology = importer.call(NODE + "GetTopology")
    view = {
        "gpus": [{"uuid": gpu["uuid"], "pci": gpu["pci"]} for gpu in topology["gpus"]],
        "nics": [
            {"name": nic["name"], "pci": nic["pci"], "open": "ok"} for nic in topology["nics"]
        ],
    }
    askers = [cleanup.enter_context(daemon.connect()) for _ in range(100)]
    for asker in askers:
        asker.call(BROKER + "List")
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        for number, asker in enumerate(askers):
            asker.send(encode(NODE + "Check", view=view, environment={"NCCL_IB_TC": str(number)}))
        importer.send(encode(BROKER + "Import", name="x"))
        # An epoll reports sockets in the order in which they became readable.
        order = cleanup.enter_context(select.epoll())
        for connection in (askers[-1], importer):
            order.register(connection.socket, select.EPOLLIN)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert order.poll(60)[0][0] == importer.socket.fileno()
    assert all("findings" in asker.receive()["parameters"] for asker in askers)


def test_a_kept_answer_is_for_the_same_question_and_scan_only(start_daemon, node):
    node.add_rails(2)
    daemon = start_daemon("--root", node.save())
    with daemon.connect() as connection:
        topology = connection.call(NODE + "GetTopology")
        assert connection.call(NODE + "GetTopology") == topology
        for nic in topology["nics"] * 2:
            view = {"gpus": [], "nics": [{"name": nic["name"], "pci": nic["pci"], "open": "ok"}]}
            seen = connection.call(NODE + "Check", view=view)["nics"]
            assert [each["name"] for each in seen] == [nic["name"]]
        diagnosis = connection.call(NODE + "Diagnose")
        node.set_port("mlx5_0", "down")
        daemon.gdrctl("rescan")
        assert connection.call(NODE + "Diagnose") != diagnosis


def test_questions_survive_scans_and_callers_that_leave(start_daemon, node):
    node.add_rails(8)
    daemon = start_daemon("--root", node.save())
    descriptors = daemon.idle_descriptors()
    with daemon.connect(admin=True) as operator, daemon.connect() as stayer:
        for round_number in range(10):
            operator.send(encode("io.gdrd.admin.Rescan"))
            for number in range(10):
                environment = {"NCCL_IB_HCA": f"{round_number}-{number}" + "x" * 300 * number}
                request = encode(NODE + "Check", view={}, environment=environment)
                with daemon.connect() as leaver:
                    leaver.send(request * 2)
                stayer.send(request)
                assert "findings" in stayer.receive()["parameters"]
            assert "error" not in operator.receive()
    eventually(lambda: daemon.descriptors() == descriptors, "all connections have gone")
    eventually(lambda: daemon.metric("limit_used", limit="QueuedBytes") == 0, "all is given back")


def test_a_reply_that_is_held_back_arrives_whole_and_in_order(start_daemon, node, cleanup):
    need_root()
    node.add_rails(32)
    daemon = start_daemon("--root", node.save())
    other, greedy = (cleanup.enter_context(daemon.connect_as(uid)) for uid in (2000, 2001))
    publish(greedy, "x")
    # gdrd's work must outweigh this test's own, or a busy machine would never reach the pace.
    checks = itertools.cycle(check_requests(other.call(NODE + "GetTopology"), 160, 4, 4))

    def is_paced():
        other.call(BROKER + "List")
        for _ in range(5):
            greedy.send(next(checks) + encode(BROKER + "Import", name="x"))
            assert "findings" in greedy.receive()["parameters"]
            assert greedy.receive()["parameters"]["export"]["name"] == "x"
        return daemon.metric("paced_replies_total") > 0

    eventually(is_paced, "a reply is held back")
