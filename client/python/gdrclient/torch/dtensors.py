"""Takes DTensors apart into this rank's parts and their places in the whole tensors."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import torch

from gdrclient._library import invalid_argument
from gdrclient.index import Placement

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def is_dtensor(tensor: Any) -> bool:
    # Importing the module takes a second, and a program that has not done so has no DTensor.
    module = sys.modules.get("torch.distributed.tensor")
    return isinstance(tensor, getattr(module, "DTensor", ()))


def is_plain(tensor: Any) -> bool:
    return type(tensor) in PLAIN_TYPES and tensor.layout == torch.strided and not tensor.is_nested


def check_mapping(state: Any) -> None:
    if not hasattr(state, "items"):
        raise invalid_argument(
            f"a {type(state).__name__} is no mapping from names to tensors",
            "Give a dict, such as model.state_dict().",
        )


def local_parts(state: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Return the state with each DTensor's local part, and refuse what cannot be shared."""
    check_mapping(state)
    parts = {}
    with torch.no_grad():
        for name, tensor in state.items():
            if type(tensor) not in PLAIN_TYPES and is_dtensor(tensor):
                tensor = tensor.to_local()
            if not isinstance(name, str) or not is_plain(tensor):
                raise invalid_argument(
                    f"{name!r} is not a dense tensor or DTensor with a string for a name",
                    "Leave it out, or convert it first, for example with to_dense().",
                )
            parts[name] = tensor
    return parts


def _shard_dims(name: str, tensor: Any) -> tuple[int | None, ...]:
    """Refuse a local part that is not one block of the whole tensor's values."""
    dims = tuple(getattr(placement, "dim", None) for placement in tensor.placements)
    for axis, placement in enumerate(tensor.placements):
        # FSDP2 over tensor parallelism interleaves its parts, and later axes must undo just that.
        later_parts = 1
        for later in range(axis + 1, len(dims)):
            later_parts *= tensor.device_mesh.size(later) if dims[later] == dims[axis] else 1
        if placement.is_partial() or getattr(placement, "split_factor", 1) not in (1, later_parts):
            raise invalid_argument(
                f"{name!r} has the placement {placement!r}, so its part is no block of the whole",
                "Redistribute it to Shard or Replicate first.",
            )
    return dims


def _placement(name: str, tensor: Any) -> Placement:
    shard_dims = _shard_dims(name, tensor)
    if tensor.device_mesh.get_coordinate() is None:
        raise invalid_argument(f"this rank is not in the mesh of {name!r}", "Leave it out.")
    # This is how distributed checkpoints learn where a part lies, also after uneven sharding.
    (chunk,) = tensor.__create_chunk_list__()
    start = tuple(min(first, length) for first, length in zip(chunk.offsets, tensor.shape))
    return Placement(tuple(tensor.shape), start, tuple(tensor.device_mesh.shape), shard_dims)


def placements_of(state: Mapping[str, torch.Tensor]) -> dict[str, Placement]:
    check_mapping(state)
    return {name: _placement(name, tensor) for name, tensor in state.items() if is_dtensor(tensor)}
