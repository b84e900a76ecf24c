"""The connection to gdrd, through which buffers are allocated, published and attached."""

from __future__ import annotations

import ctypes
import math
import os
from typing import Any, Literal

from gdrclient import _abi, _pickling, listings
from gdrclient._abi import ANYWHERE
from gdrclient._library import (
    call,
    call_checked,
    check_sizes,
    create,
    encode_string,
    invalid_argument,
    make_options,
    parse_choice,
)
from gdrclient._waiting import has_deadlines, keep_waiting, milliseconds, waiting
from gdrclient.buffer import Buffer, create_buffer, parse_stream
from gdrclient.watch import Watch, wrap_watch

Fabric = Literal["off", "prefer", "require"]
Route = Literal["fd", "fabric", "copy"]

# A gdrd that has not answered this many seconds after the end of a wait is taken for silent, as it
# is in the library.
_GRACE_SECONDS = 3


def _parse_fabric(fabric: Fabric) -> int:
    return parse_choice("fabric", fabric, list(_abi.Fabric))


def _parse_route(route: Route | None) -> int | None:
    if route is None:
        return None
    return parse_choice("route", route, [_abi.Route.FD, _abi.Route.FABRIC, _abi.Route.COPY])


def _with_options(options: _abi.OptionsHandle | None, function: str, *arguments: Any) -> list[Any]:
    """Return the function and its arguments, in the form that takes options if there are any."""
    if options is None:
        return [function, *arguments]
    return [f"{function}_with", *arguments, options]


