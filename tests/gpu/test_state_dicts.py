"""gdrclient.torch: on the GPU if there is a real one, and otherwise on host memory."""

import re
import subprocess
import textwrap

import pytest

from support import SOURCE, clean_environment
from support.python import DEFINE_FAILURE, python_environment
from support.pytorch import run_torch, torch_python

START = """
import copy, io, warnings, torch, gdrclient, gdrclient.torch as shared
from torch import nn

def names():
    return [export.name for export in gdrclient.Client().exports()]

torch.set_default_device(DEVICE)
warnings.simplefilter("error", RuntimeWarning)
"""


@pytest.fixture
def device(driver):
    return "cuda" if driver.is_real else "cpu"


@pytest.fixture
def run(daemon, device):
    def run_script(script):
        start = f"DEVICE = {device!r}" + DEFINE_FAILURE + START
        assert run_torch(start + textwrap.dedent(script) + "print('ran')", daemon.env) == "ran\n"

    return run_script


def test_metadata_and_read_only_reach_the_importer(run):
    run("""
        state = {"metadata": torch.ones(3)}
        note = {"step": 7, "metadata": ["é", None, 0.5]}
        assert shared.publish("x", state, metadata=note, read_only=True).metadata == note
        found = shared.attach("x")
        assert found.metadata == note and found.buffer.is_read_only and found.placements == {}
        shared.publish("y", state)
        assert shared.attach("y").metadata is None and not shared.attach("y").buffer.is_read_only
        assert shared.attach("y", read_only=True).buffer.is_read_only
        for bad in (object(), float("nan"), {(1, 2): 3}):
            assert "JSON" in failure(shared.publish, "y", state, metadata=bad).message
        assert shared.attach("y")["metadata"].tolist() == [1, 1, 1]
    """)


def test_a_cast_changes_only_wide_floats(run):
    run("""
        master = torch.randn(5, 3)
        state = {"w": master, "tied": master.detach(), "turned": master.T, "n": torch.tensor(3),
                 "fp8": master.to(torch.float8_e4m3fn), "large": torch.randn(1 << 22)}
        shared.publish("x", state, dtype=torch.bfloat16)
        found = shared.attach("x")
        assert all(found[key].equal(state[key].bfloat16()) for key in ("w", "turned", "large"))
        assert (found["n"].dtype, found["fp8"].dtype) == (torch.int64, torch.float8_e4m3fn)
        assert found["w"].data_ptr() == found["tied"].data_ptr()
        mixed = shared.publish("x", state, dtype={"tied": torch.float16})
        assert mixed["w"].equal(master) and mixed["tied"].equal(master.half())
        for bad in ("bfloat16", torch.int8, {"absent": torch.half}, {"w": "half"}):
            assert failure(shared.publish, "x", state, dtype=bad).code == "invalid-argument"
    """)


def test_small_tensors_of_every_dtype_are_copied(run):
    run("""
        from gdrclient.dtypes import DTYPES
        data = torch.tensor([1, 0] * 16, dtype=torch.uint8)
        state = {name: data.view(getattr(torch, name)) for name in DTYPES if hasattr(torch, name)}
        shared.publish("x", state)
        assert all(tensor.view(torch.uint8).equal(data) for tensor in shared.attach("x").values())
        number = torch.tensor([1 + 2j])
        lazy = shared.publish("x", {"conjugate": number.conj(), "negative": number.conj().imag})
        assert [tensor.item() for tensor in lazy.values()] == [1 - 2j, -2]
    """)


