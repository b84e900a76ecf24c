"""The declarations of gdrclient.h, written for ctypes.

This module only declares, and _library.py loads and calls. tests/integration/test_python_abi.py
compares everything here with the header, and fails if the header has a call that is missing here.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import (
    POINTER,
    c_bool,
    c_char,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
)
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

HOST = -1
ANYWHERE = -2
WAIT_FOREVER = -1
READERS_UNKNOWN = -1
NO_STREAM = -1
ALL_STREAMS = -2
DESCRIPTOR_BYTES = 320
MESSAGE_METADATA_BYTES = 1024


class Enumeration(IntEnum):
    """A C enumeration. The package's users see each member as its name in lower case."""

    @classmethod
    def word_for(cls, number: int) -> str:
        """Return a member's word, or "unknown" for a member that a newer library has added."""
        try:
            return cls(number).name.lower()
        except ValueError:
            return "unknown"


class Route(Enumeration):
    LOCAL = 0
    FD = 1
    FABRIC = 2
    COPY = 3


class Fabric(Enumeration):
    OFF = 0
    PREFER = 1
    REQUIRE = 2


class CopyPath(Enumeration):
    NONE = 0
    DEVICE = 1
    PEER = 2
    HOST = 3
    LOCAL = 4


class Method(Enumeration):
    ANY = 0
    HOST = 1
    DMABUF = 2
    PEERMEM = 3
    DATA_DIRECT = 4


class Handle(c_void_p):
    """A pointer that owns one of the library's opaque objects.

    The object is freed when the last reference to its handle goes. A call holds a reference to each
    of its arguments, so no thread can free an object that another has passed to the library.
    """

    destructor: ClassVar[str]
    # The handle keeps the function itself, because modules may be gone at interpreter exit.
    free: Callable[[Handle], object]

    def __del__(self) -> None:
        if self.value:
            self.free(self)


class ClientHandle(Handle):
    destructor = "gdrclient_close"


class ErrorHandle(Handle):
    destructor = "gdrclient_error_free"


class OptionsHandle(Handle):
    destructor = "gdrclient_options_free"


class BufferHandle(Handle):
    destructor = "gdrclient_release"


class LoaderHandle(Handle):
    destructor = "gdrclient_loader_free"


class ChannelHandle(Handle):
    destructor = "gdrclient_channel_free"


class ExportsHandle(Handle):
    destructor = "gdrclient_exports_free"


class WatchHandle(Handle):
    destructor = "gdrclient_watch_close"


class RoutesHandle(Handle):
    destructor = "gdrclient_routes_free"


class GpusHandle(Handle):
    destructor = "gdrclient_gpus_free"


class NicsHandle(Handle):
    destructor = "gdrclient_nics_free"


class FindingsHandle(Handle):
    destructor = "gdrclient_findings_free"


class Prototype(NamedTuple):
    """The types of a C function. A result of None stands for void."""

    result: Any
    arguments: list[Any]


# The compiler gives this type to an enumeration that has no negative member.
c_enum = c_uint


def _fallible(*arguments: Any) -> Prototype:
    """Declare a call that returns 0 or a negative errno, and takes a last argument for an error."""
    return Prototype(c_int, [*arguments, POINTER(ErrorHandle)])


