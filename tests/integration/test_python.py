"""The Python package, on host memory with NumPy and on the stand-in driver."""

import gc
import json
import os
import pickle
import pty
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import gdrclient
from gdrclient import HOST, index, shards
from support import IS_SANITIZED, MIB, SOURCE, cannot_run, clean_environment, need_root
from support.python import python_environment, run_python, write_safetensors

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="Python cannot load a sanitized library")


@pytest.fixture
def numpy():
    try:
        import numpy
    except ImportError:
        cannot_run("NumPy is not installed")
    return numpy


@pytest.fixture
def client(daemon, monkeypatch):
    monkeypatch.setenv("GDRCLIENT_LIBRARY", str(python_environment()["GDRCLIENT_LIBRARY"]))
    for variable in ("GDRD_KEY", "GDRD_KEY_FILE"):
        monkeypatch.delenv(variable, raising=False)
    with gdrclient.Client(socket=daemon.socket) as client:
        yield client


def is_mapped(address):
    gc.collect()
    lines = Path("/proc/self/maps").read_text().splitlines()
    return any(line.startswith(f"{address:x}-") and "memfd" in line for line in lines)


def test_numpy_shares_host_memory_in_place(client, numpy):
    own = client.alloc(48, HOST)
    mine = numpy.frombuffer(own, "float32")
    generation = client.publish("x", own, metadata=b"a\0b")
    other = client.attach("x")
    theirs = numpy.from_dlpack(other.view("float32", (2, 3), offset=8))
    mine[:] = range(12)
    assert theirs.tolist() == [[2, 3, 4], [5, 6, 7]]
    assert (other.metadata, other.generation, other.route) == (b"a\0b", generation, "fd")
    assert bytes(other) == other.read() == mine.tobytes()
    assert client.exports() == [gdrclient.Export("x", 48, None, generation, False)]
    assert numpy.from_dlpack(other.view("int64", (0, 5), 48)).shape == (0, 5)
    assert not hasattr(other, "__cuda_array_interface__")


@pytest.mark.parametrize("way", ["dlpack", "frombuffer", "memoryview", "capsule", "versioned"])
def test_a_view_keeps_its_mapping_and_no_longer(client, numpy, way):
    buffer = client.alloc(MIB, HOST)
    address = buffer.address
    makers = {
        "dlpack": numpy.from_dlpack,
        "frombuffer": numpy.frombuffer,
        "memoryview": memoryview,
        "capsule": lambda buffer: buffer.__dlpack__(),
        "versioned": lambda buffer: buffer.__dlpack__(max_version=(1, 0)),
    }
    view = makers[way](buffer)
    del buffer
    assert is_mapped(address)
    del view
    assert not is_mapped(address)


def test_a_consumed_capsule_leaves_the_buffer_to_its_consumer(client, numpy):
    buffer = client.alloc(MIB, HOST)
    address = buffer.address

    class Producer:
        def __dlpack_device__(self):
            return buffer.__dlpack_device__()

        def __dlpack__(self, **request):
            self.capsule = buffer.__dlpack__(**request)
            return self.capsule

    producer = Producer()
    array = numpy.from_dlpack(producer)
    assert "used_dltensor" in repr(producer.capsule)
    buffer = producer = None
    assert is_mapped(address) and array.sum() == 0
    del array
    assert not is_mapped(address)


@pytest.mark.filterwarnings("error")
def test_a_capsule_is_freed_while_an_exception_is_pending(client):
    addresses = []

    def make_capsule():
        buffer = client.alloc(MIB, HOST)
        addresses.append(buffer.address)
        capsule = buffer.__dlpack__()
        del buffer
        assert is_mapped(addresses[0])
        return capsule

    # The capsule is only on the interpreter's stack, which is unwound with the exception set.
    with pytest.raises(ZeroDivisionError):
        print(make_capsule(), 1 / 0)
    assert not is_mapped(addresses[0])