def test_tensors_keep_their_addresses_through_remap_and_sleep(run):
    run("""
        def publish(value, shape=(2, 3), **options):
            state = {"w": torch.full(shape, value)}
            return shared.publish("x", state, metadata=value, **options)

        own = publish(1.0)
        state = shared.attach("x")
        weight, address = state["w"], state["w"].data_ptr()
        assert failure(state.remap).code == "no-such-export"
        publish(2.0)
        state.remap()
        assert (weight.sum().item(), state.metadata, weight.data_ptr()) == (12, 2, address)
        publish(3.0, shape=(3, 2))
        assert failure(state.remap).code == "wrong-layout"
        assert (weight.sum().item(), state.metadata) == (12, 2)
        state.sleep()
        publish(4.0)
        state.wake()
        assert (weight.sum().item(), state.metadata) == (24, 4)
        assert failure(own.remap).code == failure(state.remap, version=1).code == "invalid-argument"

        for rank in (0, 1):
            publish(5.0 + rank, version=1, rank=rank, world_size=2)
        shard = shared.attach("x", version=1, rank=1)
        publish(8.0, version=2, rank=1, world_size=2)
        assert "not every rank" in failure(shard.remap, version=2).message
        publish(7.0, version=2, rank=0, world_size=2)
        assert "version" in failure(shard.remap).remedy
        shard.remap(version=2)
        assert shard["w"].sum() == 48
    """)


def test_a_remap_keeps_to_the_fingerprint_and_names_the_tensor_that_differs(run):
    run("""
        def publish(value, fingerprint="base", **tensors):
            state = {"v": torch.ones(2), "w": torch.full((2,), value)} | tensors
            state = {name: tensor for name, tensor in state.items() if tensor is not None}
            shared.publish("x", state, fingerprint=fingerprint)

        publish(1.0)
        client = gdrclient.Client()
        state = shared.attach("x", fingerprint="base", client=client)
        for fingerprint in ("other", None):
            publish(2.0, fingerprint)
            assert failure(state.remap).code == "wrong-fingerprint" and state["w"][0] == 1
        state.sleep()
        assert failure(state.wake).code == "wrong-fingerprint" and state.buffer.is_asleep
        publish(3.0)
        state.wake()

        def replace_after_the_check(*arguments, **options):
            del client.remap
            publish(5.0, "other")
            client.remap(*arguments, **options)

        publish(4.0)
        client.remap = replace_after_the_check
        assert failure(state.remap).code == "wrong-fingerprint" and state["w"][0] == 3

        for tensors, words in (
            ({"v": torch.ones(999)}, "'v' was float32[2], and is now float32[999]"),
            ({"w": torch.ones(2).half()}, "'w' was float32[2], and is now float16[2]"),
            ({"v": None}, "'v' has been removed"),
            ({"u": torch.ones(2)}, "'u' has been added"),
            (dict.fromkeys("vw", torch.ones(2)), "'w' lies elsewhere"),
        ):
            publish(6.0, **tensors)
            error = failure(state.remap)
            assert error.code == "wrong-layout" and words in error.message, error
        assert state["w"][0] == 3
    """)


def test_a_version_does_not_change_under_its_reader(run):
    run("""
        own = shared.allocate({"w": torch.empty(4)}, DEVICE)
        own["w"].fill_(1)
        shared.publish("x", own, version=1)
        shared.publish("in-place", own, version=1, copy=False)
        shared.publish("snapshot", own, copy=True)
        own["w"].fill_(2)
        assert shared.attach("x", version=1)["w"][0] == shared.attach("snapshot")["w"][0] == 1
        assert shared.attach("in-place", version=1)["w"][0] == 2
    """)


def test_a_model_trains_in_allocated_memory_as_in_its_own(run):
    run("""
        def make():
            norm = nn.BatchNorm1d(8)
            model = nn.Sequential(nn.Embedding(16, 8), norm, nn.Linear(8, 8), nn.BatchNorm1d(8),
                                  nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)),
                                  nn.Linear(8, 16))
            model[5].weight = model[0].weight
            model[3].running_var = norm.running_var
            return model

        def train(model):
            optimiser = torch.optim.AdamW(model.parameters(), lr=0.1)
            for _ in range(3):
                optimiser.zero_grad()
                model(torch.arange(16)).square().mean().backward()
                optimiser.step()

        ordinary = make()
        model = copy.deepcopy(ordinary)
        model.load_state_dict(shared.allocate(model.state_dict(), DEVICE), assign=True)
        model.load_state_dict(ordinary.state_dict())
        assert len([*model.parameters()]) == len([*ordinary.parameters()])
        train(ordinary), train(model)
        torch.testing.assert_close(model.state_dict(), ordinary.state_dict())
        assert shared.publish("x", model.state_dict(), copy=False)["0.weight"].data_ptr() == (
            model[0].weight.data_ptr())

        odd = nn.ParameterDict({"a": nn.Parameter(torch.ones(2))})
        odd["b"] = odd["a"]
        odd.load_state_dict(shared.allocate(odd.state_dict(keep_vars=True), DEVICE), assign=True)
        assert odd["a"] is odd["b"]
    """)


