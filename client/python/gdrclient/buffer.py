"""Mapped memory, as array libraries take it."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

from gdrclient import _capsules
from gdrclient._library import Handle, ask, call, check_sizes, functions, invalid, make
from gdrclient.dtypes import find_dtype

HOST = -1
ANYWHERE = -2
ROUTES = ("local", "fd", "fabric", "copy")
_DLPACK_CPU, _DLPACK_CUDA = 1, 2


def route_name(number: int) -> str:
    return ROUTES[number] if number < len(ROUTES) else "unknown"


class View:
    """A contiguous array in a buffer, for DLPack and `__cuda_array_interface__`."""

    def __init__(
        self, buffer: Buffer, dtype: str, shape: Sequence[int] | None, offset: int
    ) -> None:
        element = find_dtype(dtype).size
        self.buffer, self.dtype, self.offset = buffer, dtype, offset
        self.shape = ((buffer.size - offset) // element,) if shape is None else tuple(shape)
        end = offset + math.prod(self.shape) * element
        if min((offset, *self.shape)) < 0 or offset % element or end > buffer.size:
            raise invalid(
                f"{dtype}{list(self.shape)} at offset {offset} does not fit {buffer.size} bytes",
                "Stay within the buffer, at a multiple of the element's size.",
            )

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.buffer.__dlpack_device__()

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """`stream` need wait for nothing: the library's writes end before they return."""
        dtype = find_dtype(self.dtype)
        if copy or dl_device not in (None, self.__dlpack_device__()) or dtype.dlpack_code is None:
            raise BufferError("a view goes only as it is, to its own device, with a DLPack dtype")
        is_versioned = max_version is not None and max_version[0] >= 1
        shape, tensor = (ctypes.c_int64 * len(self.shape))(*self.shape), c_void_p()
        element = dtype.dlpack_code, 8 * dtype.size
        call(
            "buffer_export_dlpack",
            self.buffer.handle,
            self.offset,
            *element,
            shape,
            len(shape),
            is_versioned,
            byref(tensor),
        )
        return _capsules.wrap(tensor.value or 0, is_versioned)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        dtype = find_dtype(self.dtype)
        if self.buffer.device == HOST or dtype.array_kind is None:
            raise AttributeError("__cuda_array_interface__ is for GPU memory with NumPy's dtypes")
        address = self.buffer.address + self.offset if math.prod(self.shape) else 0
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": f"{'|' if dtype.size == 1 else '<'}{dtype.array_kind}{dtype.size}",
            "data": (address, False),
            "strides": None,
            "stream": None,
        }


class Buffer:
    """An array of bytes, mapped for as long as it or anything made from it is in use. One in host
    memory also has the buffer protocol."""

    handle: Handle
    address: int
    size: int
    device: int

    @property
    def gpu(self) -> str | None:
        """The UUID of the GPU that the memory is on."""
        uuid: str | None = ask("buffer_gpu", self.handle)
        return uuid

    @property
    def route(self) -> str:
        return route_name(ask("buffer_route", self.handle))

    @property
    def note(self) -> str | None:
        """Why it came by no better route, or has no fabric handle."""
        note: str | None = ask("buffer_note", self.handle)
        return note

    @property
    def generation(self) -> int:
        return int(ask("buffer_generation", self.handle))

    @property
    def metadata(self) -> bytes:
        """The publisher's word: check it before use."""
        size = c_size_t()
        address = ask("buffer_metadata", self.handle, byref(size))
        return ctypes.string_at(address, size.value) if address else b""

    def view(self, dtype: str, shape: Sequence[int] | None = None, offset: int = 0) -> View:
        return View(self, dtype, shape, offset)

    def read(self, offset: int = 0, size: int | None = None) -> bytearray:
        size = self.size - offset if size is None else size
        View(self, "uint8", (size,), offset)
        content = bytearray(size)
        if size:
            call(
                "buffer_read",
                self.handle,
                offset,
                (ctypes.c_char * size).from_buffer(content),
                size,
            )
        return content

    def write(self, content: Any, offset: int = 0) -> None:
        """Takes anything that has the buffer protocol."""
        check_sizes(offset=offset)
        source = memoryview(content)
        size = source.nbytes
        if isinstance(content, bytes):
            pointer: Any = content
        elif source.readonly or not source.c_contiguous:
            pointer = source.tobytes()
        else:
            pointer = (ctypes.c_char * size).from_buffer(source)
        if size:
            call("buffer_write", self.handle, offset, pointer, size)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self.device == HOST else (_DLPACK_CUDA, self.device)

    def __dlpack__(self, **request: Any) -> object:
        return self.view("uint8").__dlpack__(**request)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self.view("uint8").__cuda_array_interface__

    def __repr__(self) -> str:
        return f"<gdrclient.Buffer of {self.size} bytes on {self.gpu or 'the host'}>"


def make_buffer(function: str, *arguments: Any) -> Buffer:
    _capsules.sweep()
    handle = make(function, "release", *arguments)
    release, synchronize = handle.free, functions()["buffer_synchronize"]

    def free(doomed: Handle) -> None:
        # A kernel may still be using it, and unmapping does not wait.
        synchronize(doomed, None)
        release(doomed)

    handle.free = free
    address, size, device = (
        ask(f"buffer_{part}", handle) for part in ("address", "size", "device")
    )
    buffer = Buffer()
    if device == HOST:
        # Before Python 3.12, a class gets the buffer protocol only by inheriting it.
        array_type: Any = type(ctypes.Array)
        kind = array_type(
            "Buffer",
            (ctypes.Array, Buffer),
            {"_type_": ctypes.c_ubyte, "_length_": size, "__hash__": object.__hash__},
        )
        buffer = kind.from_address(address or 0)
    buffer.handle, buffer.address, buffer.size, buffer.device = handle, address or 0, size, device
    return buffer
