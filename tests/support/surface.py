"""Lists the public names that neither the ABI nor Varlink covers: commands, flags, JSON keys,
codes, metrics and the Python API."""

import ast
import inspect
import re
import subprocess

from support import BUILD, SOURCE
from support.drivers import StandinDriver
from support.programs import gdrctl, gdrctl_json
from support.python import framework_definitions

NODE_COMMANDS = [["status"], ["topo"], ["doctor"], ["check"], ["explain"], ["env", "ucx"]]
LOG = (SOURCE / "packaging/example/job.log").read_bytes()


def options_in(text):
    return re.findall(r"--[a-z][a-z-]+", text)


def command_line():
    overview = gdrctl("--help").text
    yield from (f"gdrctl {option}" for option in re.findall(r"^  (--[a-z-]+)", overview, re.M))
    for command in re.findall(r"^  ([a-z]+) ", overview, re.M):
        yield f"gdrctl {command}"
        own = re.findall(r"^  (--[a-z-]+)", gdrctl(command, "--help").text, re.M)
        yield from (f"gdrctl {command} {option}" for option in own)
    text = subprocess.check_output([BUILD / "gdrd", "--help"], text=True)
    yield from (f"gdrd {option}" for option in options_in(text))


def json_keys(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from json_keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from json_keys(item, f"{path}[]")


def json_answers(snapshot, daemon):
    for words in NODE_COMMANDS:
        yield from json_keys(gdrctl_json("--root", snapshot, *words, stdin=LOG), words[0])
    for words in (
        "put x - --host",
        "get x",
        "route x",
        "ls",
        "ls --all",
        "rm x",
        "keygen",
        "get y",
    ):
        yield from json_keys(daemon.json(*words.split(), stdin=b"x"), words)
    yield from json_keys(daemon.json("status")["service"], "status.service")
    yield from json_keys(daemon.json("metrics"), "metrics")
    live = daemon.folder / "live"
    yield from json_keys(daemon.json("snapshot", live), "snapshot")
    yield from json_keys(gdrctl_json("diff", snapshot, live), "diff")
    env = StandinDriver(daemon.folder).environment() | {
        "STANDIN_NICS": "nic0=EBADF",
        "CUDA_VISIBLE_DEVICES": 0,
    }
    for words in ("verify", "verify --share"):
        yield from json_keys(daemon.json(*words.split(), env=env), words)


def python_names():
    """Yields the package's public names, and each parameter with its position or "keyword"."""
    import gdrclient

    for name in gdrclient.__all__:
        yield name
        item = getattr(gdrclient, name)
        members = vars(item) if inspect.isclass(item) else {}
        for member, value in members.items():
            if member.startswith("_") and member != "__init__":
                continue
            yield f"{name}.{member}"
            parameters = inspect.signature(value).parameters if inspect.isfunction(value) else {}
            for position, parameter in enumerate(parameters.values()):
                place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else position
                yield f"{name}.{member}({parameter.name}: {place})"
    for title, node in framework_definitions():
        members = node.body if isinstance(node, ast.ClassDef) else [node]
        for member in members:
            if isinstance(member, ast.FunctionDef) and not re.match("_(?!_init__)", member.name):
                name = title if member is node else f"{title}.{member.name}"
                yield from (f"{name}({a.arg}: {i})" for i, a in enumerate(member.args.args))
                yield from (f"{name}({a.arg}: keyword)" for a in member.args.kwonlyargs)


def found_in(path, pattern):
    return re.findall(pattern, (SOURCE / path).read_text(), re.M)


def describe_surface(snapshot, daemon):
    surface = {
        "command line": command_line(),
        "JSON keys": json_answers(snapshot, daemon),
        "finding codes": found_in("proto/findings.ini", r"^\[(?!shared\])([\w-]+)\]$"),
        "error codes": found_in("common/error.c", r'\] = \{("[\w-]+", \w+, \w+)'),
        "constants": found_in("client/lib/include/gdrclient.h", r"^#define (GDRCLIENT_\w+ .*)"),
        "metrics": re.findall(r"^# TYPE (.*)", gdrctl("--root", snapshot, "metrics").text, re.M),
        "Python": python_names(),
    }
    return {kind: sorted(set(names)) for kind, names in surface.items()}
