"""libgdrclient through ctypes, which releases the GIL during each call."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
from ctypes import byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

_SONAME = "libgdrclient.so.1"
_TYPES = {
    "p": c_void_p,
    "s": c_char_p,
    "i": c_int,
    "u": c_uint,
    "z": c_size_t,
    "l": c_int64,
    "q": c_uint64,
    "b": c_bool,
    "v": None,
}
# The result's letter, then the arguments', for the functions that have them.
_SIGNATURES = {
    "spz": "exports_name exports_gpu routes_obstacle routes_remedy gpus_uuid gpus_pci nics_name "
    "nics_path nics_verdict findings_code findings_severity findings_summary findings_remedy",
    "spzz": "findings_subject findings_evidence",
    "qpz": "exports_size exports_generation",
    "bpz": "exports_is_persistent routes_works",
    "upz": "routes_route nics_port",
    "bpzs": "nics_has_method",
    "zp": "exports_count routes_count gpus_count nics_count findings_count buffer_size",
    "vp": "exports_free routes_free gpus_free nics_free findings_free error_free "
    "options_free close release",
    "sp": "error_code error_message error_remedy buffer_gpu buffer_note",
    "ip": "options_new buffer_device buffer_route buffer_copy_path",
    "pp": "buffer_address",
    "qp": "buffer_generation",
    "ppp": "buffer_metadata",
    "ips": "options_set_socket",
    "ipsz": "options_set_key options_set_metadata",
    "ipb": "options_set_persistent options_set_exclusive options_set_allow_copy "
    "options_set_expose_whole_chunks",
    "ipq": "options_set_idle_limit options_set_newer_than options_set_generation",
    "ipl": "options_set_timeout",
    "ipi": "options_set_fabric",
    "ipp": "list_gpus buffer_synchronize",
    "ippp": "open list check",
    "ipipp": "list_nics",
    "ipizppp": "alloc",
    "ipzppp": "wrap",
    "ippspp": "publish",
    "ipsippp": "import try_routes",
    "ipspp": "withdraw",
    "ipszpzzpp": "copy_from copy_to",
    "ipzpzp": "buffer_read buffer_write",
    "ipzuupzbpp": "buffer_export_dlpack",
}


class Error(OSError):
    """A stable `code`, such as "no-such-export", with the cause in `message` and a `remedy`."""

    def __init__(self, number: int, code: str, message: str, remedy: str) -> None:
        super().__init__(number, message)
        self.code, self.message, self.remedy = code, message, remedy

    def __str__(self) -> str:
        return f"{self.message}. {self.remedy}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.errno, self.code, self.message, self.remedy)


def invalid(message: str, remedy: str) -> Error:
    return Error(errno.EINVAL, "invalid-argument", message, remedy)


def _library_path() -> str:
    """A wheel for one platform carries its own."""
    carried = os.path.join(os.path.dirname(__file__), _SONAME)
    return os.environ.get("GDRCLIENT_LIBRARY") or (carried if os.path.exists(carried) else _SONAME)


@functools.cache
def functions() -> dict[str, Any]:
    found = {}
    try:
        library = ctypes.CDLL(_library_path())
        for signature, names in _SIGNATURES.items():
            for name in names.split():
                function: Any = library[f"gdrclient_{name}"]
                found[name] = function
                function.restype, *function.argtypes = (_TYPES[letter] for letter in signature)
    except (OSError, AttributeError) as problem:
        remedy = "Install or upgrade libgdrclient, or give its path in GDRCLIENT_LIBRARY."
        raise Error(
            errno.ENOENT, "no-library", f"cannot load libgdrclient: {problem}", remedy
        ) from None
    return found


def ask(name: str, *arguments: Any) -> Any:
    """For the functions that cannot fail."""
    result = functions()[name](*arguments)
    return result.decode(errors="replace") if isinstance(result, bytes) else result


def call(name: str, *arguments: Any) -> None:
    error = c_void_p()
    result = functions()[name](*arguments, byref(error))
    if result < 0:
        code, message, remedy = (
            ask(f"error_{part}", error) for part in ("code", "message", "remedy")
        )
        ask("error_free", error)
        raise Error(-result, code, message, remedy)


class Handle(c_void_p):
    """An object of the library, freed with the last reference, so never during a call."""

    free: Any = None

    def __del__(self) -> None:
        if self.value:
            self.free(self)


def make(name: str, free: str, *arguments: Any) -> Handle:
    handle = Handle()
    handle.free = functions()[free]
    call(name, *arguments, byref(handle))
    return handle


def options(**values: Any) -> Handle | None:
    """Those that are None, False or 0 keep their default."""
    chosen = {name: value for name, value in values.items() if value not in (None, 0)}
    if not chosen:
        return None
    handle = Handle()
    handle.free = functions()["options_free"]
    if ask("options_new", byref(handle)) < 0:
        raise MemoryError
    for name, value in chosen.items():
        arguments = (value, len(value)) if name in ("key", "metadata") else (value,)
        if (result := ask(f"options_set_{name}", handle, *arguments)) < 0:
            raise invalid(
                f"cannot use that {name}: {os.strerror(-result)}",
                "See docs/library.md for its limits.",
            )
    return handle


def encode_name(name: str) -> bytes:
    """C would cut it short at a NUL."""
    if "\0" in name:
        raise invalid("the name has a NUL in it", "Use UTF-8 without control characters.")
    return name.encode(errors="surrogateescape")


def check_sizes(**values: int) -> None:
    """ctypes would wrap them around."""
    for name, value in values.items():
        if not 0 <= value < 1 << 63:
            raise invalid(f"the {name} is {value}", "Give a number from 0 to 2**63 - 1.")
