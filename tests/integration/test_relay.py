"""NCCL's plugin and the relay, on stand-in GPUs of which each rank can open only its own."""

import fcntl
import json
import mmap
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support import BUILD, MIB, SOURCE, code_blocks, eventually, need_root
from support.containers import CgroupBox
from support.keeper import is_running
from support.nccl import (
    INVALID_USAGE,
    PLUGIN,
    REMOTE_ERROR,
    SYSTEM_ERROR,
    link,
    relay_of,
    stream,
)
from support.programs import gdrctl_json
from support.varlink import memfd

GPUS = [f"GPU-{c * 8}-0000-4000-8000-{c * 12}" for c in "abcd"]
QUEUES_BYTES = 1024 * 384
# Around each size at which the relay changes its way of copying.
SIZES = (0, 1, 2, 3, 4097, 32767, 32768, MIB, MIB + 1, 2 * MIB - 2)


def describe(driver, *traits):
    """Makes a machine of four GPUs, of which the first have these traits."""
    padded = [*traits, "", "", "", ""]
    rows = [f"{gpu} 0000:{n + 1:02}:00.0 {padded[n]}" for n, gpu in enumerate(GPUS)]
    driver.description = ";".join(rows)


@pytest.fixture
def driver(driver):
    describe(driver)
    return driver


@pytest.fixture
def start_rank(start_rank):
    return lambda gpu, version=11, **env: start_rank(version, STANDIN_OPENABLE=GPUS[gpu], **env)


@pytest.fixture
def pair(start_rank):
    return start_rank(0), start_rank(1)


def charged(daemon):
    return daemon.metric("limit_used", limit="RelayRanks")


def test_the_plugin_exports_only_its_tables():
    table = subprocess.check_output(["nm", "-DP", "--defined-only", PLUGIN], text=True)
    names = {line.split()[0] for line in table.splitlines()}
    assert names == {"ncclNetPlugin_v8", "ncclNetPlugin_v11"}


@pytest.mark.parametrize("version", [8, 11])
def test_nccl_can_tell_the_devices_apart_even_without_gdrd(start_rank, version):
    """It merges devices that have one name or GUID, and then makes too few channels."""
    lines = start_rank(0, version)("devices", 0)["log"].splitlines()[1:]
    names, guids = zip(*map(str.split, lines), strict=True)
    assert len(set(names)) == len(set(guids)) == 4


@pytest.mark.parametrize(("route", "path"), [("direct", "peer"), ("host", "host")])
def test_a_ring_of_isolated_gpus_with_both_tables(start_daemon, configure, start_rank, route, path):
    daemon = start_daemon(*configure(f"RelayRoute = {route}"))
    ranks = [start_rank(gpu, version) for gpu, version in enumerate((8, 11, 11, 8))]
    pairs = list(enumerate(zip(ranks, ranks[1:] + ranks[:1], strict=True)))
    for slot, (sender, receiver) in pairs:
        assert f"RelayRoute = {route}" in link(sender, receiver, slot, size=16 * MIB)
    for half in pairs[::2], pairs[1::2]:
        for slot, ends in half:
            for rank in ends:
                rank.send("stream", slot, 20, *SIZES)
        for rank in ranks:
            rank.succeed()
    routes = {(found["from"], found["to"], found["path"]) for found in relay_of(daemon)["routes"]}
    assert routes == {(GPUS[n], GPUS[(n + 1) % 4], path) for n in range(4)}


def test_small_messages_to_several_gpus_at_once(driver, start_daemon, configure, start_rank):
    """Slow copies let the messages queue up, so that pieces for several GPUs are under way."""
    start_daemon(*configure("RelayRoute = host"))
    pairs = [(start_rank(0), start_rank(gpu)) for gpu in (1, 2, 0)]
    for pair in pairs:
        link(*pair)
    driver.faults.write_text("cuMemcpyDtoHAsync slow")
    ranks = [rank for pair in pairs for rank in pair]
    for rank in ranks:
        rank.send("stream", 0, 12, 100, 0, 40000)
    for rank in ranks:
        rank.succeed()


