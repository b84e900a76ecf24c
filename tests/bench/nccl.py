"""Times PyTorch's all_reduce and send/recv between two containers, by sockets and by the plugin.

Both ranks share the first GPU under MPS. The plugin's direct copies then stay within that GPU, so
they show the most that the software allows, and not what two GPUs give."""

import importlib.util
import os
import shutil
import subprocess
from collections import defaultdict

from support import MIB, temporary_folder
from support.containers import CgroupBox
from support.programs import Daemon
from support.torch_job import Job, start_mps

# Each size has its number of operations in a batch.
SIZES = {
    "4 KiB": (4096, 200),
    # This shows whether NCCL leaves the protocol LL early enough.
    "128 KiB": (128 * 1024, 100),
    "1 MiB": (MIB, 50),
    "256 MiB": (256 * MIB, 1),
}
BATCHES = 15
OPERATIONS = {"all_reduce": "all_reduce", "send/recv": "send_recv"}
TUNED_SOCKETS = {
    "NCCL_BUFFSIZE": 16 * MIB,
    "NCCL_P2P_NET_CHUNKSIZE": 2 * MIB,
    "NCCL_SOCKET_NTHREADS": 4,
    "NCCL_NSOCKS_PERTHREAD": 1,
}
ROUTES = {"host": "through host memory", "direct": "by copies within the GPU"}


def lacks():
    """Returns what this machine lacks for these rows, or None."""
    for program in "nvidia-cuda-mps-control", "runc":
        if not shutil.which(program):
            return program
    if not importlib.util.find_spec("torch"):
        return "PyTorch"
    return "root" if os.geteuid() != 0 else None


def time_in_turns(jobs):
    """Returns nanoseconds for each job, operation and size, as the receiving rank sees them."""
    times = {way: defaultdict(list) for way in jobs}
    for operation, command in OPERATIONS.items():
        for size, arguments in SIZES.items():
            for _ in range(BATCHES):
                for way, job in jobs.items():
                    times[way][f"{operation} of {size}"] += [job("measure", command, *arguments)[1]]
    return times


def measure(stack):
    """Returns the times of each way: "default" and "tuned" sockets, and the plugin's ROUTES."""
    folder, box = stack.enter_context(temporary_folder()), CgroupBox()
    stack.callback(box.remove)
    first_gpu = ["nvidia-smi", "--id=0", "--query-gpu=uuid", "--format=csv,noheader"]
    env = start_mps(stack, folder)
    env["CUDA_VISIBLE_DEVICES"] = subprocess.check_output(first_gpu, text=True).strip()
    config = folder / "gdrd.conf"
    config.touch()
    daemon = Daemon(folder, "--config", config, env=env, prefix=box.prefix)
    stack.callback(daemon.stop)
    jobs = {
        "default": Job(stack, box, daemon, env, prefix=()),
        "tuned": Job(stack, box, daemon, env | TUNED_SOCKETS, prefix=()),
    } | {route: Job(stack, box, daemon, env) for route in ROUTES}
    for way, job in jobs.items():
        if way in ROUTES:
            config.write_text(f"RelayRoute = {way}")
            daemon.gdrctl("reload")
        job.init()
        # A rank joins the relay in its first collective, and then keeps its route.
        assert not any(job("check", MIB))
        assert ROUTES.get(way, "via NET/Socket") in job.log()
    return time_in_turns(jobs)
