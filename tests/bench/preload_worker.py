"""An ordinary PyTorch program for preload.py. Each line of its input calls a function below."""

import functools
import os
import sys
import time
from multiprocessing.reduction import ForkingPickler

import torch
import torch.multiprocessing


def timed(work):
    torch.cuda.synchronize()
    started = time.perf_counter_ns()
    result = work()
    torch.cuda.synchronize()
    return result, time.perf_counter_ns() - started


@functools.cache
def weights():
    """Returns 16 GB in the shapes of Llama 3 8B."""
    layer = [(4096, 4096)] * 2 + [(1024, 4096)] * 2 + [(14336, 4096)] * 3 + [(4096,)] * 2
    shapes = layer * 32 + [(128256, 4096)] * 2 + [(4096,)]
    return [torch.ones(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]


def share():
    return ForkingPickler.dumps(weights()).hex()


def receive(handles):
    # The CPUs of a virtual machine can differ in speed, so the importers of both cases use one.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    pickled = bytes.fromhex(handles)
    tensors, nanoseconds = timed(lambda: ForkingPickler.loads(pickled))
    assert len(tensors) == 291 and torch.stack([t.view(-1)[-1] for t in tensors]).eq(1).all()
    return nanoseconds


def free():
    weights.cache_clear()
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()


@functools.cache
def model_and_batch():
    options = {"device": "cuda", "dtype": torch.bfloat16}
    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, **options)
    return torch.nn.TransformerEncoder(layer, 12), torch.randn(16, 512, 1024, **options)


def train():
    model, batch = model_and_batch()

    def step():
        model.zero_grad()
        torch.nn.functional.mse_loss(model(batch), batch).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.sub_(parameter.grad, alpha=1e-3)

    return timed(step)[1]


torch.zeros(1, device="cuda")
for line in sys.stdin:
    command, *arguments = line.split()
    print(globals()[command](*arguments), flush=True)
os._exit(0)