class Client:
    """A connection to gdrd, which is safe to use from many threads and after fork().

    Without arguments, it finds the daemon and the key as the C library does, starting with
    GDRD_SOCKET and GDRD_KEY. A `deadline` is the number of seconds that a call may take in all. The
    client's applies to connecting, and to each call that has none of its own.
    """

    def __init__(
        self,
        *,
        socket: str | os.PathLike[str] | None = None,
        key: str | bytes | None = None,
        deadline: float | None = None,
    ) -> None:
        self._deadline = deadline
        self._socket = None if socket is None else os.path.abspath(socket)
        self._key = key.encode() if isinstance(key, str) else key
        path = None if socket is None else os.fsencode(socket)
        with waiting(deadline, socket=path, key=self._key) as options:
            self._connection: _abi.ClientHandle | None = create(
                _abi.ClientHandle, "gdrclient_open", options
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled client connects anew. _pickling.py says what becomes of its key."""
        return _pickling.reduce_without_key(self)

    @property
    def _handle(self) -> _abi.ClientHandle:
        connection = self._connection
        if connection is None:
            raise invalid_argument("the client is closed", "Make a new Client.")
        return connection

    def close(self) -> None:
        """Disconnect, once other threads' calls have returned. Buffers and exports stay valid."""
        self._connection = None

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def alloc(
        self, size: int, device: int = 0, *, fabric: Fabric = "off", persistent: bool = False
    ) -> Buffer:
        """Allocate `size` bytes that can be published, on a CUDA ordinal or on HOST.

        With `persistent`, host memory gets every page now, or the call raises "no-memory".
        """
        check_sizes(size=size)
        with waiting(None, fabric=_parse_fabric(fabric), persistent=persistent) as options:
            return create_buffer("gdrclient_alloc", self._handle, device, size, options)

    def wrap(
        self, address: int, size: int, *, fabric: Fabric = "off", expose_whole_chunks: bool = False
    ) -> Buffer:
        """Make a buffer of memory from cuMemCreate(), which the caller must keep mapped."""
        check_sizes(address=address, size=size)
        options = make_options(
            fabric=_parse_fabric(fabric), expose_whole_chunks=expose_whole_chunks
        )
        return create_buffer("gdrclient_wrap", address, size, options)

    def publish(
        self,
        name: str,
        buffer: Buffer,
        *,
        metadata: bytes = b"",
        persistent: bool = False,
        idle_limit: float = 0,
        exclusive: bool = False,
        read_only: bool = False,
        layout: str | None = None,
        stream: Any = None,
        deadline: float | None = None,
    ) -> int:
        """Give a buffer a name in the client's space, and return the new export's generation.

        gdrd orders no GPU work, so finish writing to the buffer first, or give the `stream`.
        """
        encoded = encode_string("name", name)
        if math.isnan(idle_limit):
            raise invalid_argument("the idle limit is not a number", "Give seconds, or math.inf.")
        with waiting(
            deadline,
            metadata=bytes(metadata) or None,
            persistent=persistent,
            idle_limit=milliseconds(idle_limit),
            exclusive=exclusive,
            read_only=read_only,
            layout=encode_string("layout", layout) if layout else None,
            stream=parse_stream(stream),
        ) as options:
            call_checked("gdrclient_publish", self._handle, buffer.handle, encoded, options)
        return buffer.generation

    def attach(
        self,
        name: str,
        device: int = ANYWHERE,
        *,
        timeout: float | None = 0,
        newer_than: int = 0,
        allow_copy: bool = False,
        route: Route | None = None,
        read_only: bool = False,
        deadline: float | None = None,
    ) -> Buffer:
        """Map an export. The C library calls this importing.

        `timeout` is how many seconds to wait for the name, and None waits without end.
        """
        encoded = encode_string("name", name)
        return keep_waiting(
            lambda options: create_buffer(
                "gdrclient_import", self._handle, encoded, device, options
            ),
            timeout,
            self._deadline if deadline is None else deadline,
            newer_than=newer_than,
            allow_copy=allow_copy,
            route=_parse_route(route),
            read_only=read_only,
        )

    def remap(
        self,
        buffer: Buffer,
        name: str,
        *,
        timeout: float | None = 0,
        newer_than: int = 0,
        generation: int = 0,
        stream: Any = None,
        deadline: float | None = None,
    ) -> int:
        """Map an export at an attached buffer's addresses, and return its generation.

        Arrays and captured graphs that point into the buffer stay valid, and see the new memory.
        """
        encoded = encode_string("name", name)
        keep_waiting(
            lambda options: call_checked(
                "gdrclient_remap", self._handle, buffer.handle, encoded, options
            ),
            timeout,
            self._deadline if deadline is None else deadline,
            newer_than=newer_than,
            generation=generation,
            stream=parse_stream(stream),
        )
        return buffer.generation

    def wake(
        self,
        buffer: Buffer,
        name: str,
        *,
        timeout: float | None = 0,
        newer_than: int = 0,
        deadline: float | None = None,
    ) -> int:
        """Give a sleeping buffer the memory of an export, and return its generation."""
        return self.remap(buffer, name, timeout=timeout, newer_than=newer_than, deadline=deadline)

    def wait(
        self,
        name: str,
        *,
        newer_than: int = 0,
        timeout: float | None = None,
        deadline: float | None = None,
    ) -> listings.Export:
        """Wait for an export as attach() does, but only describe it."""
        encoded = encode_string("name", name)
        handle = keep_waiting(
            lambda options: create(
                _abi.ExportsHandle, "gdrclient_wait", self._handle, encoded, options
            ),
            timeout,
            self._deadline if deadline is None else deadline,
            newer_than=newer_than,
        )
        return listings.read_exports(handle)[0]

    def wait_for_no_readers(
        self,
        name: str,
        generation: int,
        *,
        timeout: float | None = None,
        deadline: float | None = None,
    ) -> None:
        """Wait until no process maps that generation, so that its memory can be overwritten.

        Replace or withdraw the export first, or a new reader can come at any time.
        """
        encoded = encode_string("name", name)
        check_sizes(generation=generation)
        keep_waiting(
            lambda options: call_checked(
                "gdrclient_wait_for_no_readers", self._handle, encoded, generation, options
            ),
            timeout,
            self._deadline if deadline is None else deadline,
        )

    def watch(self, prefix: str = "", *, deadline: float | None = None) -> Watch:
        """Begin to follow the exports whose names begin with `prefix`."""
        encoded = encode_string("prefix", prefix)
        with waiting(deadline) as options:
            return wrap_watch(
                create(_abi.WatchHandle, "gdrclient_watch_open", self._handle, encoded, options)
            )

    def describe(self, buffer: Buffer, *, deadline: float | None = None) -> str:
        """Return the fabric descriptor of a buffer that has one chunk and a fabric handle.

        That is a line of text, which any node of the same NVLink clique and IMEX domain can attach
        for as long as this process keeps the buffer.
        """
        text = ctypes.create_string_buffer(_abi.DESCRIPTOR_BYTES)
        with waiting(deadline) as options:
            arguments = _with_options(
                options, "gdrclient_buffer_describe", self._handle, buffer.handle
            )
            call_checked(*arguments, text)
        return text.value.decode()

    def attach_descriptor(
        self,
        text: str,
        device: int = ANYWHERE,
        *,
        read_only: bool = False,
        deadline: float | None = None,
    ) -> Buffer:
        """Map the memory that a fabric descriptor from describe() stands for."""
        encoded = encode_string("fabric descriptor", text)
        with waiting(deadline, read_only=read_only) as options:
            return create_buffer(
                "gdrclient_import_descriptor", self._handle, encoded, device, options
            )

    def withdraw(self, name: str, *, generation: int = 0, deadline: float | None = None) -> None:
        """Remove an export's name. Mappings that already exist stay valid."""
        with waiting(deadline, generation=generation) as options:
            call_checked("gdrclient_withdraw", self._handle, encode_string("name", name), options)

    def _copy(
        self,
        function: str,
        name: str,
        buffer: Buffer,
        offset: int,
        buffer_offset: int,
        size: int | None,
        generation: int,
        deadline: float | None,
    ) -> str:
        if size is None:
            size = buffer.size - buffer_offset
        check_sizes(offset=offset, buffer_offset=buffer_offset, size=size)
        encoded = encode_string("name", name)
        with waiting(deadline, generation=generation) as options:
            call_checked(
                function, self._handle, encoded, offset, buffer.handle, buffer_offset, size, options
            )
        path = call("gdrclient_buffer_copy_path", buffer.handle)
        return "unknown" if path == _abi.CopyPath.NONE else _abi.CopyPath.word_for(path)

    def copy_from(
        self,
        name: str,
        buffer: Buffer,
        *,
        offset: int = 0,
        buffer_offset: int = 0,
        size: int | None = None,
        generation: int = 0,
        deadline: float | None = None,
    ) -> str:
        """Copy from an export into the buffer, and return the path that the bytes took."""
        return self._copy(
            "gdrclient_copy_from", name, buffer, offset, buffer_offset, size, generation, deadline
        )

    def copy_to(
        self,
        name: str,
        buffer: Buffer,
        *,
        offset: int = 0,
        buffer_offset: int = 0,
        size: int | None = None,
        generation: int = 0,
        deadline: float | None = None,
    ) -> str:
        """Copy from the buffer into an export, and return the path that the bytes took."""
        return self._copy(
            "gdrclient_copy_to", name, buffer, offset, buffer_offset, size, generation, deadline
        )

    def exports(self, *, deadline: float | None = None) -> list[listings.Export]:
        """Return the exports in the client's space, sorted by name."""
        with waiting(deadline) as options:
            arguments = _with_options(options, "gdrclient_list", self._handle)
            return listings.read_exports(create(_abi.ExportsHandle, *arguments))

    def _deadline_of_wait(self, seconds_left: float | None) -> float | None:
        """Return the deadline for a call that is part of a wait, whose timeout must hold even if
        gdrd is silent."""
        if not seconds_left or not has_deadlines():
            return None
        deadline = max(seconds_left, 0) + _GRACE_SECONDS
        return deadline if self._deadline is None else min(deadline, self._deadline)

    def routes(
        self,
        name: str,
        device: int = ANYWHERE,
        *,
        allow_copy: bool = True,
        route: Route | None = None,
        deadline: float | None = None,
    ) -> list[listings.RouteTrial]:
        """Try the routes that attach() would, best first, up to the first that works."""
        encoded = encode_string("name", name)
        with waiting(deadline, allow_copy=allow_copy, route=_parse_route(route)) as options:
            handle = create(
                _abi.RoutesHandle, "gdrclient_try_routes", self._handle, encoded, device, options
            )
        return listings.read_routes(handle)

    def nics(self, device: int = 0, *, deadline: float | None = None) -> list[listings.Nic]:
        """Return the NICs that a GPU should use, nearest first."""
        with waiting(deadline) as options:
            arguments = _with_options(options, "gdrclient_list_nics", self._handle, device)
            return listings.read_nics(create(_abi.NicsHandle, *arguments))

    def check(self, *, deadline: float | None = None) -> list[listings.Finding]:
        """Return what 'gdrctl check' would find for this process, the most severe first."""
        with waiting(deadline) as options:
            arguments = _with_options(options, "gdrclient_check", self._handle)
            return listings.read_findings(create(_abi.FindingsHandle, *arguments))


_pickling.let_multiprocessing_carry_keys(Client)
