"""Sends PyTorch's tensors through a channel, in order with the current CUDA stream.

A message holds one contiguous tensor. Its metadata begins with a line that gives the dtype and the
shape, such as "bfloat16 8 4096", and the caller's own metadata follows.
"""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from gdrclient import channel
from gdrclient._abi import ANYWHERE, HOST
from gdrclient._library import Error, invalid_argument
from gdrclient.client import Client
from gdrclient.dtypes import DTYPES, find_dtype
from gdrclient.torch import dtensors
from gdrclient.torch.state import dtype_name, ordinal_of

_LENGTH_MAX = (1 << 63) - 1


@functools.lru_cache(maxsize=256)
def _encode(dtype: torch.dtype, shape: tuple[int, ...]) -> tuple[bytes, int]:
    """Return the line that describes a tensor, and the tensor's size in bytes."""
    name = dtype_name(dtype)
    if min(shape, default=0) < 0:
        raise invalid_argument(f"the shape is {list(shape)}", "Give lengths of 0 or more.")
    line = " ".join([name, *map(str, shape)]).encode() + b"\n"
    return line, math.prod(shape) * find_dtype(name).size


@functools.lru_cache(maxsize=256)
def _decode(line: bytes, size: int) -> tuple[torch.dtype, tuple[int, ...]]:
    """Return the dtype and shape that a producer's line gives, if they fit `size` bytes exactly."""
    name, *lengths = line.decode(errors="replace").split(" ")
    if name in DTYPES and all(length.isascii() and length.isdigit() for length in lengths):
        if not hasattr(torch, name):
            raise invalid_argument(f"this PyTorch has no {name}", "Upgrade PyTorch.")
        shape = tuple(map(int, lengths))
        has_strides = math.prod(filter(None, shape)) * DTYPES[name].size <= _LENGTH_MAX
        if has_strides and math.prod(shape) * DTYPES[name].size == size:
            return getattr(torch, name), shape
    raise invalid_argument(
        "the message is not a tensor",
        "Send it with a TensorProducer, or receive it with gdrclient.Consumer.",
    )


class _End:
    """What a producer and a consumer have in common."""

    def __init__(self, end: channel.Producer | channel.Consumer) -> None:
        self._end = end
        self._bytes: torch.Tensor | None = torch.from_dlpack(end._slots())
        self._lock = threading.Lock()
        self.device: torch.device = self._bytes.device

    def _take_turn(self) -> None:
        """Two threads, or two nested blocks, would otherwise fill the same slot."""
        if not self._lock.acquire(blocking=False):
            raise invalid_argument(
                "another call on this end of the channel is under way",
                "Use each end from one thread at a time, and do not nest reserve().",
            )

    def _stream(self) -> int:
        if self._end.device == HOST:
            return 0
        return int(torch.cuda.current_stream(self._end.device).cuda_stream)

    def _tensor(self, slot: channel.Slot, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
        """Views of one tensor would share a version counter, and so disturb autograd."""
        assert self._bytes is not None
        tensor = torch.empty(0, dtype=dtype, device=self.device)
        storage: Any = self._bytes.untyped_storage()
        return tensor.set_(storage, slot.offset // tensor.element_size(), shape, ())

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            self._end.__exit__(kind, *exception)
        finally:
            self._bytes = None


class TensorProducer(_End):
    """Creates the channel `name`, with `slots` slots of `slot_size` bytes on `device`."""

    device: torch.device
    _end: channel.Producer

    def __init__(
        self,
        name: str,
        slot_size: int,
        device: Any = "cuda",
        *,
        slots: int = 4,
        client: Client | None = None,
    ) -> None:
        ordinal = ordinal_of(device)
        super().__init__(channel.Producer(name, slot_size, ordinal, slots=slots, client=client))

    def __enter__(self) -> TensorProducer:
        return self

    @contextlib.contextmanager
    def reserve(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        *,
        metadata: bytes = b"",
        timeout: float | None = None,
    ) -> Iterator[torch.Tensor]:
        """Give an uninitialised tensor in the next slot, and send it if the block ends normally."""
        line, size = _encode(dtype, tuple(shape))
        if size > self._end.slot_size:
            raise invalid_argument(
                f"the tensor has {size} bytes, but the channel's slots have {self._end.slot_size}",
                "Send it in parts, or create a channel with larger slots.",
            )
        metadata = line + bytes(memoryview(metadata))
        self._take_turn()
        try:
            yield self._tensor(self._end.reserve(timeout=timeout), dtype, shape)
            self._end.send(size, metadata=metadata, stream=self._stream())
        finally:
            self._lock.release()

    def send(
        self, tensor: torch.Tensor, *, metadata: bytes = b"", timeout: float | None = None
    ) -> None:
        """Copy a tensor into the next slot, and send it. The caller may then change the tensor."""
        if not dtensors.is_plain(tensor) or tensor.is_meta:
            raise invalid_argument(
                "only a plain, dense tensor that has values can be sent",
                "Convert it first (to_dense(), to_local()).",
            )
        with self.reserve(tensor.shape, tensor.dtype, metadata=metadata, timeout=timeout) as slot:
            slot.copy_(tensor.detach())

    def close(self, *, timeout: float | None = None) -> None:
        """End the stream of tensors, and wait until a consumer has opened the channel."""
        try:
            self._end.close(timeout=timeout)
        finally:
            self._bytes = None


class TensorConsumer(_End):
    """Opens the channel `name` on `device`, and waits `timeout` seconds for it to be created.

    Iterating over it receives each tensor up to the end of the stream. `metadata` is that of the
    last tensor.
    """

    device: torch.device
    metadata: bytes
    _end: channel.Consumer

    def __init__(
        self,
        name: str,
        device: Any = None,
        *,
        timeout: float | None = None,
        client: Client | None = None,
    ) -> None:
        ordinal = ANYWHERE if device is None else ordinal_of(device)
        super().__init__(channel.Consumer(name, ordinal, timeout=timeout, client=client))
        self.metadata = b""

    def __enter__(self) -> TensorConsumer:
        return self

    @contextlib.contextmanager
    def borrow(self, *, timeout: float | None = None) -> Iterator[torch.Tensor]:
        """Give the next tensor where it lies, and release its slot when the block ends."""
        message = self._end.receive(timeout=timeout)
        try:
            line, _, self.metadata = message.metadata.partition(b"\n")
            yield self._tensor(message, *_decode(line, message.size))
        finally:
            if self._bytes is not None:
                self._end.release(message, stream=self._stream())

    def receive(self, *, timeout: float | None = None) -> torch.Tensor:
        """Return a copy of the next tensor, which is the caller's to keep."""
        with self.borrow(timeout=timeout) as tensor:
            return tensor.clone()

    def __iter__(self) -> Iterator[torch.Tensor]:
        while True:
            try:
                tensor = self.receive()
            except Error as error:
                if error.code == "channel-closed":
                    return
                raise
            yield tensor

    def close(self) -> None:
        """Tell the producer that no more tensors are wanted."""
        self.__exit__(None)
