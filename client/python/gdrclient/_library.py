"""Loads libgdrclient, calls it, and turns its failures into exceptions.

The library is loaded by the first call, so importing the package works without it. ctypes releases
the GIL during each call.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import os
from collections.abc import Sequence
from ctypes import byref
from typing import Any, TypeVar

from gdrclient import _abi
from gdrclient._abi import Enumeration, ErrorHandle, Handle, OptionsHandle

_SONAME = "libgdrclient.so.1"
_PATH_VARIABLE = "GDRCLIENT_LIBRARY"

SomeHandle = TypeVar("SomeHandle", bound=Handle)

# A call fails with one of these if its export has been withdrawn or replaced since it was seen.
GONE = ("no-such-export", "superseded")


class Error(OSError):
    """A failure, with a stable `code` such as "no-such-export", a `message` and a `remedy`."""

    # The errno of the system call behind the failure, if that is known.
    system_errno: int | None = None

    def __init__(self, number: int, code: str, message: str, remedy: str) -> None:
        super().__init__(number, message)
        self.code = code
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}. {self.remedy}"

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would otherwise rebuild the error from the two arguments that OSError keeps.
        return type(self), (self.errno, self.code, self.message, self.remedy), vars(self)


def invalid_argument(message: str, remedy: str) -> Error:
    return Error(errno.EINVAL, "invalid-argument", message, remedy)


def _library_path() -> str:
    """Prefer the library that the user names, then the package's own, then the system's."""
    if named := os.environ.get(_PATH_VARIABLE):
        return named
    packaged = os.path.join(os.path.dirname(__file__), _SONAME)
    return packaged if os.path.exists(packaged) else _SONAME


def _cannot_load(problem: Exception) -> Error:
    if os.environ.get(_PATH_VARIABLE):
        remedy = f"Set {_PATH_VARIABLE} to the path of {_SONAME}, or unset it."
    else:
        remedy = (
            "Install the package together with its library: run 'pip uninstall gdrclient', and "
            "then 'pip install git+URL' with the URL of gdrd's repository and no '#subdirectory'. "
            f"Or install the system package libgdrclient1, or give the path of {_SONAME} in "
            f"{_PATH_VARIABLE}."
        )
    return Error(errno.ENOENT, "no-library", f"cannot load libgdrclient: {problem}", remedy)


class _Functions(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        message = f"this libgdrclient is too old to have {name}()"
        raise Error(errno.ENOENT, "no-library", message, "Upgrade it to 0.2.0 or later.")


@functools.cache
def functions() -> dict[str, Any]:
    """Return the library's functions by name. An optional call is absent from an older library."""
    found = _Functions()
    try:
        library = ctypes.CDLL(_library_path())
        for name, prototype in _abi.PROTOTYPES.items():
            if name in _abi.OPTIONAL_CALLS and not hasattr(library, name):
                continue
            function = getattr(library, name)
            function.restype = prototype.result
            function.argtypes = prototype.arguments
            found[name] = function
    except (OSError, AttributeError) as problem:
        raise _cannot_load(problem) from None
    return found


def call(name: str, *arguments: Any) -> Any:
    """Call a function that has no argument for an error, and decode a string that it returns."""
    result = functions()[name](*arguments)
    return result.decode(errors="replace") if isinstance(result, bytes) else result


def _empty_handle(kind: type[SomeHandle]) -> SomeHandle:
    handle = kind()
    handle.free = functions()[kind.destructor]
    return handle


def _read_error(number: int, handle: ErrorHandle) -> Error:
    error = Error(
        number,
        call("gdrclient_error_code", handle),
        call("gdrclient_error_message", handle),
        call("gdrclient_error_remedy", handle),
    )
    if "gdrclient_error_system_errno" in functions():
        error.system_errno = call("gdrclient_error_system_errno", handle) or None
    return error


def call_checked(name: str, *arguments: Any) -> None:
    """Call a function whose last argument receives an error, and raise that error."""
    error = _empty_handle(ErrorHandle)
    try:
        result = functions()[name](*arguments, byref(error))
    except ctypes.ArgumentError as problem:
        raise TypeError(
            f"{name}(): {problem}. Sizes are integers, and a device is a CUDA ordinal or "
            "gdrclient.HOST."
        ) from None
    if result < 0:
        raise _read_error(-result, error)


def create(kind: type[SomeHandle], name: str, *arguments: Any) -> SomeHandle:
    """Call a function whose last two arguments receive a new object and an error."""
    handle = _empty_handle(kind)
    call_checked(name, *arguments, byref(handle))
    return handle


def new_options() -> OptionsHandle:
    options = _empty_handle(OptionsHandle)
    if call("gdrclient_options_new", byref(options)) < 0:
        raise MemoryError
    return options


def make_options(**values: Any) -> OptionsHandle | None:
    """Pass each value to gdrclient_options_set_NAME(). None, False and 0 leave the default."""
    chosen = {name: value for name, value in values.items() if value not in (None, 0)}
    if not chosen:
        return None
    options = new_options()
    for name, value in chosen.items():
        takes_size = name in ("key", "metadata")
        arguments = (value, len(value)) if takes_size else (value,)
        result = call(f"gdrclient_options_set_{name}", options, *arguments)
        if result < 0:
            raise invalid_argument(
                f"cannot use that {name}: {os.strerror(-result)}",
                "See docs/library.md for its limits.",
            )
    return options


def parse_choice(argument: str, word: str, choices: Sequence[Enumeration]) -> int:
    """Return the member of `choices` that the user's `word` names."""
    members = {member.name.lower(): member for member in choices}
    if word not in members:
        *others, last = map(repr, members)
        raise invalid_argument(f"{argument} is {word!r}", f"Give {', '.join(others)} or {last}.")
    return members[word]


def encode_string(argument: str, text: str) -> bytes:
    """Encode text for C, refusing a NUL, at which C would silently cut it short."""
    if "\0" in text:
        raise invalid_argument(
            f"the {argument} has a NUL in it", "Use UTF-8 without control characters."
        )
    return text.encode(errors="surrogateescape")


def check_sizes(**values: int) -> None:
    """Refuse sizes and addresses that ctypes would silently wrap around."""
    for name, value in values.items():
        if not 0 <= value < 1 << 63:
            raise invalid_argument(f"the {name} is {value}", "Give a number from 0 to 2**63 - 1.")


def library_version() -> str:
    """Return the version of the libgdrclient in use, which may differ from the package's."""
    version: str = call("gdrclient_version")
    return version
