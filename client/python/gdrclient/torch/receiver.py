"""The rollout's side of weight updates. runs.py explains the protocol.

Receivers in a process group must always hold the same update. So each round of update() has every
member look at what gdrd has and tell the others, and all then draw the same conclusion. A member
waits for gdrd only after a round, and only if no other is waiting for it to look again. Each look
gives what gdrd has at that moment. So a change that one member has yet to act on comes after the
others' last looks, and ends their waits too.
"""

from __future__ import annotations

import errno
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed

from gdrclient import runs
from gdrclient._library import GONE, Error, invalid_argument
from gdrclient._waiting import Countdown
from gdrclient.buffer import Buffer
from gdrclient.client import Client
from gdrclient.torch.holders import CopyingHolder, MappingHolder
from gdrclient.torch.state import StateDict
from gdrclient.watch import Watch

Shared = TypeVar("Shared")


class _View(NamedTuple):
    """What one member has found in a round."""

    offer: runs.Update | None = None  # the newest complete update, unless it is an earlier one
    is_asleep: bool = False
    is_paused: bool = False  # for a sender that is still there, and not yet for too long
    has_lost_sender: bool = False
    is_out_of_time: bool = False
    error: Error | None = None


class _Pause(NamedTuple):
    """A wait for senders that write in place."""

    leases: dict[int, Buffer]  # by generation
    countdown: Countdown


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
        self._pause: _Pause | None = None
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
        countdown = Countdown(timeout)
        listing = _Listing(self._client, self._name, countdown, self._group is not None)
        try:
            self._seek(listing, before, countdown, stream)
        finally:
            self._pause = None
            listing.close()
            # A pause that has brought no update leaves memory mapped that may be half written.
            if not self._holder.has_weights():
                self._holder.sleep(stream)
        return self._update != before

    def _seek(
        self, listing: _Listing, before: runs.Update | None, countdown: Countdown, stream: Any
    ) -> None:
        wait: float | None = 0
        while True:
            own = self._look(listing, wait, countdown, stream)
            views = self._share(own)
            _raise_first([view.error for view in views])
            is_asleep = any(view.is_asleep for view in views)
            # A pause lasts as long as the sender takes to write, whatever the caller's timeout.
            is_paused = any(view.is_paused for view in views)
            offers = {view.offer for view in views}
            news = [each for each in offers if each and (is_asleep or each != self._update)]
            is_ahead = bool(news) and own.offer == max(news)
            if is_ahead and len(offers) == 1:
                assert own.offer is not None
                is_ahead, have_all = self._take(listing.runs[own.offer.run], own.offer, stream)
                if have_all and self._update != before:
                    return
            elif is_asleep and any(view.has_lost_sender for view in views):
                raise _sender_lost(self._name)
            elif not is_paused and any(view.is_out_of_time for view in views):
                if is_asleep:
                    raise _no_weights(self._name)
                return
            wait = 0 if is_ahead else self._time_to_wait(countdown, is_paused)

    def _time_to_wait(self, countdown: Countdown, is_paused: bool) -> float | None:
        pause = self._pause.countdown if self._pause else Countdown(self._patience)
        left, left_of_pause = countdown.left(), pause.left() if is_paused else 0
        return None if left is None or left_of_pause is None else max(left, left_of_pause)

    def _share(self, own: Shared) -> list[Shared]:
        if self._group is None:
            return [own]
        everyone: list[Any] = [None] * torch.distributed.get_world_size(self._group)
        torch.distributed.all_gather_object(everyone, own, self._group)
        return everyone

    def _look(
        self, listing: _Listing, wait: float | None, countdown: Countdown, stream: Any
    ) -> _View:
        try:
            listing.refresh(wait)
            run = runs.live_in_place(listing.runs)
            has_weights = self._holder.has_weights()
            if run and not (has_weights and self._holder.is_current(run, self._update)):
                self._make_way(run, stream)
            elif has_weights:
                self._pause = None
        except Error as error:
            return _View(error=error)
        offer, held = runs.newest_complete(listing.runs), self._update
        if offer and held and offer.run == held.run and offer < held:
            offer = None
        # The wait for the first update has its own timeout, and needs no sender in particular.
        pause = self._pause if held else None
        return _View(
            offer,
            is_asleep=not self._holder.has_weights(),
            is_paused=bool(pause and run and not pause.countdown.is_over()),
            has_lost_sender=bool(pause and not run),
            is_out_of_time=countdown.is_over(),
        )

    def _make_way(self, run: runs.Run, stream: Any) -> None:
        """Pause for the run, and let go of the weights if they are the memory that it writes to."""
        self._pause = pause = self._pause or _Pause({}, Countdown(self._patience))
        try:
            for lease in run.leases.values():
                if lease.export.generation not in pause.leases:
                    pause.leases[lease.export.generation] = self._client.attach(lease.export.name)
        except Error as error:
            # A sender that has died is not about to write, and the weights are still good.
            if error.code in GONE:
                return
            raise
        if self._update and self._update.run == run.id:
            self._holder.pause(stream)

    def _take(self, run: runs.Run, update: runs.Update, stream: Any) -> tuple[bool, bool]:
        """Return whether this member could map the update, and whether all now have it."""
        failure, has_mapped = None, False
        try:
            try:
                self._holder.map(run, update, stream)
                has_mapped = True
            except Error as error:
                failure = error
            failures = [error for error in self._share(failure) if error is not None]
        except BaseException:
            # After Ctrl-C or a failure of the group, a hold that stayed would block the sender.
            self._holder.abort(has_mapped, stream)
            raise
        if not failures:
            self._holder.commit(stream)
            self._update, self._pause = update, None
            return True, True
        self._holder.abort(has_mapped, stream)
        _raise_first([error for error in failures if error.code not in GONE])
        return has_mapped, False


class _Listing:
    """The runs of one name. Each update() makes its own, which begins with what gdrd has then."""

    def __init__(self, client: Client, name: str, countdown: Countdown, is_for_group: bool) -> None:
        self._client, self._name, self._countdown = client, name, countdown
        self._is_for_group = is_for_group
        self._watch: Watch | None = None
        self.runs: dict[str, runs.Run] = {}

    def refresh(self, timeout: float | None) -> None:
        if self._watch is not None and self._is_for_group:
            # A watch's next list may have been waiting for a while, but a new watch's has not.
            self._watch.wait(timeout)
            self.close()
        if self._watch is None:
            deadline = self._client._deadline_of_wait(self._countdown.left())
            self._watch = self._client.watch(runs.prefix(self._name), deadline=deadline)
        if (exports := self._watch.wait(timeout)) is not None:
            self.runs = runs.list_runs(exports, self._name)

    def close(self) -> None:
        if self._watch is not None:
            self._watch.close()
            self._watch = None


def _sender_lost(name: str) -> Error:
    return Error(
        errno.EPIPE,
        "sender-lost",
        f"the sender of {name!r} ended or failed while it was writing, so there are no weights",
        "Restart the trainer, and call update() with a timeout before using the weights.",
    )


def _no_weights(name: str) -> Error:
    return Error(
        errno.ETIMEDOUT,
        "wait-timed-out",
        f"there are no weights, since no complete update of {name!r} came in time",
        "Check that all ranks of the trainer run, call send(), and have the same key.",
    )


def _raise_first(errors: Sequence[Error | None]) -> None:
    for error in errors:
        if error is not None:
            raise error
