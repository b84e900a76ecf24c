"""The DaemonSet and the examples. The GPUs are stand-ins, and there is no driver for resource
claims, so pods run without theirs once the API server has accepted them whole."""

import json

import pytest

from support import BUILD, SOURCE, code_blocks
from support.drivers import GPU_A, GPU_B, PCI_A, PCI_B, STANDIN_FOLDER
from support.nccl import Rank, link, stream

MANIFESTS = SOURCE / "packaging/kubernetes"
EXAMPLES = ["check", "sidecar", "shared-gpu", "compute-domain", "copy", "preload", "nccl"]
KUBECTL = "kubectl -n gdrd-example"
IN_GDRD = "kubectl -n gdrd exec ds/gdrd --"
GPUS = f"{GPU_A} {PCI_A};{GPU_B} {PCI_B}"
CHANNELS = "/dev/nvidia-caps-imex-channels"
LABELS = "/etc/kubernetes/node-feature-discovery/features.d/gdrd"

DRIVER_ARRIVES = f"""
    mkdir -p /run/driver/usr/lib64 /run/driver/usr/bin /run/driver/dev/nvidia-caps
    mkdir /run/nvidia/driver
    cp {BUILD / STANDIN_FOLDER}/*.so.1 /run/driver/usr/lib64
    touch /run/driver/usr/bin/nvidia-smi /run/driver/dev/nvidia0 /run/driver/dev/nvidia1
    mount --rbind /run/driver /run/nvidia/driver
"""


def render(cluster, name):
    """Returns a kustomization's objects, except a ComputeDomain, which needs NVIDIA's CRD."""
    documents = cluster.run(f"kubectl kustomize {MANIFESTS / name}").split("\n---\n")
    known = [text for text in documents if "kind: ComputeDomain" not in text]
    return [
        json.loads(cluster.run("kubectl create --dry-run=client -o json -f -", t)) for t in known
    ]


def create(cluster, items, *options):
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    return cluster.run(f"kubectl create --validate=strict {' '.join(options)} -f -", listing)


def adapt(pod, image, **env):
    pod.pop("resourceClaims", None)
    for container in pod.get("initContainers", []) + pod["containers"]:
        container |= {"image": f"localhost/{image}:test", "imagePullPolicy": "Never"}
        container.get("resources", {}).pop("claims", None)
        container.setdefault("env", []).extend({"name": k, "value": v} for k, v in env.items())


def gdrctl(cluster, words):
    return json.loads(cluster.run(f"{IN_GDRD} gdrctl {words} --json"))


def await_gdrd(cluster):
    cluster.until(lambda: " 1/1 " in cluster.run("kubectl -n gdrd get pods"), "gdrd is ready")


@pytest.fixture(scope="module")
def node(cluster):
    """The cluster with the DaemonSet running. The driver arrives after gdrd has started."""
    cluster.run("kubectl label node node feature.node.kubernetes.io/pci-10de.present=true")
    capacity = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "2"}}})
    cluster.run(f"kubectl patch node node --subresource=status -p '{capacity}'")
    items = render(cluster, "base")
    gpus = f"{GPU_A} {PCI_A} minor=0;{GPU_B} {PCI_B} minor=1"
    adapt(items[-1]["spec"]["template"]["spec"], "gdrd", STANDIN_GPUS=gpus)
    create(cluster, items + render(cluster, "examples/socket"))
    await_gdrd(cluster)
    assert gdrctl(cluster, "topo")["gpus"] == []
    cluster.run(f"{IN_GDRD} mkdir /dev/nvidia-caps")
    cluster.run(DRIVER_ARRIVES)

    def has_gpus():
        return [gpu["shareable"] for gpu in gdrctl(cluster, "topo")["gpus"]] == [True, True]

    cluster.until(has_gpus, "gdrd finds the driver by itself")
    cluster.run(f"{IN_GDRD} test -L /dev/nvidia-caps")
    cluster.run(
        f"{KUBECTL} create secret generic gdrd-key --from-literal=key=$({IN_GDRD} gdrctl keygen)"
    )
    return cluster


