"""What publishing, remapping and releasing wait for, and that none of them spoils a capture."""

import importlib.util

import pytest

from support import SOURCE
from support.python import DEFINE_FAILURE, PACKAGE, run_python
from support.pytorch import run_torch

SETUP = (
    DEFINE_FAILURE
    + """
import contextlib, ctypes, threading, time
from ctypes import byref, c_void_p
from gdrclient._library import call_checked
from support.cuda import Cuda

cuda = Cuda().start()
cuda.push_context()
used, unrelated, captured = cuda.stream(), cuda.stream(), cuda.stream()
client = gdrclient.Client()
own = client.alloc(4096)
own.write(b"data")
client.publish("weights", own)

def lend(buffer):
    '''Returns a call of a DLPack tensor's deleter. A capsule would hold the GIL while it waits.'''
    tensor = c_void_p()
    one_byte = (0, 1, 8, None, 0)
    call_checked("gdrclient_buffer_export_dlpack", buffer.handle, *one_byte, True, byref(tensor))
    deleter = ctypes.CFUNCTYPE(None, c_void_p).from_address(tensor.value + 16)
    return lambda: deleter(tensor)

def calls(stream):
    '''Yields a function for each kind of call that waits. Its buffers are ready for it.'''
    client.publish("other", own)
    held = [client.attach("weights") for _ in range(4)]
    for buffer in held[:2]:
        buffer.set_stream(stream)
    delete_tensor = lend(held.pop(1))
    del buffer
    yield lambda: client.remap(held[2], "other", stream=stream)
    yield lambda: held[1].sleep(stream=stream)
    yield delete_tensor
    yield lambda: held.__setitem__(0, None)
    if stream:
        yield lambda: client.publish("published", own, stream=stream)
    yield held.clear

def waits_for(stream, call):
    with cuda.held_up(stream, at_most=0.15):
        call()
        return cuda.raw.cuStreamQuery(stream) == 0

@contextlib.contextmanager
def capture(stream):
    assert cuda.raw.cuStreamBeginCapture_v2(stream, 0) == 0
    yield
    assert cuda.raw.cuStreamEndCapture(stream, byref(c_void_p())) == 0, "it was invalidated"

def on_another_thread(call):
    thread = threading.Thread(target=lambda: done.append(call()))
    done = []
    thread.start()
    thread.join()
    assert done
"""
)


@pytest.fixture
def run(daemon, driver):
    env = daemon.env | driver.environment() | {"PYTHONPATH": f"{PACKAGE}:{SOURCE / 'tests'}"}
    return lambda script: run_python(SETUP + script, env)


def test_a_call_with_a_stream_waits_for_that_stream_alone(run):
    run("""
for call in list(calls(used))[:-1]:
    assert waits_for(used, call)
del call
ready = list(calls(used))
with cuda.held_up(unrelated):
    for call in ready[:-1]:
        call()
        assert cuda.raw.cuStreamQuery(unrelated) != 0
""")


def test_without_a_stream_unmapping_waits_for_every_stream(run):
    run("""
for call in calls(None):
    assert waits_for(unrelated, call)
with cuda.held_up(unrelated):
    client.publish("unordered", own)
    assert cuda.raw.cuStreamQuery(unrelated) != 0
""")


def test_the_default_stream_needs_no_current_context_and_suits_host_memory(run):
    run("""
on_host = client.alloc(1, gdrclient.HOST)
for buffer in (own, on_host):
    publish = lambda: client.publish("default", buffer, stream=0)
    assert waits_for(None, lambda: on_another_thread(publish))
assert waits_for(used, lambda: client.publish("host", on_host, stream=used.value))
for odd in ("default", 1.5, True, -1):
    assert failure(client.publish, "odd", own, stream=odd).code == "invalid-argument"
assert failure(own.set_stream, 2).code == "invalid-argument"
""")


def test_no_call_spoils_a_capture(run):
    run("""
for stream in (None, used):
    for target in (captured, cuda.stream(blocking=True)):
        for make in (lambda call: call(), on_another_thread):
            for call in calls(stream):
                with capture(target):
                    make(call)
""")


def test_a_stream_that_is_being_captured_is_refused_but_a_release_still_waits(run):
    run("""
remap, sleep, drop_tensor, drop_buffer, publish, _ = calls(captured)
with capture(captured):
    for call in (remap, sleep, publish):
        assert "being captured" in failure(call).message
for drop in (drop_tensor, drop_buffer):
    def drop_in_capture():
        with capture(captured):
            drop()
    assert waits_for(captured, drop_in_capture)
""")


def need_torch_on_a_gpu(driver):
    if not driver.is_real or not importlib.util.find_spec("torch"):
        pytest.skip("it needs a real GPU and torch")


def test_a_captured_graph_reads_each_generation(daemon, driver):
    need_torch_on_a_gpu(driver)
    script = """
    import gdrclient, torch
    client, stream = gdrclient.Client(), torch.cuda.Stream()

    def publish(value):
        own = client.alloc(64 << 20)
        own.set_stream(stream)
        with torch.cuda.stream(stream):
            torch.cuda._sleep(1_000_000)
            torch.from_dlpack(own.view("int32")).fill_(value)
        client.publish("weights", own, read_only=True, stream=stream)

    publish(0)
    mapped = client.attach("weights")
    weights = torch.from_dlpack(mapped.view("int32"))
    dropped = torch.from_dlpack(client.attach("weights"))
    weights.min(), weights.max()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        least = weights.min()
        del dropped
        most = weights.max()
    for step in range(1, 50):
        graph.replay()
        if step % 3 == 0:
            mapped.sleep(stream=torch.cuda.current_stream())
        publish(step)
        client.remap(mapped, "weights", stream=torch.cuda.current_stream() if step % 2 else None)
        assert least.item() == most.item() == step - 1
    """
    run_torch(script, daemon.env | driver.environment())


def test_a_kernel_s_stray_write_faults_only_the_writer(daemon, driver, start_agent):
    need_torch_on_a_gpu(driver)
    publisher = start_agent()
    publisher.share("weights", 0, 1 << 20, seed=3, read_only=1)
    script = """
    import gdrclient, torch
    weights = torch.from_dlpack(gdrclient.Client().attach("weights"))
    assert weights.sum().item() > 0
    try:
        weights.zero_()
        torch.cuda.synchronize()
    except RuntimeError as error:
        print(error)
    """
    assert "illegal memory access" in run_torch(script, daemon.env | driver.environment())
    assert publisher.holds(0, 3)
