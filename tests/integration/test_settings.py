"""env, exec and topo --nccl-xml."""

import os
import subprocess
from xml.etree import ElementTree

import pytest

from support import BUILD, cannot_run
from support.nodes import CX6, EFA, Node
from support.programs import gdrctl


def settings(node, library, *gpus):
    words = [word for gpu in gpus for word in ("--gpu", node.gpus[gpu].address)]
    return node.ask("env", library, *words)["env"]


@pytest.fixture
def roce(node):
    node.add_rails(2, layer="Ethernet")
    node.host_bridge().bridge().nic("mlx5_10", ids=CX6, rate=25, layer="Ethernet")
    return node


def test_each_library_for_one_gpu(roce):
    assert settings(roce, "nccl", 1) == {"NCCL_IB_HCA": "=mlx5_1:1"}
    assert settings(roce, "UCX", 1) == {"UCX_NET_DEVICES": "mlx5_1:1"}
    assert settings(roce, "nvshmem", 1) == {
        "NVSHMEM_HCA_LIST": "mlx5_1:1",
        "NVSHMEM_ENABLE_NIC_PE_MAPPING": "1",
        "NVSHMEM_IB_GID_INDEX": "3",
    }
    assert settings(roce, "libfabric", 1) == {
        "FI_VERBS_DEVICE_NAME": "mlx5_1",
        "FI_VERBS_GID_IDX": "3",
    }
    assert "mlx5_10 too" in roce.ask("env", "libfabric", "--gpu", roce.gpus[1].uuid)["notes"][0]
    lists = dict.fromkeys(["MC_TE_FILTERS", "MC_MS_FILTERS", "MOONCAKE_DEVICE"], "mlx5_1")
    assert settings(roce, "mooncake", 1) == lists | {"MC_GID_INDEX": "3"}


def test_nccls_list_stays_the_same_when_a_port_is_down(roce):
    roce.set_port("mlx5_0", "down")
    assert settings(roce, "nccl") == {"NCCL_IB_HCA": "=mlx5_0:1,mlx5_1:1"}
    assert settings(roce, "ucx") == settings(roce, "ucx", 0) == {"UCX_NET_DEVICES": "mlx5_1:1"}
    assert (
        "borrows mlx5_1"
        in gdrctl("--root", roce.root, "env", "ucx", "--gpu", roce.gpus[0].uuid).errors
    )


def test_a_gid_index_is_given_only_where_the_nics_agree(roce):
    assert settings(roce, "nvshmem") == {
        "NVSHMEM_HCA_LIST": "mlx5_0:1,mlx5_1:1",
        "NVSHMEM_IB_GID_INDEX": "3",
    }
    roce.set_addresses("mlx5_1", "2001:db8::1", "10.2.0.7")
    assert "NVSHMEM_IB_GID_INDEX" not in settings(roce, "nvshmem", 0, 1)
    assert settings(roce, "nvshmem", 1)["NVSHMEM_IB_GID_INDEX"] == "5"


def test_an_ipv6_fabric(roce):
    for number in range(2):
        roce.set_addresses(f"mlx5_{number}", f"2001:db8:{number}::1")
    assert settings(roce, "nccl")["NCCL_IB_ADDR_FAMILY"] == "AF_INET6"
    assert roce.severities()["ipv6-only-gids"] == "info"


def test_each_library_is_steered_to_the_method_that_works(node):
    node.add_rails(1)
    node.nics["mlx5_0"].probe["dmabuf_probe"] = "EOPNOTSUPP"
    assert settings(node, "nvshmem")["NVSHMEM_IB_DISABLE_DMABUF"] == "1"
    assert settings(node, "libfabric")["FI_HMEM_CUDA_USE_DMABUF"] == "0"
    node.nics["mlx5_0"].probe["dmabuf_probe"] = "EBADF"
    node.remove_peermem()
    assert settings(node, "mooncake")["WITH_NVIDIA_PEERMEM"] == "0"


def test_efa(node):
    node.add_rails(2, nics_each=2, ids=EFA, layer="Unknown")
    assert settings(node, "nccl") == {"FI_PROVIDER": "efa"}
    assert settings(node, "libfabric", 1) == {"FI_PROVIDER": "efa", "FI_EFA_IFACE": "mlx5_2,mlx5_3"}
    assert "FI_EFA_IFACE" not in run_rank(node, LOCAL_RANK=1)


def test_renamed_nics_behind_the_cpu(node):
    for name in ("ibp3s0", "ibp4s0"):
        node.host_bridge().bridge().gpu()
        node.host_bridge().bridge().nic(name)
    assert settings(node, "nvshmem")["NVSHMEM_HCA_PREFIX"] == "ibp"
    assert settings(node, "nccl")["NCCL_NET_GDR_LEVEL"] == "PHB"


def test_only_nics_that_open_are_chosen(roce):
    roce.remove(roce.nics["mlx5_0"].verbs_node)
    assert settings(roce, "nccl") == {"NCCL_IB_HCA": "=mlx5_1:1"}
    roce.remove("dev/infiniband")
    done = gdrctl("--root", roce.save(), "env", "nccl", status=1)
    assert done.text == "" and "gdrctl check" in done.errors


