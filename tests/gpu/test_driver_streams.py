"""What gdrd relies on the driver's streams to do. The stand-in must answer as the real one does."""

import time
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p, memset, string_at

import pytest

from support.cuda import GRANULE, in_child

NOT_READY, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 600, 900, 901
GLOBAL, RELAXED = 0, 2


@pytest.fixture
def ask(driver):
    def with_context(function, cuda):
        cuda.start().push_context()
        return function(cuda)

    return lambda function: in_child(driver.environment(), lambda c: with_context(function, c))


def test_a_stream_runs_its_work_later_and_in_order(ask):
    def copy_there_and_back(cuda):
        stream, host, size = cuda.stream(), cuda.pinned(4096), c_size_t(4)
        back, device = c_void_p(host.value + 8), c_uint64()
        assert cuda.raw.cuMemAlloc_v2(byref(device), c_size_t(GRANULE)) == 0
        with cuda.held_up(stream):
            assert cuda.raw.cuMemcpyHtoDAsync_v2(device, host, size, stream) == 0
            assert cuda.raw.cuMemcpyAsync(back, device, size, stream) == 0
            memset(host, ord("x"), 4)
            early = cuda.raw.cuStreamQuery(stream), string_at(back, 4)
        return early, (cuda.raw.cuStreamSynchronize(stream), string_at(back, 4))

    assert ask(copy_there_and_back) == ((NOT_READY, bytes(4)), (0, b"xxxx"))


@pytest.mark.parametrize(
    ("tie", "waits"), [("nothing", False), ("event", True), ("legacy stream", True)]
)
def test_a_stream_waits_only_for_what_it_is_tied_to(ask, tie, waits):
    def write_behind(cuda):
        first = None if tie == "legacy stream" else cuda.stream()
        second, flag, event = cuda.stream(blocking=True), cuda.pinned(4096), c_void_p()
        assert cuda.raw.cuEventCreate(byref(event), 0) == 0
        with cuda.held_up(first):
            if tie == "event":
                assert cuda.raw.cuEventRecord(event, first) == 0
                assert cuda.raw.cuStreamWaitEvent(second, event, 0) == 0
            assert cuda.raw.cuStreamWriteValue32_v2(second, flag, 7, 0) == 0
            time.sleep(0.05) if waits else cuda.raw.cuStreamSynchronize(second)
            early = string_at(flag, 1)
        assert cuda.raw.cuCtxSynchronize() == 0
        return early, string_at(flag, 1)

    assert ask(write_behind) == (b"\0" if waits else b"\7", b"\7")


@pytest.mark.parametrize(
    ("asked", "mode", "spoils"),
    [
        ("context", RELAXED, True),
        ("own stream", RELAXED, True),
        ("other stream", GLOBAL, True),
        ("other stream", RELAXED, False),
    ],
)
def test_which_waits_spoil_a_capture(ask, asked, mode, spoils):
    def wait_in_capture(cuda):
        stream, other = cuda.stream(), cuda.stream()
        assert cuda.raw.cuStreamBeginCapture_v2(stream, GLOBAL) == 0
        assert cuda.raw.cuThreadExchangeStreamCaptureMode(byref(c_int(mode))) == 0
        if asked == "context":
            result = cuda.raw.cuCtxSynchronize()
        else:
            result = cuda.raw.cuStreamSynchronize(stream if asked == "own stream" else other)
        return result, cuda.raw.cuStreamEndCapture(stream, byref(c_void_p()))

    expected = (CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED) if spoils else (0, 0)
    assert ask(wait_in_capture) == expected
