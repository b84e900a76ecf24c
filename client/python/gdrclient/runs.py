"""The names through which a trainer's ranks and the rollout workers agree on weight updates.

A run is the life of one set of senders. Its id keeps its shards apart from those of a trainer that
ran before, whatever their steps. Each rank of a run publishes these exports:

    NAME/run-ID/copy-ID/RANK-of-COUNT            memory for its shard; "whole-ID" if it gathers
    NAME/run-ID/NUMBER-step-STEP/RANK-of-COUNT   a marker, which says that a copy holds an update
    NAME/run-ID/MODE/RANK-of-COUNT               its lease, a byte that ends with the process
    NAME/run-ID/progress/RANK-of-COUNT           a byte whose layout label is its last NUMBER

A copy is published once, and then written again and again. A marker is a byte of host memory, with
the copy's ID as its layout label and the user's metadata as its own. So an update publishes no GPU
memory, which gdrd would have to check with the driver each time.

Updates are numbered because steps may go back. One is complete when every rank has published a
marker with the same number and step, and receivers take no other.

A receiver reads a copy only while it is a reader of that copy's marker, and a copy is never written
while its marker has a name or a reader. To use a copy again, the sender withdraws the marker, so
that nobody new can attach it, and waits until it has no reader. It then writes, and publishes the
next marker. A sender that dies in between leaves no marker, and so no receiver takes the copy.

The MODE "alternating" has two copies, so one update stays complete while the next is written.
The MODE "in-place" has one, so while it is written there is no update to take. A receiver that
lacks the run's present update then pauses until the next is complete. It lets go of the marker, but
keeps the copy mapped, since the next update will be there. During the pause it is a reader of the
leases, so that no rank writes again or leaves before it has taken that update. A lease that goes
ends a pause.

No rank gives up an update before every living rank has sent it, or ranks could drift apart so that
none is ever complete. A rank has no marker while it writes in place, so several such ranks show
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
_COPY = "copy"
_WHOLE = "whole"
_NAME = re.compile(
    r"([0-9a-f]+)/"
    rf"(?:([0-9]+)-step-([0-9]+)"
    rf"|({_IN_PLACE}|{_ALTERNATING}|{_PROGRESS}|{_COPY}|{_WHOLE})(?:-([0-9]+))?)"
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
        self.is_gathered = False
        self.leases: dict[int, shards.Shard] = {}
        self.progress: list[shards.Shard] = []
        self.markers: dict[Update, list[shards.Shard]] = {}
        self.copies: dict[tuple[int, str | None], shards.Shard] = {}  # by rank and id

    def exports(self) -> list[Export]:
        """Return the leases first, so that withdrawing them in this order makes nobody pause."""
        groups = self.leases.values(), self.progress, *self.markers.values(), self.copies.values()
        return [shard.export for group in groups for shard in group]

    def has_every_sender(self) -> bool:
        return shards.is_complete(list(self.leases.values()))

    def markers_of(self, update: Update | None) -> dict[int, Export]:
        """Return them by rank."""
        return {each.rank: each.export for each in self.markers.get(update, [])} if update else {}

    def shards_of(self, update: Update | None) -> list[shards.Shard]:
        """Return the copies that hold the update."""
        keys = [(rank, marker.layout) for rank, marker in self.markers_of(update).items()]
        return [self.copies[key] for key in keys if key in self.copies]

    def is_complete(self, update: Update | None) -> bool:
        return shards.is_complete(self.shards_of(update))

    def ranks_behind(self, update: Update) -> list[int]:
        """Return the living ranks that have not yet published that update or a later one."""
        later = [found for each, found in self.markers.items() if each.number >= update.number]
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


def copy_name(
    name: str, run_id: str, is_gathered: bool, copy_id: int, rank: int, count: int
) -> str:
    return f"{prefix(name)}{run_id}/{_WHOLE if is_gathered else _COPY}-{copy_id}/{rank}-of-{count}"


def marker_name(name: str, update: Update, rank: int, count: int) -> str:
    return f"{prefix(name)}{update.run}/{update.number}-step-{update.step}/{rank}-of-{count}"


def list_runs(exports: list[Export], name: str) -> dict[str, Run]:
    """Return the runs by id."""
    start = prefix(name)
    runs: dict[str, Run] = {}
    for export in exports:
        if export.name.startswith(start) and (match := _NAME.fullmatch(export.name, len(start))):
            run_id, number, step, kind, copy_id, rank, count = match.groups()
            run = runs.setdefault(run_id, Run(run_id))
            shard = shards.Shard(int(rank), int(count), export)
            if kind == _PROGRESS:
                run.progress.append(shard)
            elif kind in (_COPY, _WHOLE):
                run.copies[shard.rank, copy_id] = shard
                run.is_gathered = kind == _WHOLE
            elif kind:
                run.leases[shard.rank] = shard
                run.is_in_place = kind == _IN_PLACE
            else:
                run.markers.setdefault(Update(run_id, int(number), int(step)), []).append(shard)
    return runs


def live_in_place(runs: dict[str, Run]) -> Run | None:
    """Return the run that receivers may have to pause for."""
    return next((run for run in runs.values() if run.is_in_place and run.has_every_sender()), None)


def newest_complete(runs: dict[str, Run]) -> Update | None:
    """Return the last complete update of the run that has published most recently."""
    candidates = [
        (max(export.generation for export in run.exports()), update)
        for run in runs.values()
        for update in run.markers
        if run.is_complete(update)
    ]
    return max(candidates)[1] if candidates else None
