"""explain knows what the preload and the plugin really say, so no new wording escapes it."""

import pytest

from support import MIB
from support.nccl import link
from support.programs import gdrctl, gdrctl_json

KEY = "k" * 32
NCCL_FAILS = "torch.distributed.DistBackendError: NCCL error, unhandled system error"
CUDA_FAILS = "    cls._new_shared_cuda(\nRuntimeError: CUDA error: mapping of buffer object failed"


@pytest.fixture
def likeliest_cause(node):
    node.add_rails(1)
    words = ["--root", node.save(), "explain", "--fail-on", "never"]
    return lambda log: gdrctl_json(*words, stdin=log.encode())["findings"][0]["code"]


def failure(rank, *words):
    rank.send(*words)
    return f"NCCL WARN {rank.receive()['log']}\n{NCCL_FAILS}\n"


@pytest.mark.parametrize(
    ("config", "env", "cause"),
    [
        ("", {"GDRD_SOCKET": "/none"}, "gdrd-unreachable"),
        ("", {"GDRD_KEY": "o" * 32}, "gdrd-spaces-differ"),
        ("", {"GDRD_KEY": "short"}, "plugin-names-cause"),
        ("AllowCopies = no", {}, "relay-not-offered"),
        ("RelayRanksPerWorkload = 1", {}, "plugin-names-cause"),
    ],
)
def test_a_rank_cannot_join(
    start_daemon, configure, start_rank, likeliest_cause, config, env, cause
):
    start_daemon(*configure(config))
    sender, receiver = start_rank(), start_rank(**env)
    sender("listen", 1)
    log = failure(sender, "connect", 0, receiver("listen", 0)["handle"])
    assert likeliest_cause(log + failure(receiver, "accept", 0)) == cause


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ("full", "relay-has-no-context"),
        ("exclusive", "relay-has-no-context"),
        ("bad-p2p", "relay-route-forced"),
    ],
)
def test_a_gpu_does_not_suit(
    driver, start_daemon, configure, start_rank, likeliest_cause, traits, cause
):
    ranks = [start_rank(STANDIN_OPENABLE=gpu) for gpu in driver.gpus()]
    driver.description = driver.description.replace(";", f"{traits};") + traits
    start_daemon(*configure("RelayRoute = direct"))
    ranks[0]("listen", 1)
    log = failure(ranks[0], "connect", 0, ranks[1]("listen", 0)["handle"])
    assert likeliest_cause(log) == cause and "host memory" not in log


def test_a_rank_fails_later(daemon, start_rank, likeliest_cause):
    sender, receiver = start_rank(), start_rank()
    link(sender, receiver)
    handle = receiver("listen", 1)["handle"]
    for cause, words in [
        ("plugin-not-on-every-rank", ("connect", 1, "02".ljust(len(handle), "0"))),
        ("plugin-several-nodes", ("connect", 1, handle[:16] + "31" * 16 + handle[48:])),
        ("plugin-settings-overridden", ("register", 0, "private", 2 * MIB)),
    ]:
        assert likeliest_cause(failure(sender, *words)) == cause
    link(careless := start_rank(NCCL_PROTO=None), receiver, 2, kinds=())
    log = failure(careless, "register", 2, "gpu", 2 * MIB)
    assert likeliest_cause(log) == "plugin-settings-overridden"
    receiver("post", 0, 0, 8)
    sender.kill()
    assert likeliest_cause(failure(receiver, "await", 0)) == "rank-lost"


@pytest.mark.parametrize(
    ("exporters", "importers", "cause"),
    [
        ({"GDRD_SOCKET": "/none"}, {}, "gdrd-unreachable"),
        ({}, {"GDRD_SOCKET": "/none"}, "gdrd-unreachable"),
        ({}, {"GDRD_KEY": KEY}, "gdrd-spaces-differ"),
        ({}, {"GDRD_KEY": "short"}, "preload-names-cause"),
        ({"preload": False}, {}, "preload-not-on-both-sides"),
        ({"STANDIN_IPC_LAYOUT": "moved"}, {"STANDIN_IPC_LAYOUT": "moved"}, "preload-too-old"),
    ],
)
def test_an_event_does_not_open(ipc, likeliest_cause, exporters, importers, cause):
    exporter, importer = ipc.agent(**exporters), ipc.agent(GDRD_DEADLINE=0.5, **importers)
    assert importer.result("open-event", exporter("export-event")) != 0
    assert likeliest_cause(ipc.errors.read_text() + CUDA_FAILS) == cause


@pytest.mark.parametrize(
    ("importers", "cause"),
    [({"GDRD_SOCKET": "/none"}, "gdrd-unreachable"), ({"GDRD_KEY": KEY}, "gdrd-spaces-differ")],
)
def test_a_memory_handle_cannot_be_checked(ipc, likeliest_cause, importers, cause):
    assert ipc.agent(GDRD_DEADLINE=0.5, **importers).result("open", ipc.agent().share(1)) != 0
    assert likeliest_cause(ipc.errors.read_text() + CUDA_FAILS) == cause


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"NCCL_NET_PLUGIN": "spcx"}, "plugin-not-chosen"),
        ({"NCCL_NET": "Socket"}, "plugin-not-chosen"),
        ({"NCCL_PROTO": "LL128"}, "plugin-settings-overridden"),
    ],
)
def test_a_warning_of_gdrctl_share(likeliest_cause, env, cause):
    assert likeliest_cause(gdrctl("env", "share", "--nccl", env=env).errors) == cause


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("RuntimeError: pidfd_getfd: Stale file handle", "ipc-exporter-gone"),
        ("RuntimeError: pidfd_getfd: Connection refused", "gdrd-unreachable"),
        ("RuntimeError: pidfd_getfd: Timer expired", "preload-names-cause"),
        ("NCCL WARN Error: network gdrd not found.", "plugin-file-unusable"),
        (
            "NCCL INFO NCCL_NET set by environment to gdrd\n"
            "NCCL WARN Failed to initialize any NET plugin",
            "plugin-file-unusable",
        ),
        ("==7==ASan runtime does not come first in initial library list", "preload-before-asan"),
        (
            "gdrctl: /a is linked statically, so the preload cannot act in it.",
            "preload-unfit-program",
        ),
    ],
)
def test_a_bare_line_is_not_blamed_on_ptrace_or_on_a_node_without_a_nic(node, log, cause):
    findings = node.ask("explain", stdin=log.encode())["findings"]
    assert findings[0]["code"] == cause
    assert "ptrace" not in str(findings) and "RDMA" not in str(findings)
