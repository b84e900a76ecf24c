"""The index that says where each tensor lies in a buffer.

A model is published as one buffer, and its index travels as JSON in the export's metadata.
docs/python.md gives the format. Any member of the space can publish any metadata, so read()
checks every number before a tensor is built from it.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gdrclient._library import Error, invalid_argument
from gdrclient.dtypes import DTYPES, find_dtype

FORMAT = "gdrd-tensors-1"
ALIGNMENT = 256
_DIMENSIONS_MAX = 64
_NUMBER_MAX = 1 << 48
# The user's metadata comes first, so that a remap can read it without parsing all the tensors.
_METADATA_FIRST = b'{"metadata":'


class Entry(NamedTuple):
    """One tensor of the index."""

    name: str
    dtype: str
    offset: int  # in bytes
    shape: Sequence[int]
    strides: Sequence[int]  # in elements


class Placement(NamedTuple):
    """Where one rank's part of a distributed tensor lies in the whole tensor."""

    shape: tuple[int, ...]  # of the whole tensor
    start: tuple[int, ...]  # the position of the part's first element in it
    mesh_shape: tuple[int, ...]
    shard_dims: tuple[int | None, ...]  # for each axis of the mesh; None if it replicates


class Index(NamedTuple):
    """An index that has been checked."""

    entries: list[Entry]
    spans: list[int]  # for each entry, as span() gives it
    metadata: Any
    placements: dict[str, Placement]

    @classmethod
    def of(cls, entries: list[Entry]) -> Index:
        """Return the index of entries that need no checking, since this package made them."""
        return cls(entries, [span(e.dtype, e.shape, e.strides) for e in entries], None, {})


class _Geometry(NamedTuple):
    """A dtype, shape and strides that have been checked."""

    element_size: int
    span: int
    shape: list[int]
    strides: list[int]


def contiguous_strides(shape: Sequence[int]) -> list[int]:
    """Return row-major strides. As in PyTorch, a length of 0 counts as 1."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return strides


def span(dtype: str, shape: Sequence[int], strides: Sequence[int]) -> int:
    """Return the bytes from the start of a tensor's first element to the end of its last."""
    last_element = sum((length - 1) * stride for length, stride in zip(shape, strides))
    return 0 if 0 in shape else (last_element + 1) * DTYPES[dtype].size


