"""Each limit, and tenants who misbehave beside one who does not."""

import contextlib
import os
import resource
import socket
import struct
import threading
from pathlib import Path

import pytest

from support import HOST, IS_SANITIZED, MIB, eventually, need_root
from support.varlink import encode, memfd, publish, publish_request

BROKER = "io.gdrd.broker."
PAGE = os.sysconf("SC_PAGESIZE")
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@pytest.fixture(autouse=True)
def _many_descriptors():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def connect_as(daemon, uid):
    os.seteuid(uid)
    try:
        return daemon.connect()
    finally:
        os.seteuid(0)


def resident_bytes(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/statm").read_text().split()[1]) * PAGE


def use_export(connection, number, **claims):
    request = publish_request(f"x{number}", b"12345678") | claims
    return connection.exchange(BROKER + "Publish", [memfd(b"12345678")], **request)


def use_descriptor(connection, number):
    return connection.exchange(BROKER + "Stage", [memfd(b"x")], chunks=[{"fd": 0, "size": 1}])


def use_key(connection, number):
    return connection.exchange(BROKER + "List", key=f"{number:032x}")


USES = {
    "Exports": (3, use_export),
    "Descriptors": (3, use_descriptor),
    "PersistentBytes": (24, lambda c, n: use_export(c, n, persistent=True)),
    "MetadataBytes": (6, lambda c, n: use_export(c, n, metadata={"hex": "abcd"})),
    "KeyAttempts": (3, use_key),
}


@pytest.mark.parametrize("key", USES)
@pytest.mark.parametrize("scope", ["", "PerWorkload"])
def test_the_fourth_is_refused_by_name(start_daemon, configure, key, scope):
    need_root()
    limit, use = USES[key]
    daemon = start_daemon(*configure(f"{key}{scope} = {limit}"))
    with connect_as(daemon, 1001) as greedy, connect_as(daemon, 1002) as other:
        for number in range(3):
            assert "error" not in use(greedy, number)
        assert ("error" in use(other, 9)) == (scope == "")
        refusal = use(greedy, 3)
    assert refusal["error"].endswith("LimitReached")
    assert f"({key}{scope})" in refusal["parameters"]["message"]
    assert daemon.metric("limit_hits_total", limit=key) == (2 if scope == "" else 1)


def test_replacing_is_allowed_at_the_limit(start_managed, configure):
    daemon = start_managed(*configure("Exports = 1\nPersistentBytes = 8"))
    with daemon.connect() as connection:
        for _ in range(3):
            assert "error" not in use_export(connection, 0, persistent=True)


def test_reconnecting_gives_no_new_key_attempts_and_a_right_key_no_hint(start_daemon, configure):
    daemon = start_daemon(*configure("KeyAttemptsPerWorkload = 2"))
    with daemon.connect(admin=True) as operator:
        publish(operator, "secret", key=f"{7:032x}")
    replies = []
    for number in (1, 2, 3, 7, 1):
        with daemon.connect() as connection:
            replies.append(use_key(connection, number))
    assert ["error" in reply for reply in replies] == [False, False, True, True, False]
    assert replies[2] == replies[3]


def test_persistent_bytes_on_one_gpu(start_daemon, start_agent, configure):
    start_daemon(*configure("PersistentBytesPerGpu = 5M"))
    agent = start_agent()
    agent.share("a", 0, 4 * MIB, persistent=1)
    agent("publish", 0, "a", persistent=1)
    refusal = agent.fails("limit-reached", "publish", 0, "b", persistent=1)
    assert "5 MiB of persistent exports (PersistentBytesPerGpu)" in refusal["message"]
    agent("publish", 0, "b", persistent=0)


def test_connections_and_the_operator(start_daemon, configure):
    daemon = start_daemon(*configure("Connections = 2"))
    with daemon.connect() as first, daemon.connect() as second:
        first.call(BROKER + "List")
        second.call(BROKER + "List")
        assert "(Connections)" in daemon.gdrctl("ls", status=1).errors
        assert daemon.names() == []
    daemon.gdrctl("ls")


def test_waiters(start_daemon, configure):
    daemon = start_daemon(*configure("WaitersPerWorkload = 1"))
    with daemon.connect() as first, daemon.connect() as second:
        first.send(encode(BROKER + "Import", name="x", wait=True))
        eventually(lambda: daemon.metric("limit_used", limit="Waiters") == 1, "it waits")
        refusal = second.fails("LimitReached", BROKER + "Import", name="x", wait=True)
        assert "WaitersPerWorkload" in refusal["message"]
        publish(second, "x")
        assert "error" not in first.receive()
        assert daemon.metric("limit_used", limit="Waiters") == 0


def test_copies(start_daemon, start_agent, configure):
    start_daemon(*configure("Copies = 0"))
    agent = start_agent()
    agent.share("x", 0, 2 * MIB)
    assert "(Copies)" in agent.fails("limit-reached", "copy_from", 0, "x", 0, 0, 1)["message"]


def test_queued_bytes(start_daemon, configure):
    daemon = start_daemon(*configure("QueuedBytesPerWorkload = 64K"))
    with daemon.connect() as connection:
        for number in range(200):
            publish(connection, f"{number:0200}")
        assert "QueuedBytes" in connection.fails("LimitReached", BROKER + "List")["message"]
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.send(b"{" + b" " * 100_000)
        assert "QueuedBytes" in connection.receive()["parameters"]["message"]


def test_unread_descriptors_count_even_after_gdrd_has_hung_up(start_daemon, configure):
    daemon = start_daemon(*configure("DescriptorsInFlightPerWorkload = 5"))
    with daemon.connect() as reader:
        publish(reader, "x")
        for _ in range(20):
            reader.call(BROKER + "Import", name="x")
        with daemon.connect() as deaf:
            deaf.send(encode(BROKER + "Import", name="x") * 5 + b"nonsense\0")
            eventually(lambda: "bad-message" in daemon.log.read_text(), "gdrd has hung up")
            refusal = reader.fails("LimitReached", BROKER + "Import", name="x")
            assert "DescriptorsInFlightPerWorkload" in refusal["message"]
        eventually(lambda: "error" not in reader.exchange(BROKER + "Import", name="x"), "it frees")


def lingering_socket(stack):
    """One whose last close would wait an hour for data that nobody reads."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    sender = socket.create_connection(listener.getsockname())
    sender.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            sender.send(bytes(MIB))
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
    return sender.detach()


def flood(connect, stack):
    with connect() as connection:
        connection.send(encode("io.gdrd.node.Diagnose") * 100)
        for _ in range(100):
            connection.receive()


def never_read(connect, stack):
    connection = stack.enter_context(connect())
    connection.publish_chunks("x", [memfd(size=PAGE) for _ in range(32)], [PAGE] * 32)
    connection.send(encode(BROKER + "Import", name="x") * 200)


def drip(connect, stack):
    connection = stack.enter_context(connect())
    connection.send(b"{", [memfd() for _ in range(33)])
    for _ in range(50):
        connection.send(b" ")


def send_253(connect, stack):
    stack.enter_context(connect()).send(encode(BROKER + "List"), [memfd()] * 253)


def send_wrong_ones(connect, stack):
    with connect() as connection:
        fds = [lingering_socket(stack), *os.pipe(), os.open("/", os.O_RDONLY)]
        connection.exchange(BROKER + "Publish", fds, **publish_request("x", b"x"))


def connect_without_end(connect, stack):
    for _ in range(12):
        stack.enter_context(connect())


def hoard(connect, stack):
    with connect() as connection:
        name = os.urandom(8).hex()
        connection.publish_chunks(name, [memfd(size=PAGE) for _ in range(32)], [PAGE] * 32)


ABUSES = [flood, never_read, drip, send_253, send_wrong_ones, connect_without_end]


def test_a_good_tenant_is_served_beside_bad_ones(start_managed, start_agent):
    """With few open files, as the kernel then also allows few descriptors in flight."""
    need_root()
    daemon = start_managed(prefix=["prlimit", "--nofile=8192", *AS_NOBODY])
    descriptors = daemon.idle_descriptors()
    memory = resident_bytes(daemon)
    agent = start_agent()
    agent.share("first", HOST, PAGE)
    switching = threading.Lock()

    def misbehave(abuse, uid, stack):
        def connect():
            with switching:
                return connect_as(daemon, uid)

        for _ in range(100):
            with contextlib.suppress(OSError, AssertionError, TypeError):
                abuse(connect, stack)

    with contextlib.ExitStack() as stack:
        tenants = [
            threading.Thread(target=misbehave, args=(abuse, 2000 + i, stack))
            for i, abuse in enumerate([*ABUSES, hoard])
        ]
        for tenant in tenants:
            tenant.start()
            stack.callback(tenant.join)
        rounds = 0
        while any(tenant.is_alive() for tenant in tenants) or rounds < 50:
            rounds += 1
            for command in (("close",), ("open",), ("release", 0)):
                agent(*command)
            agent.share(f"good{rounds % 20}", HOST, PAGE, seed=rounds)
            agent("import", 1, f"good{rounds % 20}", HOST)
            assert agent.holds(1, rounds)
            agent("release", 1)
        for limit in ("Connections", "Descriptors", "DescriptorsInFlight"):
            assert daemon.metric("limit_hits_total", limit=limit) > 0, limit
        agent.share("last", HOST, PAGE, slot=1)
        assert len(daemon.stored_exports()) == len(daemon.names())
    agent.kill()
    daemon.gdrctl("rm", "--all")
    eventually(lambda: daemon.descriptors() == descriptors, "all descriptors are closed")
    for limit in ("Connections", "Exports", "Descriptors", "DescriptorsInFlight", "QueuedBytes"):
        assert daemon.metric("limit_used", limit=limit) == 0, limit
    if not IS_SANITIZED:
        eventually(lambda: resident_bytes(daemon) < memory + 2 * MIB, "the memory is given back")


def test_without_a_store_it_holds_1000_connections_and_10000_exports(start_daemon, configure):
    daemon = start_daemon(
        *configure("Exports = 10000\nExportsPerWorkload = 10000\nDescriptorsPerWorkload = 262144")
    )
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(daemon.connect()) for _ in range(1000)]
        for number in range(9999):
            publish(connections[number % 1000], str(number))
        publish(connections[0], "0")
        publish(connections[0], "last")
        assert daemon.metric("limit_used", limit="Exports") == 10000
        assert daemon.metric("limit_used", limit="Connections") == 1000
        assert connections[-1].call(BROKER + "Import", name="5000")["export"]["name"] == "5000"


@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizer holds freed memory back")
def test_a_million_operations_leave_no_growth(daemon, start_agent):
    descriptors = daemon.idle_descriptors()
    agent = start_agent()
    agent("soak", 50_000)
    memory = resident_bytes(daemon)
    for _ in range(4):
        agent("soak", 250_000)
    grown = resident_bytes(daemon) - memory
    print(f"resident memory grew from {memory} by {grown} bytes")
    # A leak of one byte for each operation would fail this.
    assert grown < 512 * 1024
    agent.kill()
    eventually(lambda: daemon.descriptors() == descriptors, "all descriptors are closed")
