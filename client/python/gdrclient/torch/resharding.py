"""Works out which block of which shard goes where in tensors that are sharded in another way."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from gdrclient._library import invalid_argument
from gdrclient.index import Placement
from gdrclient.torch import dtensors, packing
from gdrclient.torch.state import StateDict


class _Part(NamedTuple):
    """A tensor that is a block of a whole one, or all of it."""

    tensor: torch.Tensor
    whole_shape: tuple[int, ...]
    start: tuple[int, ...]

    def end(self) -> list[int]:
        return [first + length for first, length in zip(self.start, self.tensor.shape)]

    def cut(self, start: Sequence[int], end: Sequence[int]) -> torch.Tensor:
        """Return a block of this part, given by positions in the whole tensor."""
        ranges = zip(start, end, self.start)
        return self.tensor[tuple(slice(first - own, last - own) for first, last, own in ranges)]


def _part(tensor: torch.Tensor, placement: Placement | None) -> _Part:
    if placement is None:
        return _Part(tensor.detach(), tuple(tensor.shape), (0,) * tensor.dim())
    return _Part(tensor.detach(), placement.shape, placement.start)


def _check_tied(shard: StateDict, first: str, second: str) -> None:
    """Refuse to fill one tensor from two, since the values of one would be lost."""
    one, other = shard[first], shard[second]
    if (one.numel() or other.numel()) and packing.identity(one) != packing.identity(other):
        raise invalid_argument(
            f"{first!r} and {second!r} are tied in `into`, but are two tensors in the update",
            "Tie them on both sides or neither, or leave one out of `into` if they are equal.",
        )


class Resharding:
    """Collects the copies that fill the tensors of `into`, as shards are added one by one."""

    def __init__(self, into: Mapping[str, torch.Tensor]) -> None:
        placements = dtensors.placements_of(into)
        local = dtensors.local_parts(into)
        packing.check_values(local)
        # A tied tensor is filled once, under whichever of its names a shard has.
        first_names = {packing.identity(tensor): name for name, tensor in reversed(local.items())}
        self._first_name = {name: first_names[packing.identity(local[name])] for name in local}
        self._targets = {
            name: _part(local[name], placements.get(name)) for name in first_names.values()
        }
        self._lacking = {name: part.tensor.numel() for name, part in self._targets.items()}
        self._taken: set[tuple[str, tuple[int, ...]]] = set()
        self.copies: list[tuple[torch.Tensor, torch.Tensor]] = []

    def is_complete(self) -> bool:
        return not any(self._lacking.values())

    def add(self, shard: StateDict) -> bool:
        """Take from the shard what is still lacking, and return whether it has any of that."""
        count = len(self.copies)
        given: dict[str, str] = {}
        for name, tensor in shard.items():
            if name not in self._first_name:
                continue
            target = self._first_name[name]
            _check_tied(shard, given.setdefault(target, name), name)
            if self._lacking[target]:
                self._add_part(target, _part(tensor, shard.placements.get(name)))
        return len(self.copies) > count

    def _add_part(self, name: str, source: _Part) -> None:
        target = self._targets[name]
        if source.whole_shape != target.whole_shape:
            raise invalid_argument(
                f"{name!r} has the shape {list(target.whole_shape)} here, "
                f"but {list(source.whole_shape)} in the update",
                "Build the same model on both sides.",
            )
        start = tuple(max(pair) for pair in zip(source.start, target.start))
        end = tuple(min(pair) for pair in zip(source.end(), target.end()))
        size = math.prod(max(last - first, 0) for first, last in zip(start, end))
        # Two ranks' parts of one tensor are either replicas of each other or do not overlap.
        if size and (name, start) not in self._taken:
            self._taken.add((name, start))
            self._lacking[name] -= size
            self.copies.append((target.cut(start, end), source.cut(start, end)))

    def check_complete(self) -> None:
        if self.is_complete():
            return
        names = [name for name in self._first_name if self._lacking.get(name)]
        if self._lacking[names[0]] == self._targets[names[0]].tensor.numel():
            lack, remedy = "lacks", "Leave out of `into` what the trainer does not send."
        else:
            lack, remedy = "has only a part of", "If the trainer spans nodes, give it gather=True."
        raise invalid_argument(
            f"the update on this node {lack} {names[0]!r}, of {len(names)} incomplete tensors",
            remedy,
        )