PROTOTYPES = {
    "gdrclient_version": Prototype(c_char_p, []),
    # Errors
    "gdrclient_error_code": Prototype(c_char_p, [ErrorHandle]),
    "gdrclient_error_message": Prototype(c_char_p, [ErrorHandle]),
    "gdrclient_error_remedy": Prototype(c_char_p, [ErrorHandle]),
    "gdrclient_error_system_errno": Prototype(c_int, [ErrorHandle]),
    "gdrclient_error_free": Prototype(None, [ErrorHandle]),
    # Options
    "gdrclient_options_new": Prototype(c_int, [POINTER(OptionsHandle)]),
    "gdrclient_options_free": Prototype(None, [OptionsHandle]),
    "gdrclient_options_set_socket": Prototype(c_int, [OptionsHandle, c_char_p]),
    "gdrclient_options_set_key": Prototype(c_int, [OptionsHandle, c_void_p, c_size_t]),
    "gdrclient_options_set_persistent": Prototype(c_int, [OptionsHandle, c_bool]),
    "gdrclient_options_set_idle_limit": Prototype(c_int, [OptionsHandle, c_uint64]),
    "gdrclient_options_set_exclusive": Prototype(c_int, [OptionsHandle, c_bool]),
    "gdrclient_options_set_metadata": Prototype(c_int, [OptionsHandle, c_void_p, c_size_t]),
    "gdrclient_options_set_timeout": Prototype(c_int, [OptionsHandle, c_int64]),
    "gdrclient_options_set_deadline": Prototype(c_int, [OptionsHandle, c_uint64]),
    "gdrclient_options_set_cancel_check": Prototype(c_int, [OptionsHandle, c_void_p, c_void_p]),
    "gdrclient_options_set_newer_than": Prototype(c_int, [OptionsHandle, c_uint64]),
    "gdrclient_options_set_allow_copy": Prototype(c_int, [OptionsHandle, c_bool]),
    "gdrclient_options_set_route": Prototype(c_int, [OptionsHandle, c_enum]),
    "gdrclient_options_set_fabric": Prototype(c_int, [OptionsHandle, c_enum]),
    "gdrclient_options_set_expose_whole_chunks": Prototype(c_int, [OptionsHandle, c_bool]),
    "gdrclient_options_set_generation": Prototype(c_int, [OptionsHandle, c_uint64]),
    "gdrclient_options_set_method": Prototype(c_int, [OptionsHandle, c_enum]),
    "gdrclient_options_set_read_only": Prototype(c_int, [OptionsHandle, c_bool]),
    "gdrclient_options_set_layout": Prototype(c_int, [OptionsHandle, c_char_p]),
    "gdrclient_options_set_stream": Prototype(c_int, [OptionsHandle, c_void_p]),
    # The client
    "gdrclient_open": _fallible(OptionsHandle, POINTER(ClientHandle)),
    "gdrclient_close": Prototype(None, [ClientHandle]),
    "gdrclient_alloc": _fallible(
        ClientHandle, c_int, c_size_t, OptionsHandle, POINTER(BufferHandle)
    ),
    "gdrclient_wrap": _fallible(c_void_p, c_size_t, OptionsHandle, POINTER(BufferHandle)),
    "gdrclient_publish": _fallible(ClientHandle, BufferHandle, c_char_p, OptionsHandle),
    "gdrclient_import": _fallible(
        ClientHandle, c_char_p, c_int, OptionsHandle, POINTER(BufferHandle)
    ),
    "gdrclient_remap": _fallible(ClientHandle, BufferHandle, c_char_p, OptionsHandle),
    "gdrclient_copy_from": _fallible(
        ClientHandle, c_char_p, c_size_t, BufferHandle, c_size_t, c_size_t, OptionsHandle
    ),
    "gdrclient_copy_to": _fallible(
        ClientHandle, c_char_p, c_size_t, BufferHandle, c_size_t, c_size_t, OptionsHandle
    ),
    "gdrclient_buffer_describe": _fallible(ClientHandle, BufferHandle, POINTER(c_char)),
    "gdrclient_buffer_describe_with": _fallible(
        ClientHandle, BufferHandle, OptionsHandle, POINTER(c_char)
    ),
    "gdrclient_import_descriptor": _fallible(
        ClientHandle, c_char_p, c_int, OptionsHandle, POINTER(BufferHandle)
    ),
    "gdrclient_withdraw": _fallible(ClientHandle, c_char_p, OptionsHandle),
    # Waiting and watching
    "gdrclient_wait": _fallible(ClientHandle, c_char_p, OptionsHandle, POINTER(ExportsHandle)),
    "gdrclient_wait_for_no_readers": _fallible(ClientHandle, c_char_p, c_uint64, OptionsHandle),
    "gdrclient_watch_open": _fallible(ClientHandle, c_char_p, OptionsHandle, POINTER(WatchHandle)),
    "gdrclient_watch_next": _fallible(WatchHandle, OptionsHandle, POINTER(ExportsHandle)),
    "gdrclient_watch_fd": Prototype(c_int, [WatchHandle]),
    "gdrclient_watch_close": Prototype(None, [WatchHandle]),
    # Buffers
    "gdrclient_release": Prototype(None, [BufferHandle]),
    "gdrclient_buffer_address": Prototype(c_void_p, [BufferHandle]),
    "gdrclient_buffer_size": Prototype(c_size_t, [BufferHandle]),
    "gdrclient_buffer_device": Prototype(c_int, [BufferHandle]),
    "gdrclient_buffer_gpu": Prototype(c_char_p, [BufferHandle]),
    "gdrclient_buffer_route": Prototype(c_enum, [BufferHandle]),
    "gdrclient_buffer_note": Prototype(c_char_p, [BufferHandle]),
    "gdrclient_buffer_copy_path": Prototype(c_enum, [BufferHandle]),
    "gdrclient_buffer_has_fabric": Prototype(c_bool, [BufferHandle]),
    "gdrclient_buffer_exposed_size": Prototype(c_size_t, [BufferHandle]),
    "gdrclient_buffer_is_rdma_capable": Prototype(c_bool, [BufferHandle]),
    "gdrclient_buffer_is_read_only": Prototype(c_bool, [BufferHandle]),
    "gdrclient_buffer_is_asleep": Prototype(c_bool, [BufferHandle]),
    "gdrclient_buffer_set_stream": Prototype(c_int, [BufferHandle, c_void_p]),
    "gdrclient_buffer_sleep": _fallible(BufferHandle, OptionsHandle),
    "gdrclient_buffer_generation": Prototype(c_uint64, [BufferHandle]),
    "gdrclient_buffer_metadata": Prototype(c_void_p, [BufferHandle, POINTER(c_size_t)]),
    "gdrclient_buffer_write": _fallible(BufferHandle, c_size_t, c_void_p, c_size_t),
    "gdrclient_buffer_read": _fallible(BufferHandle, c_size_t, c_void_p, c_size_t),
    "gdrclient_buffer_synchronize": _fallible(BufferHandle),
    "gdrclient_buffer_export_dlpack": _fallible(
        BufferHandle,
        c_size_t,
        c_uint,
        c_uint,
        POINTER(c_int64),
        c_size_t,
        c_bool,
        POINTER(c_void_p),
    ),
    "gdrclient_dlpack_destructor": Prototype(c_void_p, [c_void_p, c_void_p]),
    # Loaders
    "gdrclient_loader_new": _fallible(BufferHandle, POINTER(LoaderHandle)),
    "gdrclient_loader_copy": _fallible(LoaderHandle, c_int, c_uint64, c_size_t, c_size_t),
    "gdrclient_loader_free": Prototype(None, [LoaderHandle]),
    # Channels
    "gdrclient_channel_create": _fallible(
        ClientHandle, c_char_p, c_int, c_size_t, c_size_t, OptionsHandle, POINTER(ChannelHandle)
    ),
    "gdrclient_channel_open": _fallible(
        ClientHandle, c_char_p, c_int, OptionsHandle, POINTER(ChannelHandle)
    ),
    "gdrclient_channel_reserve": _fallible(ChannelHandle, OptionsHandle, POINTER(c_void_p)),
    "gdrclient_channel_send": _fallible(ChannelHandle, c_size_t, c_void_p, c_size_t, c_void_p),
    "gdrclient_channel_receive": _fallible(
        ChannelHandle, OptionsHandle, POINTER(c_void_p), POINTER(c_size_t)
    ),
    "gdrclient_channel_metadata": Prototype(c_void_p, [ChannelHandle, POINTER(c_size_t)]),
    "gdrclient_channel_release": _fallible(ChannelHandle, c_void_p, c_void_p),
    "gdrclient_channel_finish": _fallible(ChannelHandle, OptionsHandle),
    "gdrclient_channel_free": Prototype(None, [ChannelHandle]),
    "gdrclient_channel_slot_size": Prototype(c_size_t, [ChannelHandle]),
    "gdrclient_channel_buffer": _fallible(ChannelHandle, POINTER(BufferHandle)),
    # RDMA
    "gdrclient_register": _fallible(
        c_void_p, c_void_p, c_size_t, c_int, OptionsHandle, POINTER(c_void_p), POINTER(c_enum)
    ),
    "gdrclient_export_dmabuf": _fallible(c_void_p, c_size_t, POINTER(c_int), POINTER(c_uint64)),
    # Lists
    "gdrclient_list": _fallible(ClientHandle, POINTER(ExportsHandle)),
    "gdrclient_list_with": _fallible(ClientHandle, OptionsHandle, POINTER(ExportsHandle)),
    "gdrclient_exports_free": Prototype(None, [ExportsHandle]),
    "gdrclient_exports_count": Prototype(c_size_t, [ExportsHandle]),
    "gdrclient_exports_name": Prototype(c_char_p, [ExportsHandle, c_size_t]),
    "gdrclient_exports_size": Prototype(c_uint64, [ExportsHandle, c_size_t]),
    "gdrclient_exports_gpu": Prototype(c_char_p, [ExportsHandle, c_size_t]),
    "gdrclient_exports_generation": Prototype(c_uint64, [ExportsHandle, c_size_t]),
    "gdrclient_exports_is_persistent": Prototype(c_bool, [ExportsHandle, c_size_t]),
    "gdrclient_exports_is_read_only": Prototype(c_bool, [ExportsHandle, c_size_t]),
    "gdrclient_exports_layout": Prototype(c_char_p, [ExportsHandle, c_size_t]),
    "gdrclient_exports_readers": Prototype(c_int64, [ExportsHandle, c_size_t]),
    "gdrclient_exports_expires_at": Prototype(c_uint64, [ExportsHandle, c_size_t]),
    "gdrclient_try_routes": _fallible(
        ClientHandle, c_char_p, c_int, OptionsHandle, POINTER(RoutesHandle)
    ),
    "gdrclient_routes_free": Prototype(None, [RoutesHandle]),
    "gdrclient_routes_count": Prototype(c_size_t, [RoutesHandle]),
    "gdrclient_routes_route": Prototype(c_enum, [RoutesHandle, c_size_t]),
    "gdrclient_routes_works": Prototype(c_bool, [RoutesHandle, c_size_t]),
    "gdrclient_routes_obstacle": Prototype(c_char_p, [RoutesHandle, c_size_t]),
    "gdrclient_routes_remedy": Prototype(c_char_p, [RoutesHandle, c_size_t]),
    "gdrclient_list_gpus": _fallible(POINTER(GpusHandle)),
    "gdrclient_gpus_free": Prototype(None, [GpusHandle]),
    "gdrclient_gpus_count": Prototype(c_size_t, [GpusHandle]),
    "gdrclient_gpus_uuid": Prototype(c_char_p, [GpusHandle, c_size_t]),
    "gdrclient_gpus_pci": Prototype(c_char_p, [GpusHandle, c_size_t]),
    "gdrclient_list_nics": _fallible(ClientHandle, c_int, POINTER(NicsHandle)),
    "gdrclient_list_nics_with": _fallible(ClientHandle, c_int, OptionsHandle, POINTER(NicsHandle)),
    "gdrclient_nics_free": Prototype(None, [NicsHandle]),
    "gdrclient_nics_count": Prototype(c_size_t, [NicsHandle]),
    "gdrclient_nics_name": Prototype(c_char_p, [NicsHandle, c_size_t]),
    "gdrclient_nics_port": Prototype(c_uint, [NicsHandle, c_size_t]),
    "gdrclient_nics_path": Prototype(c_char_p, [NicsHandle, c_size_t]),
    "gdrclient_nics_verdict": Prototype(c_char_p, [NicsHandle, c_size_t]),
    "gdrclient_nics_has_method": Prototype(c_bool, [NicsHandle, c_size_t, c_char_p]),
    "gdrclient_check": _fallible(ClientHandle, POINTER(FindingsHandle)),
    "gdrclient_check_with": _fallible(ClientHandle, OptionsHandle, POINTER(FindingsHandle)),
    "gdrclient_findings_free": Prototype(None, [FindingsHandle]),
    "gdrclient_findings_count": Prototype(c_size_t, [FindingsHandle]),
    "gdrclient_findings_code": Prototype(c_char_p, [FindingsHandle, c_size_t]),
    "gdrclient_findings_severity": Prototype(c_char_p, [FindingsHandle, c_size_t]),
    "gdrclient_findings_summary": Prototype(c_char_p, [FindingsHandle, c_size_t]),
    "gdrclient_findings_remedy": Prototype(c_char_p, [FindingsHandle, c_size_t]),
    "gdrclient_findings_subject": Prototype(c_char_p, [FindingsHandle, c_size_t, c_size_t]),
    "gdrclient_findings_evidence": Prototype(c_char_p, [FindingsHandle, c_size_t, c_size_t]),
}