@pytest.fixture
def start(node):
    def start(example, **gpu_of_pod):
        pods = [item for item in render(node, f"examples/{example}") if item["kind"] == "Pod"]
        for pod in pods:
            gpu = gpu_of_pod.get(pod["metadata"]["name"], GPU_A)
            adapt(pod["spec"], "workload", STANDIN_GPUS=GPUS, STANDIN_OPENABLE=gpu)
        create(node, pods)

    yield start
    node.run(f"{KUBECTL} delete pods --all")


def output(node, pod, container):
    def phase():
        return node.get(f"-n gdrd-example pod {pod}")["status"]["phase"]

    node.until(lambda: phase() in ("Succeeded", "Failed"), f"{pod} has ended")
    assert phase() == "Succeeded", node.run(
        f"{KUBECTL} logs {pod} --all-containers --ignore-errors"
    )
    return node.run(f"{KUBECTL} logs {pod} -c {container}")


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_api_server_accepts_it_at_the_restricted_level(node, example):
    items = render(node, f"examples/{example}")
    said = create(node, items, "--dry-run=server", "--warnings-as-errors")
    assert said.count(" created (server dry run)") == len(items) > 0


def test_gdrd_has_few_privileges_and_writes_its_files(node):
    status = node.run("cat /proc/$(pgrep -x gdrd)/status")
    # These are CAP_SYSLOG and CAP_SYS_ADMIN, which the probe needs.
    assert "CapPrm:\t0000000400200000" in status and "NoNewPrivs:\t1" in status
    assert node.run("stat -c %a /run/gdrd-admin") == "700"
    assert "\ngdrd.io/gpudirect=" in node.run(f"cat {LABELS}")
    assert "gdrd_build_info" in node.run("cat /var/lib/gdrd/gdrd.prom")


def test_snapshots_are_gathered_as_the_manual_says(node):
    (gather,) = (block for block in code_blocks("docs/snapshots.md", "sh") if "for pod" in block)
    compare = f"{BUILD}/gdrctl fleet snapshots/*.tar --json || [ $? = 1 ]"
    fleet = json.loads(node.run(f"cd $(mktemp -d -p /run); mkdir snapshots\n{gather}{compare}"))
    (kind,) = fleet["types"]
    assert kind["nodes"] == [node.run("hostname")] and "2 x " in kind["description"]
    assert fleet["unreadable"] == []


def test_check(node, start):
    start("check")
    assert GPU_A in output(node, "checked-job", "job")


def test_sidecar(node, start):
    start("sidecar")
    assert output(node, "sidecar", "importer") == "Hello from the GPU"


def test_copy(node, start):
    start("copy", importer=GPU_B)
    assert output(node, "importer", "main") == "Hello from the GPU by copy"


def test_shared_gpu_and_what_a_pod_owns(node, start):
    start("shared-gpu")
    assert output(node, "importer", "main") == "Hello from the GPU by fd"
    uid = node.get("-n gdrd-example pod publisher")["metadata"]["uid"]
    node.run(f"{KUBECTL} exec publisher -- sh -c 'echo x | env -u GDRD_KEY gdrctl put own -'")
    exports = gdrctl(node, f"ls --publisher pod:{uid}")["exports"]
    assert {export["name"] for export in exports} == {"greeting", "own"}
    node.run(f"{KUBECTL} delete pod publisher")
    node.until(lambda: not gdrctl(node, "ls --all")["exports"], "they end with the pod")