def test_a_copy_of_allocated_tensors_is_never_silent(run):
    run("""
        own = shared.allocate({"w": torch.empty(4), "none": torch.empty(0)}, DEVICE)
        assert shared.publish("x", own | {"empty": torch.empty(0, 3)}).buffer is own.buffer
        state = own | {"step": torch.tensor(1)}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert shared.publish("x", state).buffer is not own.buffer
        assert "'step'" in str(caught[0].message) and caught[0].filename == "script"
        shared.publish("x", state, copy=True)
        assert "'step'" in failure(shared.publish, "x", state, copy=False).message
        assert "dtype" in failure(shared.publish, "x", own, copy=False, dtype=torch.half).message
        assert "allocate" in failure(shared.publish, "x", {"w": torch.ones(1)}, copy=False).message
    """)


def test_attached_tensors_are_saved_and_copied_one_by_one(run):
    run("""
        weight = torch.randn(4, 4)
        state = {"none": torch.empty(0, dtype=torch.int8), "w": weight, "tied": weight,
                 "n": torch.tensor(3), "large": torch.zeros(1 << 20, dtype=torch.bfloat16)}
        shared.publish("x", state, read_only=True)
        found = shared.attach("x")

        def save(value):
            torch.save(value, file := io.BytesIO())
            return file.getvalue()

        for loaded in (torch.load(io.BytesIO(save(found))), copy.deepcopy(found)):
            torch.testing.assert_close(loaded, state)
            loaded["w"].zero_()
            assert not loaded["tied"].any()
        assert found["w"].equal(weight) and len(save(found["w"])) < 4096
        assert copy.copy(found).buffer is found.buffer
    """)


def test_versions_survive_a_resume_and_a_dead_rank(run):
    run("""
        def publish(version, ranks=(0, 1), size=2, value=0):
            for rank in ranks:
                shared.publish("x", {"w": torch.tensor(value)}, version=version, rank=rank,
                               world_size=size, persistent=True)

        publish(103)
        publish(104, ranks=[1])
        for version in (101, 102, 103, 104):
            publish(version, ranks=[0], value=1)
            assert "not every rank" in failure(shared.attach, "x", version=version, rank=1).message
            publish(version, ranks=[1], value=1)
            assert shared.latest_version("x") == version
            assert shared.attach("x", version=version, rank=1)["w"] == 1
        assert "withdraw" in failure(publish, 104).remedy
        assert "after 104" in failure(shared.latest_version, "x", newer_than=104).message

        for version in range(105, 117):
            publish(version, ranks=[0])
        assert names() == ["x/104/0-of-2", "x/104/1-of-2", "x/115/0-of-2", "x/116/0-of-2"]
        assert "to version 104" in failure(shared.attach, "x", version=9, timeout=None).message
        assert "only in versions" in failure(shared.attach, "x").message

        publish(104, ranks=[0], size=1)
        assert names() == ["x/104/0-of-1"]
        shared.publish("x", {}), shared.publish("x/other", {})
        shared.withdraw("x"), shared.withdraw("x")
        assert names() == ["x/other"]
    """)


def test_a_data_loader_sends_only_its_slices(daemon):
    script = """
        import torch, gdrclient.torch as shared
        own = shared.publish("x", {"rows": torch.arange(1 << 20).view(1024, -1)})
        state = shared.attach("x", read_only=True)
        address = state["rows"].data_ptr()
        shared.withdraw("x")
        loader = torch.utils.data.DataLoader(state["rows"][:3], batch_size=None, num_workers=1)
        print([(int(row[0]), row.untyped_storage().nbytes()) for row in loader])
        assert state["rows"].data_ptr() == address
    """
    assert run_torch(script, daemon.env) == "[(0, 8192), (1024, 8192), (2048, 8192)]\n"


