"""Where each tensor lies in a buffer, as JSON in its metadata. docs/python.md gives the format."""

from __future__ import annotations

import errno
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gdrclient._library import Error
from gdrclient.dtypes import DTYPES, find_dtype

FORMAT = "gdrd-tensors-1"
ALIGNMENT = 256
_DIMENSIONS_MAX = 64
_NUMBER_MAX = 1 << 48


class Entry(NamedTuple):
    name: str
    dtype: str
    offset: int  # in bytes
    shape: Sequence[int]
    strides: Sequence[int]  # in elements


def contiguous_strides(shape: Sequence[int]) -> list[int]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return strides


class Layout:
    """Places tensors one after the other."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.end = 0

    @property
    def size(self) -> int:
        return max(self.end, ALIGNMENT)

    def add(self, name: str, dtype: str, shape: Sequence[int]) -> Entry:
        self.entries.append(Entry(name, dtype, self.end, list(shape), contiguous_strides(shape)))
        self.end += -(-math.prod(shape) * find_dtype(dtype).size // ALIGNMENT) * ALIGNMENT
        return self.entries[-1]


def encode(entries: Sequence[Entry], fingerprint: str | None) -> bytes:
    index = {"format": FORMAT, "fingerprint": fingerprint, "tensors": entries}
    return json.dumps(index, separators=(",", ":")).encode()


def _is_within(entry: Entry, size: int) -> bool:
    element = DTYPES[entry.dtype].size
    last, count = 0, 1
    for length, stride in zip(entry.shape, entry.strides):
        if (
            type(length) is not int
            or type(stride) is not int
            or not (0 <= length < _NUMBER_MAX and 0 <= stride < _NUMBER_MAX)
        ):
            return False
        last += (length - 1) * stride
        count *= length or 1
    return (
        type(entry.name) is str
        and type(entry.offset) is int
        and type(entry.shape) is type(entry.strides) is list
        and len(entry.shape) == len(entry.strides) <= _DIMENSIONS_MAX
        and count < _NUMBER_MAX
        and entry.offset % element == 0
        and 0 <= entry.offset <= size - (0 if 0 in entry.shape else (last + 1) * element)
    )


def decode(metadata: bytes, size: int, fingerprint: str | None) -> list[Entry]:
    """Trusts nothing: every tensor that it returns lies within `size` bytes."""
    remedy = "Publish it with gdrclient.torch or 'python -m gdrclient load', of no newer version."
    try:
        index: Any = json.loads(metadata)
        if index["format"] != FORMAT:
            raise ValueError(f"its format is {index['format']!r:.40}")
        entries = [Entry(*row) for row in index["tensors"]]
        for entry in entries:
            if not _is_within(entry, size):
                raise ValueError(f"the tensor {entry.name!r:.80} does not lie within the buffer")
        if len({entry.name for entry in entries}) != len(entries):
            raise ValueError("a name comes twice")
        found = index["fingerprint"]
    except (ValueError, TypeError, KeyError, RecursionError) as problem:
        message = f"the export has no usable index of tensors: {problem!s:.200}"
        raise Error(errno.EBADMSG, "bad-index", message, remedy) from None
    if fingerprint is not None and found != fingerprint:
        message = f"the export has the fingerprint {found!r:.200}, not {fingerprint!r}"
        raise Error(
            errno.ESTALE,
            "wrong-fingerprint",
            message,
            "Publish the model that is wanted, or attach another name.",
        )
    return entries
