"""The programs of the Kubernetes examples `preload` and `nccl` work as they are written.

tests/cluster runs the manifests, but has no PyTorch. Here each program gets the namespaces that its
container would have."""

import importlib.util
import re
import subprocess
import sys
import textwrap

import pytest

from support import BUILD, SOURCE, clean_environment, need_root

APART = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "--ipc"]


@pytest.fixture
def run_example(daemon, driver, folder):
    if not driver.is_real or not importlib.util.find_spec("torch"):
        pytest.skip("it needs a real GPU and PyTorch")
    need_root()

    def start(number, options, program, env):
        command = [BUILD / "gdrctl", *options.split(", "), sys.executable, "-c", program]
        prepare = f'hostname pod-{number}; mount -t tmpfs shm /dev/shm; exec "$@"'
        return subprocess.Popen(
            ["timeout", "--signal=KILL", "120", *APART, "sh", "-ec", prepare, "-", *command],
            env=clean_environment(**daemon.env, **env, JOB_COMPLETION_INDEX=number),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(manifest, copies=1, **env):
        text = (SOURCE / "packaging/kubernetes/examples" / manifest).read_text()
        pattern = r"gdrctl, (share.*), python3, -c\]\n *args:\n( *)- \|\n((?:\2  .*\n)+)"
        containers = [
            (options, textwrap.dedent(program).replace("/exchange", str(folder)))
            for options, _, program in re.findall(pattern, text) * copies
        ]
        processes = [start(number, *each, env) for number, each in enumerate(containers)]
        said = [process.communicate()[0] for process in processes]
        assert [process.returncode for process in processes] == [0, 0], said
        return said

    return run


def test_preload(run_example):
    assert "The consumer has written 42.0" in run_example("preload/pod.yaml")[0]


def test_nccl(run_example):
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29417, "NCCL_SOCKET_IFNAME": "lo"}
    for said in run_example("nccl/job.yaml", copies=2, NCCL_DEBUG="INFO", **env):
        assert "The sum is 2.0" in said and "via NET/gdrd" in said
