"""The rollout's side of weight updates. runs.py explains the protocol.

Receivers in a process group must always hold the same update. So each round of update() has every
member look at what gdrd has and tell the others, and all then draw the same conclusion. A member
waits for gdrd only after a round, and only if no other is waiting for it to look again.
"""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed

from gdrclient import runs, shards
from gdrclient._library import Error, invalid_argument
from gdrclient._waiting import Countdown
from gdrclient.buffer import Buffer
from gdrclient.client import Client
from gdrclient.torch.holders import CopyingHolder, MappingHolder
from gdrclient.torch.state import StateDict
from gdrclient.watch import Watch

Shared = TypeVar("Shared")

# A call fails with one of these if the sender has withdrawn a shard since it was listed.
_GONE = ("no-such-export", "superseded")


class _View(NamedTuple):
    """What one member has found in a round."""

    offer: runs.Update | None = None  # the newest complete update, unless it is an earlier one
    is_asleep: bool = False
    is_paused: bool = False  # for a sender that is still there
    has_lost_sender: bool = False
    is_out_of_time: bool = False
    is_out_of_patience: bool = False
    error: Error | None = None


class WeightReceiver:
    """Follows the updates of the WeightSender of the same name, at addresses that never change."""

    def __init__(
        self,
        name: str,
        *,
        into: Mapping[str, torch.Tensor] | None = None,
        device: Any = None,
        rank: int | None = None,
        group: Any = None,
        timeout: float | None = None,
        client: Client | None = None,
    ) -> None:
        self._name, self._group, self._patience = name, group, timeout
        self._client = client or Client()
        self._holder: MappingHolder | CopyingHolder = (
            MappingHolder(self._client, device, rank)
            if into is None
            else CopyingHolder(self._client, device, rank, into)
        )
        self._update: runs.Update | None = None
        self._lease: Buffer | None = None
        self.update(timeout)

    @property
    def state(self) -> StateDict:
        """The shard's tensors, which are read-only."""
        if not isinstance(self._holder, MappingHolder):
            raise invalid_argument("this receiver copies into your tensors", "Use those.")
        assert self._holder.state is not None
        return self._holder.state

    @property
    def step(self) -> int:
        """The step that the weights are from."""
        assert self._update is not None
        return self._update.step

    @property
    def metadata(self) -> Any:
        """What the sender gave with that step."""
        return self._holder.metadata

    def sleep(self, *, stream: Any = None) -> None:
        """Give up the weights until the next update(), so that no sender waits for this one."""
        self._holder.sleep(stream)

    def update(self, timeout: float | None = 0, *, stream: Any = None) -> bool:
        """Move to the newest update, waiting up to `timeout` for one, and say if there was one.

        The weights are whole and of one step whenever this returns.
        """
        before = self._update
        countdowns = Countdown(timeout), Countdown(self._patience)
        with contextlib.closing(_Listing(self._client, self._name, timeout)) as listing:
            try:
                self._seek(listing, before, *countdowns, stream)
            finally:
                self._lease = None
        return self._update != before

    def _seek(
        self,
        listing: _Listing,
        before: runs.Update | None,
        countdown: Countdown,
        patience: Countdown,
        stream: Any,
    ) -> None:
        wait: float | None = 0
        while True:
            own = self._look(listing, wait, countdown, patience, stream)
            views = self._share(own)
            _raise_first([view.error for view in views])
            is_asleep = any(view.is_asleep for view in views)
            offers = {view.offer for view in views}
            news = [each for each in offers if each and (is_asleep or each != self._update)]
            is_ahead = bool(news) and own.offer == max(news)
            if is_ahead and len(offers) == 1:
                assert own.offer is not None
                is_ahead, have_all = self._take(listing.runs[own.offer.run], own.offer, stream)
                if have_all and self._update != before:
                    return
            elif is_asleep:
                self._check_hope(views)
            elif any(view.is_out_of_time for view in views):
                return
            # A pause lasts as long as the sender takes to write, whatever the caller's timeout.
            is_paused = any(view.is_paused for view in views)
            wait = 0 if is_ahead else _longer(countdown, patience if is_paused else countdown)

    def _share(self, own: Shared) -> list[Shared]:
        if self._group is None:
            return [own]
        everyone: list[Any] = [None] * torch.distributed.get_world_size(self._group)
        torch.distributed.all_gather_object(everyone, own, self._group)
        return everyone

    def _look(
        self,
        listing: _Listing,
        wait: float | None,
        countdown: Countdown,
        patience: Countdown,
        stream: Any,
    ) -> _View:
        try:
            listing.refresh(wait)
            run = listing.runs[self._update.run] if self._update else runs.Run()
            is_live = run.is_in_place and run.has_every_sender()
            if is_live and (rank := self._holder.withdrawn_rank(run)) is not None:
                self._pause(run.leases[rank], stream)
        except Error as error:
            return _View(error=error)
        offer, held = runs.newest_complete(listing.runs), self._update
        if offer and held and offer.run == held.run and offer < held:
            offer = None
        is_asleep = not self._holder.has_weights()
        has_lost_sender = self._lease is not None and not is_live
        times = countdown.is_over(), patience.is_over()
        return _View(offer, is_asleep, is_asleep and is_live, has_lost_sender, *times)

    def _pause(self, lease: shards.Shard, stream: Any) -> None:
        try:
            self._lease = self._client.attach(lease.export.name)
        except Error as error:
            # A sender that has died is not about to write, and the weights are still good.
            if error.code not in _GONE:
                raise
        else:
            self._holder.sleep(stream)

    def _take(self, run: runs.Run, update: runs.Update, stream: Any) -> tuple[bool, bool]:
        """Return whether this member could map the update, and whether all now have it."""
        failure = None
        try:
            self._holder.map(run.updates[update], stream)
        except Error as error:
            failure = error
        failures = [error for error in self._share(failure) if error is not None]
        if not failures:
            self._holder.commit(stream)
            self._update, self._lease = update, None
            return True, True
        self._holder.abort(has_mapped=failure is None, stream=stream)
        _raise_first([error for error in failures if error.code not in _GONE])
        return failure is None, False

    def _check_hope(self, views: list[_View]) -> None:
        """Raise if a receiver that has no weights should wait for them no longer."""
        name = repr(self._name)
        if any(view.has_lost_sender for view in views):
            raise Error(
                errno.EPIPE,
                "sender-lost",
                f"the sender of {name} ended while it was writing, so there are no weights",
                "Restart the trainer, and call update() with a timeout before using the weights.",
            )
        is_paused = any(view.is_paused for view in views)
        if any(v.is_out_of_time and (v.is_out_of_patience or not is_paused) for v in views):
            remedy = "Check that all ranks of the trainer run, call send(), and have the same key."
            message = f"there are no weights, since no complete update of {name} came in time"
            raise Error(errno.ETIMEDOUT, "wait-timed-out", message, remedy)


class _Listing:
    """The runs of one name. Each update() makes its own, which begins with what gdrd has then."""

    def __init__(self, client: Client, name: str, timeout: float | None) -> None:
        self._client, self._name, self._timeout = client, name, timeout
        self._watch: Watch | None = None
        self.runs: dict[str, runs.Run] = {}

    def refresh(self, timeout: float | None) -> None:
        if self._watch is None:
            deadline = self._client._deadline_of_wait(self._timeout)
            self._watch = self._client.watch(runs.prefix(self._name), deadline=deadline)
        if (exports := self._watch.wait(timeout)) is not None:
            self.runs = runs.list_runs(exports, self._name)

    def close(self) -> None:
        if self._watch is not None:
            self._watch.close()


def _raise_first(errors: Sequence[Error | None]) -> None:
    for error in errors:
        if error is not None:
            raise error


def _longer(first: Countdown, second: Countdown) -> float | None:
    one, other = first.left(), second.left()
    return None if one is None or other is None else max(one, other)