def test_multiprocessing_sends_a_tensor_as_its_place_in_the_export(daemon, device, folder):
    # A process that uses the GPU must be spawned, and for that the script must be a file.
    script = f"""
        import pickle, torch, gdrclient, gdrclient.torch as shared
        from multiprocessing.reduction import ForkingPickler

        def child(pickled):
            state, column, ordinary = pickle.loads(pickled)
            assert type(column) is torch.nn.Parameter and column.requires_grad
            assert column.data_ptr() == state["w"][:, 1].data_ptr()
            column.detach().fill_(7)
            ordinary.fill_(5)

        if __name__ == "__main__":
            client = gdrclient.Client(key="k" * 16)
            own = shared.publish("x", {{"w": torch.zeros(2, 2, device="{device}")}}, client=client)
            state, ordinary = shared.attach("x", client=client), torch.zeros(1)
            arguments = state, torch.nn.Parameter(state["w"][:, 1]), ordinary
            context = torch.multiprocessing.get_context("{"spawn" if device == "cuda" else "fork"}")
            pickled = bytes(ForkingPickler.dumps(arguments))
            process = context.Process(target=child, args=(pickled,))
            process.start(), process.join()
            own["w"][0, 0] = 1
            print(process.exitcode, state["w"].tolist(), ordinary.tolist())

            pickled = ForkingPickler.dumps(state["w"])
            shared.publish("x", own, client=client)
            try:
                pickle.loads(pickled)
            except gdrclient.Error as error:
                print(error.code)
    """
    if device == "cuda":
        (folder / "script.py").write_text(textwrap.dedent(script))
        env = clean_environment(**daemon.env, **python_environment())
        printed = subprocess.check_output(
            [torch_python(), folder / "script.py"], env=env, text=True
        )
    else:
        printed = run_torch(script, daemon.env)
    assert printed == "0 [[1.0, 7.0], [0.0, 7.0]] [5.0]\nsuperseded\n"


def test_publishing_takes_memory_back_from_pytorch_s_cache(run):
    run("""
        client, calls = gdrclient.Client(), []
        allocate = client.alloc

        def allocate_once_emptied(*arguments, **options):
            if not calls:
                raise gdrclient.Error(12, "gpu-out-of-memory", "full", "")
            return allocate(*arguments, **options)

        client.alloc, torch.cuda.empty_cache = allocate_once_emptied, lambda: calls.append(1)
        shared.publish("x", {"w": torch.ones(1)}, client=client)
        assert calls == [1] and names() == ["x"]
    """)


def test_publishing_with_a_stream_waits_for_no_other(run, device):
    if device != "cuda":
        pytest.skip("it needs a real GPU")
    run("""
        busy, own, weight = torch.cuda.Stream(), torch.cuda.Stream(), torch.zeros(1 << 20)
        # CUDA waits for the device when it first loads a kernel.
        weight.fill_(1), torch.cuda._sleep(1)
        kept = shared.publish("x", {"w": weight}, dtype=torch.half)
        with torch.cuda.stream(busy):
            torch.cuda._sleep(3_000_000_000)
        with torch.cuda.stream(own):
            torch.cuda._sleep(50_000_000)
            weight.fill_(2)
        copies = shared.publish("x", {"w": weight}, dtype=torch.half, stream=own)
        assert own.query() and not busy.query()
        assert shared.attach("x")["w"].eq(2).all()
    """)


def test_the_recipes_for_state_dicts_run_as_written(run, device):
    page = (SOURCE / "docs/python.md").read_text().partition("## State dicts")[2]
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    publish, attach, remap, allocate, publish_shard, attach_shard = blocks[:6]
    steps = [
        "def make_model(): return nn.Linear(2, 2)",
        "model = make_model()",
        publish,
        attach,
        "model = newer = make_model()",
        publish,
        remap,
        "assert state['weight'].equal(newer.weight)",
        allocate.replace('"cuda"', repr(device)),
        "step = 3",
        "for rank in range(8):",
        "    shard = {'w': torch.tensor(rank)}",
        textwrap.indent(publish_shard, "    "),
        # All eight shards are on one device here.
        attach_shard.replace("timeout", "rank=5, timeout"),
        "assert shard['w'] == 5\n",
    ]
    run("\n".join(steps))
