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


def _measure(dtype: str, shape: Any, strides: Any) -> tuple[int, int, list[int], list[int]]:
    """An element's size, the bytes that the tensor spans, and its checked shape and strides."""
    element = DTYPES[dtype].size
    if not (
        type(shape) is type(strides) is list
        and len(shape) == len(strides) <= _DIMENSIONS_MAX
        and all(type(number) is int and 0 <= number < _NUMBER_MAX for number in shape + strides)
        and math.prod(length or 1 for length in shape) < _NUMBER_MAX
    ):
        raise ValueError("a tensor has an impossible shape or strides")
    last = sum((length - 1) * stride for length, stride in zip(shape, strides))
    return element, 0 if 0 in shape else (last + 1) * element, shape, strides


def _read_entries(rows: Any, size: int) -> list[Entry]:
    # A model has few different shapes, and checking each once is much of the speed of attaching.
    measured: dict[Any, tuple[int, int, list[int], list[int]]] = {}
    entries = []
    for name, dtype, offset, shape, strides in rows:
        kind = dtype, len(shape), *shape, *strides
        if kind not in measured:
            measured[kind] = _measure(dtype, shape, strides)
        element, span, shape, strides = measured[kind]
        if (
            type(name) is not str
            or type(offset) is not int
            or offset % element
            or not 0 <= offset <= size - span
        ):
            raise ValueError(f"the tensor {name!r:.80} does not lie within the buffer")
        entries.append(Entry(name, dtype, offset, shape, strides))
    return entries


def decode(metadata: bytes, size: int, fingerprint: str | None) -> list[Entry]:
    """Trusts nothing: every tensor that it returns lies within `size` bytes."""
    remedy = "Publish it with gdrclient.torch or 'python -m gdrclient load', of no newer version."
    try:
        index: Any = json.loads(metadata)
        if index["format"] != FORMAT:
            raise ValueError(f"its format is {index['format']!r:.40}")
        entries = _read_entries(index["tensors"], size)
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
