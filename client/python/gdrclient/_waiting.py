"""Gives the calls that wait for gdrd their deadline, and lets Ctrl-C end them.

Python runs a signal's handler only between bytecodes of the main thread, so never while that
thread waits in the library. The main thread's calls therefore get a cancel check, which runs a
little bytecode. If a handler raises there, the check cancels the call, and the exception is raised
again once the library has returned. Otherwise the call goes on, and nothing is sent twice.

ctypes discards an exception that leaves a callback, and a function can be interrupted before it
enters its `try`. So the check resumes a generator, which is suspended inside its `try`.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from gdrclient._abi import WAIT_FOREVER, OptionsHandle
from gdrclient._library import Error, call, functions, invalid_argument, make_options, new_options

Result = TypeVar("Result")

# Longer times, such as math.inf, are cut to this, so that they fit the library's integers.
_MILLISECONDS_MAX = 1 << 61

# The check's context is the generator.
_CHECK = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.py_object)(next)


def milliseconds(seconds: float) -> int:
    return math.ceil(min(max(seconds, 0) * 1000, _MILLISECONDS_MAX))


class Countdown:
    """A timeout that several waits share. None has no end."""

    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise invalid_argument("the timeout is not a number", "Give seconds, or None.")
        self._timeout = timeout
        self._began = time.monotonic()

    def is_over(self) -> bool:
        return self._timeout is not None and time.monotonic() - self._began >= self._timeout

    def left_up_to(self, seconds: float) -> float:
        left = self.left()
        return seconds if left is None else min(left, seconds)

    def left(self) -> float | None:
        """Return the timeout for the next wait. It is 0, which does not wait, only if it was 0."""
        if not self._timeout:
            return self._timeout
        return max(self._timeout - (time.monotonic() - self._began), 0.001)


def has_deadlines() -> bool:
    """Whether the library has deadlines and cancel checks, which came with version 0.2.0."""
    return "gdrclient_options_set_deadline" in functions()


def _parse_deadline(deadline: float | None) -> int:
    if deadline is None:
        return 0
    if math.isnan(deadline):
        raise invalid_argument("the deadline is not a number", "Give seconds, or None.")
    if not has_deadlines():
        message = "this libgdrclient is too old for deadlines"
        raise Error(errno.ENOENT, "no-library", message, "Upgrade it to 0.2.0 or later.")
    # To the library 0 means no deadline, but here it means that the time is up.
    return max(1, milliseconds(deadline))


def _run_signal_handlers(raised: list[BaseException]) -> Iterator[bool]:
    """Yield False until a signal's handler raises, and then True."""
    try:
        # Python 3.11 can blame an exception at a loop's jump on the statement before the loop.
        yield False
        while True:
            yield False
    except GeneratorExit:
        return
    except BaseException as exception:
        # A call, such as append(), would give a second signal's handler the chance to run.
        raised += [exception]
    yield True


@contextlib.contextmanager
def waiting(deadline: float | None, **values: Any) -> Iterator[OptionsHandle | None]:
    """Give the options for one call, as make_options() does, which is made within the block."""
    options = make_options(deadline=_parse_deadline(deadline), **values)
    if threading.get_ident() != threading.main_thread().ident or not has_deadlines():
        yield options
        return
    if options is None:
        options = new_options()
    raised: list[BaseException] = []
    handlers = _run_signal_handlers(raised)
    if next(handlers):
        raise raised.pop()
    call("gdrclient_options_set_cancel_check", options, _CHECK, id(handlers))
    try:
        yield options
    finally:
        if raised:
            raise raised.pop() from None


def keep_waiting(
    attempt: Callable[[OptionsHandle | None], Result],
    timeout: float | None,
    deadline: float | None,
    **values: Any,
) -> Result:
    """Make a call that waits for `timeout` seconds, or without end for None, despite signals."""
    if timeout is not None and math.isnan(timeout):
        raise invalid_argument("the timeout is not a number", "Give seconds, or None.")
    began = time.monotonic()
    wait = WAIT_FOREVER if timeout is None else milliseconds(timeout)
    time_left = deadline
    while True:
        with waiting(time_left, timeout=wait, **values) as options:
            try:
                return attempt(options)
            except Error as error:
                # In a call that has no cancel check, any signal ends the wait. Unless a handler
                # raises, as that of Ctrl-C does, the wait goes on.
                if error.code != "interrupted":
                    raise
        elapsed = time.monotonic() - began
        if timeout is not None:
            # With 0, an absent name would give "no-such-export" in place of "wait-timed-out".
            wait = max(1, milliseconds(timeout - elapsed))
        if deadline is not None:
            time_left = deadline - elapsed
