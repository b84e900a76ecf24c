"""Follows the exports under a prefix, in a thread or in an event loop, without polling."""

from __future__ import annotations

import threading

from gdrclient import listings
from gdrclient._abi import ExportsHandle, WatchHandle
from gdrclient._library import Error, call, create, invalid_argument
from gdrclient._waiting import keep_waiting


class Watch:
    """The exports whose names begin with a prefix. Client.watch() makes one.

    The first wait gives them at once, and each later one as soon as an export has come or gone.
    """

    _handle: WatchHandle | None
    _busy: threading.Lock

    def _open_handle(self) -> WatchHandle:
        handle = self._handle
        if handle is None:
            raise invalid_argument("the watch is closed", "Make a new one with Client.watch().")
        return handle

    def fileno(self) -> int:
        """Return a descriptor that becomes readable when wait(0) should be called."""
        descriptor: int = call("gdrclient_watch_fd", self._open_handle())
        return descriptor

    def _take(self, timeout: float | None) -> list[listings.Export] | None:
        handle = self._open_handle()
        try:
            exports = keep_waiting(
                lambda options: create(ExportsHandle, "gdrclient_watch_next", handle, options),
                timeout,
                None,
            )
        except Error as error:
            if error.code == "wait-timed-out":
                return None
            raise
        return listings.read_exports(exports)

    def _claim(self) -> None:
        if not self._busy.acquire(blocking=False):
            raise invalid_argument(
                "another thread or task is waiting on this watch", "Give each a watch of its own."
            )

    def wait(self, timeout: float | None = None) -> list[listings.Export] | None:
        """Return the next list of exports, or None if none came within `timeout` seconds."""
        self._claim()
        try:
            return self._take(timeout)
        finally:
            self._busy.release()

    async def wait_async(self, timeout: float | None = None) -> list[listings.Export] | None:
        """Do the same as wait(), in asyncio. Cancelling it loses no change."""
        # Importing asyncio takes longer than all the rest of this package.
        import asyncio

        loop = asyncio.get_running_loop()
        # This reference keeps the descriptor open while the loop knows it, even after close().
        handle = self._open_handle()
        descriptor = call("gdrclient_watch_fd", handle)
        woken = asyncio.Event()
        is_overdue = False

        def end_wait() -> None:
            nonlocal is_overdue
            is_overdue = True
            woken.set()

        self._claim()
        timer = None if timeout is None else loop.call_later(timeout, end_wait)
        try:
            loop.add_reader(descriptor, woken.set)
            while True:
                try:
                    if (exports := self._take(0)) is not None or is_overdue:
                        return exports
                except Error as error:
                    # As in wait(), gdrd has until the end of a timeout to come back.
                    if error.code != "daemon-lost" or timer is None or is_overdue:
                        raise
                await woken.wait()
                woken.clear()
        finally:
            if timer is not None:
                timer.cancel()
            loop.remove_reader(descriptor)
            self._busy.release()

    def close(self) -> None:
        """End the watch, once a wait that is under way has returned."""
        self._handle = None

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def wrap_watch(handle: WatchHandle) -> Watch:
    watch = Watch()
    watch._handle, watch._busy = handle, threading.Lock()
    return watch
