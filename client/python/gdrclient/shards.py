"""A model that is split into one export for each rank, named NAME/VERSION/RANK-of-COUNT.

gdrd knows nothing of shards, so everything here follows from those names. A version is complete
when every rank has published its shard. Shards are published exclusively and so never replaced,
which means that ranks that ask for the same version cannot get a mix of old and new weights.
"""

from __future__ import annotations

import contextlib
import errno
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gdrclient._library import GONE, Error, functions, invalid_argument
from gdrclient._waiting import Countdown
from gdrclient.client import Client
from gdrclient.listings import Export

_NAME = re.compile(r"(.*)/([0-9]+)/([0-9]+)-of-([0-9]+)")
_POLL_SECONDS = 0.05
# Ranks that exchange gradients are at most one version apart, so a rank needs no more than these.
_UNFINISHED_VERSIONS_KEPT = 2


class Shard(NamedTuple):
    rank: int
    world_size: int
    export: Export


def shard_name(name: str, version: int | None, rank: int, world_size: int) -> str:
    """Return the name under which a rank publishes its shard."""
    if version is None or version < 0 or not 0 <= rank < world_size:
        raise invalid_argument(
            f"cannot publish rank {rank} of {world_size} with the version {version}",
            "Count ranks from 0, and give all of them one version, higher than the last.",
        )
    return f"{name}/{version}/{rank}-of-{world_size}"


def _split_name(export_name: str) -> tuple[str, int, int, int] | None:
    """Return the arguments of shard_name() that give this name, if any do."""
    match = _NAME.fullmatch(export_name)
    return (match[1], int(match[2]), int(match[3]), int(match[4])) if match else None


def is_shard(export_name: str) -> bool:
    return _split_name(export_name) is not None


def _list_versions(exports: list[Export], name: str) -> dict[int, list[Shard]]:
    versions = defaultdict(list)
    for export in exports:
        if (parts := _split_name(export.name)) and parts[0] == name:
            versions[parts[1]].append(Shard(*parts[2:], export))
    return versions


def is_complete(shards: list[Shard]) -> bool:
    present = sorted((shard.rank, shard.world_size) for shard in shards)
    return bool(shards) and present == [(rank, len(shards)) for rank in range(len(shards))]


def _watch(client: Client, prefix: str, countdown: Countdown) -> Iterator[list[Export]]:
    with client.watch(prefix, deadline=client._deadline_of_wait(countdown.left())) as watch:
        exports = watch.wait()
        while exports is not None:
            yield exports
            exports = None if countdown.is_over() else watch.wait(countdown.left())


def follow(client: Client, prefix: str, countdown: Countdown) -> Iterator[list[Export]]:
    """Give at least the exports under the prefix: now, and after each change until time is up."""
    # A watch takes a connection of its own, which most calls can do without.
    yield client.exports(deadline=client._deadline_of_wait(countdown.left()))
    try:
        if not countdown.is_over() and "gdrclient_watch_open" in functions():
            yield from _watch(client, prefix, countdown)
            return
    except Error as error:
        if error.code != "unknown-method":
            raise
    # The library or the daemon is of release 0.1.0, which can only be asked again and again.
    while not countdown.is_over():
        time.sleep(_POLL_SECONDS)
        yield client.exports(deadline=client._deadline_of_wait(countdown.left()))


def _incomplete_error(
    name: str, wanted: str, versions: dict[int, list[Shard]], has_waited: bool
) -> Error:
    """Use the same codes as Client.attach() does for a name that is absent."""
    ranks = {number: sorted(shard.rank for shard in shards) for number, shards in versions.items()}
    message = f"not every rank has published {wanted} of {name!r}; ranks by version: {ranks}"
    remedy = "Check that all ranks run and have the same key"
    if has_waited:
        return Error(errno.ETIMEDOUT, "wait-timed-out", message, f"{remedy}.")
    return Error(errno.ENOENT, "no-such-export", message, f"{remedy}, or give a timeout.")


def await_version(
    client: Client,
    name: str,
    version: int | None,
    timeout: float | None,
    newer_than: int | None = None,
) -> tuple[int, list[Shard]]:
    """Wait until `version` is complete, and return it with its shards.

    If `version` is None, return the latest version that is complete, once it is `newer_than` that.
    """
    versions: dict[int, list[Shard]] = {}
    for exports in follow(client, f"{name}/", Countdown(timeout)):
        versions = _list_versions(exports, name)
        complete = [number for number, shards in versions.items() if is_complete(shards)]
        if version is not None and version in complete:
            return version, versions[version]
        latest = max(complete, default=-1)
        if version is None and latest > (-1 if newer_than is None else newer_than):
            return latest, versions[latest]
        if version is not None and latest > version:
            raise Error(
                errno.ENOENT,
                "no-such-export",
                f"version {version} of {name!r} has given way to version {latest}",
                "Ask for latest_version(). If that one is left from before a resume, withdraw it.",
            )
    wanted = f"version {version}"
    if version is None:
        wanted = "any version" if newer_than is None else f"a version after {newer_than}"
    raise _incomplete_error(name, wanted, versions, has_waited=bool(timeout))


