"""explain and check recommend `gdrctl share` where it is the cure, and nowhere else."""

import json

import pytest

from support.nodes import Node
from support.programs import gdrctl_json

REBUILD = '  File "reductions.py", line 180, in rebuild_cuda_tensor\n    cls._new_shared_cuda(\n'
CUPY = '  File "runtime.pyx", line 498, in cupy_backends.cuda.api.runtime.{}\nCUDARuntimeError: {}'
NO_FILE = (
    "RuntimeError: unable to open shared memory object </torch_1_1546990332_0> in read-write "
    "mode: No such file or directory (2)"
)
UCX = "[1.5] [pod-a:876 :0] cuda_ipc_cache.c:549 UCX {} cuIpcOpenMemHandle() failed: {}"
TRITON = (
    "InferenceServerException: failed to register CUDA shared memory region 'out': "
    "failed to open CUDA IPC handle: "
)
LMCACHE_TIMEOUT = "LMCache ERROR: the server did not respond to register_kv_caches within 300s"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node") / "node")
    node.add_rails(4)
    node.write("proc/sys/kernel/hostname", "node-a")
    node.save()
    return node


def explain(saved, log, *files):
    words = ["--root", saved.root, "explain", "--fail-on", "never", *files]
    return gdrctl_json(*words, stdin=log.encode())


@pytest.mark.parametrize(
    "log",
    [
        REBUILD + "torch.AcceleratorError: CUDA error: invalid device context",
        REBUILD + "torch.AcceleratorError: CUDA error: mapping of buffer object failed",
        REBUILD + "RuntimeError: pidfd_getfd: Operation not permitted",
        REBUILD + "RuntimeError: pidfd_open: No such process",
        "    storage_cls._release_ipc_counter(\n" + NO_FILE,
        "[W CudaIPCTypes.cpp:100] Producer process tried to deallocate over 1000 memory blocks",
        CUPY.format("ipcOpenMemHandle", "cudaErrorDeviceUninitialized: invalid device context"),
        CUPY.format("ipcOpenEventHandle", "cudaErrorDeviceUninitialized: invalid device context"),
        CUPY.format("ipcOpenEventHandle", "cudaErrorMapBufferObjectFailed"),
        TRITON + "invalid device context",
        "[TP0] Scheduler hit an exception: Traceback (most recent call last):\n"
        '  File "sglang/srt/utils/patch_torch.py", line 51, in _rebuild_cuda_tensor_modified\n'
        "RuntimeError: CUDA error: invalid device context",
        "(EngineCore pid=9) INFO [nixl_connector.py:60] NIXL is available\n"
        "(EngineCore pid=9) ERROR [core.py:936]     storage = storage_cls._new_shared_cuda(\n"
        "(EngineCore pid=9) ERROR [core.py:936] RuntimeError: CUDA error: invalid device context",
        "LMCache ERROR: Error in handler\n"
        + REBUILD
        + "CUDA error: cudaErrorMapBufferObjectFailed",
    ],
    ids=lambda log: log[-40:],
)
def test_the_likeliest_cause_recommends_the_preload(saved, log):
    assert "gdrctl share --" in explain(saved, log)["findings"][0]["remedy"]


@pytest.mark.parametrize(
    "log",
    [
        UCX.format("DEBUG", "invalid device context"),
        UCX.format("ERROR", "invalid device context"),
        UCX.format("ERROR", "mapping of buffer object failed"),
        "cuda_ipc_cache.c:310 UCX ERROR pidfd_getfd(pid=7) failed: Operation not permitted",
        "cuda_ipc_cache.c:310 UCX ERROR pidfd_open(pid=7) failed: No such process",
        "p2p.cc:276 NCCL WARN Cuda failure 205 'mapping of buffer object failed'",
        "Failed: Cuda error custom_all_reduce.cuh:364 'mapping of buffer object failed'",
        "The call to cuIpcOpenMemHandle failed.\n  cuIpcOpenMemHandle return value:  201",
        TRITON + "invalid argument",
        REBUILD + "RuntimeError: CUDA error: invalid device ordinal",
        "RuntimeError: Device UUID GPU-1 not found in the discovered devices\n" + LMCACHE_TIMEOUT,
        "    storage = torch.UntypedStorage._new_shared_filename_cpu(manager)\n" + NO_FILE,
        "RuntimeError: CUDA error: invalid device context",
    ],
    ids=lambda log: log[-40:],
)
def test_the_preload_is_not_recommended_where_it_cannot_help(saved, log):
    answer = explain(saved, log)
    assert answer["findings"] and "gdrctl share" not in json.dumps(answer)


def rank_log(rank, count, host, address, gpu, via="NET/Socket/0"):
    """The lines are those of NCCL 2.28."""
    bus_id = format(int(gpu.address.replace(":", "").replace(".", ""), 16), "x")
    return "".join(
        f"{host}:1:1 [0] NCCL INFO {message}\n"
        for message in (
            f"Bootstrap: Using eth0:{address}<0>",
            "NET/IB : No device found.",
            "Using network Socket",
            f"ncclCommInitRankConfig comm 0x28d10 rank {rank} nranks {count} cudaDev 0 nvmlDev 0 "
            f"busId {bus_id} commId 0x9a4d40e5df0700b8 - Init START",
            f"comm 0x28d10 rank {rank} nRanks {count} nNodes {count} localRanks 1 localRank 0",
            f"Channel 00/0 : {rank}[0] -> {(rank + 1) % count}[0] [send] via {via}",
        )
    )


