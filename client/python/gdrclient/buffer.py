"""Buffers of mapped memory, and the protocols through which array libraries use them in place."""

from __future__ import annotations

import ctypes
import errno
import functools
import math
from collections.abc import Iterator, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

from gdrclient import _capsules
from gdrclient._abi import ALL_STREAMS, HOST, BufferHandle, Handle, Route
from gdrclient._library import (
    Error,
    call,
    call_checked,
    check_sizes,
    create,
    functions,
    invalid_argument,
    make_options,
)
from gdrclient.dtypes import find_dtype

_DLPACK_CPU = 1
_DLPACK_CUDA = 2
_LEGACY_STREAM = 1


def parse_stream(stream: Any) -> int | None:
    """Return the handle of a stream of PyTorch, CuPy or cuda-python, or None for None."""
    if stream is None:
        return None
    if hasattr(stream, "__cuda_stream__"):
        # In the first version of that protocol it was an attribute.
        described = stream.__cuda_stream__
        handle = (described() if callable(described) else described)[1]
    elif isinstance(stream, c_void_p):
        handle = stream.value or 0
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, (bool, float)) or not hasattr(handle, "__int__"):
        raise invalid_argument(
            f"{stream!r} is not a CUDA stream", "Give a stream object, or its handle as a number."
        )
    check_sizes(stream=int(handle))
    # Both numbers name the same stream, and an option of 0 would count as unset.
    return int(handle) or _LEGACY_STREAM


def _check_fits(buffer: Buffer, dtype: str, shape: Sequence[int], offset: int) -> None:
    element_size = find_dtype(dtype).size
    end = offset + math.prod(shape) * element_size
    if min((offset, *shape)) < 0 or offset % element_size or end > buffer.size:
        raise invalid_argument(
            f"{dtype}{list(shape)} at offset {offset} does not fit {buffer.size} bytes",
            "Stay within the buffer, at a multiple of the element's size.",
        )


class View:
    """A contiguous array within a buffer, which DLPack and `__cuda_array_interface__` expose."""

    def __init__(
        self, buffer: Buffer, dtype: str, shape: Sequence[int] | None, offset: int
    ) -> None:
        if shape is None:
            shape = [(buffer.size - offset) // find_dtype(dtype).size]
        self.buffer = buffer
        self.dtype = dtype
        self.shape = tuple(shape)
        self.offset = offset
        _check_fits(buffer, dtype, self.shape, offset)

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
        """Return a DLPack capsule, which keeps the buffer mapped.

        `stream` is ignored: the library's writes are complete when they return, so the consumer's
        stream has nothing to wait for.
        """
        dtype = find_dtype(self.dtype)
        if copy or dl_device not in (None, self.__dlpack_device__()) or dtype.dlpack_code is None:
            raise BufferError(
                "a view can be exported only without a copy, to its own device, "
                "and with a dtype that DLPack has"
            )
        is_versioned = max_version is not None and max_version[0] >= 1
        shape = (ctypes.c_int64 * len(self.shape))(*self.shape)
        tensor = c_void_p()
        call_checked(
            "gdrclient_buffer_export_dlpack",
            self.buffer.handle,
            self.offset,
            dtype.dlpack_code,
            8 * dtype.size,
            shape,
            len(shape),
            is_versioned,
            byref(tensor),
        )
        return _capsules.wrap(tensor, is_versioned)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        dtype = find_dtype(self.dtype)
        # Consumers probe with hasattr(), which understands only AttributeError.
        if self.buffer.device == HOST or dtype.numpy_kind is None:
            raise AttributeError("__cuda_array_interface__ is for GPU memory with NumPy's dtypes")
        # The protocol requires a null pointer for an empty array.
        address = self.buffer.address + self.offset if math.prod(self.shape) else 0
        byte_order = "|" if dtype.size == 1 else "<"
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": f"{byte_order}{dtype.numpy_kind}{dtype.size}",
            "data": (address, self.buffer.is_read_only),
            "strides": None,
            "stream": None,
        }