def await_counterpart(client: Client, export_name: str, version: int, timeout: float | None) -> str:
    """Return the name of the same rank's shard in another version, once that is complete."""
    parts = _split_name(export_name)
    if parts is None:
        raise invalid_argument(f"{export_name!r} is not a shard", "Leave out the version.")
    _, found = await_version(client, parts[0], version, timeout)
    return choose_shard(found, parts[2], None).name


def choose_shard(shards: list[Shard], rank: int | None, gpu: str | None) -> Export:
    """Return the shard of `rank` or, if that is None, the only shard on the GPU with that UUID."""
    if rank is None:
        matching = [shard for shard in shards if shard.export.gpu == gpu]
        condition = f"are on {gpu or 'the host'}"
    else:
        matching = [shard for shard in shards if shard.rank == rank]
        condition = f"have the rank {rank}"
    if len(matching) != 1:
        raise invalid_argument(
            f"{len(matching)} of the {len(shards)} shards {condition}",
            "Name the shard by its rank.",
        )
    return matching[0].export


def explain_absence(client: Client, name: str, error: Error) -> Error:
    """Return a better error for a name that was not found, if it is there only as shards."""
    if error.code in ("no-such-export", "wait-timed-out"):
        with contextlib.suppress(Error):
            exports = client.exports(deadline=client._deadline_of_wait(_POLL_SECONDS))
            if versions := sorted(_list_versions(exports, name)):
                message = f"{name!r} is published only in versions: {versions}"
                remedy = "Give a version, such as the one from latest_version()."
                return Error(error.errno or errno.ENOENT, error.code, message, remedy)
    return error


def withdraw_each(client: Client, exports: Iterable[Export]) -> None:
    for export in exports:
        try:
            client.withdraw(export.name, generation=export.generation)
        except Error as error:
            # Another rank may be withdrawing the same shards, and may have published anew.
            if error.code not in GONE:
                raise


def exports_of(exports: list[Export], name: str) -> list[Export]:
    """Return the shards of all versions."""
    return [shard.export for shards in _list_versions(exports, name).values() for shard in shards]


def _abandoned(versions: dict[int, list[Shard]], version: int, rank: int, size: int) -> list[Shard]:
    """Return what a run before a resume has left. A rank that has published a later version than
    its present one has gone back, and the other ranks' shards of that version are as old as its."""
    left_behind = [
        shard
        for number, shards in versions.items()
        if number > version and any(each.rank == rank or each.world_size != size for each in shards)
        for shard in shards
    ]
    if left_behind:
        same = versions.get(version, [])
        left_behind += [shard for shard in same if shard.rank == rank or shard.world_size != size]
    return left_behind


def _outdated(versions: dict[int, list[Shard]], version: int, rank: int) -> list[Shard]:
    """Return the shards that nobody needs now that `version` has this rank's. The latest complete
    version stays, so that one can always be attached."""
    earlier = sorted(number for number in versions if number <= version)
    latest = max((number for number in earlier if is_complete(versions[number])), default=-1)
    older = [shard for number in earlier if number < latest for shard in versions[number]]
    own = [each for n in earlier if n > latest for each in versions[n] if each.rank == rank]
    return older + own[:-_UNFINISHED_VERSIONS_KEPT]


@contextlib.contextmanager
def publishing(
    client: Client, name: str, version: int, rank: int, world_size: int
) -> Iterator[None]:
    """Withdraw the shards that are in the way of the one that the block publishes, and afterwards
    those that it outdates."""
    abandoned = _abandoned(_list_versions(client.exports(), name), version, rank, world_size)
    withdraw_each(client, (shard.export for shard in abandoned))
    try:
        yield
    except Error as error:
        if error.code == "name-taken":
            error.remedy = (
                "Give a higher version. To resume at this one, first call "
                "gdrclient.torch.withdraw() on one rank while the others wait."
            )
        raise
    outdated = _outdated(_list_versions(client.exports(), name), version, rank)
    withdraw_each(client, (shard.export for shard in outdated))
