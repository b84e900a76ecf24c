"""A torch.distributed job on the real GPU, with each rank in a container of its own."""

import contextlib
import itertools
import json
import os
import re
import secrets
import select
import subprocess
import sys
import time
from pathlib import Path

from support import SOURCE, clean_environment, eventually, veth
from support.containers import BUILD_INSIDE, docker_cgroup, start_container

RANK_PROGRAM = SOURCE / "tests/gpu/torch_rank.py"
SHARE = [f"{BUILD_INSIDE}/gdrctl", "share", "--nccl", "--"]
PATIENCE_SECONDS = 45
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


def device_nodes(gpu):
    """Returns the driver's nodes, without those of other GPUs if `gpu` is a PCI address."""
    nodes = [node for node in Path("/dev").glob("nvidia*") if node.is_char_device()]
    if not gpu:
        return nodes
    information = Path(f"/proc/driver/nvidia/gpus/{gpu}/information").read_text()
    own = "nvidia" + re.search(r"Device Minor:\s*(\d+)", information)[1]
    return [node for node in nodes if node.name == own or not re.fullmatch(r"nvidia\d+", node.name)]


def describe_threads(rank):
    """Returns the name and state of each thread of the rank, and where it sleeps in the kernel."""
    lines = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{rank.pid()}/task").iterdir():
            with contextlib.suppress(OSError):
                head, _, tail = (task / "stat").read_text().rpartition(")")
                lines.append(f"{head}) {tail.split()[0]}")
                lines[-1] += " " + (task / "wchan").read_text()
    return ", ".join(lines)


class Job:
    """Each rank gets `env` and its own changes from `ranks`, where None removes a variable. With
    `gpus`, a list of PCI addresses, each rank has the device node of only its own. The ranks can
    also read the folder `lib` of the daemon's folder. Without the `prefix`, they use sockets."""

    def __init__(self, cleanup, box, daemon, env, ranks=({}, {}), gpus=None, prefix=SHARE):
        self.cleanup, self.daemon = cleanup, daemon
        self.logs = daemon.folder / f"job-{secrets.token_hex(4)}"
        self.logs.mkdir()
        env = {
            "HOME": "/tmp",
            "USER": "tenant",
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
            "GDRD_KEY": secrets.token_hex(16),
            "NCCL_DEBUG": "INFO",
            # Its retries after a death would bury the error in the log.
            "NCCL_RAS_ENABLE": 0,
            "TORCH_CPP_LOG_LEVEL": "ERROR",
            # After an error, PyTorch's watchdog would wait a minute for the ranks' diagnostics.
            "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 100,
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
            # A rank has the same address on all its links, so one of them stands for all.
            own["NCCL_SOCKET_IFNAME"] = f"=veth{0 if rank else 1}"
            own = {name: value for name, value in own.items() if value is not None}
            # With -u, what NCCL logs is not held back in a buffer.
            program = [*prefix, sys.executable, "-u", str(RANK_PROGRAM), str(self.logs / str(rank))]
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

    def logs_for_failure(self):
        parts = []
        for number, rank in enumerate(self.ranks):
            log = self.log(number) if (self.logs / str(number)).exists() else ""
            warnings = re.findall("WARN NET/gdrd.*", log)
            parts.append("\n".join([*warnings[:4], log[-4000:], describe_threads(rank)]))
        return "\n----\n".join([*parts, self.daemon.log.read_text()[-4000:]])

    def answers(self):
        """Yields each rank's number and answer as it comes, since the others may then hang."""
        waiting = {rank.process.stdout: number for number, rank in enumerate(self.ranks)}
        while waiting:
            ready = select.select(list(waiting), [], [], PATIENCE_SECONDS)[0]
            assert ready, f"ranks {list(waiting.values())} hang:\n{self.logs_for_failure()}"
            line = ready[0].readline()
            yield waiting.pop(ready[0]), json.loads(line) if line else {"error": "it has ended"}

    def receive(self):
        """Returns each rank's result."""
        results = [None] * len(self.ranks)
        for number, answer in self.answers():
            assert "error" not in answer, f"rank {number}: {answer}\n{self.logs_for_failure()}"
            results[number] = answer["result"]
        return results

    def __call__(self, *words):
        self.send(*words)
        return self.receive()

    def await_start(self):
        if not self.is_joined:
            self.receive()
            pids = [rank.pid() for rank in self.ranks]
            # A network namespace would end with its rank, and take the links and addresses of the
            # others along. Rank 0 could then no longer reach even its own store.
            for pid in pids:
                self.cleanup.callback(os.close, os.open(f"/proc/{pid}/ns/net", os.O_RDONLY))
            veth.join_all(pids)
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

    def await_failure(self, cause):
        """Waits for rank 0 to log the cause, and then for every rank to raise an error or end."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while cause not in self.log():
            assert time.monotonic() < deadline, f"no '{cause}' in:\n{self.logs_for_failure()}"
            time.sleep(0.02)
        for number, answer in self.answers():
            assert "error" in answer, f"rank {number}: {answer}\n{self.logs_for_failure()}"

    def stop(self):
        for rank in self.ranks:
            rank.process.stdin.close()
        for rank in self.ranks:
            try:
                rank.process.wait(5)
            except subprocess.TimeoutExpired:
                rank.kill()
            rank.process.stdout.close()
