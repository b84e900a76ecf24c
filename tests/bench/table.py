"""Measures each row of docs/performance.md beside its baseline."""

import contextlib
import importlib.util
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from support import BUILD, MIB, clean_environment
from support.nodes import Node
from support.programs import Daemon
from support.python import python_environment
from support.varlink import publish

samples = defaultdict(list)  # in nanoseconds


def start_daemon(stack, *words, prefix=()):
    daemon = Daemon(Path(stack.enter_context(tempfile.TemporaryDirectory())), *words, prefix=prefix)
    stack.callback(daemon.stop)
    return daemon


def collect(command, **env):
    for line in subprocess.check_output(
        command, env=clean_environment(**env), text=True
    ).splitlines():
        name, nanoseconds = line.split()
        samples[name].append(int(nanoseconds))


@contextlib.contextmanager
def timed(name, divisor=1):
    started = time.perf_counter_ns()
    yield
    samples[name].append((time.perf_counter_ns() - started) / divisor)


def describe(name):
    values = sorted(samples[name])
    unit, scale = ("ms", 1e6) if values[len(values) // 2] >= 1e6 else ("us", 1e3)
    low, high = (values[len(values) * quarter // 4] / scale for quarter in (1, 3))
    return f"{statistics.median(values) / scale:.4g} {unit} ({low:.4g}-{high:.4g})"


def print_row(title, name, baseline, at_most=None, faster=None):
    ratio = statistics.median(samples[name]) / statistics.median(samples[baseline])
    if faster:
        result, target, is_met = (
            f"{1 / ratio:.2f}x as fast",
            f"at least {faster}x",
            1 / ratio >= faster,
        )
    else:
        result, target, is_met = f"{ratio:.2f}x", f"at most {at_most}x", ratio <= at_most
    cells = (
        title,
        describe(name),
        describe(baseline),
        result,
        target + ("" if is_met else ": missed"),
    )
    print("|", " | ".join(cells), "|", flush=True)


def measure_gpu(stack):
    daemon = start_daemon(stack)
    daemon.idle_descriptors()
    env = clean_environment(**daemon.env)
    for _ in range(30):
        with timed("status"):
            subprocess.run([BUILD / "gdrctl", "status"], env=env, stdout=subprocess.DEVNULL)
        with timed("status-baseline"):
            subprocess.run(["nvidia-smi", "topo", "-m"], stdout=subprocess.DEVNULL)
    collect([BUILD / "tests/bench-calls", "gpu"], **daemon.env)
    print_row("Import and map 1 GiB", "import", "import-baseline", at_most=1.25)
    print_row("Allocate and publish 1 GiB", "publish", "publish-baseline", at_most=1.5)
    cold = describe("publish-cold").partition(" (")[0]
    print(f"| The same with a cold checker, once | {cold} | | | |")
    print_row("Repeated copy of 1 GiB", "copy", "copy-baseline", faster=0.8)
    for part in ("import-asking", "import-asking-baseline", "publish-allocating", "copy-one-byte"):
        print(f"{part}: {describe(part)}", file=sys.stderr)
    print_row("`gdrctl status`", "status", "status-baseline", faster=10)
    if not all(map(importlib.util.find_spec, ("torch", "safetensors"))):
        print("Attaching is not measured: it needs PyTorch and safetensors.", file=sys.stderr)
        return
    script = Path(__file__).with_name("attach.py")
    collect([sys.executable, script, daemon.folder / "model"], **daemon.env, **python_environment())
    print_row("Attach 16 GB; `torch.multiprocessing`", "attach", "attach-multiprocessing", faster=5)
    print_row("Attach 16 GB; `safetensors`", "attach", "attach-safetensors", faster=500)


def measure_lookups(stack):
    one_cpu = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    config = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "gdrd.conf"
    config.write_text("Exports=10000\nExportsPerWorkload=10000\nDescriptorsPerWorkload=262144")
    sockets = []
    for exports, connection_count in ((10, 1), (10000, 1000)):
        daemon = start_daemon(stack, "--config", config, prefix=one_cpu)
        daemon.idle_descriptors()
        connections = [stack.enter_context(daemon.connect()) for _ in range(connection_count)]
        for number in range(exports):
            publish(connections[0], str(number))
        sockets.append(daemon.socket)
    collect([*one_cpu, BUILD / "tests/bench-calls", "lookup", *sockets])
    print_row("Look up a name", "lookup", "lookup-baseline", at_most=3)
    print_row("With 10,000 exports and 1,000 connections", "lookup-crowded", "lookup", at_most=1.2)


def make_node(folder, gpu_count):
    """As AWS's p5 is laid out: each GPU under a switch with four NICs."""
    node = Node(folder)
    for gpu in range(gpu_count):
        node.bus = 0
        switch = node.host_bridge(numa=gpu % 2, domain=gpu).switch()
        switch.bridge().gpu()
        for nic in range(4):
            switch.bridge().nic(f"mlx5_{4 * gpu + nic}")
    return node.save()


def measure_scans(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    daemons = {n: start_daemon(stack, "--root", make_node(folder / str(n), n)) for n in (8, 80)}
    for _ in range(7):
        for count, daemon in daemons.items():
            with daemon.connect(admin=True) as connection:
                connection.call("io.gdrd.node.AwaitChange")
                with timed(f"scan-{count}", divisor=count * count * 4):
                    connection.call("io.gdrd.admin.Rescan")
    print_row("Scan and judge 80 GPUs and 320 NICs, per pair", "scan-80", "scan-8", at_most=1.5)


def measure_idle(stack):
    daemon = start_daemon(stack)
    daemon.idle_descriptors()
    process = Path(f"/proc/{daemon.process.pid}")
    resident = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / MIB
    devices = [fd for fd in (process / "fd").iterdir() if "nvidia" in os.path.realpath(fd)]
    state = f"{resident:.1f} MiB resident, {len(devices)} GPU files open"
    print(f"| Idle daemon | {state} | | | under 8 MiB |")


def main():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    parts = {
        "gpu": measure_gpu,
        "lookups": measure_lookups,
        "scans": measure_scans,
        "idle": measure_idle,
    }
    if not shutil.which("nvidia-smi"):
        print("The GPU's rows are not measured: there is no nvidia-smi.", file=sys.stderr)
        del parts["gpu"]
    print("| Work | gdrd: median (quartiles) | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    for name, measure in parts.items():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            with contextlib.ExitStack() as stack:
                measure(stack)


main()
