"""Lets torch.multiprocessing send the tensors that lie in an export.

PyTorch's own way fails for GPU memory that it has not allocated. In host memory it moves the tensor
into new shared memory, after which the sender's tensor is no longer the export's. So such a tensor
travels as the export's name and generation and its place in it, and the receiver attaches that.
"""

from __future__ import annotations

import errno
import functools
import os
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
import torch.multiprocessing
import torch.utils.data

from gdrclient import index
from gdrclient._abi import HOST
from gdrclient._library import Error, invalid_argument
from gdrclient.buffer import Buffer
from gdrclient.client import Client
from gdrclient.torch import dtensors, state

# The tensors of one export arrive one by one, and should share one mapping.
_received: weakref.WeakValueDictionary[tuple[Any, ...], Buffer] = weakref.WeakValueDictionary()


def _attach(origin: state.Origin, generation: int, is_read_only: bool) -> Buffer:
    key = os.getpid(), origin.name, generation, is_read_only
    buffer = _received.get(key)
    if buffer is None:
        buffer = (origin.client or Client()).attach(origin.name, read_only=is_read_only)
        if buffer.generation != generation:
            raise Error(
                errno.ESTALE,
                "superseded",
                f"a tensor was sent from a generation of {origin.name!r} that has been replaced",
                "Send a clone(), or attach the name in the receiving process.",
            )
        _received[key] = buffer
        state.origins[buffer] = origin
    return buffer


def _rebuild(
    export: tuple[state.Origin, int, bool], entry: index.Entry, is_parameter: bool, has_grad: bool
) -> torch.Tensor:
    (tensor,) = state.make_state(_attach(*export), index.Index.of([entry])).values()
    return torch.nn.Parameter(tensor, has_grad) if is_parameter else tensor.requires_grad_(has_grad)


def _reduce(reduce_ordinary: Callable[[torch.Tensor], Any], tensor: torch.Tensor) -> Any:
    is_candidate = state.has_buffers() and dtensors.is_plain(tensor) and tensor.is_leaf
    buffer = state.find_buffer(tensor) if is_candidate else None
    if buffer is None:
        return reduce_ordinary(tensor)
    # A batch is a value, and must arrive even if the export is replaced during the epoch.
    if torch.utils.data.get_worker_info() or tensor.is_conj() or tensor.is_neg():
        return reduce_ordinary(tensor.detach().clone())
    origin = state.origins.get(buffer)
    if origin is None and buffer.device == HOST:
        return reduce_ordinary(tensor)
    if origin is None:
        raise invalid_argument(
            "another process cannot receive a tensor from allocate() before it is published",
            "Publish it first, or send a clone().",
        )
    if origin.is_update:
        raise invalid_argument(
            "a WeightReceiver's tensor would change under another process that received it",
            "Make a WeightReceiver in that process, or send a clone().",
        )
    export = origin, buffer.generation, buffer.is_read_only
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return _rebuild, (
        export,
        state.entry_of("", tensor, buffer),
        is_parameter,
        tensor.requires_grad,
    )


def register_reducers() -> None:
    """Put _reduce() before the reducers that are there, which go on serving all other tensors."""
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, functools.partial(_reduce, reducers[kind]))