def test_capsules_are_freed_at_interpreter_exit(daemon, numpy):
    """Python clears `sys` after the other modules, and the items of a list from last to first."""
    script = """
        import gc, os, sys, numpy, gdrclient

        class Witness:
            def __del__(self, open=os.open, read=os.read, write=os.write):
                maps, text = open("/proc/self/maps", 0), b""
                while piece := read(maps, 4096):
                    text += piece
                write(1, b"%d mapped" % text.count(b"memfd:"))

        def make():
            return gdrclient.Client().alloc(4096, gdrclient.HOST)

        taken = numpy.from_dlpack(make())
        sys.kept = [Witness(), taken, make().__dlpack__(), make().__dlpack__(max_version=(1, 0))]
        del taken
        gc.collect()
        Witness()
        os.write(1, b", then ")
    """
    said = run_python(script, daemon.env | {"PYTHONMALLOC": "debug"})
    assert said == "3 mapped, then 0 mapped"


def library_without(name, folder):
    """Stands for an older library, by garbling one name in a copy of this one."""
    content = python_environment()["GDRCLIENT_LIBRARY"].read_bytes()
    assert name + b"\0" in content
    (folder / "older.so").write_bytes(content.replace(name + b"\0", name.upper() + b"\0"))
    return {"GDRCLIENT_LIBRARY": folder / "older.so"}


def test_only_the_capsule_destructor_may_be_missing_from_the_library(daemon, folder, numpy):
    script = """
        import gdrclient, numpy
        try:
            buffer = gdrclient.Client().alloc(3, gdrclient.HOST)
        except gdrclient.Error as error:
            print(error.code)
        else:
            buffer.write(b"abc")
            buffer.__dlpack__()
            print(numpy.from_dlpack(buffer).tolist())
    """
    older = library_without(b"gdrclient_dlpack_destructor", folder)
    assert run_python(script, daemon.env | older) == "[97, 98, 99]\n"
    broken = library_without(b"gdrclient_try_routes", folder)
    assert run_python(script, daemon.env | broken) == "no-library\n"


def test_errors_carry_cause_and_remedy(client):
    with pytest.raises(gdrclient.Error, match="no export named 'absent'.*Check the name") as caught:
        client.attach("absent")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, copy.errno, copy.remedy) == ("no-such-export", 2, caught.value.remedy)
    buffer = client.alloc(8, HOST)
    for mistake in (
        lambda: client.publish("a\0b", buffer),
        lambda: client.alloc(-1, HOST),
        lambda: client.alloc(1, HOST, fabric="yes"),
        lambda: client.attach("x", route="local"),
        lambda: client.attach_descriptor("garbled"),
        lambda: gdrclient.register(0, buffer.address, 8, 0),
        lambda: gdrclient.export_dmabuf(-1, 8),
        lambda: buffer.view("float32", (3,)),
        lambda: buffer.view("float32", (1,), 2),
        lambda: buffer.view("float33"),
        lambda: buffer.read(-1, 1),
        lambda: buffer.write(bytes(9)),
    ):
        with pytest.raises(gdrclient.Error) as caught:
            mistake()
        assert caught.value.code == "invalid-argument"