def job(saved, hosts, addresses, gpus, count=None, **options):
    ranks = zip(hosts.split(), addresses.split(), gpus)
    return [
        rank_log(rank, count or len(gpus), host, address, saved.gpus[gpu], **options)
        for rank, (host, address, gpu) in enumerate(ranks)
    ]


DOCKER_IDS = "3f9a1c2b7d40 be00c1d2e3f4"
PODS = "train-worker-0 train-worker-1"


@pytest.mark.parametrize(
    ("hosts", "addresses", "gpus", "count", "standing"),
    [
        (DOCKER_IDS, "172.19.0.2 172.19.0.3", [0, 1], 2, "holds"),
        (DOCKER_IDS, "172.17.0.2 172.17.0.3", [0, 0], 2, "holds"),
        ("first", "10.88.0.7", [1], 2, "holds"),
        (PODS, "10.244.3.7 10.244.3.9", [0, 2], 2, "holds"),
        ("actor learner", "172.17.0.2 172.17.0.3", [0, 2], 2, "holds"),
        ("actor learner", "192.0.2.7 192.0.2.9", [0, 2], 2, "possible"),
        ("gpu0 gpu1", "192.168.1.2 192.168.1.3", [0, 1], 2, "possible"),
        ("node-a node-a", "192.0.2.7 192.0.2.7", [0, 1], 2, "holds"),
        (PODS, "10.244.3.7 10.244.3.9", [0, 2], 4, "possible"),
        ("train-worker-0", "10.244.3.7", [0], 2, "possible"),
        ("train-worker-0", "10.244.3.7", [0], 16, None),
        (PODS, "10.244.3.7 10.244.3.9", [0, 0], 2, None),
        (PODS, "10.244.3.7 10.244.4.9", [0, 2], 2, None),
        (DOCKER_IDS, "10.0.1.2 10.0.1.3", [0, 0], 2, None),
        ("node-a node-b", "192.0.2.7 192.0.2.9", [0, 0], 2, None),
        ("node-a node-b", "192.0.2.7 192.0.2.9", [0, 1], 2, None),
        ("node-a node-b", "172.17.0.1 172.17.0.1", [0, 0], 2, None),
        ("node-a node-a", "192.0.2.7 192.0.2.7", [0, 1], 4, None),
        ("node-b", "192.0.2.7", [0], 2, None),
    ],
)
def test_ranks_of_one_node_on_sockets(saved, hosts, addresses, gpus, count, standing):
    causes = explain(saved, "".join(job(saved, hosts, addresses, gpus, count)))["findings"]
    found = {cause["code"]: cause["standing"] for cause in causes}
    assert found.get("nccl-ranks-isolated") == standing
    # Unless the ranks are known to be on one node, the unused NICs are still worth a word.
    assert ("no-usable-nic" in found) == (standing != "holds")


def test_each_rank_may_have_a_file_and_both_cures_are_named(saved, folder):
    files = [folder / f"rank-{rank}.log" for rank in range(2)]
    for file, log in zip(files, job(saved, PODS, "10.244.3.7 10.244.3.9", [0, 2])):
        file.write_text(log)
    answer = explain(saved, "", *files)
    assert [(s["file"], s["line"]) for s in answer["symptoms"]] == [(str(files[0]), 6)]
    remedy = answer["findings"][0]["remedy"]
    assert all(cure in remedy for cure in ("gdrctl share --nccl", "/dev/shm", "NCCL_HOSTID"))


def test_ranks_that_have_a_faster_path_raise_nothing(saved):
    logs = job(saved, DOCKER_IDS, "172.17.0.2 172.17.0.3", [0, 1], via="SHM/direct/direct")
    assert explain(saved, "".join(logs))["findings"] == []


def test_a_setting_that_forbids_shared_memory_is_blamed_instead(saved):
    setting = "node-a:1:1 [0] NCCL INFO NCCL_SHM_DISABLE set by environment to 1.\n"
    logs = job(saved, "node-a node-a", "192.0.2.7 192.0.2.7", [0, 1])
    assert explain(saved, setting + "".join(logs))["findings"][0]["code"] == "nccl-local-paths-off"


@pytest.mark.parametrize(
    ("view", "severity"),
    [
        ({"own_pids": True, "has_preload": False}, "info"),
        ({"own_pids": True, "has_preload": True}, None),
        ({"own_pids": False, "has_preload": False}, None),
        ({"own_pids": True, "has_preload": False, "gpus": []}, None),
        ({}, None),
    ],
)
def test_check_mentions_the_preload_in_a_container_with_a_gpu(node, view, severity):
    node.add_rails(1)
    gpus = [{"uuid": "GPU-00000000-0000-0000-0000-000000000000", "pci": node.gpus[0].address}]
    node.write("view.json", json.dumps({"gpus": gpus} | view))
    findings = node.ask("check")["findings"]
    assert {f["code"]: f["severity"] for f in findings}.get("ipc-isolated") == severity