class Buffer:
    """An array of bytes in GPU or host memory, which a `Client` makes.

    It stays mapped for as long as it, or any array made from it, is in use. A buffer in host memory
    also has Python's buffer protocol.
    """

    handle: BufferHandle
    address: int
    size: int
    device: int

    @property
    def gpu(self) -> str | None:
        """The UUID of the GPU that the memory is on, or None for host memory."""
        uuid: str | None = call("gdrclient_buffer_gpu", self.handle)
        return uuid

    @property
    def route(self) -> str:
        """How the buffer came to this process: "local", "fd", "fabric" or "copy"."""
        return Route.word_for(call("gdrclient_buffer_route", self.handle))

    @property
    def note(self) -> str | None:
        """Why the buffer came by no better route, or lacks a fabric handle that was preferred."""
        note: str | None = call("gdrclient_buffer_note", self.handle)
        return note

    @property
    def generation(self) -> int:
        """The generation of the export that it was last attached, published or copied with."""
        return int(call("gdrclient_buffer_generation", self.handle))

    @property
    def metadata(self) -> bytes:
        """The bytes that the publisher sent along. gdrd does not check them, so the caller must."""
        size = c_size_t()
        address = call("gdrclient_buffer_metadata", self.handle, byref(size))
        return ctypes.string_at(address, size.value) if address else b""

    @property
    def has_fabric(self) -> bool:
        """Whether publishing the buffer gives out a fabric handle."""
        return bool(call("gdrclient_buffer_has_fabric", self.handle))

    @property
    def exposed_size(self) -> int:
        """The size of the buffer's whole chunks, all of which an importer can reach."""
        return int(call("gdrclient_buffer_exposed_size", self.handle))

    @property
    def is_rdma_capable(self) -> bool:
        """Whether the driver marks this mapping for GPUDirect RDMA. It marks no imported one."""
        return bool(call("gdrclient_buffer_is_rdma_capable", self.handle))

    @property
    def is_read_only(self) -> bool:
        """Whether the buffer is mapped for reading only, so that a write to its memory faults."""
        return self._has("gdrclient_buffer_is_read_only")

    @property
    def is_asleep(self) -> bool:
        """Whether the buffer has only its addresses, and no memory."""
        return self._has("gdrclient_buffer_is_asleep")

    def _has(self, question: str) -> bool:
        """With the library of release 0.1.0, every buffer is writable and awake."""
        return question in functions() and bool(call(question, self.handle))

    def set_stream(self, stream: Any) -> None:
        """Say that all work on the buffer is on `stream`, which must outlast it and its arrays.

        Releasing, remapping and sleeping then wait only for that. None restores the whole device.
        """
        if call("gdrclient_buffer_set_stream", self.handle, parse_stream(stream) or ALL_STREAMS):
            raise invalid_argument(
                "any thread may release a buffer, so a per-thread default stream will not do",
                "Give a stream that was created.",
            )
        self._stream = stream

    def sleep(self, *, stream: Any = None) -> None:
        """Let go of an attached buffer's memory and keep its addresses, until Client.wake()."""
        options = make_options(stream=parse_stream(stream))
        call_checked("gdrclient_buffer_sleep", self.handle, options)

    def view(self, dtype: str, shape: Sequence[int] | None = None, offset: int = 0) -> View:
        """Give the bytes from `offset` on a type and a shape, by default one dimension."""
        return View(self, dtype, shape, offset)

    def read(self, offset: int = 0, size: int | None = None) -> bytearray:
        """Return a copy of `size` bytes, by default of all from `offset` to the end."""
        if size is None:
            size = self.size - offset
        _check_fits(self, "uint8", [size], offset)
        content = bytearray(size)
        if size:
            destination = (ctypes.c_char * size).from_buffer(content)
            call_checked("gdrclient_buffer_read", self.handle, offset, destination, size)
        return content

    def write(self, content: Any, offset: int = 0) -> None:
        """Copy anything that has the buffer protocol to `offset`, and wait until that is done."""
        check_sizes(offset=offset)
        memory = memoryview(content)
        # ctypes can point into bytes and into writable, contiguous memory. The rest needs a copy.
        if isinstance(content, bytes):
            source: Any = content
        elif memory.readonly or not memory.c_contiguous:
            source = memory.tobytes()
        else:
            source = (ctypes.c_char * memory.nbytes).from_buffer(memory)
        if memory.nbytes:
            call_checked("gdrclient_buffer_write", self.handle, offset, source, memory.nbytes)

    def synchronize(self) -> None:
        """Wait for all work in the primary CUDA context of the buffer's device, if it has one."""
        call_checked("gdrclient_buffer_synchronize", self.handle)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self.device == HOST else (_DLPACK_CUDA, self.device)

    def __dlpack__(self, **request: Any) -> object:
        return self.view("uint8").__dlpack__(**request)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self.view("uint8").__cuda_array_interface__

    def __repr__(self) -> str:
        return f"<gdrclient.Buffer of {self.size} bytes on {self.gpu or 'the host'}>"


