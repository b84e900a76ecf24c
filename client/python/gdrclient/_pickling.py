"""Pickles a Client as the arguments that it was made with, but without giving its key away.

A pickle can end up in a checkpoint or a log, so it holds only a digest of a key that the client was
given. Whoever loads it must have that key already: in GDRD_KEY or GDRD_KEY_FILE, or because this
very process, or its parent before a fork, made the pickle. Anything else is an error, and never
another space.

multiprocessing sends its pickles straight to another process of the same program. Those hold the
key itself, so that a client can be passed to a spawned worker.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from gdrclient._library import Error

_pickled_keys: set[bytes] = set()


def _digest(key: bytes) -> bytes:
    """Like the library, this ignores the blanks around a key."""
    return hashlib.sha256(b"gdrclient pickle\0" + key.strip()).digest()


def _find_key(digest: bytes) -> bytes:
    known = [*_pickled_keys, os.environb.get(b"GDRD_KEY", b"")]
    with contextlib.suppress(OSError), open(os.environ.get("GDRD_KEY_FILE", ""), "rb") as file:
        known.append(file.read())
    for key in known:
        if _digest(key) == digest:
            return key
    raise Error(
        errno.EKEYREJECTED,
        "bad-key",
        "the pickled client had a key that this process does not have",
        "A pickle holds no key. Give this process the key in GDRD_KEY or GDRD_KEY_FILE.",
    )


def _connect(kind: type, socket: str | None, key: bytes | None, deadline: float | None) -> Any:
    return kind(socket=socket, key=key, deadline=deadline)


def _connect_by_digest(
    kind: type, socket: str | None, digest: bytes, deadline: float | None
) -> Any:
    return _connect(kind, socket, _find_key(digest), deadline)


def reduce_with_key(client: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    _ = client._handle  # A closed client raises its error here.
    return _connect, (type(client), client._socket, client._key, client._deadline)


def reduce_without_key(client: Any) -> tuple[Any, ...]:
    connect, (kind, socket, key, deadline) = reduce_with_key(client)
    if key is None:
        return connect, (kind, socket, None, deadline)
    _pickled_keys.add(bytes(key))
    return _connect_by_digest, (kind, socket, _digest(bytes(key)), deadline)


def let_multiprocessing_carry_keys(kind: type) -> None:
    ForkingPickler.register(kind, reduce_with_key)