def test_a_message_longer_than_a_direct_piece(start_daemon, configure, pair):
    start_daemon(*configure("RelayRoute = direct"))
    link(*pair, size=80 * MIB)
    stream(*pair, count=2, sizes=[9 * MIB])


def test_buffers_in_host_memory_work_and_are_remarked_on(daemon, pair):
    for slot, kinds in enumerate([("host", "gpu"), ("gpu",), ("host", "host")]):
        link(*pair, slot, kinds, size=16 * MIB)
        if len(kinds) == 1:
            assert "NCCL_NET_GDR_LEVEL" in pair[1]("register", slot, "host", 16 * MIB)["log"]
        stream(*pair, count=30, sizes=SIZES, slot=slot)


def test_the_host_buffers_of_the_protocol_ll_raise_no_warning(daemon, pair):
    link(*pair, kinds=())
    for rank in pair:
        assert rank("register", 0, "host", MIB // 2)["log"] == ""
    stream(*pair, sizes=(16, 32768))


def test_connections_that_share_a_host_buffer_share_its_shadow(daemon, pair):
    link(*pair, kinds=("host", "host"))
    link(*pair, 1, kinds=())
    for rank in pair:
        rank("register", 1, "of", 0)
    maps = Path(f"/proc/{relay_of(daemon)['pid']}/maps").read_text()
    assert maps.count("gdrd-nccl-shadow") == 2
    for rank in pair:
        rank("deregister", 0)
    stream(*pair, slot=1)


@pytest.mark.parametrize(
    ("traits", "receiver", "path", "reason"),
    [
        ((), 1, "peer", "runs beside a spinning kernel"),
        ((), 0, "device", "runs beside a spinning kernel"),
        (["time-sliced"], 1, "host", "waits for a spinning kernel"),
        (["", "no-p2p"], 1, "host", "no peer access"),
        (["", "bad-p2p"], 1, "host", "lost its data"),
    ],
)
def test_the_trial_picks_the_route(
    driver, start_daemon, start_rank, traits, receiver, path, reason
):
    describe(driver, *traits)
    daemon, ranks = start_daemon(), (start_rank(0), start_rank(receiver))
    assert reason in link(*ranks)
    stream(*ranks)
    (route,) = relay_of(daemon)["routes"]
    assert route["path"] == path and reason in route["reason"]
    assert reason in " ".join(daemon.gdrctl("status", status=(0, 1)).text.split())


def test_status_shows_the_route_as_the_guide_says(driver, start_daemon, start_rank):
    describe(driver, "", "no-p2p")
    daemon = start_daemon()
    link(start_rank(0), start_rank(1))
    (shown,) = code_blocks("docs/nccl.md", "text")
    assert " ".join(shown.split()) in " ".join(daemon.gdrctl("status", status=(0, 1)).text.split())


def test_the_guide_lists_every_variable():
    guide = (SOURCE / "docs/nccl.md").read_text()
    settings = gdrctl_json("env", "share", "--nccl")["env"]
    del settings["LD_PRELOAD"], settings["NCCL_NET_PLUGIN"]
    assert [name for name, value in settings.items() if f"`{name}={value}`" not in guide] == []


def test_a_trial_that_cannot_be_held_says_so_and_binds_no_later_job(
    driver, daemon, pair, start_rank
):
    driver.faults.write_text("cuCtxCreate 2")
    assert "through host memory, because the trial failed" in link(*pair)
    stream(*pair)
    driver.faults.unlink()
    pair[1].kill()
    eventually(lambda: relay_of(daemon)["ranks"] == 1, "the relay has seen the death")
    assert "by peer copies" in link(pair[0], start_rank(1), 1)


def test_a_request_that_has_failed_is_logged_once(daemon, pair):
    link(*pair)
    pair[0]("post", 0, 0, 8)
    pair[1].kill()
    pair[0].fails(REMOTE_ERROR, "process has ended", "await", 0)
    pair[0].send("test", 0)
    reply = pair[0].receive()
    assert (reply["result"], reply["log"]) == (REMOTE_ERROR, "")


@pytest.mark.parametrize(
    ("traits", "fault", "cause"),
    [
        ("no-p2p", "", "no peer access"),
        ("bad-p2p", "", "lost its data"),
        ("", "cuMemSetAccess 2", "check that a direct copy arrives"),
    ],
)
def test_a_chosen_route_is_refused_unless_its_bytes_arrive(
    driver, start_daemon, configure, start_rank, traits, fault, cause
):
    describe(driver, traits, traits)
    start_daemon(*configure("RelayRoute = direct"))
    sender, receiver = start_rank(0), start_rank(1)
    sender("listen", 1)
    handle = receiver("listen", 0)["handle"]
    driver.faults.write_text(fault)
    sender.fails(SYSTEM_ERROR, cause, "connect", 0, handle)
    receiver.fails(SYSTEM_ERROR, "could not connect", "accept", 0)


def test_the_operator_can_overrule_the_timing(driver, start_daemon, configure, start_rank):
    describe(driver, "time-sliced")
    start_daemon(*configure("RelayRoute = direct"))
    assert "by peer copies" in link(start_rank(0), start_rank(1))


def test_memory_is_unmapped_and_the_idle_relay_goes(driver, daemon, pair):
    sender, receiver = pair
    assert relay_of(daemon) is None
    link(sender, receiver)
    link(sender, receiver, 1, kinds=())
    for rank in pair:
        rank("register", 1, "of", 0)
        rank("deregister", 0)
    stream(sender, receiver, slot=1)
    pid = relay_of(daemon)["pid"]
    assert "NoNewPrivs:\t1" in (status := Path(f"/proc/{pid}/status").read_text())
    assert "CapPrm:\t0000000000000000" in status
    assert charged(daemon) == 2
    used = driver.used_memory()
    for rank in pair:
        rank("deregister", 1)
        rank("free", 1)
    assert driver.used_memory() == used - 4 * MIB
    for rank in pair:
        rank("close", 0)
        rank("close", 1)
    eventually(lambda: charged(daemon) == 0, "the ranks have left")
    eventually(lambda: not is_running(pid) and not relay_of(daemon), "the relay has gone")
    link(sender, receiver)
    stream(sender, receiver)


def test_a_sleeping_relay_takes_no_cpu_and_wakes(daemon, pair):
    link(*pair)
    tasks = Path(f"/proc/{relay_of(daemon)['pid']}/task")

    def switches():
        statuses = (status.read_text() for status in tasks.glob("*/status"))
        return [line for text in statuses for line in text.splitlines() if "ctxt_sw" in line]

    for _ in range(2):
        seen = [None]
        eventually(lambda s=seen: s.append(switches()) or s[-1] == s[-2], "it sleeps", pause=0.2)
        stream(*pair)


def test_ranks_of_two_spaces_are_both_refused(daemon, start_rank):
    sender, receiver = start_rank(0), start_rank(1, GDRD_KEY="o" * 32)
    sender.fails(SYSTEM_ERROR, "another space", "connect", 0, receiver("listen", 0)["handle"])
    receiver.fails(SYSTEM_ERROR, "another space", "accept", 0)


def test_a_handle_tells_why_it_is_of_no_use(daemon, pair):
    sender, receiver = pair
    handle = receiver("listen", 0)["handle"]
    of_a_socket = "0200a1b20a4d0002".ljust(256, "0")
    for other, cause in [
        (of_a_socket, "does not use gdrd's plugin"),
        (handle[:16] + "31" * 16 + handle[48:], "on another node"),
        (handle[:32] + "31" * 8 + handle[48:], "another relay"),
        (handle[:48] + "31" * 16 + handle[80:], "no longer waits"),
    ]:
        sender.fails(SYSTEM_ERROR, cause, "connect", 0, other)
    sender("connect", 0, handle)
    sender.fails(SYSTEM_ERROR, "no longer waits", "connect", 1, handle)


@pytest.mark.parametrize(
    ("traits", "config", "env", "cause"),
    [
        ("", "", {"GDRD_SOCKET": "/nonexistent/gdrd.sock"}, "/nonexistent/gdrd.sock"),
        ("", "", {"GDRD_KEY": "short"}, "GDRD_KEY"),
        ("", "RelayRanksPerWorkload = 1", {}, "RelayRanksPerWorkload"),
        (f"mig=MIG-{GPUS[3][4:-1]}1", "", {}, "MIG"),
        ("exclusive", "", {}, "exclusive-process"),
        ("no-vmm", "", {}, "can be exported"),
    ],
)
def test_a_rank_that_cannot_join_fails_both_ends(
    driver, start_daemon, configure, start_rank, traits, config, env, cause
):
    describe(driver, "", traits)
    start_daemon(*configure(config))
    sender, receiver = start_rank(0), start_rank(1, **env)
    sender("listen", 1)
    handle = receiver("listen", 0)["handle"]
    receiver.fails(SYSTEM_ERROR, cause, "accept", 0)
    sender.fails(SYSTEM_ERROR, "could not reach gdrd's relay", "connect", 0, handle)


@pytest.mark.parametrize("traits", ["exclusive", "no-vmm"])
def test_a_sender_that_cannot_use_the_relay_tells_its_listener(
    driver, start_daemon, start_rank, traits
):
    describe(driver, traits)
    start_daemon()
    sender, receiver = start_rank(0), start_rank(1)
    sender.fails(SYSTEM_ERROR, "", "connect", 0, receiver("listen", 0)["handle"])
    receiver.fails(SYSTEM_ERROR, "could not connect", "accept", 0)


@pytest.mark.parametrize(
    ("name", "version", "safe", "unsafe"),
    [
        ("NCCL_PROTO", 11, ["LL,Simple", "simple", "^LL128"], [None, "", "Simple,ll128", "^LL"]),
        ("NCCL_PROTO", 8, ["ll"], ["Simpel", "LL, LL128", "^LL,LL128,Simple", "LL;reduce:^a,LL"]),
        ("NCCL_ALGO", 8, [None, "Tree,ring", "^Tree"], ["Tree", "", "^Ring", "allreduce:Ring"]),
        ("NCCL_ALGO", 11, ["Tree"], []),
    ],
)
def test_no_version_of_nccl_may_use_ll128(daemon, start_rank, name, version, safe, unsafe):
    receiver = start_rank(1)
    for slot, value in enumerate(safe + unsafe):
        link(sender := start_rank(0, version, **{name: value}), receiver, slot, kinds=())
        if value in safe:
            sender("register", slot, "gpu", 2 * MIB)
        else:
            sender.fails(INVALID_USAGE, name, "register", slot, "gpu", 2 * MIB)


def test_switching_copies_off_refuses_new_ranks(start_daemon, configure, start_rank, pair):
    daemon = start_daemon(*configure(""))
    link(*pair)
    configure("AllowCopies = no")
    daemon.gdrctl("reload")
    late = start_rank(2)
    late("listen", 0)
    late.fails(SYSTEM_ERROR, "AllowCopies = no", "accept", 0)
    stream(*pair)


def test_memory_that_cannot_be_exported_is_refused(daemon, pair):
    link(*pair, kinds=())
    pair[0].fails(SYSTEM_ERROR, "NCCL_CUMEM_ENABLE=1", "register", 0, "private", 2 * MIB)


@pytest.mark.parametrize(
    ("sent", "room", "cause"),
    [
        ((0, 9), (0, 8), "longer than its receiver expects"),
        ((2 * MIB - 4, 8), (0, 8), "outside registered memory"),
        ((0, 8), (2 * MIB, 8), "outside registered memory"),
    ],
)
def test_a_bad_range_stops_only_its_link(daemon, pair, sent, room, cause):
    link(*pair)
    link(*pair, 1)
    for rank, where in zip(pair, (sent, room), strict=True):
        rank("post", 0, *where)
    for rank in pair:
        rank.fails(INVALID_USAGE, cause, "await", 0)
    stream(*pair, slot=1)


def test_a_message_outlasts_the_closing_of_its_sender(daemon, pair):
    sender, receiver = pair
    link(sender, receiver)
    receiver("post", 0, 0, 8)
    for words in ("post", 0, 0, 8), ("await", 0), ("deregister", 0), ("close", 0):
        sender(*words)
    receiver("await", 0)
    receiver("post", 0, 0, 8)
    receiver.fails(REMOTE_ERROR, "has closed", "await", 0)


@pytest.mark.parametrize("victim", [0, 1], ids=["sender", "receiver"])
def test_a_death_is_noticed_without_gdrd_and_despite_a_child(driver, daemon, pair, victim):
    link(*pair)
    pair[victim]("fork", 0)
    daemon.stop()
    for rank in pair:
        rank.send("stream", 0, 10**9, 100000)
    pair[victim].process.kill()
    pair[victim].process.wait()
    pair[1 - victim].fails(REMOTE_ERROR, "process has ended")


@pytest.mark.parametrize("fault", [None, "cuMemcpyHtoDAsync 999"])
def test_the_relays_end_is_an_error_and_the_next_job_runs(
    driver, start_daemon, configure, pair, fault
):
    daemon = start_daemon(*configure("RelayRoute = host"))
    link(*pair)
    pid = relay_of(daemon)["pid"]
    for rank in pair:
        rank.send("stream", 0, 10**9, 100000)
    if fault:
        driver.faults.write_text(fault)
    else:
        os.kill(pid, signal.SIGKILL)
    for rank in pair:
        rank.fails(REMOTE_ERROR, "relay has ended")
    driver.faults.write_text("")
    eventually(lambda: charged(daemon) == 0, "gdrd has noticed")
    link(*pair, 1)
    stream(*pair, slot=1)
    for rank in pair:
        rank("deregister", 0)
        rank("close", 0)


@pytest.mark.parametrize("how", ["stop", "crash", "replace"])
def test_a_job_outlives_gdrd(start_daemon, start_keeper, start_rank, pair, how):
    daemon = start_daemon() if how == "stop" else start_keeper()
    link(*pair)
    pid = relay_of(daemon)["pid"]
    if how == "stop":
        daemon.stop()
        link(*reversed(pair), 1)
        stream(*reversed(pair), slot=1)
        daemon = start_daemon()
    elif how == "crash":
        daemon.crash()
    else:
        earlier, daemon = daemon, start_keeper("--replace")
        earlier.stop()
    stream(*pair)
    assert eventually(lambda: relay_of(daemon), "gdrd has found the relay")["pid"] == pid
    assert charged(daemon) == 2
    late = start_rank(2)
    link(late, pair[0], 2)
    stream(late, pair[0], slot=2)
    pair[1].kill()
    late.kill()
    eventually(lambda: charged(daemon) == 1, "those that have left are not charged")


def test_the_unit_leaves_the_relay_running():
    assert "\nKillMode=process\n" in (BUILD / "systemd/gdrd.service").read_text()


def test_more_links_get_a_workload_no_more_turns(driver, start_daemon, configure, start_rank):
    need_root()
    start_daemon(*configure("RelayRoute = host"))
    greedy, modest = ([start_rank(0), start_rank(1)] for _ in range(2))
    modest[0]("become", 0, 65534)
    messages = [*((greedy, slot) for slot in range(8)), (modest, 0)]
    for ranks, slot in messages:
        link(*ranks, slot, size=12 * MIB)
        ranks[1]("post", slot, 0, 12 * MIB)
    driver.faults.write_text("cuMemcpyHtoDAsync slow")
    # Each link's first message is in the queue before the modest one, which would thus end last.
    for ranks, slot in messages:
        ranks[0]("post", slot, 0, 12 * MIB)
    modest[1]("await", 0)
    finished = sum(greedy[1]("test", slot)["is_done"] for slot in range(8))
    driver.faults.write_text("")
    modest[0]("become", 0, 0)
    assert finished < 4


def test_each_workload_pays_for_its_own_ranks(start_daemon, configure, start_rank):
    need_root()
    daemon = start_daemon(*configure("RelayRanksPerWorkload = 1"))
    first = start_rank(0)
    first("listen", 0)
    with daemon.connect() as own, daemon.connect_as(65534) as other:
        own.fails("LimitReached", "io.gdrd.broker.JoinRelay", gpu=GPUS[0])
        other.call("io.gdrd.broker.JoinRelay", gpu=GPUS[0])


@pytest.fixture
def ask_relay(cleanup, daemon):
    """Speaks to the relay without the plugin. The function returns the text of the reply."""
    with daemon.connect() as connection:
        connection.call("io.gdrd.broker.JoinRelay", gpu=GPUS[0])
        relay = cleanup.enter_context(socket.socket(fileno=os.dup(connection.received_fds[0])))
    relay.settimeout(60)

    def ask(request, *fds, **fields):
        for fd in fds:
            cleanup.callback(os.close, fd)
        socket.send_fds(relay, [json.dumps(fields | {"request": request}).encode() + b"\0"], fds)
        return relay.recv(4096).decode()

    return ask


def queues():
    return memfd(bytes(QUEUES_BYTES), seals=0)


def test_the_relay_serves_nobody_without_proof_of_a_gpu(ask_relay):
    assert "does not understand" in ask_relay("listen")
    assert "version 99" in ask_relay("hello", version=99)
    assert "does not understand" in ask_relay("hello", version=1, size=2 * MIB)
    no_proof = memfd(size=2 * MIB)
    assert "does not take" in ask_relay("hello", no_proof, queues(), version=1, size=2 * MIB)


def test_a_rank_pays_for_the_host_memory_that_it_shares(daemon, start_agent, ask_relay):
    start_agent().share("proof", 0, 2 * MIB)
    with daemon.connect() as connection:
        connection.call("io.gdrd.broker.Import", name="proof")
        proofs = [os.dup(connection.received_fds[0]) for _ in range(2)]
    hello = {"version": 1, "size": 2 * MIB}
    holes = memfd(size=QUEUES_BYTES, seals=0)
    assert "without holes" in ask_relay("hello", proofs[0], holes, **hello)
    assert "error" not in ask_relay("hello", proofs[1], queues(), **hello)

    for fd in (
        memfd(bytes(MIB // 2), size=MIB, seals=0),
        memfd(bytes(MIB // 2), seals=0),
        memfd(bytes(MIB), seals=fcntl.F_SEAL_SEAL),
    ):
        assert "without holes" in ask_relay("register", fd, host=True, size=MIB)
    assert "without a size" in ask_relay("register", memfd(seals=0), host=True)
    with mmap.mmap(fd := memfd(bytes(MIB), seals=0), MIB) as mapping:
        assert '"region"' in ask_relay("register", fd, host=True, size=MIB)
        for make_hole in lambda: mapping.madvise(mmap.MADV_REMOVE), lambda: os.ftruncate(fd, 0):
            with pytest.raises(PermissionError):
                make_hole()


def test_only_gdrds_user_can_admit_ranks(daemon, pair):
    link(*pair)
    assert Path(f"{daemon.admin_socket}.relay").stat().st_mode & 0o077 == 0


def test_a_replaced_pod_waits_for_its_relay(folder, cleanup, start_daemon, start_rank):
    need_root()
    box = CgroupBox()
    cleanup.callback(box.remove)
    start_daemon(prefix=box.prefix)
    rank, state = start_rank(0), folder / "state"
    rank("listen", 0)
    hook = [*box.prefix, SOURCE / "packaging/kubernetes/await-relay", state]
    state.write_text("serving\n")
    subprocess.run(hook, check=True, timeout=60)
    state.write_text("replaced\n")
    with subprocess.Popen(hook) as waiting:
        with pytest.raises(subprocess.TimeoutExpired):
            waiting.wait(0.5)
        rank.stop()
        assert waiting.wait(60) == 0