def test_a_wait_lets_other_threads_run_and_outlasts_harmless_signals(client):
    buffer = client.alloc(1, HOST)
    first = client.publish("x", buffer)
    previous = signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        threading.Timer(0.2, client.publish, ("x", buffer)).start()
        assert client.attach("x", timeout=None, newer_than=first).generation > first
        with pytest.raises(gdrclient.Error, match="appeared"):
            client.attach("never", timeout=0.1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_ctrl_c_ends_a_wait(daemon):
    script = """
        import gdrclient, os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            gdrclient.Client().attach("never", timeout=None)
        except KeyboardInterrupt:
            print("ended")
    """
    assert run_python(script, daemon.env) == "ended\n"


def test_gpu_buffers_routes_copies_and_queries(daemon, driver):
    script = """
        import gdrclient
        client = gdrclient.Client()
        own, copy = client.alloc(64), client.alloc(64)
        own.write(bytearray(b"hello"), 3)
        client.publish("x", own)
        other = client.attach("x")
        assert other.gpu == gdrclient.gpus()[0].uuid and other.__dlpack_device__() == (2, 0)
        described = other.view("float16", (2, 4), 16).__cuda_array_interface__
        assert (described["typestr"], described["data"]) == ("<f2", (other.address + 16, False))
        assert client.copy_from("x", copy, offset=3, size=5) == "device"
        assert [(trial.route, trial.works) for trial in client.routes("x")] == [("fd", True)]
        assert client.nics() == [] and all(finding.summary for finding in client.check())
        print(copy.read(0, 5).decode())
    """
    assert run_python(script, daemon.env | driver.environment()) == "hello\n"


def test_the_library_s_version(client):
    assert gdrclient.library_version() == gdrclient.__version__


def test_a_route_can_be_chosen(daemon, driver):
    script = """
        import gdrclient
        client = gdrclient.Client()
        own = client.alloc(5)
        own.write(b"hello")
        own.synchronize()
        assert (own.exposed_size, own.has_fabric, own.is_rdma_capable) == (2 << 20, False, True)
        client.publish("x", own)
        copy = client.attach("x", route="copy")
        own.write(b"later")
        trials = client.routes("x", route="fabric")
        print(copy.route, copy.read().decode(), [(trial.route, trial.works) for trial in trials])
    """
    said = run_python(script, daemon.env | driver.environment())
    assert said == "copy hello [('fabric', False)]\n"


def test_gpu_memory_is_registered_and_exported_as_a_dmabuf(daemon, driver):
    script = """
        import ctypes, os, gdrclient
        verbs = ctypes.CDLL("libibverbs.so.1")
        verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
        for function in (verbs.ibv_open_device, verbs.ibv_alloc_pd):
            function.restype, function.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        domain = verbs.ibv_alloc_pd(verbs.ibv_open_device(verbs.ibv_get_device_list(None)[0]))

        buffer = gdrclient.Client().alloc(1 << 20)
        for method in ("any", "peermem"):
            done = gdrclient.register(domain, buffer.address, buffer.size, 1, method=method)
            print(done.method, verbs.ibv_dereg_mr(ctypes.c_void_p(done.region)))
        dmabuf = gdrclient.export_dmabuf(buffer.address + 5, 100)
        print(dmabuf.offset, os.fstat(dmabuf.fd).st_size >= 105)
    """
    env = daemon.env | driver.environment() | {"STANDIN_NICS": "nic0=EBADF,peermem"}
    assert run_python(script, env) == "dmabuf 0\npeermem 0\n5 True\n"


def test_a_fabric_descriptor_is_attached(daemon, driver):
    need_root()
    script = """
        import gdrclient
        client = gdrclient.Client()
        own = client.alloc(5, fabric="require")
        own.write(b"hello")
        other = client.attach_descriptor(client.describe(own))
        print(own.has_fabric, other.route, other.read().decode())
    """
    nodes = ["nvidia0", "nvidia-caps-imex-channels/channel0"]
    prefix = ["unshare", "--mount", SOURCE / "tests/support/with-nodes", *nodes, "--"]
    env = daemon.env | driver.environment() | {"STANDIN_IMEX": "running"}
    assert run_python(script, env, prefix) == "True fabric hello\n"


GOOD = ["w", "float32", 8, [2, 3], [3, 1]]


@pytest.mark.parametrize(
    "rows",
    [
        [["w", "float32", 12, [2, 3], [3, 1]]],
        [["w", "float32", 8, [2, 3], [4, 1]]],
        [["w", "float32", -4, [1], [1]]],
        [["w", "float32", 2, [1], [1]]],
        [["w", "float32", 8, [2], [-1]]],
        [["w", "float32", 36, [0], [1]]],
        [["w", "float32", 0, [1 << 40, 1 << 40], [0, 0]]],
        [["w", "float32", 0, [2, 3], [1]]],
        [["w", "float32", 0.0, [True], [1]]],
        [["w", "load", 0, [], []]],
        [[5, "uint8", 0, [], []]],
        [GOOD, GOOD],
        [None],
        7,
    ],
)
def test_an_index_is_not_trusted(rows):
    assert index.decode(index.encode([GOOD], None), 32, None) == [tuple(GOOD)]
    for metadata in (index.encode(rows, None), b"[" * 100_000, pickle.dumps(rows)):
        with pytest.raises(gdrclient.Error) as caught:
            index.decode(metadata, 32, None)
        assert caught.value.code == "bad-index"


def test_only_whole_versions_are_offered_and_older_ones_go(client):
    def publish(version, rank):
        with shards.publishing(client, "m", version, rank, 2):
            client.publish(shards.shard_name("m", version, rank, 2), client.alloc(1, HOST))

    publish(1, 0)
    with pytest.raises(gdrclient.Error, match="not every rank"):
        shards.await_version(client, "m", None, 0)
    publish(1, 1)
    publish(2, 1)
    version, found = shards.await_version(client, "m", None, 0)
    assert (version, shards.choose_shard(found, 1, None).name) == (1, "m/1/1-of-2")
    publish(2, 0)
    assert [export.name for export in client.exports()] == ["m/2/0-of-2", "m/2/1-of-2"]
    on_gpus = [
        shards.Shard(i, 2, gdrclient.Export(str(i), 1, f"GPU-{i}", 1, False)) for i in (0, 1)
    ]
    assert shards.choose_shard(on_gpus, None, "GPU-1").name == "1"


def load(daemon, *words, **streams):
    command = [sys.executable, "-m", "gdrclient", "load", "--host", *map(str, words)]
    env = clean_environment(**daemon.env, **python_environment())
    return subprocess.run(command, env=env, text=True, **(streams or {"capture_output": True}))


def test_load_keeps_a_sharded_model(client, daemon, folder):
    write_safetensors(
        folder / "1.safetensors", {"a": ("BF16", [2], b"abcd"), "none": ("F32", [0], b"")}
    )
    write_safetensors(folder / "2.safetensors", {"b": ("U8", [], b"z")})
    listing = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(listing))
    assert load(daemon, "m", folder, "--fingerprint", "v1").stderr == ""
    buffer = client.attach("m")
    entries = {entry.name: entry for entry in index.decode(buffer.metadata, buffer.size, "v1")}
    assert (entries["a"].dtype, entries["none"].shape) == ("bfloat16", [0])
    assert buffer.read(entries["a"].offset, 4) + buffer.read(entries["b"].offset, 1) == b"abcdz"
    with pytest.raises(gdrclient.Error, match="'v1', not 'v2'"):
        index.decode(buffer.metadata, buffer.size, "v2")

    terminal, line = pty.openpty()
    load(daemon, "m", folder / "1.safetensors", stderr=line, stdout=subprocess.DEVNULL)
    assert b"#] 100%" in os.read(terminal, 4096)
    os.close(line)
    os.close(terminal)


