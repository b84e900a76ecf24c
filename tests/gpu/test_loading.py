"""Loaders, which copy files into buffers, and `python -m gdrclient load`, which uses them."""

import errno
import json
import random
import subprocess
import sys

import pytest

from support import HOST, MIB, clean_environment
from support.python import python_environment, run_python, write_safetensors


@pytest.mark.parametrize("device", [0, HOST])
def test_a_loader_copies_exactly_its_range(daemon, driver, start_agent, folder, device):
    content = random.Random(1).randbytes(3 * MIB + 7)
    file = folder / "file"
    file.write_bytes(content)
    agent = start_agent()
    agent("alloc", 0, device, len(content))
    agent("write", 0, 0, "<<<")
    agent("write", 0, len(content) - 2, ">>")
    agent("load", 0, file, 5, 3, len(content) - 5)
    agent("load", 0, file, 0, 0, 0)
    agent("publish", 0, "x")
    assert daemon.gdrctl("get", "x", env=driver.environment()).stdout == b"<<<%b>>" % content[5:]

    past_the_file = agent.fails("invalid-argument", "load", 0, file, MIB, 0, 3 * MIB)
    assert f"ends before byte {len(content)}" in past_the_file["message"]
    assert (
        "pass the end" in agent.fails("invalid-argument", "load", 0, file, 0, 8, 3 * MIB)["message"]
    )
    assert agent.fails("system-error", "load", 0, folder, 0, 0, 1)["errno"] == errno.EISDIR
    agent("import", 1, "x", device, read_only=1)
    agent.fails("read-only", "load", 1, file, 0, 0, 1)


@pytest.mark.parametrize("call", ["cuMemHostRegister", "cuMemcpyHtoDAsync"])
def test_a_loader_reports_the_driver_s_failure(daemon, driver, start_agent, folder, call):
    if driver.is_real:
        pytest.skip("only the stand-in fails on request")
    (folder / "file").write_bytes(b"x")
    agent = start_agent()
    agent("alloc", 0, 0, 1)
    driver.faults.write_text(f"{call} 999")
    agent.fails("driver-failed", "load", 0, folder / "file", 0, 0, 1)


def test_every_tensor_of_a_model_arrives_and_is_reused(daemon, driver, folder):
    """The sizes lie on and beside the edges of slots, of pieces and of the tensors' alignment."""
    source = random.Random(2)
    sizes = [*source.choices(range(999), k=500), 0, 1, 255, 256, MIB // 2, MIB + 1, 33 * MIB + 256]
    contents = {f"t{number}": source.randbytes(size) for number, size in enumerate(sizes)}
    for half in (0, 1):
        tensors = {name: ("U8", [len(each)], each) for name, each in [*contents.items()][half::2]}
        write_safetensors(folder / f"model-{half + 1}-of-2.safetensors", tensors)
    env = daemon.env | driver.environment()
    command = [sys.executable, "-m", "gdrclient", "load", "m", folder, "--reuse"]
    for outcome in ("\n", ", already loaded\n"):
        said = subprocess.check_output(
            command, env=clean_environment(**env, **python_environment())
        )
        assert said.decode().endswith(f"on {daemon.json('ls')['exports'][0]['gpu']}{outcome}")

    script = "import gdrclient; print(gdrclient.Client().attach('m').metadata.decode())"
    rows = json.loads(run_python(script, env))["tensors"]
    loaded = daemon.gdrctl("get", "m", env=driver.environment()).stdout
    assert {name: loaded[at : at + size] for name, _, at, (size,), _ in rows} == contents
