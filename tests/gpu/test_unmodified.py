"""Programs that know nothing of gdrd, between containers that are both PID 1 and have their own
uids and /dev/shm. Each fails without libgdrshare.so, and works with it."""

import importlib.util
import shutil
import subprocess

import pytest

from support import MIB, SOURCE, code_blocks, eventually
from support.containers import BUILD_INSIDE

PROGRAMS = SOURCE / "tests/gpu/unmodified"
SHARE = [f"{BUILD_INSIDE}/gdrctl", "share", "--"]
ALLOCATORS = {"default": "expandable_segments:False", "expandable": "expandable_segments:True"}


@pytest.fixture
def real_ipc(driver, request):
    if not driver.is_real:
        pytest.skip("it needs a real GPU")
    return request.getfixturevalue("ipc")


def need_modules(*names):
    for name in names:
        if not importlib.util.find_spec(name):
            pytest.skip(f"it needs {name}")


def run_both_ways(ipc, start, program, *words, **env):
    """Returns the answers of the exporter and the importer with the library. A second pair runs at
    the same time without it, and must fail."""
    pairs = {}
    for preload in (True, False):
        path = ipc.folder / f"preload-{preload}.sock"
        pairs[preload] = [
            start(program, role, path, *words, preload=preload, **env)
            for role in ("export", "import")
        ]
    answers = [side.receive() for side in pairs[True]]
    assert not any("error" in answer for answer in answers), answers
    failure = pairs[False][1].receive().get("error", "")
    assert "invalid device context" in failure or "DeviceUninitialized" in failure, failure
    eventually(lambda: ipc.exporters() == [], "the exporter has left gdrd's list")
    return answers


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_pytorch(real_ipc, allocator):
    need_modules("torch")
    program, env = PROGRAMS / "torch_tensors.py", {"PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator]}
    exporter, importer = run_both_ways(real_ipc, real_ipc.start_python, program, 1000, **env)
    assert importer["in_order"] == exporter["written_back"] == 1000
    assert exporter["after"] == exporter["before"]


def test_cupy(real_ipc):
    need_modules("cupy")
    _, importer = run_both_ways(real_ipc, real_ipc.start_python, PROGRAMS / "cupy_arrays.py", 200)
    assert importer["in_order"] == 200


def test_a_program_with_a_static_runtime(real_ipc):
    if not shutil.which("nvcc"):
        pytest.skip("it needs nvcc")
    program = real_ipc.folder / "static-runtime"
    options = ["-cudart=static", "-arch=native", "-o", program]
    subprocess.run(["nvcc", *options, PROGRAMS / "static_runtime.cu"], check=True)

    def start(*words, **options):
        return real_ipc.start(words, **options)

    _, importer = run_both_ways(real_ipc, start, program, 200)
    assert importer["in_order"] == 200


def test_a_weight_cache_serves_another_container_with_no_second_copy(real_ipc):
    need_modules("torch", "transformers")
    cache, engine = run_both_ways(real_ipc, real_ipc.start_python, PROGRAMS / "weight_cache.py")
    assert len(cache["tokens"]) == 24 and engine["tokens"] == cache["tokens"]
    assert cache["allocated"] > 1024 * MIB and engine["allocated"] == 0
    assert engine["sees_change"]


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_pytorch_in_one_container_works_as_before_and_needs_no_gdrd(real_ipc, allocator):
    need_modules("torch")
    log = real_ipc.folder / "log"
    env = {"GDRD_SHARE_LOG": log, "GDRD_SOCKET": "/none", "NCCL_SOCKET_IFNAME": "lo"}
    env["PYTORCH_CUDA_ALLOC_CONF"] = ALLOCATORS[allocator]
    answer = real_ipc.start_python(PROGRAMS / "one_container.py", log, **env).receive()
    before_sharing = answer.pop("log")
    assert "intercepting" in before_sharing and "gdrd" not in before_sharing
    assert answer == {
        "replay_graph": 2,
        "profile_kernels": True,
        "load_in_forks": 4 * 20016,
        "reduce_by_nccl": 1,
        "shared": 6,
    }


def test_the_example_in_the_guide(real_ipc):
    need_modules("torch")
    sides = []
    for number, script in enumerate(code_blocks("docs/cuda-ipc.md", "python")):
        path = real_ipc.folder / f"scripts/{number}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(script.replace("/common", str(real_ipc.folder)))
        sides.append(real_ipc.start_python(path, preload=False, prefix=SHARE))
        eventually((real_ipc.folder / "weights.sock").exists, "the exporter listens")
    assert sides[1].receive() == [0, 1, 2, 3]
