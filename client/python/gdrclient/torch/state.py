"""Makes the tensors that lie in a buffer, and finds the buffer that a tensor lies in.

Each tensor gets a storage of its own, which is a slice of the buffer's. PyTorch takes tensors on
one storage for views of each other: autograd would blame a write to one on all the others, and
torch.save() and copy.deepcopy() would take the whole buffer along with any one of them.
"""

from __future__ import annotations

import contextlib
import errno
import weakref
from collections import OrderedDict
from typing import Any, NamedTuple

import torch

from gdrclient import index, shards
from gdrclient._abi import ANYWHERE, HOST
from gdrclient._library import GONE, Error, invalid_argument
from gdrclient._waiting import Countdown
from gdrclient.buffer import Buffer
from gdrclient.client import Client


class Origin(NamedTuple):
    """The export that a buffer was last attached from or published as."""

    name: str
    # This is None unless the user gave one, so that no attachment keeps a connection of its own.
    client: Client | None
    fingerprint: str | None = None  # the one that attach() was told to require
    is_update: bool = False  # which is safe to read only as a WeightReceiver does


# These are the buffers that have tensors in them. An entry goes when the last of those does.
_buffers: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()
origins: weakref.WeakKeyDictionary[Buffer, Origin] = weakref.WeakKeyDictionary()


def ordinal_of(device: Any) -> int:
    """Turn anything that torch.device() accepts into a CUDA ordinal, or HOST."""
    remedy = "Give a CUDA device, or device='cpu' for host memory."
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError):
        raise invalid_argument(f"PyTorch knows no device {device!r:.80}", remedy) from None
    if device.type not in ("cpu", "cuda"):
        raise invalid_argument(f"cannot share memory on {device}", remedy)
    if device.type == "cpu":
        return HOST
    if device.index is None and not torch.cuda.is_available():
        raise Error(errno.ENODEV, "no-such-gpu", "PyTorch sees no GPU", remedy)
    return int(torch.cuda.current_device() if device.index is None else device.index)


def device_of_streams(ordinal: int) -> contextlib.AbstractContextManager[Any]:
    """A call on host memory takes a default stream for that of the current device, so set that."""
    return contextlib.nullcontext() if ordinal == HOST else torch.cuda.device(ordinal)


