"""Runs each libFuzzer target from seeds. FUZZ_SECONDS makes the runs longer."""

import json
import os
import struct
import subprocess

import pytest

from support import BUILD, MIB, SOURCE, clean_environment
from support.nodes import Node
from support.programs import gdrctl
from support.varlink import publish_request

GPU = "GPU-01234567-89ab-cdef-0123-456789abcdef"
VIEW = {"gpus": [{"uuid": GPU, "pci": "0000:03:00.0"}], "nics": [{"name": "mlx5_0"}]}

KERNEL_LOG = """\
4,1,10,-;NVRM: Xid (PCI:0000:03:00): 119, pid=7, name=\\xc3a, Timeout
3,2,20,-;nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30
3,3,30,-;DMAR: [DMA Read NO_PASID] Request device [0x03:0x00.0] fault addr 0x0
[    1.500000] mlx5_core 0000:05:00.0: poll_health:7:(pid 0): Fatal error 1 detected
"""


def archive_seeds(root):
    parts = ["probes.json", "sys/class/infiniband", "proc/sys"]
    tar = ["tar", "-C", root, "--blocking-factor=1", "-cf", "-"]
    forms = [[], ["--gzip"], ["--format=posix"]]
    return [subprocess.check_output([*tar, *form, *parts]) for form in forms]


def config_seeds(root):
    lines = (SOURCE / "systemd/gdrd.conf").read_text().splitlines()
    return [line[1:] for line in lines if line[1:2].isalpha()]


def record_seeds(root):
    record = {
        "version": 1,
        "space_hex": "7569643a30",
        "name": "x",
        "generation": 1,
        "gpu": GPU,
        "cluster_uuid": "c",
        "size": 1,
        "chunks": [{"fd": 1, "size": 1, "fabric": "00" * 64}, {"fd": 2, "size": 1}],
        "metadata_size": 1,
        "metadata_hex": "00",
        "publisher": {"workload": "uid:0", "uid": 0, "pid": 1, "at": 1},
    }
    owners = [
        None,
        {"pid": 1, "start_time": 1, "pidfd": 3},
        {"cgroup_hex": "2f", "cgroup_inode": 2},
    ]
    reader = {"version": 1, "id": 1, "workload": "uid:0", "uid": 0, "pid": 1, "own_pid": 1}
    return [json.dumps(reader), *(json.dumps(record | {"owner": owner}) for owner in owners)]


def words_seeds(root):
    return [
        GPU,
        "0000:19:00.0",
        "0000:0000:0000:0000:0000:ffff:0a00:0001",
        f"gdrd-fabric-1:{GPU}:{GPU[4:]}.1:2097152:0:1:" + "00" * 64,
        b"\x82\x01\x00x\x90\x06\x00V3\x03abc\x78",
        "0::/system.slice/docker-" + "a" * 64 + ".scope\n",
        "4:cpu:/slurm/uid_1/job_2/step_0\n1:name=systemd:/user.slice\n",
        f"0::/kubepods/burstable/pod{GPU[4:]}/x\n",
    ]


def log_seeds(root):
    lines = (SOURCE / "tests/fixtures/error-lines.tsv").read_text().splitlines()
    lines = [line.split("\t")[-1] for line in lines]
    knowledge = SOURCE / "client/gdrctl/logs/knowledge"
    tables = (
        knowledge / "vocabulary.ini"
    ).read_text() + "[codes errno]\nnumber = errno #\n12 = ENOMEM\n"
    site = (
        "[error a]\ntitle = A\nmatch = @register & ~@errno:12,ENOMEM & !x * #\ncancelled_by = ok\n"
        "causes = b port-down\n[error c]\nlike = a\nkind = clue\nmatch = cu* | @level:error\n"
        "[cause b]\nsummary = B\nremedy = User: b\nhint = b\nversions = nccl >=2.1 <3\n"
    )
    return [
        *(f"\x1b[31m[0] node1:12:34 {line}\r\n" for line in lines),
        *(json.dumps({"log": f"\x1b[0m{line}\n"}) for line in lines[::8]),
        json.dumps({"MESSAGE": list(lines[-9].encode())}),
        f"ibv_reg_mr failed, errno 12\nok\n\f{site}{tables}",
    ]


def node_seeds(root):
    files = [path for path in root.rglob("*") if path.is_file()]
    return [f"{path.relative_to(root)}\n".encode() + path.read_bytes() for path in files]


