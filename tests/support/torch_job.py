"""A torch.distributed job on the real GPU, with each rank in a container of its own."""

import itertools
import os
import secrets
import subprocess
import sys
from pathlib import Path

from support import SOURCE, clean_environment, eventually, veth
from support.containers import docker_cgroup, start_container

RANK_PROGRAM = SOURCE / "tests/gpu/torch_rank.py"
ports = itertools.count(29500)


def start_mps(cleanup, folder):
    """Starts an MPS daemon that serves only those who have the returned variables. Without it, the
    kernels of ranks that share a GPU take turns of milliseconds."""
    pipes = folder / "mps"
    pipes.mkdir()
    variables = {"CUDA_MPS_PIPE_DIRECTORY": pipes, "CUDA_MPS_LOG_DIRECTORY": pipes}
    env = clean_environment(**variables)
    control = subprocess.Popen(["nvidia-cuda-mps-control", "-f"], env=env, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    def stop():
        subprocess.run(["nvidia-cuda-mps-control"], input=b"quit -t 5\n", env=env, timeout=30)
        control.wait(30)

    cleanup.callback(stop)
    eventually((pipes / "control").exists, "MPS listens")
    return variables


class Job:
    """`wrapper` goes before each rank's command. `env` is for all ranks, and `own_env` has more for
    each rank that needs it."""

    def __init__(self, cleanup, box, daemon, size, env, wrapper=(), own_env=None):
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
        devices = [node for node in Path("/dev").glob("nvidia*") if node.is_char_device()]
        folders = {sys.prefix, sys.base_prefix, RANK_PROGRAM.parent}
        writable = [self.logs]
        if "CUDA_MPS_PIPE_DIRECTORY" in env:
            writable += [env["CUDA_MPS_PIPE_DIRECTORY"], *os.environ.get("XSHM", "").split()]
        self.ranks = []
        for rank in range(size):
            # The containers have one host name, and NCCL would take them for one host.
            own = env | {"NCCL_HOSTID": f"rank{rank}"} | (own_env or {}).get(rank, {})
            program = [*wrapper, sys.executable, str(RANK_PROGRAM), str(self.logs / str(rank))]
            cgroup = docker_cgroup()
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
                raise AssertionError(f"rank {number}: {failure}\n{self.log(number)[-3000:]}") from None
            results.append(answer["result"])
        return results

    def __call__(self, *words):
        self.send(*words)
        return self.receive()

    def init(self):
        """Makes a communicator, once the ranks have started."""
        if not self.is_joined:
            self.receive()
            veth.join_all([rank.pid() for rank in self.ranks])
            self.is_joined = True
        port = next(ports)
        for number, rank in enumerate(self.ranks):
            rank.send("init", number, len(self.ranks), veth.address(0), port)
        self.receive()

    def stop(self):
        for rank in self.ranks:
            rank.process.stdin.close()
        for rank in self.ranks:
            try:
                rank.process.wait(5)
            except subprocess.TimeoutExpired:
                rank.kill()
            rank.process.stdout.close()