class Layout:
    """Places contiguous tensors one after the other, each at a multiple of ALIGNMENT."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.end = 0

    @property
    def size(self) -> int:
        """The size of the buffer to allocate, which is never 0."""
        return max(self.end, ALIGNMENT)

    def add(self, name: str, dtype: str, shape: Sequence[int]) -> Entry:
        entry = Entry(name, dtype, self.end, list(shape), contiguous_strides(shape))
        size = math.prod(shape) * find_dtype(dtype).size
        self.entries.append(entry)
        self.end += (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
        return entry


def _to_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def encode(
    entries: Sequence[Entry],
    fingerprint: str | None,
    metadata: Any = None,
    placements: Mapping[str, Placement] | None = None,
) -> bytes:
    """Return the index to publish with the buffer. Release 0.1.0 ignores the keys it lacks."""
    index: dict[str, Any] = {"format": FORMAT, "fingerprint": fingerprint, "tensors": entries}
    if placements:
        index["placements"] = placements
    if metadata is None:
        return _to_json(index)
    return b"%b%b,%b" % (_METADATA_FIRST, encode_metadata(metadata), _to_json(index)[1:])


def encode_metadata(metadata: Any) -> bytes:
    try:
        return _to_json(metadata)
    except (TypeError, ValueError, RecursionError) as problem:
        raise invalid_argument(
            f"the metadata cannot be written as JSON: {problem}",
            "Use dicts, lists, strings, finite numbers, booleans and None.",
        ) from None


def layout_label(
    entries: Sequence[Entry], placements: Mapping[str, Placement] | None = None
) -> str:
    """Return a label that two exports share only if each tensor has the same place in both."""
    arrangement = sorted(entries), sorted((placements or {}).items())
    return f"{FORMAT}:{hashlib.sha256(_to_json(arrangement)).hexdigest()[:32]}"


def _describe_form(entry: Entry, placement: Placement | None) -> str:
    return f"{entry.dtype}{list(entry.shape)}" + (f" in {placement}" if placement else "")


def first_difference(old: Index, new: Index) -> str | None:
    """Return a clause that says how the first tensor that differs does so, if there is one."""
    before, after = ({entry.name: entry for entry in each.entries} for each in (old, new))
    for name in before | after:
        if name not in before or name not in after:
            return f"{name!r} has been {'added' if name in after else 'removed'}"
        was = _describe_form(before[name], old.placements.get(name))
        now = _describe_form(after[name], new.placements.get(name))
        if was != now:
            return f"{name!r} was {was}, and is now {now}"
    # Any change above moves the tensors after it too, so a move counts only if there is none.
    moved = next((name for name in before if before[name] != after[name]), None)
    if moved is None:
        return None
    return f"{moved!r} lies elsewhere, since the tensors' order, strides or ties have changed"


def publish_labelled(publish: Callable[..., int], label: str) -> int:
    """Call `publish` with the layout label, or without it if the library or gdrd is of release
    0.1.0. A remap then compares the whole index instead."""
    try:
        return publish(layout=label)
    except Error as error:
        if error.code not in ("no-library", "invalid-argument") or "layout" not in error.message:
            raise
    return publish()


def _are_lengths(numbers: Any) -> bool:
    # isinstance() would accept JSON's true and false as integers.
    return (
        type(numbers) is list
        and len(numbers) <= _DIMENSIONS_MAX
        and all(type(number) is int and 0 <= number < _NUMBER_MAX for number in numbers)
    )


def _check_geometry(dtype: str, shape: Any, strides: Any) -> _Geometry:
    if not (
        _are_lengths(shape)
        and _are_lengths(strides)
        and len(shape) == len(strides)
        and math.prod(length or 1 for length in shape) < _NUMBER_MAX
    ):
        raise ValueError("a tensor has an impossible shape or strides")
    return _Geometry(DTYPES[dtype].size, span(dtype, shape, strides), shape, strides)


def _read_entries(rows: Any, buffer_size: int) -> tuple[list[Entry], list[int]]:
    # A model has many tensors but few different shapes. Checking each shape only once saves much
    # of the time that attaching would take. So does making an Entry as the tuple that it is.
    geometries: dict[Any, _Geometry] = {}
    new_tuple = tuple.__new__
    entries, spans = [], []
    for name, dtype, offset, shape, strides in rows:
        key = dtype, tuple(shape), tuple(strides)
        geometry = geometries.get(key)
        if geometry is None:
            geometry = geometries[key] = _check_geometry(dtype, shape, strides)
        # Use the checked lists, since this row's may only compare equal to them, as 1.0 does to 1.
        element_size, length, shape, strides = geometry
        if (
            type(name) is not str
            or type(offset) is not int
            or offset % element_size
            or not 0 <= offset <= buffer_size - length
        ):
            raise ValueError(f"the tensor {name!r:.80} does not lie within the buffer")
        entries.append(new_tuple(Entry, (name, dtype, offset, shape, strides)))
        spans.append(length)
    if len({entry[0] for entry in entries}) != len(entries):
        raise ValueError("a name comes twice")
    return entries, spans


def _read_placement(entry: Entry, row: Any) -> Placement:
    shape, start, mesh_shape, shard_dims = row
    if not (
        all(map(_are_lengths, (shape, start, mesh_shape)))
        and len(shape) == len(start) == len(entry.shape)
        and all(first + part <= whole for first, part, whole in zip(start, entry.shape, shape))
        and len(shard_dims) == len(mesh_shape)
        and all(dim is None or (type(dim) is int and 0 <= dim < len(shape)) for dim in shard_dims)
    ):
        raise ValueError(f"the part {entry.name!r:.80} does not lie within its whole tensor")
    return Placement(tuple(shape), tuple(start), tuple(mesh_shape), tuple(shard_dims))


def _read_placements(rows: Any, entries: Sequence[Entry]) -> dict[str, Placement]:
    if not rows:
        return {}
    return {
        each.name: _read_placement(each, rows[each.name]) for each in entries if each.name in rows
    }


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, RecursionError) as problem:
        raise Error(
            errno.EBADMSG,
            "bad-index",
            f"the export has no usable index of tensors: {problem!s:.200}",
            "Publish it with gdrclient.torch or 'python -m gdrclient load', of no newer version.",
        ) from None


def _parse(encoded: bytes) -> Any:
    index = json.loads(encoded)
    if index["format"] != FORMAT:
        raise ValueError(f"its format is {index['format']!r:.40}")
    return index


def read(encoded: bytes, size: int, fingerprint: str | None) -> Index:
    """Parse an untrusted index, all of whose tensors must lie within `size` bytes.

    If a `fingerprint` is given, the index must have the same one.
    """
    with _reading():
        index = _parse(encoded)
        entries, spans = _read_entries(index["tensors"], size)
        placements = _read_placements(index.get("placements"), entries)
        published = index["fingerprint"]
    if fingerprint is not None and published != fingerprint:
        raise Error(
            errno.ESTALE,
            "wrong-fingerprint",
            f"the export has the fingerprint {published!r:.200}, not {fingerprint!r}",
            "Publish the model that is wanted, or attach another name.",
        )
    return Index(entries, spans, index.get("metadata"), placements)


def decode(encoded: bytes, size: int, fingerprint: str | None) -> list[Entry]:
    """Return only the tensors of read()."""
    return read(encoded, size, fingerprint).entries


def decode_metadata(encoded: bytes) -> Any:
    with _reading():
        return json.loads(encoded)


def read_metadata(encoded: bytes) -> Any:
    """Return only the user's metadata, for an index whose tensors are known."""
    with _reading():
        if encoded.startswith(_METADATA_FIRST):
            rest = encoded[len(_METADATA_FIRST) :].decode().lstrip()
            return json.JSONDecoder().raw_decode(rest)[0]
        return _parse(encoded).get("metadata") if b'"metadata"' in encoded else None
