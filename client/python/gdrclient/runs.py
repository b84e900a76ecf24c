"""The names through which a trainer's ranks and the rollout workers agree on weight updates.

A run is the life of one set of senders. Its id keeps its shards apart from those of a trainer that
ran before, whatever their steps. Each rank of a run publishes these exports:

    NAME/run-ID/NUMBER-step-STEP/RANK-of-COUNT   its shard of an update
    NAME/run-ID/MODE/RANK-of-COUNT               its lease, a byte that ends with the process
    NAME/run-ID/progress/RANK-of-COUNT           a byte whose layout label is its last NUMBER

Updates are numbered because steps may go back. One is complete when every rank has published it
with the same number and step, and receivers take no other.

A shard's memory is never written while it has a name or a reader. To use the memory again, the
sender withdraws the shard, so that nobody new can attach it, and waits until it has no reader. It
then writes, and publishes the memory under the next number. A sender that dies in between leaves
nothing that can be attached.

The MODE "alternating" has two such places, so one update stays complete while the next is written.
The MODE "in-place" has one, so while it is written there is no update to take. A receiver that
lacks the run's present update then pauses until the next is complete, and sleeps meanwhile if it
maps the memory that the sender is waiting for. During the pause it is a reader of the leases, so
that no rank writes again or leaves before it has taken that update. A lease that goes ends a pause.

No rank gives up an update before every living rank has sent it, or ranks could drift apart so that
none is ever complete. A rank has no shard while it writes in place, so several such ranks show
their progress separately. No others publish it.
"""

from __future__ import annotations

import re
import secrets
import time
from typing import NamedTuple

from gdrclient import shards
from gdrclient.listings import Export

_IN_PLACE = "in-place"
_ALTERNATING = "alternating"
_PROGRESS = "progress"
_NAME = re.compile(
    rf"([0-9a-f]+)/(?:([0-9]+)-step-([0-9]+)|({_IN_PLACE}|{_ALTERNATING}|{_PROGRESS}))"
    r"/([0-9]+)-of-([0-9]+)"
)


class Update(NamedTuple):
    """Identifies an update. A later one compares higher, unless the clock was set back."""

    run: str
    number: int
    step: int


class Run:
    """The exports of one run that gdrd has now."""

    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self.is_in_place = False
        self.leases: dict[int, shards.Shard] = {}
        self.progress: list[shards.Shard] = []
        self.updates: dict[Update, list[shards.Shard]] = {}

    def exports(self) -> list[Export]:
        """Return the leases first, so that withdrawing them in this order makes nobody pause."""
        groups = self.leases.values(), self.progress, *self.updates.values()
        return [shard.export for group in groups for shard in group]

    def has_every_sender(self) -> bool:
        return shards.is_complete(list(self.leases.values()))

    def shards_of(self, update: Update | None) -> list[shards.Shard]:
        return self.updates.get(update, []) if update else []

    def is_complete(self, update: Update | None) -> bool:
        return shards.is_complete(self.shards_of(update))

    def ranks_behind(self, update: Update) -> list[int]:
        """Return the living ranks that have not yet published that update or a later one."""
        later = [found for each, found in self.updates.items() if each.number >= update.number]
        later.append([each for each in self.progress if _number_of(each.export) >= update.number])
        return sorted(self.leases.keys() - {shard.rank for found in later for shard in found})


def _number_of(progress: Export) -> int:
    return int(progress.layout) if progress.layout and progress.layout.isdecimal() else 0


def new_id() -> str:
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(3)}"


def prefix(name: str) -> str:
    return f"{name}/run-"


def lease_name(name: str, run_id: str, is_in_place: bool, rank: int, count: int) -> str:
    return f"{prefix(name)}{run_id}/{_IN_PLACE if is_in_place else _ALTERNATING}/{rank}-of-{count}"


def progress_name(name: str, run_id: str, rank: int, count: int) -> str:
    return f"{prefix(name)}{run_id}/{_PROGRESS}/{rank}-of-{count}"


def shard_name(name: str, update: Update, rank: int, count: int) -> str:
    return f"{prefix(name)}{update.run}/{update.number}-step-{update.step}/{rank}-of-{count}"


def list_runs(exports: list[Export], name: str) -> dict[str, Run]:
    """Return the runs by id."""
    start = prefix(name)
    runs: dict[str, Run] = {}
    for export in exports:
        if export.name.startswith(start) and (match := _NAME.fullmatch(export.name, len(start))):
            run_id, number, step, mode, rank, count = match.groups()
            run = runs.setdefault(run_id, Run(run_id))
            shard = shards.Shard(int(rank), int(count), export)
            if mode == _PROGRESS:
                run.progress.append(shard)
            elif mode:
                run.leases[shard.rank] = shard
                run.is_in_place = mode == _IN_PLACE
            else:
                run.updates.setdefault(Update(run_id, int(number), int(step)), []).append(shard)
    return runs


def live_in_place(runs: dict[str, Run]) -> Run | None:
    """Return the run that receivers may have to pause for."""
    return next((run for run in runs.values() if run.is_in_place and run.has_every_sender()), None)


def newest_complete(runs: dict[str, Run]) -> Update | None:
    """Return the last complete update of the run that has published most recently."""
    candidates = [
        (max(export.generation for export in run.exports()), update)
        for run in runs.values()
        for update in run.updates
        if run.is_complete(update)
    ]
    return max(candidates)[1] if candidates else None
