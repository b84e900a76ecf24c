"""The two ways in which a receiver holds the weights: mapped from one shard, or copied from many.

Taking an update has two phases, so that a group of receivers can take it all together or not at
all. map() is the part that can fail, and commit() or abort() follows it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from gdrclient import runs
from gdrclient._abi import ANYWHERE, HOST
from gdrclient.client import Client
from gdrclient.listings import uuid_of
from gdrclient.shards import Shard, choose_shard
from gdrclient.torch import dtensors, packing
from gdrclient.torch.resharding import Resharding
from gdrclient.torch.sharing import place_shard
from gdrclient.torch.state import Origin, StateDict, open_state


def _attach(client: Client, shard: Shard, ordinal: int) -> StateDict:
    name = shard.export.name
    return open_state(client.attach(name, ordinal, read_only=True), Origin(name, client))


def _settle(ordinal: int, stream: Any) -> Any:
    """Wait for the whole device unless there is a stream, and return the stream to go on with.

    The library's own wait for a device spares captures, but takes far longer than PyTorch's.
    """
    if stream is not None or ordinal == HOST:
        return stream
    torch.cuda.synchronize(ordinal)
    return torch.cuda.current_stream(ordinal)


class MappingHolder:
    """Maps one rank's shard, and moves that mapping from update to update."""

    def __init__(self, client: Client, device: Any, rank: int | None) -> None:
        self._client, self._device, self._rank = client, device, rank
        self.state: StateDict | None = None
        self.metadata: Any = None

    def has_weights(self) -> bool:
        return self.state is not None and not self.state.buffer.is_asleep

    def is_current(self, run: runs.Run, update: runs.Update | None) -> bool:
        """Return whether the run still offers the very generation that is mapped."""
        generations = [shard.export.generation for shard in run.shards_of(update)]
        return self.state is not None and self.state.buffer.generation in generations

    def map(self, found: list[Shard], stream: Any) -> None:
        if self._rank is None and len(found) == 1:
            self._rank = 0
        if self.state is not None:
            stream = _settle(self.state.buffer.device, stream)
            self.state._move(self._client, choose_shard(found, self._rank, None).name, stream)
            return
        shard, ordinal = place_shard(found, self._rank, self._device)
        self.state = _attach(self._client, shard, ordinal)
        self._rank = shard.rank

    def commit(self, stream: Any) -> None:
        assert self.state is not None
        self.metadata = self.state.metadata

    def abort(self, has_mapped: bool, stream: Any) -> None:
        if has_mapped:
            self.sleep(stream)

    def sleep(self, stream: Any) -> None:
        if self.state is not None and not self.state.buffer.is_asleep:
            self.state.sleep(stream=_settle(self.state.buffer.device, stream))


class CopyingHolder:
    """Copies into the user's tensors from the shards that overlap them, and sleeps in between."""

    def __init__(
        self, client: Client, device: Any, rank: int | None, into: Mapping[str, torch.Tensor]
    ) -> None:
        self._ordinal = packing.choose_ordinal(dtensors.local_parts(into), device)
        self._client, self._rank, self._into = client, rank, dict(into)
        self._sources: dict[int, StateDict] = {}
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._arrangement: list[tuple[int, str | None, str | None]] = []
        self._is_whole = False
        self.metadata: Any = None

    def has_weights(self) -> bool:
        return self._is_whole

    def is_current(self, run: runs.Run, update: runs.Update | None) -> bool:
        return bool(run.shards_of(update))

    def map(self, found: list[Shard], stream: Any) -> None:
        arrangement = sorted((each.rank, each.export.layout, each.export.gpu) for each in found)
        if arrangement != self._arrangement:
            self._sources, self._copies, self._arrangement = {}, [], []
            self._plan(found)
            self._arrangement = arrangement
            return
        for shard in found:
            if shard.rank in self._sources:
                self._sources[shard.rank]._move(self._client, shard.export.name, stream)

    def _plan(self, found: list[Shard]) -> None:
        """Attach the nearest shards first, and no more of them than are needed."""
        gpu = uuid_of(self._ordinal)
        resharding = Resharding(self._into)
        for shard in sorted(
            found, key=lambda s: (s.rank != self._rank, s.export.gpu != gpu, s.rank)
        ):
            ordinal = self._ordinal if gpu and shard.export.gpu else ANYWHERE
            source = self._sources[shard.rank] = _attach(self._client, shard, ordinal)
            if not resharding.add(source):
                self._sources.pop(shard.rank).sleep()
            if resharding.is_complete():
                break
        resharding.check_complete()
        self._copies = resharding.copies

    def commit(self, stream: Any) -> None:
        self._is_whole = False
        try:
            stream = _settle(self._ordinal, stream)
            on_stream = contextlib.nullcontext() if stream is None else torch.cuda.stream(stream)
            # An engine may have made its tensors in inference mode, which alone can write to them.
            with on_stream, torch.inference_mode():
                packing.copy_all(self._copies)
            if self._ordinal != HOST:
                stream.synchronize()
        finally:
            self.sleep(stream)
        self._is_whole = True
        self.metadata = next((source.metadata for source in self._sources.values()), None)

    def abort(self, has_mapped: bool, stream: Any) -> None:
        self.sleep(stream)

    def sleep(self, stream: Any) -> None:
        for source in self._sources.values():
            if not source.buffer.is_asleep:
                source.sleep(stream=stream)
