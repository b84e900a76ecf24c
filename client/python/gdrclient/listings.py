"""What the library lists."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

from gdrclient._library import Handle, ask, make
from gdrclient.buffer import route_name


@dataclass(frozen=True)
class Export:
    name: str
    size: int
    gpu: str | None
    generation: int
    persistent: bool


@dataclass(frozen=True)
class Gpu:
    uuid: str
    pci: str


@dataclass(frozen=True)
class Nic:
    name: str
    port: int
    path: str
    verdict: str
    methods: tuple[str, ...]


@dataclass(frozen=True)
class RouteTrial:
    route: str
    works: bool
    obstacle: str | None
    remedy: str | None


@dataclass(frozen=True)
class Finding:
    code: str
    severity: str
    summary: str
    remedy: str
    subjects: tuple[str, ...]
    evidence: tuple[str, ...]


def _rows(kind: str, handle: Handle, *fields: str) -> list[tuple[Any, ...]]:
    indices = range(ask(f"{kind}_count", handle))
    return [tuple(ask(f"{kind}_{field}", handle, index) for field in fields) for index in indices]


def gpus() -> list[Gpu]:
    """Those that this process sees, by ordinal. Needs no daemon."""
    return [Gpu(*row) for row in _rows("gpus", make("list_gpus", "gpus_free"), "uuid", "pci")]


def read_exports(handle: Handle) -> list[Export]:
    return [
        Export(*row)
        for row in _rows("exports", handle, "name", "size", "gpu", "generation", "is_persistent")
    ]


def read_routes(handle: Handle) -> list[RouteTrial]:
    return [
        RouteTrial(route_name(route), *rest)
        for route, *rest in _rows("routes", handle, "route", "works", "obstacle", "remedy")
    ]


def read_nics(handle: Handle) -> list[Nic]:
    def methods(index: int) -> tuple[str, ...]:
        return tuple(
            m for m in ("dmabuf", "peermem") if ask("nics_has_method", handle, index, m.encode())
        )

    rows = _rows("nics", handle, "name", "port", "path", "verdict")
    return [Nic(*(*row, methods(index))) for index, row in enumerate(rows)]


def read_findings(handle: Handle) -> list[Finding]:
    def strings(field: str, index: int) -> tuple[str, ...]:
        every = (ask(f"findings_{field}", handle, index, number) for number in itertools.count())
        return tuple(itertools.takewhile(lambda string: string is not None, every))

    rows = _rows("findings", handle, "code", "severity", "summary", "remedy")
    return [
        Finding(*(*row, strings("subject", i), strings("evidence", i)))
        for i, row in enumerate(rows)
    ]