def queue_seeds(root):
    """Each seed sends one message from the end of a region, or from one past the last region.
    Its length decides on the route."""
    post, register, take, complete = 0, 2, 3, 4

    def step(kind, rank=0, is_host=False, region=0, offset=0, size=0):
        return struct.pack("BBHI3Q", kind, rank, 0, is_host, region, offset, size)

    return [
        b"".join(step(register, rank, is_host, size=32 * MIB) for rank in (0, 1))
        + b"".join(step(post, rank, False, region, 32 * MIB - size, size) for rank in (0, 1))
        + (step(take) + step(complete)) * 3
        + bytes(is_direct)
        for region, size in ((0, 0), (0, 1), (0, MIB + 1), (0, 8 * MIB + 1), (1024, 1))
        for is_host, is_direct in ((False, False), (False, True), (True, True))
    ]


def calls_seeds(root):
    publishing = ("broker.Publish", publish_request("x", b"x") | {"metadata": {"hex": "00"}})
    environment = {"view": VIEW, "environment": {"NCCL_IB_HCA": "=mlx5_0:1,^mlx5"}}
    calls = [
        ("broker.Import", {"name": "x", "wait": True, "timeout_ms": 1, "newer_than": 1}),
        ("broker.Import", {"name": "x", "reader": 1, "ticket": 1024}),
        ("broker.AddReader", {"own_pid": 1}),
        ("broker.AwaitExport", {"name": "x", "wait": True, "timeout_ms": 1, "newer_than": 1}),
        ("broker.AwaitNoReaders", {"name": "x", "generation": 1, "wait": True, "timeout_ms": 1}),
        ("broker.Watch", {"prefix": "x"}),
        ("broker.GetChunks", {"name": "x", "generation": 1, "first": 0}),
        ("broker.Copy", {"name": "x", "size": 1, "offset": 0}),
        ("broker.Withdraw", {"name": "x"}),
        ("broker.List", {"key": "ab" * 16}),
        ("node.Check", environment),
        ("node.GetSettings", environment | {"library": "ucx", "rank": 1}),
        (
            "node.Explain",
            {"symptoms": {"bad-address": {"devices": ["mlx5_0"]}}, "versions": {"nccl": "2.18.1"}},
        ),
        (
            "node.Explain",
            {"symptoms": {"new": {"devices": [], "hosts": []}}, "causes": ["port-down"]},
        ),
        ("node.GetNcclTopology", {"renames": {"0000:03:00.0": "0000:01:00.0"}}),
        ("node.GetNics", {"gpu": GPU, "pci": "0000:03:00.0"}),
    ]
    return [
        "".join(
            json.dumps({"method": f"io.gdrd.{method}", "parameters": parameters}) + "\n"
            for method, parameters in (publishing, call)
        )
        for call in calls
    ]


@pytest.fixture
def root(folder):
    node = Node(folder / "node")
    node.add_rails(1)
    node.host_bridge().bridge().nic("roce0", layer="Ethernet")
    node.write("etc/gdrd/topology.xml", gdrctl("--root", node.save(), "topo", "--nccl-xml").text)
    node.write("etc/gdrd/gdrd.conf", "AssignNics = 0000:03:00.0 mlx5_*")
    node.write("dev/kmsg", KERNEL_LOG)
    node.write("view.json", json.dumps(VIEW | {"version": 1}))
    return node.save()


@pytest.mark.parametrize(
    "target", ["archive", "calls", "config", "log", "node", "queue", "record", "words"]
)
def test_no_input_breaks_it(target, root, folder):
    corpus = folder / "corpus"
    corpus.mkdir()
    seeds = globals()[f"{target}_seeds"](root)
    assert seeds
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed if isinstance(seed, bytes) else seed.encode())
    limits = [
        f"-max_total_time={os.environ.get('FUZZ_SECONDS', 4)}",
        "-max_len=8192",
        "-timeout=30",
    ]
    done = subprocess.run(
        [BUILD / f"tests/fuzz-{target}", "-seed=1", *limits, f"-artifact_prefix={BUILD}/", corpus],
        env=clean_environment(FUZZ_NODE=root),
        capture_output=True,
        text=True,
        errors="replace",
    )
    print(target, [line for line in done.stderr.splitlines() if "DONE" in line])
    assert done.returncode == 0, done.stderr[-6000:]
