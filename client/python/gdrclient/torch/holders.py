"""The two ways in which a receiver holds the weights: mapped from one shard, or copied from many.

Taking an update has two phases, so that a group of receivers can take it all together or not at
all. map() is the part that can fail, and commit() or abort() follows it.
"""

from __future__ import annotations

import contextlib
import errno
import weakref
from collections.abc import Mapping
from typing import Any

import torch

from gdrclient import index, runs
from gdrclient._abi import ANYWHERE, HOST, BufferHandle
from gdrclient._library import Error, call, invalid_argument
from gdrclient.buffer import Buffer
from gdrclient.client import Client
from gdrclient.listings import Export, uuid_of
from gdrclient.shards import Shard, choose_shard
from gdrclient.torch import dtensors, packing
from gdrclient.torch.resharding import Resharding
from gdrclient.torch.sharing import place_shard
from gdrclient.torch.state import Origin, StateDict, device_of_streams, find_buffer, open_state


def _attach(client: Client, shard: Shard, ordinal: int) -> StateDict:
    name = shard.export.name
    origin = Origin(name, client, is_update=True)
    return open_state(client.attach(name, ordinal, read_only=True), origin)


def _hold(client: Client, listed: Export) -> Buffer:
    """Attach a marker. Its copy does not change until that is put to sleep or released."""
    marker = client.attach(listed.name)
    if marker.generation != listed.generation:
        marker.sleep()
        raise Error(errno.ESTALE, "superseded", f"{listed.name!r} has been replaced", "Try again.")
    return marker


def _let_go(markers: list[Buffer], stream: Any = None) -> None:
    while markers:
        markers[0].sleep(stream=stream)
        markers.pop(0)


def _end_mapping(mapping: BufferHandle, markers: list[Buffer]) -> None:
    """The last tensor has gone. Sleeping waits for the GPU's work on it, which needs the marker."""
    call("gdrclient_buffer_sleep", mapping, None, None)
    markers.clear()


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
        self._markers: list[Buffer] = []  # one at most, which lasts as long as the tensors do
        self._marked_generation = 0  # of the copy that it is for
        self.state: StateDict | None = None
        self.metadata: Any = None

    def _maps(self, generation: int) -> bool:
        buffer = None if self.state is None else self.state.buffer
        return buffer is not None and not buffer.is_asleep and buffer.generation == generation

    def has_weights(self) -> bool:
        return bool(self._markers) and self._maps(self._marked_generation)

    def is_current(self, run: runs.Run, update: runs.Update | None) -> bool:
        """Return whether the run still offers the very marker that is held."""
        generations = [marker.generation for marker in run.markers_of(update).values()]
        return any(marker.generation in generations for marker in self._markers)

    def map(self, run: runs.Run, update: runs.Update, stream: Any) -> None:
        shard, ordinal = self._choose(run.shards_of(update), run.is_gathered)
        marker = _hold(self._client, run.markers_of(update)[shard.rank])
        try:
            metadata = index.decode_metadata(marker.metadata)
            if self.state is None:
                self.state = _attach(self._client, shard, ordinal)
                buffer = self.state.buffer
                ending: Any = weakref.finalize(buffer, _end_mapping, buffer.handle, self._markers)
                ending.atexit = False
            elif not self._maps(shard.export.generation):
                self._remap(self.state, shard, stream)
        except BaseException:
            marker.sleep()
            raise
        # Work on other weights has ended by now, with the remap or before the pause.
        _let_go(self._markers)
        self._markers.append(marker)
        self._marked_generation = self.state.buffer.generation
        self._rank, self.state.metadata = shard.rank, metadata

    def _choose(self, found: list[Shard], is_gathered: bool) -> tuple[Shard, int]:
        if self._rank is None and is_gathered:
            # Every rank has the same weights, so any one on the right device will do.
            by_rank = sorted(found, key=lambda shard: -shard.rank)
            found = list({shard.export.gpu: shard for shard in by_rank}.values())
        rank = found[0].rank if self._rank is None and len(found) == 1 else self._rank
        if self.state is None:
            return place_shard(found, rank, self._device)
        export = choose_shard(found, rank, None)
        return next(shard for shard in found if shard.export is export), self.state.buffer.device

    def _remap(self, state: StateDict, shard: Shard, stream: Any) -> None:
        try:
            state._move(self._client, shard.export.name, _settle(state.buffer.device, stream))
        except Error as error:
            if error.code == "wrong-layout":
                error.remedy = (
                    "Make a new WeightReceiver, load its state into the model, and capture any "
                    "graphs again."
                )
            raise

    def commit(self, stream: Any) -> None:
        assert self.state is not None
        self.metadata = self.state.metadata

    def abort(self, has_mapped: bool, stream: Any) -> None:
        if has_mapped:
            self.sleep(stream)

    def pause(self, stream: Any) -> None:
        """Let the sender write to the copy, which stays mapped."""
        if self._markers and self.state is not None:
            ordinal = self.state.buffer.device
            with device_of_streams(ordinal):
                _let_go(self._markers, _settle(ordinal, stream))

    def sleep(self, stream: Any) -> None:
        if self.state is not None and not self.state.buffer.is_asleep:
            self.state.sleep(stream=_settle(self.state.buffer.device, stream))
        _let_go(self._markers)


def _writable_buffers(into: Mapping[str, torch.Tensor]) -> set[Buffer]:
    """Return the buffers of this package that the tensors lie in. Refuse one that would fault."""
    found = {name: find_buffer(tensor) for name, tensor in into.items() if tensor.numel()}
    for name, buffer in found.items():
        if buffer is not None and buffer.is_read_only:
            raise Error(
                errno.EROFS,
                "read-only",
                f"{name!r} of `into` is shared memory that is mapped read-only",
                "Leave out `into`, and call model.load_state_dict(receiver.state, assign=True). "
                "Or give tensors of your own, such as clones.",
            )
    return {buffer for buffer in found.values() if buffer is not None}


class CopyingHolder:
    """Copies into the user's tensors from the shards that overlap them, and sleeps in between."""

    def __init__(
        self, client: Client, device: Any, rank: int | None, into: Mapping[str, torch.Tensor]
    ) -> None:
        local = dtensors.local_parts(into)
        self._ordinal = packing.choose_ordinal(local, device)
        self._buffers = _writable_buffers(local)
        self._markers: list[Buffer] = []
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

    def map(self, run: runs.Run, update: runs.Update, stream: Any) -> None:
        if any(buffer.is_asleep for buffer in self._buffers):
            raise invalid_argument("tensors of `into` are asleep", "Wake them first.")
        found, markers = run.shards_of(update), run.markers_of(update)
        arrangement = sorted((each.rank, each.export.layout, each.export.gpu) for each in found)
        if arrangement != self._arrangement:
            self._sources, self._copies, self._arrangement = {}, [], []
            self._plan(found)
            self._arrangement = arrangement
        else:
            for shard in found:
                if shard.rank in self._sources:
                    self._sources[shard.rank]._move(self._client, shard.export.name, stream)
        # Nothing is read before commit(), so only now need the copies stop changing.
        for rank, source in self._sources.items():
            self._markers.append(_hold(self._client, markers[rank]))
            source.metadata = index.decode_metadata(self._markers[-1].metadata)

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

    def pause(self, stream: Any) -> None:
        """Between two updates, nothing is held that the sender would wait for."""

    def sleep(self, stream: Any) -> None:
        for source in self._sources.values():
            if not source.buffer.is_asleep:
                source.sleep(stream=stream)
        _let_go(self._markers)
