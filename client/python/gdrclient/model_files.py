"""Reads the headers of safetensors files, using only the standard library.

A safetensors file holds the length of its header as 8 little-endian bytes, the header in JSON, and
then the tensors' bytes, end to end with nothing between or after them. plan() reads and checks all
the headers, so that a bad file is refused before anything is allocated. transfers.py then copies
the bytes.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from gdrclient import checkpoints, index
from gdrclient.checkpoints import FINISH_DOWNLOAD, Checkpoint, cannot_load
from gdrclient.dtypes import DTYPES

_LENGTH_BYTES = 8
_HEADER_BYTES_MAX = 100_000_000
_SAMPLE_COUNT = 4
_SAMPLE_BYTES = 4096
_DTYPE_NAMES = {
    dtype.safetensors_name: name for name, dtype in DTYPES.items() if dtype.safetensors_name
}
_CONVERT = "Fetch the model's safetensors files, or convert this one."
# What else is found under the name of a model's file, by how it begins.
_OTHER_CONTENTS = {
    checkpoints.LFS_POINTER: ("cut short: it is only a Git LFS pointer", "Run 'git lfs pull'."),
    b"<!doctype": ("a web page", "Check the address and the access token, and fetch it again."),
    b"<html": ("a web page", "Check the address and the access token, and fetch it again."),
    b"pk\x03\x04": ("a zip archive, as torch.save() writes", _CONVERT),
    b"gguf": ("a GGUF file", _CONVERT),
    bytes(_LENGTH_BYTES): ("blank at its start", FINISH_DOWNLOAD),
}


class Extent(NamedTuple):
    """Where some bytes lie in a file, and where they go in the buffer."""

    path: Path
    file_offset: int
    size: int
    buffer_offset: int


class Plan(NamedTuple):
    """The layout of a model's tensors, and the extent of each."""

    layout: index.Layout
    extents: list[Extent]
    # The size and the time of the last write that each file had when its header was read.
    versions: dict[Path, tuple[int, int]]
    # A digest of which files these are, which changes when one is written or replaced.
    stamp: str


class _Tensor(NamedTuple):
    start: int
    end: int
    name: str
    dtype: str
    shape: list[int]


def _read_header(path: Path, file: BinaryIO, file_size: int) -> dict[str, Any]:
    start = file.read(_SAMPLE_BYTES)
    header_size = int.from_bytes(start[:_LENGTH_BYTES], "little")
    if not 0 < header_size <= min(_HEADER_BYTES_MAX, file_size - _LENGTH_BYTES):
        for signature, (kind, remedy) in _OTHER_CONTENTS.items():
            if start.lstrip().lower().startswith(signature):
                raise cannot_load(path, f"it is {kind}", remedy)
        problem = "it is cut short, or is not a safetensors file" if start else "it is empty"
        raise cannot_load(path, problem, FINISH_DOWNLOAD)
    file.seek(_LENGTH_BYTES)
    try:
        header: dict[str, Any] = json.loads(file.read(header_size).decode())
    except ValueError as problem:
        raise cannot_load(path, f"its header is not JSON ({problem})", FINISH_DOWNLOAD) from None
    header.pop("__metadata__", None)
    return header


def _parse_tensor(name: str, item: Any) -> _Tensor:
    if item["dtype"] not in _DTYPE_NAMES:
        raise ValueError(f"{name!r} has the dtype {item['dtype']}, which is not supported")
    dtype = _DTYPE_NAMES[item["dtype"]]
    shape = item["shape"].copy()
    start, end = item["data_offsets"]
    if any(type(number) is not int or number < 0 for number in (*shape, start, end)):
        raise ValueError(f"the size of {name!r} does not fit its shape")
    if item["dtype"] == "F4":
        # The file counts 4-bit values, whereas PyTorch counts pairs along the last dimension.
        if not shape or shape[-1] % 2:
            raise ValueError(f"{name!r} has the dtype F4, which needs an even last dimension")
        shape[-1] //= 2
    if end - start != math.prod(shape) * DTYPES[dtype].size:
        raise ValueError(f"the size of {name!r} does not fit its shape")
    return _Tensor(start, end, name, dtype, shape)


def _check_coverage(path: Path, tensors: list[_Tensor], data_size: int) -> None:
    end = 0
    for tensor in tensors:
        if tensor.start != end:
            fault = "overlaps another tensor" if tensor.start < end else "follows a gap"
            raise cannot_load(path, f"{tensor.name!r} {fault}", "Fetch or save the model again.")
        end = tensor.end
        if end > data_size:
            lacking = tensors[-1].end - data_size
            problem = f"it is cut short, within {tensor.name!r}, and lacks {lacking} bytes"
            raise cannot_load(path, problem, FINISH_DOWNLOAD)
    if end < data_size:
        problem = f"it has {data_size - end} bytes after its last tensor"
        raise cannot_load(path, problem, "Fetch it again; a resumed download may have added them.")


def _read_tensors(path: Path, file: BinaryIO, file_size: int) -> list[_Tensor]:
    """Return the tensors in the order of their bytes, and leave the file at the first of those."""
    try:
        header = _read_header(path, file, file_size)
        tensors = sorted(_parse_tensor(name, item) for name, item in header.items())
    except (ValueError, RecursionError) as problem:
        raise cannot_load(path, problem) from None
    except (TypeError, KeyError, AttributeError):
        raise cannot_load(path, "its header is not that of a safetensors file") from None
    _check_coverage(path, tensors, file_size - file.tell())
    return tensors


def _identify(file: BinaryIO, status: os.stat_result) -> bytes:
    """Images and object stores can give different files one inode and time, hence the samples."""
    identity = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    offsets = (status.st_size * i // _SAMPLE_COUNT for i in range(_SAMPLE_COUNT))
    samples = (os.pread(file.fileno(), _SAMPLE_BYTES, offset) for offset in offsets)
    return repr(identity).encode() + b"".join(samples)


def plan(checkpoint: Checkpoint) -> Plan:
    """Lay out all the tensors of a checkpoint, and say where the bytes of each come from."""
    layout = index.Layout()
    extents: dict[str, Extent] = {}
    versions = {}
    stamp = hashlib.sha256()
    for path in checkpoint.files:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            tensors = _read_tensors(path, file, status.st_size)
            data_start = file.tell()
            stamp.update(_identify(file, status))
        versions[path] = status.st_size, status.st_mtime_ns
        for start, end, name, dtype, shape in tensors:
            if name in extents:
                problem = f"{extents[name].path.name} also has {name!r}"
                raise cannot_load(path, problem, "Give the files of one model only.")
            offset = layout.add(name, dtype, shape).offset
            extents[name] = Extent(path, data_start + start, end - start, offset)
    checkpoints.check_tensors(checkpoint, extents)
    if not extents:
        raise cannot_load(checkpoint.files[0], "it has no tensors")
    return Plan(layout, list(extents.values()), versions, stamp.hexdigest())


def check_unchanged(plan: Plan) -> None:
    """Refuse a model of which a file has been written since plan() read it."""
    for path, version in plan.versions.items():
        status = path.stat()
        if (status.st_size, status.st_mtime_ns) != version:
            remedy = "Wait until the model has been written or downloaded, and load it again."
            raise cannot_load(path, "it changed while it was read", remedy)
