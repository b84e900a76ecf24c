"""Publishes and attaches state dicts, whole or as the shards of a version."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from gdrclient import index, runs, shards
from gdrclient._abi import ANYWHERE, HOST
from gdrclient._library import Error, invalid_argument
from gdrclient.buffer import Buffer
from gdrclient.client import Client, Fabric
from gdrclient.listings import uuid_of
from gdrclient.torch import dtensors, packing
from gdrclient.torch.state import (
    Origin,
    StateDict,
    entry_of,
    find_buffer,
    open_state,
    ordinal_of,
    origins,
)

# PyTorch's modules have one of these in the name of every parameter, and of no buffer.
_PARAMETER_WORDS = ("weight", "bias")


def _keep_ties(state: StateDict, like: Mapping[str, torch.Tensor], ties: dict[str, str]) -> None:
    """Make tied weights one Parameter, since load_state_dict(assign=True) wraps each other tensor
    in a Parameter of its own, and an optimiser would then step the same memory twice."""
    for name, first in ties.items():
        # A state dict does not say which tensors are parameters, unless made with keep_vars=True.
        attributes = f"{name.rpartition('.')[2]} {first.rpartition('.')[2]}"
        is_parameter = isinstance(like[name], torch.nn.Parameter) or (
            like[name].is_floating_point() and any(word in attributes for word in _PARAMETER_WORDS)
        )
        if is_parameter and not isinstance(state[first], torch.nn.Parameter):
            state[first] = torch.nn.Parameter(state[first], requires_grad=False)
    for name, first in ties.items():
        state[name] = state[first]


def allocate(
    like: Mapping[str, torch.Tensor],
    device: Any = "cuda",
    *,
    client: Client | None = None,
    fabric: Fabric = "off",
) -> StateDict:
    """Return uninitialised tensors in shareable memory, which publish() will not have to copy.

    They have the shapes, dtypes and ties of `like`, whose tensors may be on the meta device.
    """
    if dtensors.placements_of(like):
        raise invalid_argument("cannot allocate DTensors", "Publish them, which takes a copy.")
    like = dtensors.local_parts(like)
    plan = packing.Packing(like, packing.choose_dtypes(like, None))
    state = plan.allocate(client or Client(), ordinal_of(device), fabric)
    _keep_ties(state, like, plan.ties)
    return state


def _own_buffer(tensor: torch.Tensor) -> Buffer | None:
    buffer = find_buffer(tensor)
    return buffer if buffer is not None and buffer.route == "local" else None


def _buffer_to_share(
    state: Mapping[str, torch.Tensor],
    dtypes: Mapping[str, torch.dtype],
    ordinal: int,
    copy: bool | None,
) -> Buffer | None:
    """Return the buffer from allocate() that can be published as it is, if there is one."""
    buffers = {name: _own_buffer(tensor) for name, tensor in state.items() if tensor.numel()}
    buffer = next((each for each in buffers.values() if each is not None), None)
    # PyTorch conjugates and negates lazily, by a flag that the index cannot express.
    strays = [
        name
        for name, found in buffers.items()
        if found is not buffer or state[name].is_conj() or state[name].is_neg()
    ]
    if buffer is None:
        reason = "they are not from allocate()"
    elif buffer.device != ordinal or any(dtypes[name] != state[name].dtype for name in state):
        reason = "they are wanted on another device or with another dtype"
    elif strays:
        reason = f"{len(strays)} of them, such as {strays[0]!r}, are not in the others' allocation"
    else:
        return buffer
    remedy = "Allocate all of them in one call of allocate()"
    if copy is False:
        raise invalid_argument(f"the tensors would be copied, because {reason}", f"{remedy}.")
    if buffer is not None and strays:
        message = (
            f"publishing copies all the tensors, because {reason}. {remedy}, or say copy=True."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return None


def _fill(
    copies: StateDict, state: Mapping[str, torch.Tensor], names: list[str], stream: Any
) -> None:
    if stream is None:
        for device in {tensor.device for tensor in state.values() if tensor.is_cuda}:
            torch.cuda.synchronize(device)
    with contextlib.nullcontext() if stream is None else torch.cuda.stream(stream):
        packing.copy_all((copies[name], state[name]) for name in names)


def publish(
    name: str,
    state: Mapping[str, torch.Tensor],
    *,
    device: Any = None,
    dtype: packing.Cast = None,
    copy: bool | None = None,
    fingerprint: str | None = None,
    metadata: Any = None,
    read_only: bool = False,
    persistent: bool = False,
    idle_limit: float = 0,
    rank: int = 0,
    world_size: int | None = None,
    version: int | None = None,
    fabric: Fabric = "off",
    stream: Any = None,
    client: Client | None = None,
) -> StateDict:
    """Publish a state dict as one export, and return the shared tensors.

    They are copies, unless `state` is from allocate(). Without a `device` they go on the first GPU
    that holds one of them, or else in host memory. With a `version`, the export is the shard of
    `rank` among `world_size` ranks.
    """
    placements = dtensors.placements_of(state)
    state = dtensors.local_parts(state)
    packing.check_values(state)
    is_shard = world_size is not None or version is not None or rank != 0
    export = shards.shard_name(name, version, rank, world_size or 1) if is_shard else name
    if world_size is None and any(state[key].shape != at.shape for key, at in placements.items()):
        raise invalid_argument(
            "this rank has only a part of each DTensor", "Give the rank, world_size and version."
        )
    ordinal = packing.choose_ordinal(state, device)
    dtypes = packing.choose_dtypes(state, dtype)
    connection = client or Client()

    # A version must stay what it is while the publisher goes on writing to its own tensors.
    must_copy = is_shard if copy is None else copy
    buffer = None if must_copy else _buffer_to_share(state, dtypes, ordinal, copy)
    if buffer is None:
        plan = packing.Packing(state, dtypes)
        shared, entries = plan.allocate(connection, ordinal, fabric, persistent), plan.entries
        _fill(shared, state, plan.distinct_names, stream)
    else:
        shared, entries = StateDict(state), [entry_of(key, state[key], buffer) for key in state]
        shared.buffer = buffer
    shared.metadata, shared.placements = metadata, placements

    if ordinal != HOST and stream is None:
        torch.cuda.synchronize(ordinal)
    publish_export = functools.partial(
        connection.publish,
        export,
        shared.buffer,
        metadata=index.encode(entries, fingerprint, metadata, placements),
        read_only=read_only,
        persistent=persistent,
        idle_limit=idle_limit,
        exclusive=is_shard,
        stream=None if ordinal == HOST else stream,
    )
    with contextlib.ExitStack() as stack:
        if version is not None:
            stack.enter_context(shards.publishing(connection, name, version, rank, world_size or 1))
        index.publish_labelled(publish_export, index.layout_label(entries, placements))
    origins[shared.buffer] = Origin(export, client)
    return shared


def withdraw(name: str, *, client: Client | None = None) -> None:
    """Withdraw whatever there is of `name`: the export, its versions and its weight updates."""
    client = client or Client()
    exports = client.exports()
    found = [export for export in exports if export.name == name] + shards.exports_of(exports, name)
    for run in runs.list_runs(exports, name).values():
        found += run.exports()
    shards.withdraw_each(client, found)


def latest_version(
    name: str,
    *,
    timeout: float | None = 0,
    newer_than: int | None = None,
    client: Client | None = None,
) -> int:
    """Return the highest version that every rank has published.

    The answer can change at any time, so ask on one rank and broadcast it to the others.
    """
    version, _ = shards.await_version(client or Client(), name, None, timeout, newer_than)
    return version


def place_shard(
    found: list[shards.Shard], rank: int | None, device: Any
) -> tuple[shards.Shard, int]:
    """Return the shard that this process should attach, and the ordinal to map it on."""
    if device is None and any(shard.export.gpu for shard in found):
        device = "cuda"
    ordinal = ANYWHERE if device is None else ordinal_of(device)
    gpu = None if ordinal == ANYWHERE else uuid_of(ordinal)
    export = shards.choose_shard(found, rank, gpu)
    return next(shard for shard in found if shard.export == export), ordinal


def attach(
    name: str,
    device: Any = None,
    *,
    fingerprint: str | None = None,
    read_only: bool = False,
    timeout: float | None = 0,
    newer_than: int = 0,
    version: int | None = None,
    rank: int | None = None,
    allow_copy: bool = False,
    client: Client | None = None,
) -> StateDict:
    """Return the published tensors themselves, for load_state_dict(assign=True).

    With a `version`, this attaches the shard of `rank`, or else the shard that is on `device`. For
    shards in GPU memory, `device` is the current GPU by default.
    """
    connection = client or Client()
    ordinal = ANYWHERE if device is None else ordinal_of(device)
    if version is not None:
        _, found = shards.await_version(connection, name, version, timeout)
        shard, ordinal = place_shard(found, rank, device)
        name = shard.export.name
    elif rank is not None:
        raise invalid_argument(
            "a rank needs a version", "Give all ranks the one from latest_version()."
        )
    try:
        buffer = connection.attach(
            name,
            ordinal,
            read_only=read_only,
            timeout=timeout,
            newer_than=newer_than,
            allow_copy=allow_copy,
        )
    except Error as error:
        raise shards.explain_absence(connection, name, error) from None
    return open_state(buffer, Origin(name, client, fingerprint))
