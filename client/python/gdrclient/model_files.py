"""Reads safetensors files into a buffer, with no other package."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gdrclient import index
from gdrclient._library import Error, invalid
from gdrclient.buffer import Buffer
from gdrclient.dtypes import DTYPES

_HEADER_BYTES_MAX = 100_000_000
_PIECE_BYTES = 32 << 20
_DTYPE_NAMES = {
    dtype.safetensors_name: name for name, dtype in DTYPES.items() if dtype.safetensors_name
}


class Source(NamedTuple):
    path: Path
    start: int
    size: int
    offset: int  # in the buffer


def _refuse(path: Path, problem: object) -> Error:
    remedy = "Give whole .safetensors files, their .index.json, or their folder."
    return invalid(f"cannot load {path}: {problem}", remedy)


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        listings = sorted(path.glob("*.safetensors.index.json"))
        if len(listings) > 1:
            raise _refuse(path, "it holds several models")
        files = _expand(listings[0]) if listings else sorted(path.glob("*.safetensors"))
    elif path.suffix == ".json":
        try:
            files = sorted(
                {
                    path.parent / name
                    for name in json.loads(path.read_bytes())["weight_map"].values()
                }
            )
        except (ValueError, TypeError, KeyError, AttributeError):
            raise _refuse(path, "it has no weight_map") from None
    else:
        files = [path]
    if not files:
        raise _refuse(path, "it has no safetensors files")
    return files


def _read_header(path: Path, layout: index.Layout) -> Iterator[Source]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        available = path.stat().st_size - 8 - length
        if length > _HEADER_BYTES_MAX or available < 0:
            raise ValueError("it is cut short, or is not a safetensors file")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    for name, tensor in sorted(header.items(), key=lambda item: int(item[1]["data_offsets"][0])):
        if tensor["dtype"] not in _DTYPE_NAMES:
            raise ValueError(f"{name!r} has the dtype {tensor['dtype']}, which is not supported")
        dtype, shape, (start, end) = (
            _DTYPE_NAMES[tensor["dtype"]],
            tensor["shape"],
            tensor["data_offsets"],
        )
        if (
            any(type(number) is not int or number < 0 for number in (*shape, start, end))
            or end - start != math.prod(shape) * DTYPES[dtype].size
        ):
            raise ValueError(f"the size of {name!r} does not fit its shape")
        if end > available:
            raise ValueError(f"it is cut short, within {name!r}")
        yield Source(path, 8 + length + start, end - start, layout.add(name, dtype, shape).offset)


def plan(paths: Sequence[Path]) -> tuple[index.Layout, list[Source]]:
    layout, names = index.Layout(), set()
    sources: list[Source] = []
    for path in dict.fromkeys(file for given in paths for file in _expand(given)):
        known = len(layout.entries)
        try:
            sources += _read_header(path, layout)
        except (ValueError, RecursionError) as problem:
            raise _refuse(path, problem) from None
        except (TypeError, KeyError, AttributeError):
            raise _refuse(path, "its header is not that of a safetensors file") from None
        for entry in layout.entries[known:]:
            if entry.name in names:
                raise _refuse(path, f"another file also has {entry.name!r}")
            names.add(entry.name)
    return layout, sources


def fill(buffer: Buffer, sources: Sequence[Source], advance: Callable[[int], None]) -> None:
    room = memoryview(bytearray(_PIECE_BYTES))
    for source in sources:
        with source.path.open("rb") as file:
            file.seek(source.start)
            for done in range(0, source.size, _PIECE_BYTES):
                piece = room[: min(_PIECE_BYTES, source.size - done)]
                if file.readinto(piece) != len(piece):
                    raise _refuse(source.path, "it shrank while it was read")
                buffer.write(piece, source.offset + done)
                advance(len(piece))