def test_names_stay_text_in_a_shell(node, folder):
    name = "a'$(>touched)`>touched`\";&\\"
    switch = node.host_bridge().switch()
    switch.bridge().gpu()
    for odd in (name, "with,comma", "with\x1b[2Jescape"):
        switch.bridge().nic(odd)
    script = f'eval "$({BUILD}/gdrctl --root {node.save()} env ucx)"; printf %s "$UCX_NET_DEVICES"'
    done = subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.stdout == f"{name}:1" and not (folder / "touched").exists()
    assert done.stderr.count("is left out") == 2 and "\x1b" not in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [(["mpi"], 2, "mooncake"), (["ucx", "--gpu", "0"], 1, "ordinal"), ([], 2, "takes 1 argument")],
)
def test_mistakes(roce, words, status, complaint):
    assert complaint in gdrctl("--root", roce.save(), "env", *words, status=status).errors


def run_rank(node, *words, **env):
    done = gdrctl("--root", node.save(), "exec", *words, "--", "env", "-0", env=env)
    return dict(item.split("=", 1) for item in done.text.split("\0")[:-1])


@pytest.mark.parametrize(
    ("env", "nic"),
    [
        ({"LOCAL_RANK": 1, "SLURM_LOCALID": 0}, "mlx5_1"),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": 1, "SLURM_LOCALID": 0}, "mlx5_1"),
        ({"SLURM_LOCALID": 2}, "mlx5_0"),
        ({"LOCAL_RANK": 0, "CUDA_VISIBLE_DEVICES": "1,0"}, "mlx5_1"),
        ({"SLURM_LOCALID": 6, "CUDA_VISIBLE_DEVICES": "GPU-00000001"}, "mlx5_1"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, "mlx5_1"),
    ],
)
def test_a_rank_gets_its_own_nic_and_nccl_all(roce, env, nic):
    given = run_rank(roce, **env)
    assert (given["UCX_NET_DEVICES"], given["NVSHMEM_HCA_LIST"]) == (f"{nic}:1",) * 2
    assert given["NCCL_IB_HCA"] == "=mlx5_0:1,mlx5_1:1"


def test_exec_overrides_nothing_that_the_user_set(roce):
    own = {"UCX_NET_DEVICES": "", "MC_GID_INDEX": "7", "NVSHMEM_HCA_PE_MAPPING": "mlx5_0:1:8"}
    given = run_rank(roce, "--gpu", roce.gpus[1].address, **own)
    assert given.items() >= own.items() and given["MC_TE_FILTERS"] == "mlx5_1"
    assert "NVSHMEM_HCA_LIST" not in given


def test_a_rank_is_bound_within_the_cpus_that_it_had(roce):
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        cannot_run("it needs two CPUs")
    roce.gpus[0].set("local_cpulist", f"{allowed[1]},1020-1023")
    roce.gpus[1].set("local_cpulist", "1020-1023")

    def run(rank):
        command = ["grep", "Cpus_allowed_list", "/proc/self/status"]
        return gdrctl("--root", roce.save(), "exec", *command, env={"LOCAL_RANK": rank})

    assert run(0).text.split()[1] == str(allowed[1])
    assert "not bound" in run(1).errors


@pytest.mark.parametrize(
    ("env", "command", "status", "complaint"),
    [
        ({"LOCAL_RANK": 0}, ["sh", "-c", "echo $0 >&2; exit 7", "--json"], 7, "--json"),
        ({"LOCAL_RANK": 0}, ["/no/such/program"], 127, "/no/such/program"),
        ({"LOCAL_RANK": 0}, [], 2, "needs a command"),
        ({"LOCAL_RANK": "x"}, ["true"], 2, "no rank"),
        ({}, ["true"], 2, "LOCAL_RANK"),
        ({"LOCAL_RANK": 0, "CUDA_VISIBLE_DEVICES": ""}, ["true"], 1, "no GPU"),
    ],
)
def test_execs_statuses(roce, env, command, status, complaint):
    assert (
        complaint in gdrctl("--root", roce.save(), "exec", *command, env=env, status=status).errors
    )


def test_a_topology_file_gives_a_flat_guest_the_hosts_paths(node, folder):
    node.add_rails(2)
    outer = node.host_bridge(numa=1).switch()
    outer.switch().bridge().gpu()
    outer.switch().bridge().nic("mlx5_2")
    node.write("proc/cpuinfo", 'vendor_id : "><evil/>&\nflags : fpu')

    guest = Node(folder / "guest")
    guest.set_virtual(True)
    bus = guest.host_bridge(numa=-1, domain=7)
    pairs = [(gpu, bus.gpu()) for gpu in node.gpus] + [
        (nic, bus.nic(nic.name)) for nic in node.nics.values()
    ]
    renames = ",".join(f"{host.address}={inside.address}" for host, inside in pairs)
    xml = gdrctl("--root", node.save(), "topo", "--nccl-xml", "--map", renames).text
    assert xml.startswith("<system") and "evil" not in xml
    assert len(ElementTree.fromstring(xml).findall("cpu")) == 2
    guest.write("var/run/nvidia-topologyd/virtualTopology.xml", xml)
    assert guest.assigned() == node.assigned()
    own_paths = [gpu["paths"][gpu["nics"][0]] for gpu in guest.ask("topo")["gpus"]]
    assert own_paths == ["PIX", "PIX", "PXB"]
    assert guest.ask("topo", "--nccl-xml")["xml"] == xml


@pytest.mark.parametrize("renames", ["x", "0000:99:00.0=0000:01:00.0", "{0}=00:01.0,{1}=00:01.0"])
def test_a_bad_map(roce, renames):
    words = ["--nccl-xml", "--map", renames.format(*(gpu.address for gpu in roce.gpus))]
    assert gdrctl("--root", roce.save(), "topo", *words, status=2).text == ""
