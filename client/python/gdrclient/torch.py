"""State dicts, shared as one allocation."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from gdrclient import index, shards
from gdrclient._library import invalid
from gdrclient.buffer import ANYWHERE, HOST, Buffer
from gdrclient.client import Client, Fabric
from gdrclient.dtypes import DTYPES
from gdrclient.listings import gpus

# By address. Each lasts as long as a tensor in it.
_allocated: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()


class StateDict(dict[str, torch.Tensor]):
    """Tensors, and the buffer that they are in."""

    buffer: Buffer


def _ordinal(device: Any) -> int:
    device = torch.device(device)
    if device.type not in ("cpu", "cuda"):
        raise invalid(f"cannot share memory on {device}", "Give a CUDA device, or 'cpu'.")
    if device.type == "cpu":
        return HOST
    return int(torch.cuda.current_device() if device.index is None else device.index)


def _dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _check_plain(state: Mapping[str, torch.Tensor]) -> None:
    for name, tensor in state.items():
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if not isinstance(name, str) or not is_plain or tensor.layout != torch.strided:
            raise invalid(
                f"{name!r} is not a plain, dense tensor with a string for a name",
                "Leave it out, or convert it first (to_dense(), to_local()).",
            )


def _make_tensors(buffer: Buffer, whole: torch.Tensor, entries: Sequence[index.Entry]) -> StateDict:
    state, typed = StateDict(), {}
    state.buffer = buffer
    for name, dtype, offset, shape, strides in entries:
        element = DTYPES[dtype].size
        if dtype not in typed:
            if not hasattr(torch, dtype):
                raise invalid(f"this PyTorch has no {dtype}", "Upgrade PyTorch.")
            typed[dtype] = (
                whole[: buffer.size // element * element].view(getattr(torch, dtype)).detach()
            )
        state[name] = typed[dtype].as_strided(shape, strides, offset // element)
    return state


def _allocate(
    client: Client, like: Mapping[str, torch.Tensor], ordinal: int, fabric: Fabric
) -> StateDict:
    layout = index.Layout()
    places: dict[Any, index.Entry] = {}
    for name, tensor in like.items():
        # Not by address, which tensors on the meta device lack.
        place = tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.stride()
        tie = place, tensor.dtype, tensor.shape, tensor.is_conj(), tensor.is_neg()
        if tie in places:
            layout.entries.append(places[tie]._replace(name=name))
        else:
            places[tie] = layout.add(name, _dtype_name(tensor), tensor.shape)
    buffer = client.alloc(layout.size, ordinal, fabric=fabric)
    _allocated[buffer.address] = buffer
    # Unlike DLPack, these two keep the Python object alive.
    if ordinal == HOST:
        whole = torch.frombuffer(buffer, dtype=torch.uint8)
    else:
        whole = torch.as_tensor(buffer, device=f"cuda:{ordinal}")
    return _make_tensors(buffer, whole, layout.entries)


def allocate(
    like: Mapping[str, torch.Tensor],
    device: Any = "cuda",
    *,
    client: Client | None = None,
    fabric: Fabric = "off",
) -> StateDict:
    """Uninitialised tensors with the shapes, dtypes and ties of `like`, which may be on the meta
    device. Publishing them, or views of them, takes no copy."""
    _check_plain(like)
    return _allocate(client or Client(), like, _ordinal(device), fabric)


def _find_buffer(state: Mapping[str, torch.Tensor]) -> Buffer | None:
    if any(tensor.is_conj() or tensor.is_neg() for tensor in state.values()):
        return None
    addresses = {tensor.untyped_storage().data_ptr() for tensor in state.values()}
    return _allocated.get(addresses.pop()) if len(addresses) == 1 else None


def _copy(
    client: Client, state: Mapping[str, torch.Tensor], ordinal: int, fabric: Fabric
) -> StateDict:
    copy = _allocate(client, state, ordinal, fabric)
    for name, tensor in state.items():
        if tensor.is_meta:
            raise invalid(f"{name!r} is on the meta device, and has no values", "Load it first.")
        copy[name].copy_(tensor.detach())
    return copy


def publish(
    name: str,
    state: Mapping[str, torch.Tensor],
    *,
    device: Any = None,
    fingerprint: str | None = None,
    persistent: bool = False,
    idle_limit: float = 0,
    rank: int = 0,
    world_size: int | None = None,
    version: int | None = None,
    fabric: Fabric = "off",
    client: Client | None = None,
) -> StateDict:
    """Returns the shared tensors: a copy, unless `state` is from allocate(). Without a `device`
    they go on the first GPU that holds one of them, or else in host memory."""
    _check_plain(state)
    client = client or Client()
    is_shard = world_size is not None or version is not None or rank != 0
    export = shards.shard_name(name, version, rank, world_size or 1) if is_shard else name
    on_gpus = (tensor.device for tensor in state.values() if tensor.is_cuda)
    ordinal = _ordinal(next(on_gpus, "cpu") if device is None else device)
    buffer = _find_buffer(state)
    if buffer is not None and buffer.device == ordinal:
        shared = StateDict(state)
        shared.buffer = buffer
    else:
        shared = _copy(client, state, ordinal, fabric)
    entries = [
        index.Entry(key, _dtype_name(t), t.storage_offset() * t.element_size(), t.shape, t.stride())
        for key, t in shared.items()
    ]
    if ordinal != HOST:
        torch.cuda.synchronize(ordinal)
    metadata = index.encode(entries, fingerprint)
    client.publish(
        export,
        shared.buffer,
        metadata=metadata,
        persistent=persistent,
        idle_limit=idle_limit,
        exclusive=is_shard,
    )
    if version is not None:
        shards.retire_older_versions(client, name, version)
    return shared


def latest_version(name: str, *, timeout: float | None = 0, client: Client | None = None) -> int:
    """Of those that every rank has published. Ask on one rank, and tell the others."""
    return shards.await_version(client or Client(), name, None, timeout)[0]


def attach(
    name: str,
    device: Any = None,
    *,
    fingerprint: str | None = None,
    timeout: float | None = 0,
    newer_than: int = 0,
    version: int | None = None,
    rank: int | None = None,
    allow_copy: bool = False,
    client: Client | None = None,
) -> StateDict:
    """The published tensors themselves, for load_state_dict(assign=True). With a `version`, the
    shard of that `rank`, or else the one on `device`, which is then the current GPU by default."""
    client = client or Client()
    ordinal = ANYWHERE if device is None else _ordinal(device)
    if version is not None:
        found = shards.await_version(client, name, version, timeout)[1]
        if device is None and any(shard.export.gpu for shard in found):
            ordinal = _ordinal("cuda")
        name = shards.choose_shard(found, rank, gpus()[ordinal].uuid if ordinal >= 0 else None).name
    elif rank is not None:
        raise invalid("a rank needs a version", "Give all ranks the one from latest_version().")
    buffer = client.attach(
        name, ordinal, timeout=timeout, newer_than=newer_than, allow_copy=allow_copy
    )
    entries = index.decode(buffer.metadata, buffer.size, fingerprint)
    return _make_tensors(buffer, torch.from_dlpack(buffer), entries)
