"""libcuda through ctypes, for tests that bypass libgdrclient. Each use needs a fresh process."""

import contextlib
import ctypes
import multiprocessing
import os
import threading
from ctypes import byref, c_int, c_size_t, c_ubyte, c_uint64, c_void_p

POSIX_FD, FABRIC = 1, 8
GRANULE = 2 << 20


class Properties(ctypes.Structure):
    _fields_ = [
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("device", c_int),
        ("win32", c_void_p),
        ("flags", c_ubyte * 8),
    ]


class Cuda:
    """Most methods return the driver's result code, followed by whatever the call produced."""

    def __init__(self):
        folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        paths = [path for f in folders if os.path.exists(path := f"{f}/libcuda.so.1")]
        self.raw = ctypes.CDLL(paths[0] if paths else "libcuda.so.1")

    def start(self):
        assert self.raw.cuInit(0) == 0
        return self

    def create(self, size=GRANULE, handle_types=POSIX_FD, device=0, rdma=0):
        handle = c_uint64()
        properties = Properties(1, handle_types, 1, device, None, (0, rdma))
        result = self.raw.cuMemCreate(byref(handle), c_size_t(size), byref(properties), c_uint64(0))
        return result, handle

    def export(self, handle):
        fd = c_int(-1)
        return self.raw.cuMemExportToShareableHandle(byref(fd), handle, 1, c_uint64(0)), fd.value

    def exported_fd(self, size=GRANULE, **options):
        result, handle = self.create(size, **options)
        assert result == 0
        result, fd = self.export(handle)
        assert result == 0 and self.raw.cuMemRelease(handle) == 0
        return fd

    def import_fd(self, fd):
        handle = c_uint64()
        return self.raw.cuMemImportFromShareableHandle(byref(handle), c_void_p(fd), 1), handle

    def map(self, handle, size):
        address, zero = c_uint64(), c_uint64(0)
        result = self.raw.cuMemAddressReserve(byref(address), c_size_t(size), zero, zero, zero)
        return result or self.raw.cuMemMap(address, c_size_t(size), zero, handle, zero), address

    def grant(self, address, size):
        return self.raw.cuMemSetAccess(address, c_size_t(size), (c_int * 3)(1, 0, 3), c_size_t(1))

    def is_rdma_capable(self, address):
        value = c_int()
        return self.raw.cuPointerGetAttribute(byref(value), 15, address), value.value

    def push_context(self):
        context = c_void_p()
        assert self.raw.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
        assert self.raw.cuCtxPushCurrent_v2(context) == 0

    def write(self, address, data):
        result = self.raw.cuMemcpyHtoD_v2(address, data, c_size_t(len(data)))
        return result or self.raw.cuStreamSynchronize(None)

    def stream(self, blocking=False):
        stream = c_void_p()
        assert self.raw.cuStreamCreate(byref(stream), 0 if blocking else 1) == 0
        return stream

    def pinned(self, size):
        address = c_void_p()
        assert self.raw.cuMemHostAlloc(byref(address), c_size_t(size), 3) == 0
        ctypes.memset(address, 0, size)
        return address

    @contextlib.contextmanager
    def held_up(self, stream, at_most=10):
        """Nothing that is queued on `stream` in the block runs before the block ends. A block that
        waits for the stream after all is let go after `at_most` seconds."""
        flag = self.pinned(4096)
        timer = threading.Timer(at_most, ctypes.memset, (flag, 1, 1))
        timer.start()
        try:
            assert self.raw.cuStreamWaitValue32_v2(stream, flag, 1, 0) == 0
            yield
        finally:
            timer.cancel()
            ctypes.memset(flag, 1, 1)


def in_child(environment, function):
    """Returns what `function(Cuda())` returns in a forked process with that environment."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run():
        os.environ.update(environment)
        theirs.send(function(Cuda()))

    child = context.Process(target=run)
    child.start()
    theirs.close()
    try:
        return ours.recv()
    finally:
        child.join()
