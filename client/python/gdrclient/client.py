"""The connection to gdrd. gdrclient.h describes each call in full."""

from __future__ import annotations

import math
import os
import time
from typing import Literal

from gdrclient import listings
from gdrclient._library import (
    Error,
    Handle,
    ask,
    call,
    check_sizes,
    encode_name,
    invalid,
    make,
    options,
)
from gdrclient.buffer import ANYWHERE, Buffer, make_buffer

Fabric = Literal["off", "prefer", "require"]
_FABRIC = {"off": 0, "prefer": 1, "require": 2}
_COPY_PATHS = {1: "device", 2: "peer", 3: "host", 4: "local"}
_FOREVER = -1
_MILLISECONDS_MAX = 1 << 61


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(max(seconds, 0) * 1000, _MILLISECONDS_MAX))


def _fabric_number(wish: Fabric) -> int:
    if wish not in _FABRIC:
        raise invalid(f"fabric is {wish!r}", "Give 'off', 'prefer' or 'require'.")
    return _FABRIC[wish]


class Client:
    """Safe to use from many threads and after fork(). Without arguments it goes by GDRD_SOCKET and
    GDRD_KEY."""

    def __init__(
        self, *, socket: str | os.PathLike[str] | None = None, key: str | bytes | None = None
    ) -> None:
        key = key.encode() if isinstance(key, str) else key
        path = None if socket is None else os.fsencode(socket)
        self._open: Handle | None = make("open", "close", options(socket=path, key=key))

    @property
    def _handle(self) -> Handle:
        if self._open is None:
            raise invalid("the client is closed", "Make a new Client.")
        return self._open

    def close(self) -> None:
        """Buffers and exports outlive it."""
        self._open = None

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def alloc(self, size: int, device: int = 0, *, fabric: Fabric = "off") -> Buffer:
        check_sizes(size=size)
        return make_buffer(
            "alloc", self._handle, device, size, options(fabric=_fabric_number(fabric))
        )

    def wrap(
        self, address: int, size: int, *, fabric: Fabric = "off", expose_whole_chunks: bool = False
    ) -> Buffer:
        """Of VMM memory that the caller has mapped, and must keep so."""
        check_sizes(address=address, size=size)
        return make_buffer(
            "wrap",
            address,
            size,
            options(fabric=_fabric_number(fabric), expose_whole_chunks=expose_whole_chunks),
        )

    def publish(
        self,
        name: str,
        buffer: Buffer,
        *,
        metadata: bytes = b"",
        persistent: bool = False,
        idle_limit: float = 0,
        exclusive: bool = False,
    ) -> int:
        """Returns the generation. Finish the GPU's writes to the buffer first."""
        chosen = options(
            metadata=bytes(metadata) or None,
            persistent=persistent,
            idle_limit=_milliseconds(idle_limit),
            exclusive=exclusive,
        )
        call("publish", self._handle, buffer.handle, encode_name(name), chosen)
        return buffer.generation

    def attach(
        self,
        name: str,
        device: int = ANYWHERE,
        *,
        timeout: float | None = 0,
        newer_than: int = 0,
        allow_copy: bool = False,
    ) -> Buffer:
        """Imports an export. `timeout` is in seconds, and None waits without end."""
        deadline = None if timeout is None else time.monotonic() + timeout
        wait = _FOREVER if timeout is None else _milliseconds(timeout)
        while True:
            chosen = options(timeout=wait, newer_than=newer_than, allow_copy=allow_copy)
            try:
                return make_buffer("import", self._handle, encode_name(name), device, chosen)
            except Error as error:
                # The signal's handler has run by now, and would have raised to end the wait.
                if error.code != "interrupted":
                    raise
            if deadline is not None:
                wait = max(1, _milliseconds(deadline - time.monotonic()))

    def withdraw(self, name: str, *, generation: int = 0) -> None:
        call("withdraw", self._handle, encode_name(name), options(generation=generation))

    def _copy(
        self,
        function: str,
        name: str,
        offset: int,
        buffer: Buffer,
        buffer_offset: int,
        size: int | None,
        generation: int,
    ) -> str:
        size = buffer.size - buffer_offset if size is None else size
        check_sizes(offset=offset, buffer_offset=buffer_offset, size=size)
        call(
            function,
            self._handle,
            encode_name(name),
            offset,
            buffer.handle,
            buffer_offset,
            size,
            options(generation=generation),
        )
        return _COPY_PATHS.get(ask("buffer_copy_path", buffer.handle), "unknown")

    def copy_from(
        self,
        name: str,
        buffer: Buffer,
        *,
        offset: int = 0,
        buffer_offset: int = 0,
        size: int | None = None,
        generation: int = 0,
    ) -> str:
        """From the export into the buffer. Returns the way that the bytes took."""
        return self._copy("copy_from", name, offset, buffer, buffer_offset, size, generation)

    def copy_to(
        self,
        name: str,
        buffer: Buffer,
        *,
        offset: int = 0,
        buffer_offset: int = 0,
        size: int | None = None,
        generation: int = 0,
    ) -> str:
        return self._copy("copy_to", name, offset, buffer, buffer_offset, size, generation)

    def exports(self) -> list[listings.Export]:
        return listings.read_exports(make("list", "exports_free", self._handle))

    def routes(
        self, name: str, device: int = ANYWHERE, *, allow_copy: bool = True
    ) -> list[listings.RouteTrial]:
        """Best first, up to the one that works."""
        chosen = options(allow_copy=allow_copy)
        return listings.read_routes(
            make("try_routes", "routes_free", self._handle, encode_name(name), device, chosen)
        )

    def nics(self, device: int = 0) -> list[listings.Nic]:
        return listings.read_nics(make("list_nics", "nics_free", self._handle, device))

    def check(self) -> list[listings.Finding]:
        """What 'gdrctl check' finds for this process."""
        return listings.read_findings(make("check", "findings_free", self._handle))
