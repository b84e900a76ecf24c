"""Models of transformers, shared between workers.

On the real driver each worker is a container, and the models are on the GPU. Otherwise the workers
are plain processes, and the models are in host memory."""

import os
import sys
import textwrap
from pathlib import Path

import pytest

from support import BUILD, MIB, code_blocks
from support.containers import docker_cgroup, start_container
from support.python import PACKAGE, python_environment
from support.pytorch import TINY_MODELS, TRANSFORMERS, TorchScript, torch_python

KINDS = ["llama", "llama-tied", "mixtral", "qwen3-moe", "gemma"]
PRELUDE = """
import sys, gdrclient.transformers

def reserved():
    return torch.cuda.memory_reserved() if DEVICE == "cuda" else 0

def most_reserved():
    return torch.cuda.max_memory_reserved() if DEVICE == "cuda" else 0
"""


@pytest.fixture
def start_worker(request, driver, cleanup):
    """Starts a script. A container has a /tmp of its own, so it has no other worker's files."""
    python = torch_python()
    host = request.getfixturevalue("containers") if driver.is_real else None
    daemon = host.daemon if host else request.getfixturevalue("daemon")

    def start(script):
        script = TINY_MODELS + PRELUDE + textwrap.dedent(script)
        if host:
            devices = [node for node in Path("/dev").glob("nvidia*") if node.is_char_device()]
            env = python_environment() | {"GDRD_KEY": "k" * 32, "HOME": "/tmp", "USER": "tenant"}
            env["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
            folders = {sys.prefix, sys.base_prefix, Path(python).parents[1], PACKAGE, BUILD}
            program = [python, "-c", script]
            worker = start_container(
                host.box, daemon, 0, docker_cgroup(), env, devices, program, set(map(str, folders))
            )
        else:
            worker = TorchScript(script, daemon.env, TRANSFORMERS)
        cleanup.callback(worker.stop)
        return worker

    return start


def test_attached_models_give_the_tokens_of_from_pretrained(start_worker):
    publisher = start_worker(f"""
        import tempfile
        gdrclient.transformers.attach_or_load("own", lambda: make("llama").to(DEVICE), DEVICE)
        assert reserved() == 0, "the loader has kept its own copy"
        facts = {{}}
        for kind in {KINDS}:
            with tempfile.TemporaryDirectory() as folder:
                model = save(kind, folder).from_pretrained(folder, device_map=DEVICE)
                facts[kind] = [tokens_of(model), model.num_parameters()]
                gdrclient.transformers.publish(kind, model, persistent=True)
        report(**facts)
        sys.stdin.read()
    """)
    worker = start_worker(f"""
        torch.zeros(1, device=DEVICE)
        sys.stdin.readline()
        before = reserved()
        models = {{kind: gdrclient.transformers.attach(kind) for kind in {KINDS}}}
        report(
            reserved=most_reserved() - before,
            private=[name for model in models.values() for name in private_tensors(model)],
            is_placed=all(model.device.type == DEVICE for model in models.values()),
            facts={{k: [tokens_of(model), model.num_parameters()] for k, model in models.items()}},
        )
    """)
    published = publisher.receive()
    publisher.kill()
    worker.send("attach")
    assert worker.receive() == {"reserved": 0, "private": [], "is_placed": True, "facts": published}
    assert all(len(tokens[0]) == 7 + 8 for (tokens, _), _ in published.values())


def test_the_readme_s_python(start_worker):
    before = """
        import functools, tempfile, weakref
        os.chdir(folder := tempfile.mkdtemp())
        save("llama", "models/llama")
        prompt, loaded = make_prompt(), []
        from_pretrained = transformers.AutoModelForCausalLM.from_pretrained

        def note_and_load(path):
            model = from_pretrained(path)
            loaded.append(weakref.ref(model))
            return model

        transformers.AutoModelForCausalLM.from_pretrained = note_and_load
        if DEVICE == "cpu":
            gdrclient.transformers.attach_or_load.__defaults__ = (DEVICE,)
        generate = transformers.GenerationMixin.generate

        def note_and_generate(model, prompt):
            global held
            held = most_reserved()
            return generate(model, prompt)

        transformers.GenerationMixin.generate = note_and_generate
        report()
        sys.stdin.readline()
    """
    after = """
        expected = generate(from_pretrained("models/llama", device_map=DEVICE), prompt)
        report(
            loads=len(loaded),
            copies=sum(each() is not None for each in loaded),
            private=private_tensors(model),
            held=held,
            is_same=tokens.equal(expected),
        )
        import shutil
        shutil.rmtree(folder)
    """
    (example,) = code_blocks("README.md", "python")
    script = textwrap.dedent(before) + example + textwrap.dedent(after)
    workers = [start_worker(script) for _ in range(2)]
    for worker in workers:
        worker.receive()
    for worker in workers:
        worker.send("go")
    reports = [worker.receive() for worker in workers]
    assert sorted(report["loads"] for report in reports) == [0, 1]
    for report in reports:
        assert report["is_same"] and not report["private"] and not report["copies"]
        # The prompt takes one of the allocator's blocks.
        assert report["held"] <= 2 * MIB
