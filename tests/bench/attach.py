"""Times three ways of getting 16 GB of tensors into a second process. Prints as calls.c does."""

import sys
import time
from multiprocessing.reduction import ForkingPickler

import safetensors.torch
import torch
import torch.multiprocessing

import gdrclient
import gdrclient.torch

ROUNDS = 9


def llama_8b():
    layer = [(4096, 4096)] * 2 + [(1024, 4096)] * 2 + [(14336, 4096)] * 3 + [(4096,)] * 2
    shapes = layer * 32 + [(128256, 4096)] * 2 + [(4096,)]
    return {
        f"model.layers.{i}.weight": torch.ones(shape, dtype=torch.bfloat16, device="cuda")
        for i, shape in enumerate(shapes)
    }


def measure(name, get):
    started = time.perf_counter_ns()
    state = get()
    torch.cuda.synchronize()
    print(name, time.perf_counter_ns() - started, flush=True)
    assert len(state) == 291 and all(tensor.view(-1)[-1] == 1 for tensor in state.values())
    del state
    torch.cuda.ipc_collect()


def consume(pickles, path):
    torch.zeros(1, device="cuda")
    client = gdrclient.Client()
    for number, pickled in enumerate(pickles):
        measure("attach", lambda: gdrclient.torch.attach("model", client=client))
        measure("attach-multiprocessing", lambda pickled=pickled: ForkingPickler.loads(pickled))
        if number < 3:
            measure("attach-safetensors", lambda: safetensors.torch.load_file(path, device="cuda"))


if __name__ == "__main__":
    state, path = llama_8b(), sys.argv[1]
    gdrclient.torch.publish("model", state)
    safetensors.torch.save_file(state, path)
    pickles = [bytes(ForkingPickler.dumps(state)) for _ in range(ROUNDS)]
    consumer = torch.multiprocessing.get_context("spawn").Process(
        target=consume, args=(pickles, path)
    )
    consumer.start()
    consumer.join()
    sys.exit(consumer.exitcode)
