"""Shares an array and an event by CuPy's IPC calls. The arguments are as for torch_tensors.py."""

import json
import sys
import time

import cupy
from cupy.cuda import runtime
from peer import meet

role, path, rounds = sys.argv[1], sys.argv[2], int(sys.argv[3])
SIZE = 1 << 20


def export(peer):
    stream, event = cupy.cuda.Stream(), cupy.cuda.Event(disable_timing=True, interprocess=True)
    address = runtime.malloc(SIZE)
    peer.send((runtime.ipcGetMemHandle(address), runtime.ipcGetEventHandle(event.ptr)))
    for number in range(1, rounds + 1):
        stream.launch_host_func(time.sleep, 0.001)
        runtime.memsetAsync(address, number % 256, SIZE, stream.ptr)
        event.record(stream)
        peer.send("recorded")
        peer.recv()
    return {}


def import_(peer):
    memory_handle, event_handle = peer.recv()
    address = runtime.ipcOpenMemHandle(memory_handle)
    event = runtime.ipcOpenEventHandle(event_handle)
    memory = cupy.cuda.UnownedMemory(address, SIZE, None)
    array = cupy.ndarray(SIZE, cupy.uint8, cupy.cuda.MemoryPointer(memory, 0))
    in_order = 0
    for number in range(1, rounds + 1):
        peer.recv()
        runtime.streamWaitEvent(0, event)
        in_order += bool((array.get() == number % 256).all())
        peer.send("read")
    runtime.ipcCloseMemHandle(address)
    return {"in_order": in_order}


with meet(role, path) as connection:
    print(json.dumps((export if role == "export" else import_)(connection)), flush=True)
