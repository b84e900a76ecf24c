"""Copies the extents of files into a buffer, or compares the two, on many threads.

The extents are cut into pieces, which the threads take from one queue, so that a model of one huge
tensor and one of a hundred thousand small ones keep them equally busy. Each piece is one call of
the library, during which ctypes releases the GIL.
"""

from __future__ import annotations

import collections
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

from gdrclient._abi import LoaderHandle
from gdrclient._library import Error, call_checked, create, functions
from gdrclient.buffer import Buffer
from gdrclient.checkpoints import cannot_load
from gdrclient.model_files import Extent

_PIECE_BYTES = 16 << 20
# Even with few processors, several reads at once make a disk or a network faster.
_THREADS_MIN = 4
_THREADS_MAX = 16


def default_thread_count() -> int:
    return min(max(len(os.sched_getaffinity(0)), _THREADS_MIN), _THREADS_MAX)


def has_loaders() -> bool:
    """Whether the library can copy through pinned memory, which came with version 0.2.0."""
    return "gdrclient_loader_new" in functions()


def _join_neighbours(extents: Iterable[Extent]) -> list[Extent]:
    joined: list[Extent] = []
    for extent in extents:
        last = joined[-1] if joined else None
        if (
            last is not None
            and last.path == extent.path
            and last.file_offset + last.size == extent.file_offset
            and last.buffer_offset + last.size == extent.buffer_offset
        ):
            joined[-1] = last._replace(size=last.size + extent.size)
        else:
            joined.append(extent)
    return joined


def _cut(extents: Iterable[Extent]) -> Iterator[Extent]:
    for path, file_offset, size, buffer_offset in _join_neighbours(extents):
        for done in range(0, size, _PIECE_BYTES):
            piece = min(_PIECE_BYTES, size - done)
            yield Extent(path, file_offset + done, piece, buffer_offset + done)


class Transfer:
    """One pass over some extents. `advance` is called with the size of each piece that is done."""

    def __init__(
        self,
        buffer: Buffer,
        extents: Sequence[Extent],
        thread_count: int,
        advance: Callable[[int], None],
    ) -> None:
        self.buffer = buffer
        self.pieces = collections.deque(_cut(extents))
        self.thread_count = min(thread_count, len(self.pieces))
        self.advance = advance
        self.advancing = threading.Lock()
        self.failures: list[Exception] = []
        self.has_difference = False
        # Freeing a loader would make the other threads wait, so all are kept until the end.
        self.loaders: list[LoaderHandle] = []

    def _take_pieces(self, handle: Callable[[int, Extent], None]) -> None:
        while True:
            try:
                piece = self.pieces.popleft()
            except IndexError:
                return
            with piece.path.open("rb", buffering=0) as file:
                try:
                    handle(file.fileno(), piece)
                except Error as error:
                    if error.code == "invalid-argument":
                        raise cannot_load(piece.path, "it shrank while it was read") from None
                    error.message = f"cannot load {piece.path}: {error.message}"
                    raise
            with self.advancing:
                self.advance(piece.size)

    def _run(self, work: Callable[[], None]) -> None:
        def work_or_stop_all() -> None:
            try:
                work()
            except Exception as failure:
                self.failures.append(failure)
                self.pieces.clear()

        threads = [threading.Thread(target=work_or_stop_all) for _ in range(self.thread_count)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            # After Ctrl-C, each thread ends with the piece that it has.
            self.pieces.clear()
        if self.failures:
            raise self.failures[0]

    def _copy_pinned(self) -> None:
        loader = create(LoaderHandle, "gdrclient_loader_new", self.buffer.handle)
        self.loaders.append(loader)

        def copy(fd: int, piece: Extent) -> None:
            _, file_offset, size, buffer_offset = piece
            call_checked("gdrclient_loader_copy", loader, fd, file_offset, buffer_offset, size)

        self._take_pieces(copy)

    def _copy_unpinned(self, fd: int, piece: Extent) -> None:
        content = os.pread(fd, piece.size, piece.file_offset)
        if len(content) != piece.size:
            raise cannot_load(piece.path, "it shrank while it was read")
        self.buffer.write(content, piece.buffer_offset)

    def copy(self) -> None:
        """Fill the buffer from the files."""
        if has_loaders():
            self._run(self._copy_pinned)
        else:
            self._run(lambda: self._take_pieces(self._copy_unpinned))

    def _compare(self, fd: int, piece: Extent) -> None:
        content = os.pread(fd, piece.size, piece.file_offset)
        if self.buffer.read(piece.buffer_offset, piece.size) != content:
            self.has_difference = True
            self.pieces.clear()

    def is_equal(self) -> bool:
        """Whether the buffer holds the files' bytes already. It stops at the first difference."""
        self._run(lambda: self._take_pieces(self._compare))
        return not self.has_difference
