"""A machine with the packages, podman and Slurm, and two stand-in GPUs with a NIC each."""

import shutil
import subprocess

from support import BUILD, code_blocks, eventually
from support.drivers import STANDIN_FOLDER
from support.machine import USER, Machine
from support.nodes import Node
from support.roots import debian_11, make_oldest

SHOW_THE_NODE = """
    mount -o remount,rw /sys
    mkdir -p /sys/module
    for folder in class bus module; do
        mount -t tmpfs -o mode=755 none /sys/$folder
        ln -s /site/node/sys/$folder/* /sys/$folder
    done
    mount --bind /site/node/proc/driver /proc/driver
    cd /site/node
    for node in dev/nvidia* dev/infiniband/* dev/gdrdrv; do
        mkdir -p /${node%/*}
        touch /$node
        mount --bind /dev/null /$node
    done
    cp /site/standin/* /usr/local/lib
    ldconfig
"""

SLURM_CONF = """
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/cgroup
TaskPlugin=task/none
SelectType=select/cons_tres
GresTypes=gpu
MpiDefault=none
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=node NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2
PartitionName=all Nodes=node Default=YES
"""

# The machine has no cgroup controllers, and cannot raise limits.
CONTAINERS_CONF = """
[containers]
netns = "none"
pids_limit = 0
default_ulimits = []
default_sysctls = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
"""


class Site(Machine):
    def __init__(self, cleanup, folder):
        self.node = Node(folder / "node")
        self.node.add_rails(2)
        self.node.save()
        (folder / "standin").mkdir()
        for library in (BUILD / STANDIN_FOLDER).glob("*.so.1"):
            shutil.copy(library, folder / "standin")
        subprocess.run(["cp", "-a", debian_11(), folder], check=True)
        make_oldest(folder / "glibc-2.28")
        self.folder = folder
        super().__init__(cleanup, {"/site": folder})

        self.run(SHOW_THE_NODE)
        self.gpus = ";".join(f"{gpu.uuid} {gpu.address}" for gpu in self.node.gpus)
        nics = ";".join(f"{name}=EBADF,peermem" for name in self.node.nics)
        self.run(
            f"systemctl set-environment 'STANDIN_GPUS={self.gpus}' 'STANDIN_NICS={nics}' "
            "STANDIN_FAULTS=/site/faults"
        )
        self._configure()
        self.install("--no-install-recommends /dist/*.deb podman runc python3")
        self.install("--no-install-recommends munge slurmctld slurmd slurm-client")
        eventually(lambda: self.slurm_state() == ("idle", "none"), "Slurm's node is ready")

    def _configure(self):
        """Configures Slurm and podman. gdrd's lines for slurm.conf are taken from the manual."""
        manual = "".join(code_blocks("docs/slurm.md", "ini"))
        self.write("/etc/slurm/slurm.conf", SLURM_CONF + manual)
        self.write("/etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[0-1] Flags=nvidia_gpu_env\n")
        # Slurm refuses cgroup v2 on a kernel that also has v1 in use.
        if self.has_old_cgroups:
            self.run("mkdir -p /run/v1/freezer; mount -t cgroup -o freezer none /run/v1/freezer")
            self.write(
                "/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\nCgroupMountpoint=/run/v1\n"
            )
        self.write("/etc/containers/containers.conf", CONTAINERS_CONF)
        self.write(
            "/etc/containers/storage.conf",
            '[storage]\ndriver = "vfs"\n'
            'runroot = "/run/containers"\ngraphroot = "/var/lib/containers"\n',
        )
        self.run("echo 127.0.0.1 localhost node >/etc/hosts; hostname node")
        # Slurm resolves no address on a host that has only 127.0.0.1.
        address = ["ip", "address", "add", "127.0.0.2/8", "dev", "lo"]
        subprocess.run(["nsenter", "--net", f"--target={self.init}", *address], check=True)

    def slurm_state(self):
        said = self.run("sinfo --noheader --Node --format '%T|%E' || true")
        return tuple(said.split("|"))

    def as_user(self, script, **options):
        return self.run(script, user=USER, **options)