def test_compute_domain(node, start):
    """A plain file stands in for the channel that the DRA driver would give both containers."""
    (pod,) = [item for item in render(node, "examples/compute-domain") if item["kind"] == "Pod"]
    adapt(pod["spec"], "workload", STANDIN_GPUS=GPUS, STANDIN_IMEX="running")
    # The stand-in's fabric handle names the publisher by its pid.
    pod["spec"]["shareProcessNamespace"] = True
    node.run(f"{KUBECTL} create configmap channels --from-literal=channel0=")
    pod["spec"]["volumes"].append({"name": "channels", "configMap": {"name": "channels"}})
    for container, gpu in zip(pod["spec"]["containers"], (GPU_A, GPU_B), strict=True):
        container["env"].append({"name": "STANDIN_OPENABLE", "value": gpu})
        container["volumeMounts"].append({"name": "channels", "mountPath": CHANNELS})
    create(node, [pod])
    logs = f"{KUBECTL} logs compute-domain -c importer 2>/dev/null || true"
    said = node.until(lambda: node.run(logs), "the importer has spoken")
    assert said == "Hello from the GPU by fabric"


# There is no PyTorch here, so this does by the driver's calls what the example's programs do.
SHARES_BY_IPC = """
import ctypes, os, sys, time
from pathlib import Path

class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]

def call(name, *arguments):
    assert getattr(cuda, name)(*arguments) == 0, name

def wait_for(path):
    while not path.exists():
        time.sleep(0.1)

cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
handle, text, exchange = Handle(), ctypes.create_string_buffer(5), Path("/exchange")
assert os.getpid() == 1
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxSetCurrent", context)
if sys.argv[1] == "producer":
    call("cuMemAlloc_v2", ctypes.byref(address), 1 << 21)
    call("cuIpcGetMemHandle", ctypes.byref(handle), address)
    (exchange / "draft").write_bytes(handle)
    (exchange / "draft").rename(exchange / "handle")
    wait_for(exchange / "done")
    call("cuMemcpyDtoH_v2", text, address, 5)
    print(text.raw.decode())
else:
    wait_for(exchange / "handle")
    handle = Handle.from_buffer_copy((exchange / "handle").read_bytes())
    call("cuIpcOpenMemHandle_v2", ctypes.byref(address), handle, 1)
    call("cuMemcpyHtoD_v2", address, b"Hello", 5)
    (exchange / "done").touch()
"""


def test_preload(node, start):
    (pod,) = [item for item in render(node, "examples/preload") if item["kind"] == "Pod"]
    adapt(pod["spec"], "workload", STANDIN_GPUS=GPUS, STANDIN_OPENABLE=GPU_A)
    for container in pod["spec"]["containers"]:
        container["args"] = [SHARES_BY_IPC, container["name"]]
    create(node, [pod])
    assert output(node, "preload", "producer") == "Hello"


def test_nccl(node, start):
    """There is no NCCL here, so the ranks only load the plugin, and look for their space."""
    service, job = sorted(render(node, "examples/nccl"), key=lambda item: item["kind"] == "Job")
    pod = job["spec"]["template"]["spec"]
    adapt(pod, "workload")
    pod["containers"][0]["args"] = [
        "import ctypes, os; ctypes.CDLL(os.environ['NCCL_NET_PLUGIN']).ncclNetPlugin_v11; "
        "print(os.uname().nodename, flush=True); os.execvp('gdrctl', ['gdrctl', 'ls'])"
    ]
    create(node, [service, job])
    node.run(f"{KUBECTL} wait job/nccl --for=condition=complete --timeout=180s")
    said = node.run(f"{KUBECTL} logs -l job-name=nccl -c rank; {KUBECTL} delete job/nccl svc/ranks")
    assert "nccl-0\n" in said and "nccl-1\n" in said and said.count(" key:") == 2


KEEPS_IMPORTING = """
import gdrclient, itertools, time
client = gdrclient.Client()
client.attach("greeting", 0, timeout=300)
for count in itertools.count():
    assert client.attach("greeting", 0).read(0, 18) == b"Hello from the GPU"
    if count % 20 == 0:
        print(count, flush=True)
    time.sleep(0.01)
"""


def gdrd_pods(node):
    return {pod["metadata"]["name"]: pod for pod in node.get("-n gdrd pods")["items"]}