# The library of release 0.1.0 lacks these calls, and the package works without them.
OPTIONAL_CALLS = {
    "gdrclient_buffer_describe_with",
    "gdrclient_buffer_is_asleep",
    "gdrclient_buffer_is_read_only",
    "gdrclient_buffer_set_stream",
    "gdrclient_buffer_sleep",
    "gdrclient_channel_buffer",
    "gdrclient_channel_create",
    "gdrclient_channel_finish",
    "gdrclient_channel_free",
    "gdrclient_channel_metadata",
    "gdrclient_channel_open",
    "gdrclient_channel_receive",
    "gdrclient_channel_release",
    "gdrclient_channel_reserve",
    "gdrclient_channel_send",
    "gdrclient_channel_slot_size",
    "gdrclient_check_with",
    "gdrclient_dlpack_destructor",
    "gdrclient_error_system_errno",
    "gdrclient_exports_expires_at",
    "gdrclient_exports_is_read_only",
    "gdrclient_exports_layout",
    "gdrclient_exports_readers",
    "gdrclient_list_nics_with",
    "gdrclient_list_with",
    "gdrclient_loader_copy",
    "gdrclient_loader_free",
    "gdrclient_loader_new",
    "gdrclient_options_set_cancel_check",
    "gdrclient_options_set_deadline",
    "gdrclient_options_set_layout",
    "gdrclient_options_set_read_only",
    "gdrclient_options_set_stream",
    "gdrclient_remap",
    "gdrclient_wait",
    "gdrclient_wait_for_no_readers",
    "gdrclient_watch_close",
    "gdrclient_watch_fd",
    "gdrclient_watch_next",
    "gdrclient_watch_open",
}
