"""Runs the Python package of this checkout in other processes, and makes its input files."""

import ast
import json
import subprocess
import sys
import textwrap

import pytest

import gdrclient
from support import BUILD, IS_SANITIZED, SOURCE, clean_environment

PACKAGE = SOURCE / "client/python"
# The start of a script that expects calls to fail.
DEFINE_FAILURE = """
import gdrclient

def failure(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except gdrclient.Error as error:
        return error
    raise AssertionError(f"{call} succeeded")
"""


def framework_definitions():
    """Yields the public functions and classes of gdrclient.torch and gdrclient.transformers, by
    name. They are parsed, because they cannot be imported without PyTorch."""

    def parse(module):
        return ast.parse((PACKAGE / f"{module.replace('.', '/')}.py").read_text()).body

    for statement in parse("gdrclient.torch.__init__"):
        if isinstance(statement, ast.ImportFrom) and statement.module != "gdrclient.torch":
            names = {alias.name for alias in statement.names}
            for node in parse(statement.module):
                if getattr(node, "name", None) in names:
                    yield f"torch.{node.name}", node
    for node in parse("gdrclient.transformers"):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and not node.name.startswith("_"):
            yield f"transformers.{node.name}", node


def python_environment():
    if IS_SANITIZED:
        pytest.skip("Python cannot load a sanitized library")
    return {"PYTHONPATH": PACKAGE, "GDRCLIENT_LIBRARY": BUILD / "client/libgdrclient.so.1"}


def open_client(daemon, monkeypatch, **options):
    """Returns a client in the test's own process."""
    monkeypatch.setenv("GDRCLIENT_LIBRARY", str(python_environment()["GDRCLIENT_LIBRARY"]))
    for variable in ("GDRD_KEY", "GDRD_KEY_FILE"):
        monkeypatch.delenv(variable, raising=False)
    return gdrclient.Client(socket=daemon.socket, **options)


def run_python(script, env, prefix=()):
    """Runs a script that must succeed, and returns what it printed."""
    command = [*prefix, sys.executable, "-c", textwrap.dedent(script)]
    env = clean_environment(**(python_environment() | env))
    return subprocess.run(
        command, env=env, check=True, stdout=subprocess.PIPE, text=True, timeout=300
    ).stdout


def write_safetensors(path, tensors):
    """`tensors` maps each name to a dtype, a shape and the bytes."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (dtype, shape, content) in tensors.items():
        span = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": span}
        data += content
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
