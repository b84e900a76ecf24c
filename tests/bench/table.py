"""Measures each row of docs/performance.md beside its baseline."""

import contextlib
import gzip
import importlib.util
import json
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

from bench import fairness, load, nccl, preload
from support import BUILD, MIB, clean_environment, eventually, temporary_folder
from support.keeper import Keeper
from support.nodes import Node
from support.programs import Daemon, children_of, gdrctl
from support.python import python_environment
from support.varlink import encode, memfd, publish, publish_request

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
    units = [("s", 1e9), ("ms", 1e6)]
    unit, scale = next((u for u in units if values[len(values) // 2] >= u[1]), ("µs", 1e3))
    low, high = (values[len(values) * quarter // 4] / scale for quarter in (1, 3))
    return f"{statistics.median(values) / scale:.4g} {unit} ({low:.4g}-{high:.4g})"


def print_row(work, name, baseline_work, baseline):
    """The ratio is gdrd's median over the baseline's, written as a fraction if it is small."""
    ratio = statistics.median(samples[name]) / statistics.median(samples[baseline])
    shown = f"{ratio:.2f}" if ratio > 0.5 else f"1/{1 / ratio:.1f}"
    cells = (work, describe(name), baseline_work, describe(baseline), shown)
    print("|", " | ".join(cells), "|", flush=True)


def print_note(text):
    """Prints to standard error, so that standard output has only the table."""
    print(text, file=sys.stderr)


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
    bare_import = "A bare socket, and the same driver calls"
    print_row("Import and map 1 GiB", "import", bare_import, "import-baseline")
    bare_publish = "Create, map and export it"
    print_row("Allocate and publish 1 GiB", "publish", bare_publish, "publish-baseline")
    print_row("Copy 1 GiB again", "copy", "`cuMemcpyDtoD`", "copy-baseline")
    print_row("`gdrctl status`", "status", "`nvidia-smi topo -m`", "status-baseline")
    for part in ("import-asking", "import-asking-baseline", "publish-allocating", "copy-one-byte"):
        print_note(f"{part}: {describe(part)}")
    print_note(f"publish-cold, once: {describe('publish-cold').partition(' (')[0]}")
    if not all(map(importlib.util.find_spec, ("torch", "safetensors"))):
        print_note("Attaching is not measured: it needs PyTorch and safetensors.")
        return
    script = Path(__file__).with_name("attach.py")
    collect([sys.executable, script, daemon.folder / "model"], **daemon.env, **python_environment())
    work = "Attach 16 GB in 291 tensors"
    print_row(work, "attach", "`torch.multiprocessing`", "attach-multiprocessing")
    print_row(work, "attach", "`safetensors` from the page cache", "attach-safetensors")


def measure_load(stack):
    if not shutil.which("nvidia-smi") or not importlib.util.find_spec("safetensors"):
        print_note("Loading is not measured: it needs a GPU, PyTorch and safetensors.")
        return
    daemon = start_daemon(stack)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    load.write_model(folder)
    collect([sys.executable, load.__file__, folder])
    # An installed package has its bytecode, so the command should not have to compile it.
    bytecode = {"PYTHONDONTWRITEBYTECODE": None, "PYTHONPYCACHEPREFIX": folder / "bytecode"}
    env = daemon.env | python_environment() | bytecode
    words = ["load", "model", folder]
    for _ in range(load.ROUNDS):
        collect([sys.executable, "-c", load.TIMED_LOAD, *words], **env)
        daemon.gdrctl("rm", "model")
        with timed("load"):
            command = [sys.executable, "-m", "gdrclient", *words]
            subprocess.check_output(command, env=clean_environment(**env))
        daemon.gdrctl("rm", "model")
    work = "`load` 16 GiB from the page cache, whole process"
    print_row(work, "load", "`safetensors`, with its context up", "load-safetensors")
    print_row("Its copying", "load-copying", "A copy from pinned memory", "load-pinned")


def measure_handover(stack):
    if not shutil.which("nvidia-smi"):
        print_note("Channels are not measured: they need a GPU.")
        return
    daemon = start_daemon(stack)
    by_hand = "A stream write and wait by hand", "handover-baseline"
    collect([BUILD / "tests/bench-handover"], **daemon.env)
    print_row("Hand over 4 MiB through a channel", "handover", *by_hand)
    if not importlib.util.find_spec("torch"):
        print_note("Channels of tensors are not measured: they need PyTorch.")
        return
    script = Path(__file__).with_name("handover.py")
    collect([sys.executable, script], **daemon.env, **python_environment())
    print_row("The same, with PyTorch", "handover-python", *by_hand)


def measure_updates(stack):
    if not shutil.which("nvidia-smi") or not importlib.util.find_spec("torch"):
        print_note("Weight updates are not measured: they need a GPU and PyTorch.")
        return
    script = Path(__file__).with_name("updates.py")
    collect([sys.executable, script], **start_daemon(stack).env, **python_environment())
    for work, name, baseline in (
        ("Update 8 GiB under a captured graph, in place", "update-in-place", "One device copy"),
        ("The same, with two copies", "update-alternating", "One device copy"),
        ("In place, from fp32", "update-in-place-cast", "One cast"),
        ("With two copies, from fp32", "update-alternating-cast", "One cast"),
    ):
        print_row(work, name, baseline, f"{name}-baseline")


def measure_preload(stack):
    if os.geteuid() != 0 or not shutil.which("nvidia-smi") or not importlib.util.find_spec("torch"):
        print_note("The preload is not measured: it needs root, a GPU and PyTorch.")
        return
    stock = "PyTorch alone, in one container"
    rows = {
        "import": ("Import 16 GB under the preload, between containers", stock),
        "segments": ("The same, in expandable segments", stock),
        "training": ("A training step under the preload", "Without it"),
    }
    for name in preload.measure(stack, start_daemon(stack), samples):
        work, baseline = rows[name]
        print_row(work, f"preload-{name}", baseline, f"preload-{name}-baseline")


def measure_nccl(stack):
    if missing := nccl.lacks():
        print_note(f"NCCL is not measured: it needs {missing}.")
        return
    times = nccl.measure(stack)
    samples.update({f"{work} {way}": times[way][work] for way in times for work in times[way]})
    for work in times["default"]:
        for route, phrase in nccl.ROUTES.items():
            for sockets in "default", "tuned":
                baseline = f"{sockets.capitalize()} sockets", f"{work} {sockets}"
                print_row(f"NCCL's {work}, {phrase}", f"{work} {route}", *baseline)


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
    print_row("Look up a name", "lookup", "A bare request and reply", "lookup-baseline")
    crowded = "Look up a name among 10,000 exports and 1,000 connections"
    print_row(crowded, "lookup-crowded", "Among 10 exports and 1 connection", "lookup")
    measure_neighbours(stack)


def measure_neighbours(stack):
    """Times one tenant's calls, alone and beside another space's exports and waiters."""
    config = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "gdrd.conf"
    config.write_text("Exports=10000\nExportsPerWorkload=10000\nDescriptorsPerWorkload=262144")
    tenants = {}
    for case, exports, waiters in (("alone", 0, 0), ("crowded", 9000, 900)):
        daemon = start_daemon(stack, "--config", config)
        tenants[case] = stack.enter_context(daemon.connect())
        for number in range(exports):
            publish(tenants[case], str(number), key="ab" * 16)
        wait = encode("io.gdrd.broker.Import", name="x", key="ab" * 16, wait=True)
        for _ in range(waiters):
            stack.enter_context(daemon.connect()).send(wait)
    replace = encode("io.gdrd.broker.Publish", **publish_request("x", b"x"))
    for _ in range(2000):
        for case, tenant in tenants.items():
            fds = [memfd(b"x")]
            with timed(f"neighbours-{case}"):
                tenant.send(replace, fds)
                tenant.send(encode("io.gdrd.broker.List"))
                replies = tenant.receive(), tenant.receive()
            assert not any("error" in reply for reply in replies), replies
    work = "Publish and list beside 9,000 exports and 900 waiters of another space"
    print_row(work, "neighbours-crowded", "With no other space", "neighbours-alone")


def make_node(folder, gpu_count):
    """Lays the node out like AWS's p5, with each GPU under a switch with four NICs."""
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
    large, small = "Scan 80 GPUs and 320 NICs, per pair", "8 GPUs and 32 NICs, per pair"
    print_row(large, "scan-80", small, "scan-8")


def measure_fairness(stack):
    if os.geteuid() != 0:
        print_note("Fairness is not measured: only root can play two workloads.")
        return
    node = make_node(Path(stack.enter_context(tempfile.TemporaryDirectory())), 8)
    shared, other = (start_daemon(stack, "--root", node) for _ in range(2))
    for daemon in (shared, other):
        daemon.folder.chmod(0o755)
    for work, (name, requests) in fairness.make_loads(stack, shared, other).items():
        for _ in range(fairness.ROUNDS):
            for suffix, loaded in (("-control", other), ("", shared)):
                samples[name + suffix].append(fairness.measure_p99(shared, loaded, requests))
        control = "The same load on another gdrd"
        print_row(f"An import's p99 beside {work}", name, control, name + "-control")


def write_fleet(folder, count):
    """Writes compressed snapshots of RoCE nodes with 8 GPUs and 16 NICs. Each has a name and
    addresses of its own, and one in fifty has the wrong MTU."""
    node = Node(folder / "node")
    node.add_rails(8, nics_each=2, layer="Ethernet")
    node.write("proc/sys/kernel/hostname", "node-0000")
    archive = gdrctl("--root", node.save(), "snapshot", "-").stdout
    files = [folder / f"{number}.tar.gz" for number in range(count)]
    for number, file in enumerate(files):
        own = archive.replace(b"node-0000", b"node-%04d" % number)
        own = own.replace(b":0007\n", b":%02x%02x\n" % (number // 250, number % 250 + 1))
        own = own.replace(b"9000\n", b"4200\n") if number % 50 == 0 else own
        file.write_bytes(gzip.compress(own, compresslevel=1))
    return files


def run_fleet(files):
    """Returns the peak of resident memory, in MiB."""
    command = [BUILD / "gdrctl", "fleet", "--json", *files]
    with timed(f"fleet-{len(files)}"), subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    assert len(json.loads(printed)["odd"]) == len(files) // 50
    samples[f"fleet-cpu-{len(files)}"].append((usage.ru_utime + usage.ru_stime) * 1e9)
    return usage.ru_maxrss * 1024 / MIB


def measure_fleet(stack):
    files = write_fleet(Path(stack.enter_context(tempfile.TemporaryDirectory())), 1000)
    peak = max(run_fleet(files[:count]) for _ in range(3) for count in (100, 1000))
    print_row("`gdrctl fleet` on 1,000 nodes", "fleet-1000", "On 100 nodes", "fleet-100")
    print_row("The same, in CPU time", "fleet-cpu-1000", "On 100 nodes", "fleet-cpu-100")
    print_note(f"fleet: at most {peak:.0f} MiB resident, on {len(os.sched_getaffinity(0))} CPUs")


def measure_explain(stack):
    """The baseline is the gdrctl that GDRD_BENCH_RELEASE names, if any, and else wc."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    node = Node(folder / "node")
    node.add_rails(8)
    words = ["--root", node.save(), "explain", "--fail-on", "never"]
    rounds = (
        f"[rank{n % 8}]: test-node:41:{n} [{n % 8}] NCCL INFO Channel {n % 32:02}/0 : "
        f"1[1] -> 9[1] [send] via NET/IB/{n % 8}/GDRDMA\n"
        f"2026-01-31 12:00:00 INFO step {n} | loss {1 / (n + 1):.4f} | tokens per second {n * 7}\n"
        for n in range(8192)
    )
    block = ("".join(rounds).encode()[: MIB - 99] + b"\nibv_reg_mr failed: Bad address\n").ljust(
        MIB
    )
    with (folder / "log").open("wb") as log:
        log.writelines(block for _ in range(1024))
    release = os.environ.get("GDRD_BENCH_RELEASE")
    commands = {
        "explain": [BUILD / "gdrctl", *words],
        "explain-baseline": [release, *words] if release else ["wc", "-w"],
    }
    for name, command in [*commands.items()] * 3:
        with (folder / "log").open("rb") as log:
            before = sum(os.times()[2:4])
            subprocess.run(command, stdin=log, stdout=subprocess.DEVNULL, check=True)
            samples[name].append((sum(os.times()[2:4]) - before) * 1e9)
    baseline = "The earlier release" if release else "`wc -w`"
    print_row("`gdrctl explain` on 1 GiB, in CPU time", "explain", baseline, "explain-baseline")


def measure_idle(stack):
    keeper = Keeper(stack.enter_context(temporary_folder()))
    stack.callback(keeper.stop)
    keeper.await_serving().json("topo")
    eventually(lambda: not children_of(keeper.server()), "the first scan is over")
    processes = [Path(f"/proc/{pid}") for pid in (keeper.server(), keeper.pid())]
    # The sum counts the pages that the two share twice.
    pages = [int((process / "statm").read_text().split()[1]) for process in processes]
    server, own = (count * os.sysconf("SC_PAGESIZE") / MIB for count in pages)
    files = [os.path.realpath(fd) for process in processes for fd in (process / "fd").iterdir()]
    print_note(
        f"idle: {server + own:.1f} MiB resident, of which the keeper has {own:.1f}; "
        f"{sum('nvidia' in file for file in files)} GPU files open"
    )


def main():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    parts = {
        "gpu": measure_gpu,
        "load": measure_load,
        "handover": measure_handover,
        "updates": measure_updates,
        "preload": measure_preload,
        "nccl": measure_nccl,
        "lookups": measure_lookups,
        "scans": measure_scans,
        "fairness": measure_fairness,
        "fleet": measure_fleet,
        "explain": measure_explain,
        "idle": measure_idle,
    }
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no part {min(unknown)!r}. The parts are {', '.join(parts)}.")
    if not shutil.which("nvidia-smi"):
        print_note("The GPU's rows are not measured: there is no nvidia-smi.")
        del parts["gpu"]
    print("| Work | gdrd | Baseline | Baseline's time | Ratio |\n|---|---|---|---|---|")
    for name, measure in parts.items():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            with contextlib.ExitStack() as stack:
                measure(stack)


main()
