"""The library's lists of exports, GPUs, NICs, routes and findings, copied into dataclasses."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gdrclient._abi import (
    HOST,
    READERS_UNKNOWN,
    ExportsHandle,
    FindingsHandle,
    GpusHandle,
    NicsHandle,
    Route,
    RoutesHandle,
)
from gdrclient._library import call, create, functions, invalid_argument

_NIC_METHODS = ("dmabuf", "peermem")


@dataclass(frozen=True)
class Export:
    """A published buffer. `gpu` is a UUID, or None for host memory."""

    name: str
    size: int
    gpu: str | None
    generation: int
    persistent: bool
    read_only: bool = False
    layout: str | None = None
    # These change while the export stays the same, so they take no part in comparisons.
    readers: int | None = field(default=None, compare=False)
    expires_at: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Gpu:
    """A GPU or MIG instance that this process sees."""

    uuid: str
    pci: str


@dataclass(frozen=True)
class Nic:
    """A NIC that a GPU should use, and whether GPUDirect RDMA works between the two."""

    name: str
    port: int
    path: str
    verdict: str
    methods: tuple[str, ...]


@dataclass(frozen=True)
class RouteTrial:
    """The result of trying one route to an export. One that works has no obstacle or remedy."""

    route: str
    works: bool
    obstacle: str | None
    remedy: str | None


@dataclass(frozen=True)
class Finding:
    """A fault or a remark about the node or this process. docs/findings.md lists the codes."""

    code: str
    severity: str
    summary: str
    remedy: str
    subjects: tuple[str, ...]
    evidence: tuple[str, ...]


def gpus() -> list[Gpu]:
    """Return the GPUs that this process sees, indexed by CUDA ordinal. This needs no daemon."""
    handle = create(GpusHandle, "gdrclient_list_gpus")
    return [
        Gpu(uuid=call("gdrclient_gpus_uuid", handle, i), pci=call("gdrclient_gpus_pci", handle, i))
        for i in range(call("gdrclient_gpus_count", handle))
    ]


def uuid_of(device: int) -> str | None:
    """Return the UUID of a CUDA ordinal's GPU, or None for HOST."""
    if device == HOST:
        return None
    visible = gpus()
    if not 0 <= device < len(visible):
        problem = f"there is no device {device}: this process sees {len(visible)}"
        raise invalid_argument(problem, "Give another device.")
    return visible[device].uuid


def _read_export(handle: ExportsHandle, index: int) -> Export:
    export = Export(
        name=call("gdrclient_exports_name", handle, index),
        size=call("gdrclient_exports_size", handle, index),
        gpu=call("gdrclient_exports_gpu", handle, index),
        generation=call("gdrclient_exports_generation", handle, index),
        persistent=call("gdrclient_exports_is_persistent", handle, index),
    )
    # The library of release 0.1.0 tells no more.
    if "gdrclient_exports_readers" not in functions():
        return export
    readers = call("gdrclient_exports_readers", handle, index)
    return replace(
        export,
        read_only=call("gdrclient_exports_is_read_only", handle, index),
        layout=call("gdrclient_exports_layout", handle, index),
        readers=None if readers == READERS_UNKNOWN else readers,
        expires_at=call("gdrclient_exports_expires_at", handle, index) or None,
    )


def read_exports(handle: ExportsHandle) -> list[Export]:
    return [_read_export(handle, i) for i in range(call("gdrclient_exports_count", handle))]


def read_routes(handle: RoutesHandle) -> list[RouteTrial]:
    return [
        RouteTrial(
            route=Route.word_for(call("gdrclient_routes_route", handle, i)),
            works=call("gdrclient_routes_works", handle, i),
            obstacle=call("gdrclient_routes_obstacle", handle, i),
            remedy=call("gdrclient_routes_remedy", handle, i),
        )
        for i in range(call("gdrclient_routes_count", handle))
    ]


def _read_methods(handle: NicsHandle, index: int) -> tuple[str, ...]:
    return tuple(
        method
        for method in _NIC_METHODS
        if call("gdrclient_nics_has_method", handle, index, method.encode())
    )


def read_nics(handle: NicsHandle) -> list[Nic]:
    return [
        Nic(
            name=call("gdrclient_nics_name", handle, i),
            port=call("gdrclient_nics_port", handle, i),
            path=call("gdrclient_nics_path", handle, i),
            verdict=call("gdrclient_nics_verdict", handle, i),
            methods=_read_methods(handle, i),
        )
        for i in range(call("gdrclient_nics_count", handle))
    ]


def _read_strings(function: str, handle: FindingsHandle, index: int) -> tuple[str, ...]:
    """Read a finding's subjects or evidence, whose end the library marks with NULL."""
    strings: list[str] = []
    while (string := call(function, handle, index, len(strings))) is not None:
        strings.append(string)
    return tuple(strings)


def read_findings(handle: FindingsHandle) -> list[Finding]:
    return [
        Finding(
            code=call("gdrclient_findings_code", handle, i),
            severity=call("gdrclient_findings_severity", handle, i),
            summary=call("gdrclient_findings_summary", handle, i),
            remedy=call("gdrclient_findings_remedy", handle, i),
            subjects=_read_strings("gdrclient_findings_subject", handle, i),
            evidence=_read_strings("gdrclient_findings_evidence", handle, i),
        )
        for i in range(call("gdrclient_findings_count", handle))
    ]
