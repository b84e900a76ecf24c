"""The trainer's side of weight updates. runs.py explains the protocol."""

from __future__ import annotations

import math
import numbers
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed

from gdrclient import index, runs
from gdrclient._abi import HOST
from gdrclient._library import invalid_argument
from gdrclient._waiting import Countdown
from gdrclient.client import Client
from gdrclient.torch import dtensors, packing
from gdrclient.torch.slots import Slots
from gdrclient.torch.state import StateDict, device_of_streams


def _join_run(group: Any) -> tuple[str, int, int]:
    """Return the run's id, this rank's number among those on its node, and their count."""
    if group is None:
        return runs.new_id(), 0, 1
    # Each node has a gdrd of its own. Containers differ in host name, but share the kernel's id.
    node = Path("/proc/sys/kernel/random/boot_id").read_text()
    members: list[Any] = [None] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(members, (runs.new_id(), node), group)
    neighbours = [rank for rank, member in enumerate(members) if member[1] == node]
    return members[0][0], neighbours.index(torch.distributed.get_rank(group)), len(neighbours)


def _form_of(tensor: Any) -> Any:
    if type(tensor) in dtensors.PLAIN_TYPES:
        return tensor.shape, tensor.dtype, tensor.is_meta
    if dtensors.is_dtensor(tensor):
        return tensor.shape, tensor.dtype, tensor.device_mesh, tensor.placements
    return None


class _Arrangement:
    """How the first state was laid out, which every later one must fit."""

    def __init__(
        self, state: Mapping[str, torch.Tensor], device: Any, cast: packing.Cast, gather: bool
    ) -> None:
        local = dtensors.local_parts(state)
        packing.check_values(local)
        placements = {} if gather else dtensors.placements_of(state)
        shapes = {name: tensor.shape for name, tensor in state.items()} if gather else None
        self.packing = packing.Packing(local, packing.choose_dtypes(local, cast), shapes)
        # Large tensors go first, so that the GPU has work while the many small ones are launched.
        sizes = {entry.name: math.prod(entry.shape) for entry in self.packing.entries}
        self.order = sorted(self.packing.distinct_names, key=lambda name: -sizes[name])
        self.ordinal = packing.choose_ordinal(local, device)
        self.second_stream = None if self.ordinal == HOST else torch.cuda.Stream(self.ordinal)
        self.index = index.encode(self.packing.entries, None, None, placements)
        self.label = index.layout_label(self.packing.entries, placements)
        self.distributed_names = {name for name in state if dtensors.is_dtensor(state[name])}
        self._forms = {name: _form_of(tensor) for name, tensor in state.items()}

    def check(self, state: Mapping[str, torch.Tensor]) -> None:
        changed = [name for name, form in self._forms.items() if _form_of(state.get(name)) != form]
        if len(state) > len(self._forms):
            changed += [name for name in state if name not in self._forms]
        if not changed:
            ties = self.packing.ties
            tied = dtensors.local_parts({name: state[name] for name in (*ties, *ties.values())})
            identity = packing.identity
            changed = [name for name in ties if identity(tied[name]) != identity(tied[ties[name]])]
        if changed:
            packing.check_values(dtensors.local_parts(state))
            raise invalid_argument(
                f"{changed[0]!r} differs from the first update in its presence, shape, dtype, "
                "placements or ties",
                "Send the same tensors each time, or make a new sender and new receivers.",
            )


class WeightSender:
    """Publishes a trainer's weights, step after step, for the WeightReceivers of the same name."""

    def __init__(
        self,
        name: str,
        *,
        in_place: bool = False,
        dtype: packing.Cast = None,
        device: Any = None,
        group: Any = None,
        gather: bool = False,
        persistent: bool = False,
        client: Client | None = None,
    ) -> None:
        run_id, rank, count = _join_run(group)
        self._client = client or Client()
        self._slots = Slots(
            self._client,
            name,
            run_id,
            rank,
            count,
            is_in_place=in_place,
            is_gathered=gather,
            is_persistent=persistent,
        )
        self._device, self._dtype, self._gather = device, dtype, gather
        self._has_group, self._is_persistent = group is not None, persistent
        self._arrangement: _Arrangement | None = None
        self._finalizer = weakref.finalize(self, self._slots.close)

    def send(
        self,
        state: Mapping[str, torch.Tensor],
        step: int,
        *,
        metadata: Any = None,
        timeout: float | None = None,
    ) -> None:
        """Copy the state on the current stream, and publish it. It may change once this returns."""
        if not self._finalizer.alive:
            raise invalid_argument("the sender is closed", "Make a new WeightSender.")
        if not isinstance(step, numbers.Integral) or step < 0:
            raise invalid_argument(f"the step is {step!r:.40}", "Give an int of 0 or more.")
        update = self._slots.begin_update(int(step))
        dtensors.check_mapping(state)
        arrangement = self._arrange(state)
        encoded_metadata = index.encode_metadata(metadata)
        ordinal = arrangement.ordinal

        # Tensors that were made in inference mode could not be written by a later send outside it.
        @torch.inference_mode(False)
        def allocate() -> StateDict:
            return arrangement.packing.allocate(self._client, ordinal, "off", self._is_persistent)

        countdown = Countdown(timeout)
        stream = None if ordinal == HOST else torch.cuda.current_stream(ordinal)
        try:
            copies = self._slots.vacate(countdown, allocate)
            packing.copy_all(self._pair_up(arrangement, copies, state), arrangement.second_stream)
            with device_of_streams(ordinal):
                self._slots.publish(
                    update, arrangement.index, arrangement.label, encoded_metadata, stream
                )
        except BaseException:
            self._slots.give_up()
            raise
        self._slots.finish(countdown)

    def _arrange(self, state: Mapping[str, Any]) -> _Arrangement:
        if self._arrangement is not None:
            self._arrangement.check(state)
            return self._arrangement
        arrangement = _Arrangement(state, self._device, self._dtype, self._gather)
        names = arrangement.distributed_names
        if not self._has_group and any(state[name].device_mesh.size() > 1 for name in names):
            raise invalid_argument(
                "the state has DTensors that span several ranks",
                "Give the sender their process group, such as group=torch.distributed.group.WORLD.",
            )
        self._arrangement = arrangement
        return arrangement

    def _pair_up(
        self, arrangement: _Arrangement, copies: StateDict, state: Mapping[str, Any]
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for name in arrangement.order:
            if name not in arrangement.distributed_names:
                yield copies[name], state[name]
            elif not self._gather:
                yield copies[name], state[name].to_local()
            else:
                # Casting first sends less, and copying at once keeps only one whole tensor alive.
                copies[name].copy_(state[name].to(copies[name].dtype).full_tensor())

    def close(self) -> None:
        """Withdraw the weights, unless they are persistent. Receivers keep what they have."""
        self._finalizer()

    def __enter__(self) -> WeightSender:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