class StateDict(dict[str, torch.Tensor]):
    """A dict of tensors that lie in one `buffer`, with what their publisher said of them."""

    buffer: Buffer
    metadata: Any = None
    placements: dict[str, index.Placement]

    def remap(
        self, *, timeout: float | None = 0, version: int | None = None, stream: Any = None
    ) -> None:
        """Move the tensors to a newer export of their name, at the addresses that they have."""
        client, name = self._find_export(version, timeout)
        if version is None and shards.is_shard(name):
            raise invalid_argument(f"the shard {name!r} is never replaced", "Give a version.")
        newer_than = self.buffer.generation if version is None else 0
        self._move(client, name, stream, timeout, newer_than)

    def sleep(self, *, stream: Any = None) -> None:
        """Give up the memory but keep its addresses. Nothing may use the tensors until wake()."""
        self.buffer.sleep(stream=stream)

    def wake(self, *, timeout: float | None = 0, version: int | None = None) -> None:
        """Map the export that now has the tensors' name at their addresses."""
        client, name = self._find_export(version, timeout)
        self._move(client, name, None, timeout)

    def _find_export(self, version: int | None, timeout: float | None) -> tuple[Client, str]:
        if self.buffer.route == "local":
            raise invalid_argument(
                "these tensors are the publisher's own", "Use a state dict from attach()."
            )
        origin = origins[self.buffer]
        if origin.is_update:
            raise invalid_argument("these tensors are a WeightReceiver's", "Call its update().")
        client, name = origin.client or Client(), origin.name
        if version is not None:
            name = shards.await_counterpart(client, name, version, timeout)
        return client, name

    def _move(
        self, client: Client, name: str, stream: Any, timeout: float | None = 0, newer_than: int = 0
    ) -> None:
        origin, countdown = origins[self.buffer], Countdown(timeout)
        while True:
            options: dict[str, Any] = {"timeout": countdown.left(), "newer_than": newer_than}
            if origin.fingerprint is not None:
                _, checked = self._inspect(client, name, stream, origin.fingerprint, **options)
                options = {"generation": checked}
            try:
                # The library compares the layout labels, so the tensors need not be read again.
                client.remap(self.buffer, name, stream=stream, **options)
                break
            except Error as error:
                if error.code == "wrong-layout":
                    self._explain_layout(client, name, stream, error)
                if "generation" not in options or error.code not in GONE:
                    raise
        origins[self.buffer] = origin._replace(name=name)
        self.metadata = index.read_metadata(self.buffer.metadata)

    def _inspect(
        self, client: Client, name: str, stream: Any, fingerprint: str | None, **waiting: Any
    ) -> tuple[index.Index, int]:
        """Return the index and generation of an export, and leave these tensors as they are."""
        is_alike = (client.wait(name, **waiting).gpu is None) == (self.buffer.device == HOST)
        other = client.attach(name, self.buffer.device if is_alike else ANYWHERE, read_only=True)
        try:
            return index.read(other.metadata, other.size, fingerprint), other.generation
        finally:
            # Releasing it while it is awake would wait for the whole device.
            other.sleep(stream=stream)

    def _explain_layout(self, client: Client, name: str, stream: Any, error: Error) -> None:
        """The library knows only that two labels differ, so name the tensor that does."""
        error.remedy = "Attach it anew, and rebuild what points into the old tensors."
        with contextlib.suppress(Error):
            old = index.read(self.buffer.metadata, self.buffer.size, None)
            new, _ = self._inspect(client, name, stream, None, timeout=0)
            if difference := index.first_difference(old, new):
                error.message = f"{name!r} does not fit the tensors that are mapped: {difference}"

    def __copy__(self) -> StateDict:
        copy = StateDict(self)
        vars(copy).update(vars(self))
        return copy

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Be saved as the tensors alone, in a type that torch.load() accepts by default."""
        return OrderedDict, (), None, None, iter(self.items())


def storage_of(buffer: Buffer) -> torch.UntypedStorage:
    """Return the whole buffer as a storage, which keeps the Buffer object alive."""
    _buffers[buffer.address] = buffer
    if buffer.route != "local":
        # Only DLPack can put another GPU's memory on this one, but it keeps just the mapping alive.
        storage = torch.from_dlpack(buffer).untyped_storage()
        vars(storage).update(buffer=buffer)
        return storage
    if buffer.device == HOST:
        return torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage()
    return torch.as_tensor(buffer, device=f"cuda:{buffer.device}").untyped_storage()


def _empty_tensor(dtype: str, device: torch.device) -> torch.Tensor:
    if not hasattr(torch, dtype):
        raise invalid_argument(f"this PyTorch has no {dtype}", "Upgrade PyTorch.")
    return torch.empty(0, dtype=getattr(torch, dtype), device=device)


def make_state(buffer: Buffer, contents: index.Index) -> StateDict:
    """Return the tensors that the index lists. This loop is much of the time of an attach."""
    state = StateDict()
    state.buffer = buffer
    state.metadata = contents.metadata
    state.placements = contents.placements
    whole = storage_of(buffer)
    # UntypedStorage's own method only adds a check for the meta device, and takes thrice as long.
    cut = super(torch.UntypedStorage, whole).__getitem__
    empty = {each: _empty_tensor(each, whole.device) for each in {e[1] for e in contents.entries}}
    storages: dict[tuple[int, int], torch.UntypedStorage] = {}
    for (name, dtype, offset, shape, strides), span in zip(contents.entries, contents.spans):
        if not span:
            state[name] = empty[dtype].new_empty(shape)
            continue
        storage = storages.get((offset, span))
        if storage is None:
            storage = storages[offset, span] = cut(slice(offset, offset + span))
        # Unlike detach(), `data` gives the new tensor a version counter of its own.
        state[name] = empty[dtype].data.set_(storage, 0, shape, strides)
    return state


def open_state(buffer: Buffer, origin: Origin) -> StateDict:
    """Return the tensors of a buffer that has just been attached."""
    origins[buffer] = origin
    return make_state(buffer, index.read(buffer.metadata, buffer.size, origin.fingerprint))


def find_buffer(tensor: torch.Tensor) -> Buffer | None:
    """Return the buffer that a plain, dense tensor lies in, if it is one of this package's."""
    address = tensor.data_ptr()
    for reference in _buffers.valuerefs():
        buffer = reference()
        if buffer is not None and buffer.address <= address < buffer.address + buffer.size:
            return buffer
    return None


def has_buffers() -> bool:
    return bool(_buffers)


def entry_of(name: str, tensor: torch.Tensor, buffer: Buffer) -> index.Entry:
    """Describe a tensor that lies in the buffer, or has no elements."""
    offset = tensor.data_ptr() - buffer.address if tensor.numel() else 0
    return index.Entry(name, dtype_name(tensor.dtype), offset, [*tensor.shape], [*tensor.stride()])


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
