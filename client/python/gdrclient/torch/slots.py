"""The one or two copies that a sending rank writes its updates to, and when it may write to them.

runs.py explains the protocol.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gdrclient import runs, shards
from gdrclient._abi import HOST
from gdrclient._library import Error, invalid_argument
from gdrclient._waiting import Countdown
from gdrclient.buffer import Buffer
from gdrclient.client import Client
from gdrclient.listings import Export
from gdrclient.torch.state import StateDict

# Paused receivers need a millisecond to wake. Waiting for them is a courtesy, which must not hold
# up the trainer if one of them has been stopped, or waits for another rank that has failed.
_WAKING_SECONDS = 3
# A wait for readers does not hear of another rank's death, so a long one stops this often to look.
_CHECK_SECONDS = 1


@dataclass(eq=False)
class _Slot:
    copies: StateDict
    id: int
    # The rest describes what the copies hold, and is unset as soon as they may be written.
    update: runs.Update | None = None
    is_offered: bool = False
    metadata: bytes = b""
    generations: list[int] = field(default_factory=list)  # of its marker


class Slots:
    """One rank's part in a run. Each update is begin_update(), vacate(), writing, and publish().

    If one of the last three fails, give_up() must follow, and otherwise finish().
    """

    def __init__(
        self,
        client: Client,
        name: str,
        run_id: str,
        rank: int,
        count: int,
        *,
        is_in_place: bool,
        is_gathered: bool,
        is_persistent: bool,
    ) -> None:
        self._client, self._name, self._rank, self._count = client, name, rank, count
        self._is_in_place, self._is_persistent = is_in_place, is_persistent
        self._is_gathered = is_gathered
        self._marker = client.alloc(1, HOST)
        self._lease = runs.lease_name(name, run_id, is_in_place, rank, count)
        self._lease_generation = 0
        self._has_given_up = False
        self._progress = runs.progress_name(name, run_id, rank, count)
        self._latest = runs.Update(run_id, 0, -1)
        self._slots: list[_Slot] = []  # the next to be written comes first
        self._slot_ids = itertools.count(1)
        self._strays: list[str] = []  # names that dropped slots may still have
        self._pid = os.getpid()

    def begin_update(self, step: int) -> runs.Update:
        """Number the update as the other ranks do, whether a rank repeats or skips a failed one."""
        if step != self._latest.step:
            self._latest = runs.Update(self._latest.run, self._latest.number + 1, step)
        elif any(slot.update == self._latest for slot in self._slots):
            raise invalid_argument(f"step {step} has just been sent", "Give another step.")
        return self._latest

    def vacate(self, countdown: Countdown, allocate: Callable[[], StateDict]) -> StateDict:
        """Return copies that no receiver has, and that none will take before publish()."""
        is_full = len(self._slots) == (1 if self._is_in_place else 2)
        was_listed = False
        # Receivers pause only for a run that has its lease.
        if self._has_given_up and not self._is_published(self._lease):
            self._take_lease()
        self._has_given_up = False
        if is_full and self._slots[0].update is not None:
            if self._count > 1 and self._is_in_place:
                self._let_ranks_finish(self._slots[0].update, countdown)
            elif self._count > 1:
                self._choose_slot(countdown)
            was_listed = self._take_back(self._slots[0], countdown)
        # Whatever ends the lease also ends the markers, so this call is not usually needed.
        if not was_listed and not self._is_published(self._lease):
            self._take_lease()
        while self._strays:
            self._withdraw(self._strays[0])
            self._strays.pop(0)
        if not self._slots or self._slots[0].update is not None:
            self._slots.insert(0, _Slot(allocate(), next(self._slot_ids)))
        return self._slots[0].copies

    def publish(
        self, update: runs.Update, encoded: bytes, label: str, metadata: bytes, stream: Any
    ) -> None:
        """Offer the update once `stream` has written it. The GPU works on during the lookup."""
        slot = self._slots[0]
        if not self._is_published(name := self._copy_name(slot)):
            self._publish(name, slot.copies.buffer, encoded, label)
        slot.update, slot.metadata = update, metadata
        self._offer(slot, stream)
        self._slots.append(self._slots.pop(0))

    def finish(self, countdown: Countdown) -> None:
        """Do the part of an update that need not delay the receivers."""
        if self._is_in_place and self._count > 1:
            byte = self._client.alloc(1, HOST)
            self._client.publish(self._progress, byte, layout=str(self._latest.number))
        elif self._is_in_place:
            self._let_receivers_wake(countdown)

    def give_up(self) -> None:
        """End the pause of receivers that would otherwise wait for a write that is not coming."""
        if self._is_in_place and not any(slot.is_offered for slot in self._slots):
            self._has_given_up = True
            with contextlib.suppress(Error):
                self._withdraw(self._lease)

    def _copy_name(self, slot: _Slot) -> str:
        run_id, is_gathered = self._latest.run, self._is_gathered
        return runs.copy_name(self._name, run_id, is_gathered, slot.id, self._rank, self._count)

    def _marker_name(self, slot: _Slot) -> str:
        assert slot.update is not None
        return runs.marker_name(self._name, slot.update, self._rank, self._count)

    def _publish(
        self, name: str, buffer: Buffer, metadata: bytes, label: str, stream: Any = None
    ) -> int:
        return self._client.publish(
            name,
            buffer,
            metadata=metadata,
            persistent=self._is_persistent,
            read_only=True,
            layout=label,
            stream=stream,
        )

    def _offer(self, slot: _Slot, stream: Any = None) -> None:
        name = self._marker_name(slot)
        try:
            slot.generations.append(
                self._publish(name, self._marker, slot.metadata, str(slot.id), stream)
            )
        except BaseException:
            # The marker may have readers under a generation that is not known here.
            self._strays.append(name)
            self._drop(slot)
            raise
        slot.is_offered = True

    def _drop(self, slot: _Slot) -> None:
        """Leave the memory to the receivers that may still use it, and never write to it again."""
        self._slots.remove(slot)
        self._strays.append(self._copy_name(slot))

    def _run_in(self, exports: list[Export]) -> runs.Run:
        return runs.list_runs(exports, self._name).get(self._latest.run, runs.Run(self._latest.run))

    def _is_published(self, name: str) -> bool:
        try:
            self._client.wait(name, timeout=0)
        except Error as error:
            if error.code != "no-such-export":
                raise
            return False
        return True

    def _take_lease(self) -> None:
        """Begin the run, or go on after gdrd has lost it, and end any run before it."""
        others = runs.list_runs(self._client.exports(), self._name)
        others.pop(self._latest.run, None)
        if self._lease_generation and any(run.leases for run in others.values()):
            raise Error(
                errno.ESTALE,
                "superseded",
                f"another trainer has taken over {self._name!r}",
                "Stop one of the two, or give each a name of its own.",
            )
        for run in others.values():
            shards.withdraw_each(self._client, run.exports())
        lease = self._client.alloc(1, HOST)
        self._lease_generation = self._client.publish(self._lease, lease, read_only=True)

    def _await_ranks(self, update: runs.Update, countdown: Countdown) -> runs.Run:
        """Wait until no living rank is still to publish that update."""
        for exports in shards.follow(self._client, runs.prefix(self._name), countdown):
            run = self._run_in(exports)
            # Without this rank's lease, gdrd has lost what the others have sent.
            if not (behind := run.ranks_behind(update)) or self._rank not in run.leases:
                return run
        raise Error(
            errno.ETIMEDOUT,
            "wait-timed-out",
            f"the ranks {behind} on this node have not sent step {update.step} of {self._name!r}",
            "Call send() with the same steps on every rank of the group.",
        )

    def _choose_slot(self, countdown: Countdown) -> None:
        """Spare the newest complete update, which receivers need in order to leave the other."""
        older, newer = self._slots
        assert newer.update is not None
        run = self._await_ranks(newer.update, countdown)
        if run.is_complete(older.update) and not run.is_complete(newer.update):
            self._slots.reverse()

    def _let_receivers_wake(self, countdown: Countdown) -> None:
        """Give paused receivers time to take the update, before it can be withdrawn."""
        timeout = countdown.left_up_to(_WAKING_SECONDS)
        with contextlib.suppress(Error):
            self._client.wait_for_no_readers(self._lease, self._lease_generation, timeout=timeout)

    def _let_ranks_finish(self, update: runs.Update, countdown: Countdown) -> None:
        """Receivers can take an update only once every rank has sent it."""
        if self._await_ranks(update, countdown).is_complete(update):
            self._let_receivers_wake(countdown)

    def _withdraw(self, name: str) -> bool:
        """Return whether there was such an export."""
        try:
            self._client.withdraw(name)
        except Error as error:
            if error.code != "no-such-export":
                raise
            return False
        return True

    def _await_no_readers(
        self, name: str, generation: int, countdown: Countdown, may_be_broken: bool
    ) -> str | None:
        """Wait until the generation has no reader, or else return why that may never be known.

        Receivers leave an update only for a run that has all its leases.
        """
        while True:
            timeout = countdown.left_up_to(_CHECK_SECONDS) if may_be_broken else countdown.left()
            try:
                self._client.wait_for_no_readers(name, generation, timeout=timeout)
                return None
            except Error as error:
                if error.code == "readers-unknown":
                    return error.message
                if error.code != "wait-timed-out":
                    raise
                if may_be_broken and not self._run_in(self._client.exports()).has_every_sender():
                    return "a receiver holds the old, and a rank has ended or has been withdrawn"
                if countdown.is_over():
                    error.remedy = "Have every receiver call update() or sleep() between batches."
                    raise

    def _take_back(self, slot: _Slot, countdown: Countdown) -> bool:
        """Make the slot writable, or drop it. Return whether its marker was still published."""
        name, slot.is_offered = self._marker_name(slot), False
        was_listed = self._withdraw(name)
        may_be_broken = self._count > 1 or not was_listed
        try:
            while slot.generations:
                generation = slot.generations[-1]
                if reason := self._await_no_readers(name, generation, countdown, may_be_broken):
                    self._drop(slot)
                    message = f"{self._name!r} takes new memory for this update: {reason}"
                    warnings.warn(message, RuntimeWarning, stacklevel=4)
                    return was_listed
                slot.generations.pop()
        except (Error, KeyboardInterrupt) as error:
            # Nothing has been written, so the receivers that have paused can go on as they were.
            if was_listed and (not isinstance(error, Error) or error.code == "wait-timed-out"):
                self._offer(slot)
            raise
        slot.update = None
        return was_listed

    def close(self) -> None:
        """Withdraw this rank's exports. It never fails, since it also runs at exit."""
        if os.getpid() == self._pid and self._lease_generation:
            offered = [slot for slot in self._slots if slot.is_offered]
            if self._is_in_place and offered:
                with contextlib.suppress(Error):
                    self._let_ranks_finish(self._latest, Countdown(_WAKING_SECONDS))
            kept = offered[-1] if self._is_persistent and offered else None
            markers = [self._marker_name(slot) for slot in offered if slot is not kept]
            copies = [self._copy_name(slot) for slot in self._slots if slot is not kept]
            with contextlib.suppress(Error):
                for name in (self._lease, self._progress, *self._strays, *markers, *copies):
                    self._withdraw(name)
        self._slots.clear()
