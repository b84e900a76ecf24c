"""Lets one process at a time load the model of a name.

The lock is a small export, NAME.loading, that is published exclusively. It is not persistent, so
gdrd removes it when its holder dies, however that happens, and the next process takes over. Those
who wait follow the name with a watch.
"""

from __future__ import annotations

import contextlib
import errno
import time
from collections.abc import Iterator

from gdrclient._abi import HOST
from gdrclient._library import GONE, Error
from gdrclient.client import Client


def _try_to_take(client: Client, lock: str) -> int | None:
    try:
        return client.publish(lock, client.alloc(1, HOST), exclusive=True)
    except Error as error:
        if error.code != "name-taken":
            raise
    return None


def _take(client: Client, lock: str, timeout: float | None) -> int:
    """Return the generation of the lock, once it is this caller's."""
    began = time.monotonic()
    with client.watch(lock) as watch:
        while (generation := _try_to_take(client, lock)) is None:
            left = None if timeout is None else timeout - (time.monotonic() - began)
            if (left is not None and left <= 0) or watch.wait(left) is None:
                raise Error(
                    errno.ETIMEDOUT,
                    "wait-timed-out",
                    f"another process still holds {lock!r}, and is loading the model",
                    "Wait longer, or end that process if it hangs.",
                )
    return generation


@contextlib.contextmanager
def load_lock(client: Client, name: str, timeout: float | None) -> Iterator[None]:
    """Hold the lock of `name` within the block. `timeout` is how long to wait for it."""
    lock = f"{name}.loading"
    generation = _take(client, lock, timeout)
    try:
        yield
    finally:
        try:
            client.withdraw(lock, generation=generation)
        except Error as error:
            # Somebody has removed the lock, or a restart of gdrd has lost it.
            if error.code not in GONE:
                raise
