"""A machine with the packages, podman and Slurm, and two stand-in GPUs with a NIC each."""

import shutil

from support import BUILD, SOURCE, eventually
from support.drivers import STANDIN_FOLDER
from support.machine import USER, Machine
from support.nodes import Node
from support.roots import debian_11, make_oldest

SHOW_THE_NODE = """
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
        self.switches = self.node.add_rails(2)
        self.node.save()
        (folder / "standin").mkdir()
        for library in (BUILD / STANDIN_FOLDER).glob("*.so.1"):
            shutil.copy(library, folder / "standin")
        shutil.copytree(debian_11(), folder / "debian-11", symlinks=True)
        make_oldest(folder / "glibc-2.28")
        self.folder = folder
        super().__init__(cleanup, {"/site": folder})

        self.run(SHOW_THE_NODE)
        gpus = ";".join(f"{gpu.uuid} {gpu.address}" for gpu in self.node.gpus)
        nics = ";".join(f"{name}=EBADF,peermem" for name in self.node.nics)
        self.run(
            f"systemctl set-environment 'STANDIN_GPUS={gpus}' 'STANDIN_NICS={nics}' "
            "STANDIN_FAULTS=/site/faults"
        )
        self._configure()
        self.install("--no-install-recommends /dist/*.deb podman runc python3")
        self.install("--no-install-recommends munge slurmctld slurmd slurm-client")
        eventually(lambda: self.slurm_state() == ("idle", "none"), "Slurm's node is ready")

    def _configure(self):
        """Slurm gets the lines that the manual gives."""
        manual = (SOURCE / "docs/slurm.md").read_text().split("```")[1].partition("\n")[2]
        self.write("/etc/slurm/slurm.conf", SLURM_CONF + manual)
        self.write("/etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[0-1] Flags=nvidia_gpu_env\n")
        self.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v2\n")
        self.write("/etc/containers/containers.conf", CONTAINERS_CONF)
        self.write(
            "/etc/containers/storage.conf",
            '[storage]\ndriver = "vfs"\n'
            'runroot = "/run/containers"\ngraphroot = "/var/lib/containers"\n',
        )
        # Slurm finds no address on a host that has only 127.0.0.1.
        self.write(
            "/etc/systemd/network/lo.network", "[Match]\nName=lo\n[Network]\nAddress=192.0.2.1/32\n"
        )
        self.run("echo 127.0.0.1 localhost node >/etc/hosts; systemctl start systemd-networkd")

    def slurm_state(self):
        said = self.run("sinfo --noheader --Node --format '%T|%E' || true")
        return tuple(said.split("|"))

    def as_user(self, script, **options):
        return self.run(script, user=USER, **options)
