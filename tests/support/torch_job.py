"""A torch.distributed job on the real GPU, with each rank in a container of its own."""

import itertools
import json
import os
import re
import secrets
import subprocess
import sys
from pathlib import Path

from support import BUILD, SOURCE, clean_environment, eventually, veth
from support.containers import BUILD_INSIDE, docker_cgroup, start_container
from support.nccl import PLUGIN

RANK_PROGRAM = SOURCE / "tests/gpu/torch_rank.py"
ports = itertools.count(29500)


def start_mps(cleanup, folder):
    """Starts an MPS daemon that serves only those who have the returned variables. Without it, the
    kernels of ranks that share a GPU take turns of milliseconds."""
    pipes = folder / "mps"
    pipes.mkdir()
    variables = {"CUDA_MPS_PIPE_DIRECTORY": pipes, "CUDA_MPS_LOG_DIRECTORY": pipes}
    env = clean_environment(**variables)
    control = subprocess.Popen(
        ["nvidia-cuda-mps-control", "-f"],
        env=env,
        stderr=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )

    def stop():
        subprocess.run(["nvidia-cuda-mps-control"], input=b"quit -t 5\n", env=env, timeout=30)
        control.wait(30)

    cleanup.callback(stop)
    eventually((pipes / "control").exists, "MPS listens")
    return variables


def plugin_variables():
    """Returns the variables that the plugin needs, as they are inside a container."""
    listed = re.findall(r'F\("(\w+)", "(\w+)"', (SOURCE / "proto/types/nccl_plugin.h").read_text())
    path = f"{BUILD_INSIDE}/{PLUGIN.relative_to(BUILD)}"
    return dict(listed) | {"NCCL_NET": "gdrd", "NCCL_NET_PLUGIN": path}


def device_nodes(gpu):
    """Returns the driver's nodes, without those of other GPUs if `gpu` is a PCI address."""
    nodes = [node for node in Path("/dev").glob("nvidia*") if node.is_char_device()]
    if not gpu:
        return nodes
    information = Path(f"/proc/driver/nvidia/gpus/{gpu}/information").read_text()
    own = "nvidia" + re.search(r"Device Minor:\s*(\d+)", information)[1]
    return [node for node in nodes if node.name == own or not re.fullmatch(r"nvidia\d+", node.name)]


class Job:
    """Each rank gets `env` and its own changes from `ranks`, where None removes a variable. With
    `gpus`, a list of PCI addresses, each rank has the device node of only its own. The ranks can
    also read the folder `lib` of the daemon's folder."""

    def __init__(self, cleanup, box, daemon, env, ranks=({}, {}), gpus=None):
        self.logs = daemon.folder / f"job-{secrets.token_hex(4)}"
        self.logs.mkdir()
        env = {
            "HOME": "/tmp",
            "USER": "tenant",
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
            "GDRD_KEY": secrets.token_hex(16),
            "NCCL_SOCKET_IFNAME": "veth",
            "NCCL_DEBUG": "INFO",
            "TORCH_CPP_LOG_LEVEL": "ERROR",
        } | env
        (daemon.folder / "lib").mkdir(exist_ok=True)
        folders = {sys.prefix, sys.base_prefix, RANK_PROGRAM.parent, daemon.folder / "lib"}
        writable = [self.logs]
        if "CUDA_MPS_PIPE_DIRECTORY" in env:
            writable += [env["CUDA_MPS_PIPE_DIRECTORY"]]
        self.ranks = []
        for rank, changes in enumerate(ranks):
            # The containers have one host name, and NCCL would take them for one host.
            own = env | {"NCCL_HOSTID": f"rank{rank}"} | changes
            own = {name: value for name, value in own.items() if value is not None}
            program = [sys.executable, str(RANK_PROGRAM), str(self.logs / str(rank))]
            cgroup, devices = docker_cgroup(), device_nodes(gpus and gpus[rank])
            self.ranks.append(
                start_container(box, daemon, 0, cgroup, own, devices, program, folders, writable)
            )
        cleanup.callback(self.stop)
        self.is_joined = False

    def log(self, rank=0):
        return (self.logs / str(rank)).read_text(errors="replace")

    def send(self, *words):
        for rank in self.ranks:
            rank.send(*words)

    def receive(self):
        """Returns each rank's result."""
        results = []
        for number, rank in enumerate(self.ranks):
            try:
                answer = rank.receive()
                assert "error" not in answer, answer["error"]
            except AssertionError as failure:
                raise AssertionError(
                    f"rank {number}: {failure}\n{self.log(number)[-3000:]}"
                ) from None
            results.append(answer["result"])
        return results

    def __call__(self, *words):
        self.send(*words)
        return self.receive()

    def await_start(self):
        if not self.is_joined:
            self.receive()
            veth.join_all([rank.pid() for rank in self.ranks])
            self.is_joined = True

    def begin_init(self):
        """Has the ranks make a communicator."""
        self.await_start()
        port = next(ports)
        for number, rank in enumerate(self.ranks):
            rank.send("init", number, len(self.ranks), veth.address(0), port)

    def init(self):
        self.begin_init()
        self.receive()

    def await_failure(self, rank):
        """PyTorch either raises the error, or ends the process from its watchdog."""
        assert self.ranks[rank].has_answered(30), f"rank {rank} hangs:\n{self.log(rank)[-3000:]}"
        line = self.ranks[rank].process.stdout.readline()
        assert not line or "error" in json.loads(line), line

    def stop(self):
        for rank in self.ranks:
            rank.process.stdin.close()
        for rank in self.ranks:
            try:
                rank.process.wait(5)
            except subprocess.TimeoutExpired:
                rank.kill()
            rank.process.stdout.close()
