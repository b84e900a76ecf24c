"""The Python package declares to ctypes exactly what gdrclient.h declares to C."""

import ctypes
import re

import pytest

from gdrclient import _abi
from support import SOURCE
from support.python import PACKAGE

HEADER = re.sub(
    r"/\*.*?\*/", "", (SOURCE / "client/lib/include/gdrclient.h").read_text(), flags=re.S
)
ENUMERATIONS = {
    "gdrclient_route": ("GDRCLIENT_ROUTE_", _abi.Route),
    "gdrclient_fabric": ("GDRCLIENT_FABRIC_", _abi.Fabric),
    "gdrclient_copy_path": ("GDRCLIENT_COPY_", _abi.CopyPath),
    "gdrclient_method": ("GDRCLIENT_METHOD_", _abi.Method),
}
HANDLES = {
    "gdrclient*": _abi.ClientHandle,
    "gdrclient_buffer*": _abi.BufferHandle,
    "gdrclient_channel*": _abi.ChannelHandle,
    "gdrclient_error*": _abi.ErrorHandle,
    "gdrclient_exports*": _abi.ExportsHandle,
    "gdrclient_findings*": _abi.FindingsHandle,
    "gdrclient_gpus*": _abi.GpusHandle,
    "gdrclient_loader*": _abi.LoaderHandle,
    "gdrclient_nics*": _abi.NicsHandle,
    "gdrclient_options*": _abi.OptionsHandle,
    "gdrclient_routes*": _abi.RoutesHandle,
    "gdrclient_watch*": _abi.WatchHandle,
}
FUNCTION_POINTERS = re.findall(r"typedef [^;]*\(\*(\w+)\)\(", HEADER)
C_TYPES = {
    "void": None,
    "bool": ctypes.c_bool,
    "int": ctypes.c_int,
    "unsigned": ctypes.c_uint,
    "size_t": ctypes.c_size_t,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "char*": ctypes.c_char_p,
    "char[]": ctypes.POINTER(ctypes.c_char),
    "void*": ctypes.c_void_p,
    "ibv_pd*": ctypes.c_void_p,
    "ibv_mr*": ctypes.c_void_p,
    **dict.fromkeys(FUNCTION_POINTERS, ctypes.c_void_p),
    **dict.fromkeys(ENUMERATIONS, ctypes.c_uint),
    **HANDLES,
}
DECLARATIONS = {
    name: (result, parameters)
    for result, name, parameters in re.findall(
        r"^(?!typedef)(\w[\w *]*[\s*])(gdrclient_\w+)\(([^)]*)\);", HEADER, re.M
    )
}


def to_ctypes(c_type):
    c_type = re.sub(r"\bconst\b|\bstruct\b|\s", "", c_type)
    if c_type in C_TYPES:
        return C_TYPES[c_type]
    assert c_type.endswith("*"), f"add {c_type} to C_TYPES"
    return ctypes.POINTER(to_ctypes(c_type[:-1]))


def type_of(parameter):
    c_type, array = re.fullmatch(r"(.*[\s*])\w+(\[\w+\])?", parameter.strip(), re.S).groups()
    return to_ctypes(c_type + ("[]" if array else ""))


def test_every_call_is_declared():
    exported = re.findall(r"(gdrclient_\w+);", (SOURCE / "client/lib/gdrclient.map").read_text())
    assert set(DECLARATIONS) == set(exported), "this test cannot parse the header"
    assert set(_abi.PROTOTYPES) == set(exported), "add the call to gdrclient/_abi.py"


def test_every_call_has_the_header_s_types():
    for name, (result, parameters) in DECLARATIONS.items():
        arguments = [] if parameters == "void" else list(map(type_of, parameters.split(",")))
        assert _abi.PROTOTYPES[name] == (to_ctypes(result), arguments), name


def test_exactly_the_calls_added_since_the_first_release_are_optional():
    symbol_map = (SOURCE / "client/lib/gdrclient.map").read_text()
    later_nodes = symbol_map.partition("};")[2]
    assert set(re.findall(r"(gdrclient_\w+);", later_nodes)) == _abi.OPTIONAL_CALLS


def test_the_enumerations_have_the_header_s_members():
    bodies = {name: body for body, name in re.findall(r"enum \{(.*?)\} (\w+);", HEADER, re.S)}
    assert set(bodies) == set(ENUMERATIONS)
    for name, (prefix, enumeration) in ENUMERATIONS.items():
        members = [f"{prefix}{member.name}={member.value}" for member in enumeration]
        assert members == re.sub(r"\s", "", bodies[name]).rstrip(",").split(",")
        assert enumeration.word_for(99) == "unknown"


def test_the_constants_have_the_header_s_values():
    constants = re.findall(
        r"^#define GDRCLIENT_(\w+) +\(?(?:\(void \*\))?([^()\n]+?)\)? *$", HEADER, re.M
    )
    ours = {name: n for name, n in vars(_abi).items() if name.isupper() and isinstance(n, int)}
    assert ours == {name: int(value) for name, value in constants}


@pytest.mark.parametrize("handle", HANDLES.values())
def test_each_handle_is_freed_by_a_function_that_takes_it(handle):
    assert _abi.PROTOTYPES[handle.destructor] == (None, [handle])


def test_the_package_names_only_declared_calls():
    """Calls are named by strings, so mypy cannot see a misspelt one."""
    source = "".join(path.read_text() for path in (PACKAGE / "gdrclient").rglob("*.py"))
    assert set(re.findall(r'"(gdrclient_\w+)"', source)) == set(_abi.PROTOTYPES)