def _synchronize_before_release(handle: BufferHandle) -> None:
    """A kernel may still be using the memory when Python drops it, and unmapping does not wait."""
    if "gdrclient_buffer_set_stream" in functions():
        call("gdrclient_buffer_set_stream", handle, ALL_STREAMS)
        return
    synchronize = functions()["gdrclient_buffer_synchronize"]
    release = handle.free

    def synchronize_and_release(buffer: Handle) -> None:
        synchronize(buffer, None)
        release(buffer)

    handle.free = synchronize_and_release


class _Byte(ctypes.Union):
    """An array of unions has the format "B". One of c_ubyte has "<B", which memoryview refuses."""

    _fields_ = [("value", ctypes.c_ubyte)]


class _HostBuffer(Buffer):
    """A Buffer that can be indexed, and that has the buffer protocol.

    It inherits that protocol from a ctypes array. The length of such an array is part of its class,
    so each size gets its own subclass. Python 3.12's __buffer__() could mark the memory read-only,
    but torch.frombuffer() does not keep such an object alive, and would read unmapped memory.
    """

    def _bytes(self, is_write: bool = False) -> Any:
        if self.is_asleep:
            raise invalid_argument("the buffer is asleep, and has no memory", "Wake it first.")
        if is_write and self.is_read_only:
            remedy = "Write to a buffer of your own."
            raise Error(errno.EROFS, "read-only", "the buffer is mapped read-only", remedy)
        return (ctypes.c_ubyte * self.size).from_address(self.address)

    @property
    def _as_parameter_(self) -> Any:
        """With this, ctypes takes the buffer where a function wants a pointer to c_ubyte."""
        return ctypes.cast(self.address, ctypes.POINTER(ctypes.c_ubyte))

    def __getitem__(self, index: Any) -> Any:
        return self._bytes()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._bytes(is_write=True)[index] = value

    def __iter__(self) -> Iterator[int]:
        yield from self._bytes()


@functools.lru_cache(maxsize=16)
def _host_buffer_class(size: int) -> Any:
    metaclass: Any = type(ctypes.Array)
    members = {"_type_": _Byte, "_length_": size, "__hash__": object.__hash__}
    for name in ("__getitem__", "__setitem__"):
        members[name] = getattr(_HostBuffer, name)
    return metaclass("Buffer", (ctypes.Array, _HostBuffer), members)


def create_buffer(function: str, *arguments: Any) -> Buffer:
    """Call a function of the library that makes a buffer, and return that as a Buffer."""
    handle = create(BufferHandle, function, *arguments)
    _synchronize_before_release(handle)
    address = call("gdrclient_buffer_address", handle) or 0
    size = call("gdrclient_buffer_size", handle)
    device = call("gdrclient_buffer_device", handle)

    buffer: Buffer = _host_buffer_class(size).from_address(address) if device == HOST else Buffer()
    buffer.handle = handle
    buffer.address = address
    buffer.size = size
    buffer.device = device
    return buffer
