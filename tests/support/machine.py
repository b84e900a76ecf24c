"""A clean Debian 12, booted with systemd, with no network and a throwaway disk."""

import json
import shlex
import signal
import subprocess
from pathlib import Path

from support import eventually, need_programs
from support.containers import CgroupBox
from support.programs import children_of
from support.roots import DIST, debian_12

INSTALL = "DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Options::=--force-unsafe-io install"
USER = "tenant"


class Machine:
    def __init__(self, cleanup, binds=None):
        need_programs("systemd-nspawn", "nsenter")
        root, box = debian_12(), CgroupBox()
        cleanup.callback(box.remove)
        boot = ["systemd-nspawn", "--quiet", "--boot", "--directory", root, "--machine=node"]
        boot += ["--volatile=overlay", "--register=no", "--keep-unit", "--private-network"]
        boot += ["--console=passive", "--system-call-filter=bpf add_key keyctl"]
        boot += [f"--bind-ro={DIST}:/dist"]
        boot += [f"--bind={outside}:{inside}" for inside, outside in (binds or {}).items()]
        own_run = ["sh", "-ec", 'mount -t tmpfs none /run; exec "$@"', "-"]
        self.process = subprocess.Popen([*box.prefix, *own_run, *boot], stdin=subprocess.DEVNULL)
        cleanup.callback(self.stop)
        self.init = eventually(self._find_init, "systemd runs")
        self.files = Path(f"/proc/{self.init}/root")
        eventually(lambda: self._enter("systemd-run", "-qP", "true").returncode == 0, "it is up")
        self.run(f"systemctl is-system-running --wait || true; useradd --create-home {USER}")

    def _find_init(self):
        assert self.process.poll() is None
        for pid in children_of(self.process.pid):
            if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                return pid

    def _enter(self, *command, **options):
        command = ["nsenter", "--all", f"--target={self.init}", *command]
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)

    def run(self, script, user="root", status=0):
        """In a unit of its own. What it leaves in the background goes on."""
        unit = ["systemd-run", "--quiet", "--pipe", "--collect", f"--uid={user}"]
        unit += ["--property=KillMode=process", "--property=WorkingDirectory=~"]
        shell = 'exec bash -euo pipefail -c "$(cat)" </dev/null'
        done = self._enter(*unit, "sh", "-c", shell, input=script)
        assert done.returncode == status, f"{script}\n{done.stdout}{done.stderr}"
        self.errors = done.stderr
        return done.stdout.strip()

    def json(self, command, **options):
        return json.loads(self.run(f"{command} --json", **options))

    def write(self, path, content):
        self.run(f"mkdir -p {Path(path).parent}; printf %s {shlex.quote(content)} >{path}")

    def install(self, *packages):
        self.run(f"{INSTALL} {' '.join(packages)}")

    def stop(self):
        # A second one makes systemd-nspawn kill the machine rather than wait for it.
        while self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            try:
                self.process.wait(0.2)
            except subprocess.TimeoutExpired:
                continue
