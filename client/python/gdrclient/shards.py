"""A model in several exports, one for each rank: NAME/VERSION/RANK-of-COUNT. No shard is ever
replaced, so ranks that ask for one version cannot get a mix."""

from __future__ import annotations

import errno
import re
import time
from collections import defaultdict
from typing import NamedTuple

from gdrclient._library import Error, invalid
from gdrclient.client import Client
from gdrclient.listings import Export

_POLL_SECONDS = 0.05


class Shard(NamedTuple):
    rank: int
    world_size: int
    export: Export


def shard_name(name: str, version: int | None, rank: int, world_size: int) -> str:
    if version is None or version < 0 or not 0 <= rank < world_size:
        raise invalid(
            f"cannot publish rank {rank} of {world_size} with the version {version}",
            "Count ranks from 0, and give all of them one version, higher than the last.",
        )
    return f"{name}/{version}/{rank}-of-{world_size}"


def _list_versions(client: Client, name: str) -> dict[int, list[Shard]]:
    pattern = re.compile(re.escape(name) + r"/([0-9]+)/([0-9]+)-of-([0-9]+)")
    versions = defaultdict(list)
    for export in client.exports():
        if match := pattern.fullmatch(export.name):
            version, rank, world_size = map(int, match.groups())
            versions[version].append(Shard(rank, world_size, export))
    return versions


def _is_whole(shards: list[Shard]) -> bool:
    count = len(shards)
    return sorted(shard[:2] for shard in shards) == [(rank, count) for rank in range(count)]


def await_version(
    client: Client, name: str, version: int | None, timeout: float | None
) -> tuple[int, list[Shard]]:
    """That version, or else the latest, once every rank has published it."""
    deadline = None if timeout is None else time.monotonic() + timeout
    while True:
        versions = _list_versions(client, name)
        whole = [v for v, shards in versions.items() if version in (None, v) and _is_whole(shards)]
        if whole:
            return max(whole), versions[max(whole)]
        if deadline is not None and time.monotonic() >= deadline:
            there = {v: sorted(shard.rank for shard in shards) for v, shards in versions.items()}
            wanted = "any version" if version is None else f"version {version}"
            message = (
                f"not every rank has published {wanted} of {name!r}; ranks by version: {there}"
            )
            remedy = "Check that all ranks run and have the same key"
            if timeout:
                raise Error(errno.ETIMEDOUT, "wait-timed-out", message, f"{remedy}.")
            raise Error(errno.ENOENT, "no-such-export", message, f"{remedy}, or give a timeout.")
        time.sleep(_POLL_SECONDS)


def choose_shard(shards: list[Shard], rank: int | None, gpu: str | None) -> Export:
    chosen = [s for s in shards if (s.export.gpu == gpu if rank is None else s.rank == rank)]
    if len(chosen) != 1:
        where = f"are on {gpu or 'the host'}" if rank is None else f"have the rank {rank}"
        raise invalid(
            f"{len(chosen)} of the {len(shards)} shards {where}", "Name the shard by its rank."
        )
    return chosen[0].export


def retire_older_versions(client: Client, name: str, version: int) -> None:
    """Only once `version` is whole, so that there is always one to attach."""
    versions = _list_versions(client, name)
    if version not in versions or not _is_whole(versions[version]):
        return
    for shard in (s for v, shards in versions.items() if v < version for s in shards):
        try:
            client.withdraw(shard.export.name)
        except Error as error:
            if error.code != "no-such-export":
                raise
