"""PyTorch's tensors through channels, and the examples of docs/channels.md."""

import re
import subprocess
import textwrap

import pytest

from support import BUILD, IS_SANITIZED, SOURCE, clean_environment, code_blocks, need_programs
from support.python import DEFINE_FAILURE
from support.pytorch import TorchScript, run_torch

PAGE = "docs/channels.md"
EXAMPLES = {re.match(r"# (\w+)\.py", code)[1]: code for code in code_blocks(PAGE, "python")}
PRELUDE = f"""
{DEFINE_FAILURE}
import torch
from gdrclient.torch import TensorConsumer, TensorProducer
"""


@pytest.fixture
def env(daemon, driver):
    """PyTorch cannot use the stand-in, and so stays on the CPU there."""
    return daemon.env | (driver.environment() if driver.is_real else {})


@pytest.fixture
def run(env, driver):
    def run_on(device, script):
        if device == "cuda" and not driver.is_real:
            pytest.skip("PyTorch needs the real driver")
        return run_torch(f"{PRELUDE}device = {device!r}\n{textwrap.dedent(script)}", env)

    return run_on


def test_the_python_examples_run_as_the_page_shows_them(env, cleanup):
    examples = dict(EXAMPLES)
    consumer = examples.pop("consumer")
    for example in examples.values():
        cleanup.callback(TorchScript(example, env).stop)
    assert [run_torch(consumer, env)] == code_blocks(PAGE, "text")


@pytest.mark.skipif(IS_SANITIZED, reason="the example is built without sanitizers")
def test_the_c_example_runs_as_the_page_shows_it(daemon, folder):
    need_programs("cc")
    (program,) = code_blocks(PAGE, "c")
    library = BUILD / "client/libgdrclient.so.1"
    compiler = ["cc", "-Wall", "-Werror", f"-I{SOURCE}/client/lib/include", "-o", folder / "words"]
    subprocess.run([*compiler, "-xc", "-", "-xnone", library], input=program.encode(), check=True)
    env = clean_environment(**daemon.env, LD_LIBRARY_PATH=library.parent)
    words = ["one", "two", "three", "four", "five"]
    with subprocess.Popen([folder / "words", *words], env=env) as producer:
        assert subprocess.check_output([folder / "words"], env=env, text=True).split() == words
    assert producer.returncode == 0


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_every_kind_of_tensor_arrives_with_its_dtype_shape_and_values(run, device):
    script = """
        from gdrclient.dtypes import DTYPES

        grid = torch.arange(24.0, device=device).reshape(2, 3, 4)
        tensors = [grid, grid.permute(2, 0, 1), grid[:, ::2, 1:], grid[1, 2, 3], grid[:0]]
        tensors += [grid.cpu(), grid[0, 0].expand(5, 4), torch.nn.Parameter(grid), grid > 7]
        tensors += [torch.complex(grid, grid).conj(), torch.ones(1024, device=device)]
        dtypes = [getattr(torch, name) for name in DTYPES if hasattr(torch, name)]
        tensors += [grid.view(dtype) for dtype in dtypes if dtype != torch.bool]

        def as_bytes(tensor):
            flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach()).flatten()
            return flat.view(torch.uint8).tolist()

        producer = TensorProducer("c", 4096, device, slots=3)
        with producer, TensorConsumer("c") as consumer:
            received = []
            for number, tensor in enumerate(tensors):
                producer.send(tensor, metadata=b"%d\\n" % number)
                received.append(consumer.receive())
                assert consumer.metadata == b"%d\\n" % number
        for sent, got in zip(tensors, received):
            assert (got.dtype, got.shape, got.device.type) == (sent.dtype, sent.shape, device)
            assert as_bytes(got) == as_bytes(sent) and not got.requires_grad, sent
    """
    run(device, script)


def test_what_is_no_tensor_or_does_not_fit_is_refused_and_the_channel_goes_on(run):
    script = """
        with TensorProducer("c", 64, device, slots=1) as producer, TensorConsumer("c") as consumer:
            meta, sparse = torch.ones(1, device="meta"), torch.ones(1).to_sparse()
            for wrong in (torch.ones(17), meta, sparse, [1.0]):
                assert failure(producer.send, wrong).code == "invalid-argument"
            try:
                with producer.reserve([1], torch.int8):
                    assert "under way" in failure(producer.send, torch.ones(1)).message
                    raise KeyError
            except KeyError:
                assert failure(consumer.receive, timeout=0).code == "wait-timed-out"
            producer.send(torch.ones(16))
            with consumer.borrow() as kept:
                assert failure(producer.send, kept, timeout=0).code == "wait-timed-out"
        assert kept.sum() == 16

        lines = [b"", b"\\xff", b"int8 5", b"int8 -2 -2", b"int8  4", b"Tensor 4", b"int8 4.0"]
        raw = gdrclient.Producer("c", 64, gdrclient.HOST, slots=1)
        with raw, TensorConsumer("c") as consumer:
            for size, line in [(4, line) for line in lines] + [(0, b"int8 0 " + b"9" * 30)]:
                raw.reserve(timeout=0)
                raw.send(size, metadata=line + b"\\n")
                assert "not a tensor" in failure(consumer.receive).message, line
    """
    run("cpu", script)


def test_a_borrowed_tensor_survives_later_messages_in_autograd(run):
    script = """
        weight = torch.ones(4, requires_grad=True)
        with TensorProducer("c", 64, device) as producer, TensorConsumer("c") as consumer:
            producer.send(torch.full([4], 2.0))
            with consumer.borrow() as first:
                loss = (weight * first).sum()
                producer.send(torch.ones(4))
                with consumer.borrow() as second:
                    second += 1
                loss.backward()
        assert weight.grad.tolist() == [2] * 4
    """
    run("cpu", script)


def test_tensors_follow_the_current_stream_and_wait_for_no_other(run):
    script = """
        busy, own = torch.cuda.Stream(), torch.cuda.Stream()
        producer, consumer = TensorProducer("c", 4 << 20, slots=1), TensorConsumer("c")
        source = torch.zeros(1 << 20, device=device)

        def pass_slowly(value):
            with torch.cuda.stream(own):
                torch.cuda._sleep(20_000_000)
                producer.send(source.fill_(value))
            with consumer.borrow() as tensor:
                early = tensor.clone()
                torch.cuda._sleep(60_000_000)
                return early, tensor.clone()

        # The first launch of each kernel loads it, which waits for the device.
        copies = [pass_slowly(value) for value in range(5)]
        del copies
        with torch.cuda.stream(busy):
            torch.cuda._sleep(3_000_000_000)
        copies = [pass_slowly(value) for value in range(3)]
        torch.cuda.current_stream().synchronize()
        assert not busy.query()
        for value, pair in enumerate(copies):
            assert all(copy.eq(value).all() for copy in pair)
    """
    run("cuda", script)


def test_a_capture_is_neither_joined_nor_spoiled(run):
    script = """
        producer, consumer = TensorProducer("c", 64, slots=2), TensorConsumer("c")
        source, other = torch.ones(4, device=device), torch.cuda.Stream()
        producer.send(source)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            doubled = source * 2
            with torch.cuda.stream(other), consumer.borrow():
                assert failure(consumer.receive, timeout=0.01).code == "wait-timed-out"
            assert "captured" in failure(producer.send, doubled).message
        graph.replay()
        producer.send(doubled)
        assert consumer.receive().tolist() == [2] * 4
    """
    run("cuda", script)