def test_an_export_survives_updates_and_a_crash_while_a_pod_imports_it(node, start):
    pods = render(node, "examples/shared-gpu")
    pods = {pod["metadata"]["name"]: pod for pod in pods if pod["kind"] == "Pod"}
    for pod in pods.values():
        adapt(pod["spec"], "workload", STANDIN_GPUS=GPUS, STANDIN_OPENABLE=GPU_A)
    pods["importer"]["spec"]["containers"][0]["command"][-1] = KEEPS_IMPORTING
    pods["importer"]["spec"]["terminationGracePeriodSeconds"] = 1
    create(node, list(pods.values()))

    def assert_imports_go_on():
        def last_line():
            line = node.run(f"{KUBECTL} logs importer --tail=1 2>/dev/null || true")
            assert line == "" or line.isdigit(), node.run(f"{KUBECTL} logs importer")
            return line

        before = last_line()
        node.until(lambda: last_line() != before, "the importer goes on")

    def await_rollout(old):
        node.until(lambda: old not in gdrd_pods(node), "the old pod has gone")
        node.run("kubectl -n gdrd rollout status ds/gdrd")
        assert_imports_go_on()

    assert_imports_go_on()
    (export,) = gdrctl(node, "ls --all")["exports"]
    (first,) = gdrd_pods(node)
    node.run("kubectl -n gdrd rollout restart ds/gdrd")
    await_rollout(first)

    node.run("kill -KILL $(pgrep -x gdrd)")
    assert_imports_go_on()

    # An update whose gdrd cannot start must never be taken for ready.
    (second,) = gdrd_pods(node)
    arguments = "/spec/template/spec/containers/0/args"
    change = "kubectl -n gdrd patch ds gdrd --type=json -p '[{}]'"
    node.run(change.format(json.dumps({"op": "add", "path": arguments, "value": ["--socket=/x"]})))

    def has_failed():
        statuses = [pod["status"].get("containerStatuses", []) for pod in gdrd_pods(node).values()]
        return any(status and status[0]["restartCount"] > 0 for status in statuses)

    node.until(has_failed, "the new pod has failed")
    assert "deletionTimestamp" not in gdrd_pods(node)[second]["metadata"]
    assert_imports_go_on()
    mended = {"op": "replace", "path": arguments, "value": ["--watchdog=40"]}
    node.run(change.format(json.dumps(mended)))
    await_rollout(second)

    (kept,) = gdrctl(node, "ls --all")["exports"]
    assert kept["generation"] == export["generation"]
    node.run(f"{KUBECTL} delete pod importer publisher")
    node.until(lambda: not gdrctl(node, "ls --all")["exports"], "it ends with its publisher")


def test_a_replaced_pod_stays_while_ranks_use_its_relay(node, cleanup):
    def start_rank(gpu):
        env = {"LD_LIBRARY_PATH": BUILD / STANDIN_FOLDER, "GDRD_KEY": "k" * 32}
        env |= {"STANDIN_GPUS": GPUS, "STANDIN_OPENABLE": gpu}
        rank = Rank(env, prefix=["nsenter", "--all", f"--target={node.init}"])
        cleanup.callback(rank.stop)
        return rank

    first, second, late = map(start_rank, (GPU_A, GPU_B, GPU_B))
    link(first, second)
    (old,) = gdrd_pods(node)
    node.run("kubectl -n gdrd rollout restart ds/gdrd")
    node.until(lambda: node.run("pgrep -x await-relay || true"), "the old pod waits")
    link(late, first, slot=1)
    stream(first, second)
    stream(late, first, slot=1)
    assert "deletionTimestamp" in gdrd_pods(node)[old]["metadata"]
    for rank in first, second, late:
        rank.stop()
    node.until(lambda: old not in gdrd_pods(node), "the old pod has gone")


def test_a_deleted_pod_loses_its_exports_and_pods_still_reach_it(node, start):
    start("shared-gpu")
    output(node, "importer", "main")
    node.run("kubectl -n gdrd delete pods --all")
    await_gdrd(node)
    assert "No exports" in node.run(f"{KUBECTL} exec publisher -- gdrctl ls")
