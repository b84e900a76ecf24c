"""Containers that share with the host only its system folders, read-only, and gdrd's socket folder.

Each has its own PID, IPC, network, UTS and mount namespaces, /tmp and /dev/shm."""

import contextlib
import json
import os
import secrets
import subprocess
from pathlib import Path

from support import BUILD, IS_SANITIZED, SOURCE, cannot_run, clean_environment, eventually
from support.programs import AGENT, Agent

CGROUPS = Path("/sys/fs/cgroup")
BUILD_INSIDE = "/gdrd"
SYSTEM_FOLDERS = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/sys"]


class CgroupBox:
    """A cgroup subtree that looks like the root to any command started behind `prefix`. Tests can
    thus use the cgroup paths of real runtimes without touching the host's."""

    def __init__(self, old_controllers=()):
        """Also makes a subtree for each of `old_controllers` that is mounted as cgroup v1."""
        mounts = subprocess.run(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], capture_output=True)
        if not mounts.stdout:
            cannot_run("cgroup v2 is not mounted")
        self.path = Path(mounts.stdout.decode().split()[0]) / f"gdrd-test-{secrets.token_hex(4)}"
        try:
            self.path.mkdir()
        except OSError as error:
            cannot_run(f"cannot make a cgroup: {error}")
        self.old_controllers = [c for c in old_controllers if (CGROUPS / c / "tasks").exists()]
        for controller in self.old_controllers:
            own = CGROUPS / controller / self.path.name
            own.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems") if controller == "cpuset" else ():
                (own / name).write_text((own.parent / name).read_text())
        self.prefix = [SOURCE / "tests/support/enter-cgroup-box", self.path]

    def remove(self):
        def is_gone(path):
            for folder, _, _ in os.walk(path, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
            return not path.exists()

        paths = [self.path, *(CGROUPS / name / self.path.name for name in self.old_controllers)]
        eventually(lambda: all(map(is_gone, paths)), "the test's cgroups are empty")


def docker_cgroup():
    return f"/docker/{secrets.token_hex(32)}"


def bind(source, target, mode):
    return {
        "destination": str(target),
        "type": "bind",
        "source": str(source),
        "options": ["rbind", mode],
    }


def runtime_spec(daemon, uid, cgroup, env, devices):
    mounts = [{"destination": "/proc", "type": "proc", "source": "proc"}]
    mounts += [
        {"destination": d, "type": "tmpfs", "source": "tmpfs"} for d in ("/dev", "/dev/shm", "/tmp")
    ]
    folders = [folder for folder in SYSTEM_FOLDERS if os.path.exists(folder)]
    folders += [f for f in env.get("LD_LIBRARY_PATH", "").split(":") if os.path.isdir(f)]
    mounts += [bind(folder, folder, "ro") for folder in folders]
    mounts += [bind(BUILD, BUILD_INSIDE, "ro"), bind(daemon.socket.parent, "/run/gdrd", "ro")]
    mounts += [bind(device, device, "rw") for device in devices]
    allowed = [
        {"allow": True, "type": "c", "major": os.major(n), "minor": os.minor(n), "access": "rw"}
        for n in (device.stat().st_rdev for device in devices)
    ]
    if IS_SANITIZED:
        env = env | {"ASAN_OPTIONS": "detect_leaks=0"}  # LeakSanitizer cannot trace PID 1.
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs", "readonly": True},
        "hostname": "container",
        "process": {
            "user": {"uid": uid, "gid": uid},
            "args": [f"{BUILD_INSIDE}/{AGENT}"],
            "env": [f"{name}={value}" for name, value in env.items()],
            "cwd": "/",
            "capabilities": {},
            "noNewPrivileges": True,
        },
        "mounts": mounts,
        "linux": {
            "cgroupsPath": cgroup,
            "resources": {"devices": allowed},
            "namespaces": [{"type": kind} for kind in ("pid", "ipc", "network", "uts", "mount")],
        },
    }


def start_container(box, daemon, uid, cgroup, env, devices, program=None, folders=(), writable=()):
    """Runs the agent, or else `program`, under runc, with `folders` mounted read-only and
    `writable` too. Inside, gdrd's socket is at its default path."""
    name = secrets.token_hex(6)
    bundle = daemon.folder / name
    (bundle / "rootfs").mkdir(parents=True)
    spec = runtime_spec(daemon, uid, cgroup, env, devices)
    if program:
        spec["process"]["args"] = program
    for folder in sorted(map(str, folders)):
        spec["mounts"].append({"destination": folder, "source": folder, "options": ["rbind", "ro"]})
    spec["mounts"] += [bind(folder, folder, "rw") for folder in writable]
    (bundle / "config.json").write_text(json.dumps(spec))
    runc = ["runc", "--root", daemon.folder / "runc", "run", "--bundle", bundle, name]
    return Agent([*box.prefix, *runc], clean_environment())