def test_load_counts_four_bit_values_in_pairs(client, daemon, folder):
    file = folder / "model.safetensors"
    write_safetensors(file, {"a": ("F4", [2, 6], b"abcdef")})
    assert load(daemon, "m", file).stderr == ""
    buffer = client.attach("m")
    (entry,) = index.decode(buffer.metadata, buffer.size, None)
    assert (entry.dtype, entry.shape) == ("float4_e2m1fn_x2", [2, 3])
    assert buffer.read(entry.offset, 6) == b"abcdef"
    write_safetensors(file, {"a": ("F4", [2, 3], b"abc")})
    assert "even last dimension" in load(daemon, "m", file).stderr


def test_a_bad_file_is_named_and_replaces_nothing(client, daemon, folder):
    good, bad = folder / "good.safetensors", folder / "bad.safetensors"
    write_safetensors(good, {"a": ("F32", [2], bytes(8))})
    load(daemon, "m", good)
    before = client.exports()
    contents = {
        good.read_bytes()[:-1]: "cut short",
        b"version https://git-lfs": "cut short",
        good.read_bytes(): "also has",
        good.read_bytes().replace(b"[2]", b"[3]"): "does not fit",
    }
    for content, said in contents.items():
        bad.write_bytes(content)
        done = load(daemon, "m", good, bad)
        assert done.returncode == 1 and f"cannot load {bad}" in done.stderr and said in done.stderr
    assert client.exports() == before


def test_a_wait_for_shards_times_out_like_any_other(client):
    for timeout, code in ((0, "no-such-export"), (0.01, "wait-timed-out")):
        with pytest.raises(gdrclient.Error) as caught:
            shards.await_version(client, "absent", 1, timeout)
        assert caught.value.code == code


def test_a_key_read_from_its_file_is_the_same_key(client, daemon):
    keyed = gdrclient.Client(socket=daemon.socket, key="sixteen bytes or more\n")
    keyed.publish("x", keyed.alloc(1, HOST))
    assert daemon.json("ls", env={"GDRD_KEY": "sixteen bytes or more"})["exports"]


def test_a_relative_socket_path_outlasts_chdir(client, daemon):
    script = f"""
        import os, gdrclient
        os.chdir({str(daemon.socket.parent)!r})
        client = gdrclient.Client(socket="gdrd.sock")
        os.chdir("/")
        if os.fork() == 0:
            print(client.exports())
        else:
            os.wait()
    """
    assert run_python(script, {}) == "[]\n"
