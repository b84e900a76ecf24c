"""PyTorch, CuPy and JAX on the Python package."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

from support import BUILD, MIB, code_blocks
from support.containers import docker_cgroup, start_container
from support.python import PACKAGE, python_environment, run_python
from support.pytorch import run_torch


def need(driver, module):
    if not driver.is_real or not importlib.util.find_spec(module):
        pytest.skip(f"it needs a real GPU and {module}")


MODEL = """
import hashlib, json, sys, torch, gdrclient.torch as shared
from torch import nn

def make():
    layer = nn.TransformerEncoderLayer(1024, 8, 4096, batch_first=True)
    layers = nn.TransformerEncoder(layer, 8)
    model = nn.Sequential(nn.Embedding(32000, 1024), layers, nn.Linear(1024, 32000))
    model[2].weight = model[0].weight
    return model.eval()

def report(model):
    free = torch.cuda.mem_get_info()[0]
    own = torch.cuda.memory_allocated()
    with torch.no_grad():
        logits = model(torch.arange(16, device="cuda")[None]).cpu()
    digest = hashlib.sha256(logits.numpy().tobytes()).hexdigest()
    facts = {"digest": digest, "own": own, "taken": before - free}
    print(json.dumps(facts | {"finite": bool(logits.isfinite().all())}), flush=True)
    sys.stdin.read()

torch.zeros(1, device="cuda")
before = torch.cuda.mem_get_info()[0]
"""
PUBLISH = """
model = make().cuda()
shared.publish("model", model.state_dict(), persistent=True, fingerprint="small")
report(model)
"""
ATTACH = """
with torch.device("meta"):
    model = make()
model.load_state_dict(shared.attach("model", fingerprint="small"), assign=True)
report(model)
"""


def test_a_model_outlives_its_container(driver, request):
    need(driver, "torch")
    host = request.getfixturevalue("containers")
    devices = [node for node in Path("/dev").glob("nvidia*") if node.is_char_device()]
    env = python_environment() | {"GDRD_KEY": "k" * 32, "HOME": "/tmp", "USER": "tenant"}
    env["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")

    def run(script):
        program = [sys.executable, "-c", MODEL + script]
        folders = {sys.prefix, sys.base_prefix, PACKAGE, BUILD}
        container = start_container(
            host.box, host.daemon, 0, docker_cgroup(), env, devices, program, folders
        )
        host.cleanup.callback(container.stop)
        return container, container.receive()

    first, published = run(PUBLISH)
    first.kill()
    _, attached = run(ATTACH)
    print(published, attached)
    assert attached["digest"] == published["digest"] and attached["finite"]
    assert published["own"] > 500 * MIB
    assert attached["own"] == 0 and attached["taken"] < 16 * MIB


def test_every_kind_of_tensor(driver, daemon):
    script = """
        import torch, gdrclient, gdrclient.torch as shared
        from gdrclient.dtypes import DTYPES

        best = "cuda" if torch.cuda.is_available() else "cpu"

        def raw(tensor):
            return tensor.contiguous().reshape(-1).view(torch.uint8).tolist()

        for device in {best, "cpu"}:
            ones = (torch.arange(64, device=device) % 2).to(torch.uint8)
            state = {n: ones.view(getattr(torch, n)) for n in DTYPES if hasattr(torch, n)}
            grid = torch.randn(4, 6, device=device)
            state |= {"a": grid, "tied": grid.detach(), "turned": grid.T, "gaps": grid[1:, ::2],
                      "empty": grid[:0], "scalar": torch.tensor(3), "spread": grid[0].expand(3, 6)}
            shared.publish("x", state)
            found = shared.attach("x")
            assert list(found) == list(state)
            for name, tensor in state.items():
                other = found[name]
                assert (other.dtype, other.shape) == (tensor.dtype, tensor.shape)
                assert other.device.type == device
                assert tensor.numel() == 0 or raw(other) == raw(tensor), name
            assert found["a"].data_ptr() == found["tied"].data_ptr() != found["turned"].data_ptr()

            own = shared.allocate({"w": torch.empty(4, 6, device="meta")}, device)["w"]
            shared.publish("y", {"w": own.T})
            kept = shared.attach("y")["w"]
            own.copy_(grid)
            assert torch.equal(kept, grid.T)

        many = {str(i): t for i, t in enumerate(torch.arange(100_000, device=best).split(1))}
        shared.publish("many", many)
        assert torch.cat(list(shared.attach("many").values())).tolist() == list(range(100_000))

        for version, rank in ((1, 0), (1, 1), (2, 0)):
            shard = {"w": torch.tensor([version, rank], device=best)}
            shared.publish("tp", shard, rank=rank, world_size=2, version=version)
        version = shared.latest_version("tp")
        assert shared.attach("tp", version=version, rank=0)["w"].tolist() == [1, 0]
        shared.publish("solo", shard, world_size=1, version=5)
        assert shared.attach("solo", version=5)["w"].tolist() == [2, 0]
        print("right")
    """
    assert run_torch(script, daemon.env) == "right\n"


@pytest.mark.parametrize(
    ("module", "array"),
    [
        ("cupy", "cupy.asarray(view)"),
        ("cupy", "cupy.from_dlpack(view)"),
        ("jax", "jax.numpy.from_dlpack(view)"),
    ],
)
def test_a_buffer_is_read_in_place(driver, daemon, module, array):
    need(driver, module)
    script = f"""
        import struct, gdrclient, {module}
        client = gdrclient.Client()
        own = client.alloc(24)
        own.write(struct.pack("6f", *range(6)))
        client.publish("x", own)
        view = client.attach("x").view("float32", (2, 3))
        array, address = {array}, view.buffer.address
        del view
        found = array.data.ptr if "{module}" == "cupy" else array.unsafe_buffer_pointer()
        print(found == address, array.tolist())
    """
    env = daemon.env | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    assert run_python(script, env) == "True [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]\n"


def test_the_recipe_for_buffers_runs_as_written(driver, daemon):
    need(driver, "cupy")
    publish, attach, fail = code_blocks("docs/python.md", "python")[-3:]
    script = f"import cupy, gdrclient\n{publish}{attach}print(array.shape)\n{fail}"
    assert run_python(script, daemon.env) == "(512, 512)\nwait-timed-out\n"


def test_a_loaded_file_attaches(driver, daemon, folder):
    need(driver, "torch")
    need(driver, "safetensors")
    script = f"""
        import subprocess, sys, torch, safetensors.torch, gdrclient.torch as shared
        state = {{"a": torch.randn(3000, 9000).bfloat16(), "b": torch.arange(5)}}
        safetensors.torch.save_file(state, "{folder}/m.safetensors")
        subprocess.run([sys.executable, "-m", "gdrclient", "load", "m", "{folder}"], check=True)
        found = shared.attach("m")
        assert all(torch.equal(found[name], state[name].cuda()) for name in state)
    """
    assert run_python(script, daemon.env).startswith("m: 2 tensors, 51.5 MiB, on GPU-")
