"""The work of `python -m gdrclient load`.

Nothing is replaced until the new model is whole. First the files are found (checkpoints.py) and
their headers checked (model_files.py), then their bytes are copied into a new buffer
(transfers.py), and only if no file has changed meanwhile is that buffer published.

With --reuse, an export is kept only if it holds these very bytes. Its index carries a stamp of the
files that it came from. If the export is read-only and the stamp still fits, that settles it.
Otherwise the bytes are compared, since a fine-tuned model has the headers of its base, and a model
that was downloaded again has new files.
"""

from __future__ import annotations

import argparse
import functools
import json
import sys

from gdrclient import checkpoints, index, model_files, transfers
from gdrclient._abi import HOST
from gdrclient._library import Error
from gdrclient._load_lock import load_lock
from gdrclient.buffer import Buffer
from gdrclient.client import Client
from gdrclient.listings import Export, uuid_of

_BAR_COLUMNS = 40
_MIB = 1 << 20
_STAMP_KEY = "files"


class ProgressBar:
    """Shows on standard error how many of `total` bytes are done, if that is a terminal."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.done = 0
        self.percent_shown: int | None = None

    def advance(self, count: int) -> None:
        self.done += count
        percent = 100 * self.done // self.total
        if sys.stderr.isatty() and percent != self.percent_shown:
            self.percent_shown = percent
            bar = "#" * (_BAR_COLUMNS * percent // 100)
            ending = "\n" if percent == 100 else ""
            print(f"\r[{bar:{_BAR_COLUMNS}}] {percent:3}%", end=ending, file=sys.stderr, flush=True)


def remark(text: str) -> None:
    print(f"gdrclient: {text}", file=sys.stderr)


class Load:
    """One run of the command. Its headers have been read and checked once this is made."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.device = HOST if arguments.host else arguments.device
        checkpoint = checkpoints.find(arguments.files, arguments.partial)
        self.plan = model_files.plan(checkpoint)
        for note in checkpoint.notes:
            remark(note)
        self.client = Client()
        self.transfer: transfers.Transfer | None = None

    def _begin_transfer(self, buffer: Buffer) -> transfers.Transfer:
        progress = ProgressBar(sum(extent.size for extent in self.plan.extents))
        return transfers.Transfer(
            buffer, self.plan.extents, self.arguments.threads, progress.advance
        )

    def _report(self, buffer: Buffer, outcome: str = "") -> None:
        size = f"{len(self.plan.extents)} tensors, {self.plan.layout.size / _MIB:.1f} MiB"
        print(f"{self.arguments.name}: {size}, on {buffer.gpu or 'the host'}{outcome}")

    def _allocate(self) -> Buffer:
        try:
            return self.client.alloc(self.plan.layout.size, self.device, persistent=True)
        except Error as error:
            name = self.arguments.name
            is_short = error.code in ("gpu-out-of-memory", "no-memory")
            if is_short and any(export.name == name for export in self.client.exports()):
                error.remedy = (
                    f"The export {name!r} keeps its memory until the new one is whole. If it is "
                    "this model, give --reuse. Otherwise remove it, and end its readers."
                )
            raise

    def publish(self) -> None:
        arguments, entries = self.arguments, self.plan.layout.entries
        contents = json.loads(index.encode(entries, arguments.fingerprint))
        buffer = self._allocate()
        if self.device != HOST and not transfers.has_loaders():
            remark("this libgdrclient is older than 0.2.0, and loads slowly, without pinned memory")
        self.transfer = self._begin_transfer(buffer)
        self.transfer.copy()
        model_files.check_unchanged(self.plan)
        publish = functools.partial(
            self.client.publish,
            arguments.name,
            buffer,
            metadata=json.dumps(contents | {_STAMP_KEY: self.plan.stamp}).encode(),
            read_only=arguments.read_only,
            persistent=True,
            idle_limit=arguments.idle_limit,
        )
        index.publish_labelled(publish, index.layout_label(entries))
        self._report(buffer)

    def _find_difference(self, export: Export, buffer: Buffer) -> str | None:
        """Say how the export differs from what publish() would make, if it does."""
        entries = index.decode(buffer.metadata, buffer.size, self.arguments.fingerprint)
        if entries != self.plan.layout.entries:
            return "has other tensors"
        # A worker may have written to an export that is not read-only, so its stamp proves nothing.
        if export.read_only and json.loads(buffer.metadata).get(_STAMP_KEY) == self.plan.stamp:
            return None
        return None if self._begin_transfer(buffer).is_equal() else "has other weights"

    def _reuse(self) -> str | None:
        """Keep the export if it is this very model. Otherwise return why it has to be replaced."""
        export = self.client.wait(self.arguments.name, timeout=0)
        if export.gpu != uuid_of(self.device):
            return f"is on {export.gpu or 'the host'}"
        if not export.persistent:
            return "is not persistent"
        if export.read_only != self.arguments.read_only:
            return "is read-only" if export.read_only else "is not read-only"
        buffer = self.client.attach(export.name, self.device, read_only=True)
        difference = self._find_difference(export, buffer)
        if difference is None:
            self._report(buffer, ", already loaded")
        return difference

    def reuse_or_publish(self) -> None:
        with load_lock(self.client, self.arguments.name, None):
            try:
                difference = self._reuse()
                if difference is None:
                    return
                remark(f"replacing {self.arguments.name!r}, which {difference}")
            except Error as error:
                if error.code in ("bad-index", "wrong-fingerprint"):
                    remark(f"replacing {self.arguments.name!r}, because {error.message}")
                elif error.code != "no-such-export":
                    raise
            self.publish()
