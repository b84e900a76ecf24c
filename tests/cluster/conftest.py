import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import BUILD, SOURCE, eventually, need_programs
from support.containers import CgroupBox
from support.drivers import STANDIN_FOLDER
from support.programs import children_of
from support.roots import debian_12

CONTROLLERS = [
    "blkio",
    "cpu",
    "cpuacct",
    "cpuset",
    "devices",
    "freezer",
    "memory",
    "pids",
    "systemd",
]


def build_images(folder):
    """gdrd's own, one with the stand-in CUDA added, and a pod's placeholder."""
    podman = f"podman --root {folder}/store --runroot {folder}/run --tmpdir {folder}/tmp"
    podman += " --storage-driver vfs --cgroup-manager cgroupfs --events-backend none"
    build = f"{podman} build --quiet --layers=false --isolation chroot --network host --pull=never"
    shutil.copytree(BUILD / STANDIN_FOLDER, folder / "standin")
    (folder / "standin/Containerfile").write_text(
        "FROM localhost/gdrd:test\nCOPY libcuda.so.1 /usr/lib\n"
    )
    script = f"""
        tar -C {debian_12()} -c --exclude=./var/cache/apt --exclude=./var/lib/apt/lists/* . |
            {podman} import --quiet - base
        {build} --build-arg BASE=localhost/base -t gdrd:test -f packaging/kubernetes/Containerfile .
        {build} -t workload:test {folder}/standin
        tar -C / -c bin/busybox |
            {podman} import --quiet -c 'CMD ["/bin/busybox", "sleep", "1d"]' - pause:test
        {podman} save --quiet -m -o {folder}/images.tar gdrd:test workload:test pause:test
        rm -rf {folder}/store
    """
    subprocess.run(["unshare", "--mount", "sh", "-ec", script], cwd=SOURCE, check=True)


class Cluster:
    def __init__(self, cleanup, folder):
        need_programs("podman", "containerd", "etcd", "kubelet", "kubectl", "busybox")
        self.folder = folder
        build_images(folder)
        box = CgroupBox(CONTROLLERS)
        cleanup.callback(box.remove)
        apart = ["unshare", "--pid", "--net", "--ipc", "--uts", "--fork", "--kill-child"]
        boot = [SOURCE / "tests/cluster/boot", folder, *box.old_controllers]
        self.process = subprocess.Popen([*box.prefix, *apart, *boot])
        cleanup.callback(self.process.wait)
        cleanup.callback(self.process.kill)
        self.until(lambda: self.process.poll() or (folder / "started").exists(), "it has started")
        assert self.process.poll() is None
        (self.init,) = children_of(self.process.pid)
        self.until(lambda: " Ready " in self.run("kubectl get nodes"), "the node is ready")

    def run(self, script, stdin=""):
        """On the node."""
        enter = [
            "nsenter",
            "--all",
            f"--target={self.init}",
            "env",
            "KUBECONFIG=/run/cluster/config",
        ]
        done = subprocess.run(
            [*enter, "sh", "-ec", script], input=stdin, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        sys.stderr.write(done.stderr)
        return done.stdout.strip()

    def get(self, what):
        return json.loads(self.run(f"kubectl get {what} -o json"))

    def until(self, condition, what):
        try:
            return eventually(condition, what, seconds=180, pause=0.5)
        except AssertionError:
            print(self.run("kubectl get pods -A; kubectl get events -A | tail -20"))
            raise


@pytest.fixture(scope="session")
def cluster():
    with contextlib.ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(prefix="gdrd-"))
        cleanup.callback(shutil.rmtree, folder)
        yield Cluster(cleanup, folder)
