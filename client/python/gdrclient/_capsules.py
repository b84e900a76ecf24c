"""DLPack capsules. They have no destructor, since one written in Python could be called while an
exception is under way or the interpreter ends. Those that nobody took are swept up instead."""

from __future__ import annotations

import ctypes
import sys
import threading
from ctypes import c_char_p, c_int, c_void_p, py_object

_NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
_DELETER_OFFSETS = {False: 56, True: 16}
_new = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_is_valid = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_handed_out: dict[int, tuple[list[object], bool]] = {}
_sweeping = threading.Lock()
_UNSHARED = sys.getrefcount([object()][0]) + 1


def sweep() -> None:
    if not _sweeping.acquire(blocking=False):
        return
    try:
        for address, (box, is_versioned) in list(_handed_out.items()):
            is_abandoned = sys.getrefcount(box[0]) <= _UNSHARED
            if not _is_valid(box[0], _NAMES[is_versioned]):
                del _handed_out[address]
            elif is_abandoned:
                del _handed_out[address]
                deleter = c_void_p.from_address(address + _DELETER_OFFSETS[is_versioned]).value
                ctypes.CFUNCTYPE(None, c_void_p)(deleter or 0)(address)
    finally:
        _sweeping.release()


def wrap(address: int, is_versioned: bool) -> object:
    sweep()
    capsule: object = _new(address, _NAMES[is_versioned], None)
    _handed_out[address] = [capsule], is_versioned
    return capsule
