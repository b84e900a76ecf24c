"""The rules of the source tree's structure, which docs/architecture.md explains."""

import graphlib
import json
import re
import subprocess
from functools import cache
from pathlib import Path, PurePosixPath

import pytest

from support import BUILD, IS_SANITIZED, SOURCE

# Each layer is a folder, with the layers that it rests on. It may also use what those rest on.
# A folder that is not listed belongs to its parent.
LAYERS = {
    "common": [],
    "common/driver": ["common"],
    "common/program": ["common"],
    "proto": ["common"],
    "daemon/config": ["proto", "common/program"],
    "daemon/node/facts": ["daemon/config"],
    "daemon/node/affinity": ["daemon/node/facts"],
    "daemon/node/doctor": ["daemon/node/affinity"],
    "daemon/node/explain": ["daemon/node/doctor"],
    "daemon/node/settings": ["daemon/node/doctor"],
    "daemon/node/compare": ["daemon/node/doctor"],
    "daemon/collect": ["daemon/node/facts", "common/driver"],
    "daemon/probe": ["daemon/collect"],
    "daemon/fleet": ["daemon/collect", "daemon/node/compare"],
    "daemon/workers": ["proto", "common/driver", "common/program"],
    "daemon/loop": ["proto", "common/driver", "common/program"],
    "daemon/tenant": ["daemon/loop", "daemon/config"],
    "daemon/rpc": ["daemon/tenant"],
    "daemon/store": ["daemon/tenant"],
    "daemon/keeper": ["daemon/store"],
    "daemon/broker": ["daemon/store"],
    "daemon/relay": ["daemon/workers", "daemon/broker"],
    "daemon/monitor": ["daemon/broker", "daemon/collect", "daemon/node/settings"],
    "daemon/api": ["daemon/rpc", "daemon/monitor", "daemon/node/explain", "daemon/node/compare"],
    "daemon/main": ["daemon/api", "daemon/keeper"],
    "client/lib/include": [],
    "client/core": ["proto", "common/driver", "client/lib/include"],
    "client/lib": ["client/core"],
    "client/preload": ["client/lib"],
    "client/nccl": ["client/core"],
    "client/gdrctl": ["client/core", "common/program"],
    "client/examples": ["client/lib/include"],
}
# What the code under daemon/node must not call, because it would make a replay read the live host.
INPUT_AND_OUTPUT = re.compile(
    r"(__)?(f?open(at|dir)?|p?read(link)?(at)?|write|[fl]?stat(at|x)?|f?access(at)?|scandir|glob"
    r"|socket|ioctl|getenv|dlopen|f?printf|f?puts|fwrite|time|clock_gettime|uname|sysconf"
    r"|file_read_all|fd_read_all|fd_write_all|log_line|log_error)(64)?(_chk|_2)?"
)
# The preload defines libc's functions too, and a call of those is no use of the preload.
INTERCEPTED = set(re.findall(r"(\w+);", (SOURCE / "client/preload/gdrshare.map").read_text()))
FILES = {
    str(path.relative_to(SOURCE)): path.read_text()
    for folder in ("common", "proto", "daemon", "client")
    for path in (SOURCE / folder).rglob("*.[ch]")
}


def layer_of(file):
    layers = [str(folder) for folder in PurePosixPath(file).parents if str(folder) in LAYERS]
    assert layers, f"{file} is in no layer; add its folder to LAYERS"
    return layers[0]


def reachable_from(layer):
    return {layer}.union(*map(reachable_from, LAYERS[layer]))


def includes(files):
    """Pairs of a file and a header that it includes. config.h is the build's own."""
    for file, text in files.items():
        for header in re.findall(r'^#include "(.*)"', text, re.M):
            assert ".." not in header, f"{file}: name {header} from the top of the tree"
            if header != "config.h":
                yield file, "client/lib/include/" + header if header == "gdrclient.h" else header


def against_the_layers(uses):
    return sorted(
        f"{file} uses {used}"
        for file, used in uses
        if layer_of(used) not in reachable_from(layer_of(file))
    )


def find_cycles(uses):
    """A source file and its header count as one."""
    graph = {}
    for file, used in uses:
        if file[:-2] != used[:-2]:
            graph.setdefault(file[:-2], set()).add(used[:-2])
    cycles = []
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return cycles
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            cycles.append(" -> ".join(cycle))
            graph[cycle[0]].remove(cycle[1])


@cache
def symbols():
    """For each source file, the names that its object defines and those that it needs."""
    found = {}
    for unit in json.loads((BUILD / "compile_commands.json").read_text()):
        source = (Path(unit["directory"]) / unit["file"]).resolve()
        file = str(source).removeprefix(f"{SOURCE}/")
        if file in FILES and not unit["output"].startswith("tests/"):
            table = subprocess.check_output(["nm", "-gP", BUILD / unit["output"]], text=True)
            kinds = dict(line.split()[:2] for line in table.splitlines())
            needed = {name for name, kind in kinds.items() if kind == "U"}
            found[file] = (kinds.keys() - needed - INTERCEPTED, needed)
    assert found.keys() == {file for file in FILES if file.endswith(".c")}
    return found


def calls():
    """Pairs of a source file and another that defines something which it needs."""
    for file, (_, needed) in symbols().items():
        reachable = reachable_from(layer_of(file))
        for other, (defined, _) in symbols().items():
            if not needed.isdisjoint(defined) and layer_of(other) in reachable:
                yield file, other


def test_no_include_runs_against_the_layers():
    assert against_the_layers(includes(FILES)) == []


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("daemon/rpc/peer.c", "daemon/broker/export.h"),
        ("daemon/node/facts/gpu.c", "daemon/node/doctor/pair.h"),
        ("client/lib/share/import.c", "common/program/log.h"),
        ("client/gdrctl/print/table.c", "client/lib/client.h"),
        ("client/core/key.c", "daemon/tenant/space.h"),
        ("common/text.c", "proto/io.gdrd.node.h"),
    ],
)
def test_an_include_against_the_layers_is_noticed(file, header):
    uses = includes({file: f'#include "common/base.h"\n#include "{header}"\n'})
    assert against_the_layers(uses) == [f"{file} uses {header}"]


def test_the_transport_names_no_method():
    uses = includes({file: text for file, text in FILES.items() if "daemon/rpc/" in file})
    assert [header for _, header in uses if header.startswith("proto/io.gdrd.")] == []


def test_no_files_depend_on_each_other_in_a_circle():
    assert find_cycles([*includes(FILES), *calls()]) == []


def test_a_circle_is_noticed():
    assert find_cycles([("a.c", "a.h"), ("a.c", "b.h"), ("b.c", "c.h")]) == []
    assert len(find_cycles([("a.c", "b.h"), ("b.h", "c.h"), ("c.c", "a.c")])) == 1


@pytest.mark.skipif(IS_SANITIZED, reason="the plain build shows what the code itself calls")
def test_the_decisions_about_a_node_do_no_input_or_output():
    def offences(folder):
        return [
            f"{file} calls {name}"
            for file, (_, needed) in symbols().items()
            for name in needed
            if file.startswith(folder) and INPUT_AND_OUTPUT.fullmatch(name)
        ]

    assert offences("daemon/node/") == []
    assert offences("daemon/collect/") != []


def test_every_fixed_key_comes_from_a_varlink_file():
    by_hand = re.compile(r'(?:map_key\(|JSON_KEY\(|json_object_object_\w+\([^,;"]+,)\s*"[^"]*"')
    assert [(file, key) for file, text in FILES.items() for key in by_hand.findall(text)] == []
