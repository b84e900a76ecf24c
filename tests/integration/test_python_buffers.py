"""What Python adds to read-only and sleeping buffers, and pickling a client."""

import signal
import subprocess

import pytest

from support import code_blocks
from support.python import DEFINE_FAILURE, run_python
from support.pytorch import run_torch

KEY = "a key of enough bytes"
SETUP = (
    DEFINE_FAILURE
    + """
client = gdrclient.Client()
own = client.alloc(4, gdrclient.HOST)
own.write(b"abcd")
client.publish("closed", own, read_only=True, layout="four")
closed = client.attach("closed")
"""
)


def test_the_manual_s_example(daemon):
    (example,) = code_blocks("docs/mappings.md", "python")
    run_python(example, daemon.env)


# Python 3.12 has changed the buffer protocol, and PyTorch's Python may be the newer one.
@pytest.mark.parametrize("run", [run_python, run_torch])
def test_a_host_buffer_acts_like_bytes(daemon, run):
    script = """
import ctypes, gc, io, numpy
view = memoryview(own)
assert (view.format, view[0], view.tolist()) == ("B", 97, list(b"abcd"))
view[0], own[1], own[2:] = 65, 66, b"CD"
assert (len(own), own[-1], own[:2], bytes(own)) == (4, 68, [65, 66], b"ABCD")
assert list(own) == list(b"ABCD") and ctypes.POINTER(ctypes.c_ubyte).from_param(own)[0] == 65
assert numpy.asarray(own).dtype == "uint8" and ctypes.string_at(own, 4) == b"ABCD"
assert io.BytesIO(b"wxyz").readinto(own) == 4 and closed[:] == list(b"wxyz")
assert memoryview(client.alloc(0, gdrclient.HOST)).tolist() == []

assert closed.is_read_only and not own.is_read_only
assert [(e.read_only, e.layout) for e in client.exports()] == [(True, "four")]
assert failure(closed.__setitem__, 0, 1).code == failure(closed.write, b"x").code == "read-only"
assert not numpy.from_dlpack(closed).flags.writeable

kept = memoryview(client.attach("closed"))
gc.collect()
assert kept[0] == ord("w")
closed.sleep()
assert closed.is_asleep and "asleep" in failure(closed.__getitem__, 0).message
assert failure(client.publish, "odd", own, layout="a\\nb").code == "invalid-argument"
"""
    run(SETUP + script, daemon.env)


def test_a_tensor_from_the_buffer_protocol_keeps_the_mapping(daemon):
    script = """
import gc, torch
tensor = torch.frombuffer(client.attach("closed"), dtype=torch.uint8)
gc.collect()
assert tensor[0] == 97
"""
    run_torch(SETUP + script, daemon.env)


def test_torch_views_read_only_memory(daemon):
    run_torch(SETUP + "import torch\nassert torch.from_dlpack(closed)[0] == 97", daemon.env)


def test_the_array_protocols_say_read_only(daemon, driver):
    script = """
import ctypes
on_gpu = client.alloc(4)
client.publish("gpu", on_gpu)
pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi))
for read_only in (False, True):
    buffer = client.attach("gpu", read_only=read_only)
    assert buffer.__cuda_array_interface__["data"] == (buffer.address, read_only)
    capsule = buffer.__dlpack__(max_version=(1, 0))
    flags = ctypes.c_uint64.from_address(pointer_of(capsule, b"dltensor_versioned") + 24)
    assert flags.value == read_only
"""
    run_python(SETUP + script, daemon.env | driver.environment())


def test_a_stray_write_faults_only_the_writer(daemon):
    daemon.gdrctl("put", "bytes", "-", "--host", "--read-only", stdin=b"abcd")
    script = """
    import ctypes, gdrclient, resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    buffer = gdrclient.Client().attach("bytes")
    ctypes.memset(buffer.address, 0, 1)
    """
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_python(script, daemon.env)
    assert failure.value.returncode == -signal.SIGSEGV
    assert daemon.gdrctl("get", "bytes").stdout == b"abcd"


def test_a_pickle_holds_no_key_and_never_changes_the_space(daemon, folder):
    daemon.gdrctl("put", "secret", "-", "--host", stdin=b"x", env={"GDRD_KEY": KEY})
    saved = folder / "client.pickle"
    script = f"""
    import copy, gdrclient, multiprocessing, pickle
    client = gdrclient.Client(socket={str(daemon.socket)!r}, key={KEY!r}, deadline=60)
    open({str(saved)!r}, "wb").write(pickle.dumps(client))
    assert copy.deepcopy(client).exports() == client.exports() != []
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(gdrclient.Client.exports, [client]).get(60) == client.exports()
    """
    run_python(script, {})
    assert KEY.encode() not in saved.read_bytes()

    load = f"import pickle\nload = lambda: pickle.load(open({str(saved)!r}, 'rb'))\n"
    (folder / "key").write_text(KEY + "\n")
    for env in ({"GDRD_KEY": KEY}, {"GDRD_KEY_FILE": folder / "key"}):
        assert run_python(load + "print(load().exports()[0].name)", env) == "secret\n"
    for env in ({}, {"GDRD_KEY": "another " + KEY}):
        assert run_python(DEFINE_FAILURE + load + "print(failure(load).code)", env) == "bad-key\n"


def test_a_client_from_the_environment_is_pickled_as_such(daemon):
    script = """
import pickle
assert pickle.loads(pickle.dumps(client)).exports() == client.exports() != []
assert b"enough" not in pickle.dumps(client)
client.close()
assert "closed" in failure(pickle.dumps, client).message
"""
    run_python(SETUP + script, daemon.env | {"GDRD_KEY": KEY})
