"""The two ends of a channel, which carries messages through a ring of slots.

docs/channels.md explains channels, and torch/channel.py sends PyTorch's tensors through them.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import math
import time
import traceback
from collections.abc import Iterator, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any, TypeVar

from gdrclient._abi import ANYWHERE, WAIT_FOREVER, ChannelHandle, OptionsHandle
from gdrclient._library import (
    Error,
    call,
    call_checked,
    check_sizes,
    create,
    encode_string,
    invalid_argument,
    make_options,
)
from gdrclient._waiting import milliseconds, waiting
from gdrclient.buffer import Buffer, View, create_buffer, parse_stream
from gdrclient.client import Client
from gdrclient.dtypes import find_dtype

# A cancel check would take longer to set up than a message takes to arrive. So a wait is made in
# steps of this many milliseconds, between which Python runs the handlers of signals.
_STEP_MS = 100
# After any other error, an end can do nothing more.
_PASSING_ERRORS = ("invalid-argument", "interrupted", "wait-timed-out")

SomeEnd = TypeVar("SomeEnd", bound="_End")


@dataclasses.dataclass
class Slot:
    """The `size` bytes at `offset` in a channel's `buffer`: a free slot, or a message."""

    buffer: Buffer
    offset: int
    size: int
    metadata: bytes
    _is_handed_over: bool = dataclasses.field(default=False, init=False, repr=False)

    @property
    def address(self) -> int:
        return self.buffer.address + self.offset

    def _check_held(self) -> None:
        if self._is_handed_over:
            raise invalid_argument(
                "the slot has been sent or released, and now belongs to the other end",
                "Use it before that. In a loop over messages(), that is before the next message.",
            )

    def _check_fits(self, size: int) -> None:
        self._check_held()
        if size > self.size:
            raise invalid_argument(
                f"{size} bytes pass the end of the slot or message, which has {self.size}",
                "Use less of it, or create a channel with larger slots.",
            )

    def view(self, dtype: str, shape: Sequence[int] | None = None) -> View:
        """Give the bytes a type and a shape, by default one dimension."""
        element_size = find_dtype(dtype).size
        if shape is None:
            shape = [self.size // element_size]
        self._check_fits(math.prod(shape) * element_size)
        return self.buffer.view(dtype, shape, self.offset)

    def read(self) -> bytearray:
        """Return a copy of the bytes."""
        self._check_held()
        return self.buffer.read(self.offset, self.size)

    def write(self, content: Any) -> int:
        """Copy anything that has the buffer protocol to the start, and return its size."""
        size = memoryview(content).nbytes
        self._check_fits(size)
        self.buffer.write(content, self.offset)
        return size


@functools.cache
def _step_options(step_ms: int) -> OptionsHandle | None:
    return make_options(timeout=step_ms)


class _End:
    """What a producer and a consumer have in common."""

    def __init__(self, handle: ChannelHandle) -> None:
        self._channel: ChannelHandle | None = handle
        self._buffer: Buffer | None = create_buffer("gdrclient_channel_buffer", handle)
        self._reserved: Slot | None = None
        self._is_over = False
        self.slot_size: int = call("gdrclient_channel_slot_size", handle)
        self.device: int = self._buffer.device

    def _slots(self) -> Buffer:
        buffer = self._buffer
        if buffer is None:
            raise invalid_argument("this end of the channel is closed", "Make a new one.")
        return buffer

    def _call(self, function: str, *arguments: Any) -> None:
        self._slots()
        try:
            call_checked(function, self._channel, *arguments)
        except BaseException as exception:
            # The traceback would keep the handle, so that closing would not free the end.
            traceback.clear_frames(exception.__traceback__)
            if isinstance(exception, Error) and exception.code not in _PASSING_ERRORS:
                self._is_over = True
            raise

    def _wait(self, function: str, timeout: float | None, *outputs: Any) -> None:
        """Call a function that waits, and go on through signals whose handlers do not raise."""
        if timeout is not None and math.isnan(timeout):
            raise invalid_argument("the timeout is not a number", "Give seconds, or None.")
        ends_at = math.inf if timeout is None else time.monotonic() + timeout
        step_ms = _STEP_MS if timeout is None else min(milliseconds(timeout), _STEP_MS)
        while True:
            try:
                self._call(function, _step_options(step_ms), *outputs)
                return
            except Error as error:
                left = ends_at - time.monotonic()
                if error.code != "interrupted" and (error.code != "wait-timed-out" or left <= 0):
                    raise
            step_ms = min(milliseconds(left), _STEP_MS)

    def _close(self, timeout: float | None) -> None:
        try:
            if self._channel is not None and not self._is_over:
                self._wait("gdrclient_channel_finish", timeout)
        finally:
            self._free()

    def _free(self) -> None:
        self._channel = None
        self._buffer = None
        self._reserved = None

    def __enter__(self: SomeEnd) -> SomeEnd:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        # The other end must not take a stream that an exception has cut short for a whole one.
        if kind is None:
            self._close(None)
        else:
            self._free()


class Producer(_End):
    """Creates the channel `name`, with `slots` slots of `slot_size` bytes on `device`."""

    slot_size: int
    device: int

    def __init__(
        self,
        name: str,
        slot_size: int,
        device: int = 0,
        *,
        slots: int = 4,
        client: Client | None = None,
    ) -> None:
        check_sizes(slot_size=slot_size, slots=slots)
        arguments = (client or Client())._handle, encode_string("name", name), device
        with waiting(None) as options:
            handle = create(
                ChannelHandle, "gdrclient_channel_create", *arguments, slot_size, slots, options
            )
        super().__init__(handle)

    def reserve(self, *, timeout: float | None = None) -> Slot:
        """Wait until the next slot is free, and return it for the caller to fill."""
        buffer = self._slots()
        address = c_void_p()
        self._wait("gdrclient_channel_reserve", timeout, byref(address))
        if self._reserved is None:
            offset = (address.value or 0) - buffer.address
            self._reserved = Slot(buffer, offset, self.slot_size, b"")
        return self._reserved

    def send(self, size: int, *, metadata: bytes = b"", stream: Any = None) -> None:
        """Send the first `size` bytes of the reserved slot, once the work on `stream` is done."""
        check_sizes(size=size)
        metadata = bytes(memoryview(metadata))
        self._call("gdrclient_channel_send", size, metadata, len(metadata), parse_stream(stream))
        if self._reserved is not None:
            self._reserved._is_handed_over = True
        self._reserved = None

    def close(self, *, timeout: float | None = None) -> None:
        """End the stream of messages, and wait until a consumer has opened the channel."""
        self._close(timeout)


class Consumer(_End):
    """Opens the channel `name` on `device`, and waits `timeout` seconds for it to be created."""

    slot_size: int
    device: int

    def __init__(
        self,
        name: str,
        device: int = ANYWHERE,
        *,
        timeout: float | None = None,
        client: Client | None = None,
    ) -> None:
        arguments = (client or Client())._handle, encode_string("name", name), device
        wait = WAIT_FOREVER if timeout is None else milliseconds(timeout)
        with waiting(None, timeout=wait) as options:
            handle = create(ChannelHandle, "gdrclient_channel_open", *arguments, options)
        super().__init__(handle)

    def receive(self, *, timeout: float | None = None) -> Slot:
        """Wait for the next message, which stays in its slot until it is released."""
        buffer = self._slots()
        address, size, metadata_size = c_void_p(), c_size_t(), c_size_t()
        self._wait("gdrclient_channel_receive", timeout, byref(address), byref(size))
        found = call("gdrclient_channel_metadata", self._channel, byref(metadata_size))
        metadata = ctypes.string_at(found, metadata_size.value) if found else b""
        return Slot(buffer, (address.value or 0) - buffer.address, size.value, metadata)

    def release(self, message: Slot, *, stream: Any = None) -> None:
        """Give a message's slot back to the producer, once the work on `stream` is done."""
        message._check_held()
        self._call("gdrclient_channel_release", message.address, parse_stream(stream))
        message._is_handed_over = True

    def messages(self, *, timeout: float | None = None, stream: Any = None) -> Iterator[Slot]:
        """Yield each message up to the end of the stream, and release it before the next."""
        while True:
            try:
                message = self.receive(timeout=timeout)
            except Error as error:
                if error.code == "channel-closed":
                    return
                raise
            try:
                yield message
            finally:
                if self._channel is not None and not message._is_handed_over:
                    self.release(message, stream=stream)

    def close(self) -> None:
        """Tell the producer that no more messages are wanted."""
        self._close(None)
