"""The rows of `python -m gdrclient load`, on a model of 16 GiB in the page cache.

The baselines run in a process of their own, which is this file as a script."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SHARDS, TENSORS_EACH, TENSOR_BYTES = 4, 64, 64 << 20
ROUNDS = 3
# This is the command, with a clock around its copying. That includes pinning, but not the context.
TIMED_LOAD = """
import time, gdrclient.__main__ as command
from gdrclient.transfers import Transfer

def timed_copy(transfer, copy=Transfer.copy):
    transfer.buffer.read(0, 1)
    started = time.perf_counter_ns()
    copy(transfer)
    print("load-copying", time.perf_counter_ns() - started)

Transfer.copy = timed_copy
command.Load._report = lambda *_: None
command.main()
"""


def write_model(folder):
    content = os.urandom(TENSOR_BYTES)

    def write_shard(number):
        header = {
            f"layers.{number}.{i}.weight": {
                "dtype": "BF16",
                "shape": [TENSOR_BYTES // 8192, 4096],
                "data_offsets": [i * TENSOR_BYTES, (i + 1) * TENSOR_BYTES],
            }
            for i in range(TENSORS_EACH)
        }
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with (folder / f"model-{number:05}-of-{SHARDS:05}.safetensors").open("wb") as file:
            file.writelines([len(text).to_bytes(8, "little"), text, *[content] * TENSORS_EACH])

    with ThreadPoolExecutor(SHARDS) as pool:
        list(pool.map(write_shard, range(1, SHARDS + 1)))


def time_baselines(folder):
    import safetensors.torch
    import torch

    pinned = torch.empty(4 * TENSOR_BYTES, dtype=torch.uint8).pin_memory()
    targets = torch.empty(SHARDS * TENSORS_EACH // 4, len(pinned), dtype=torch.uint8, device="cuda")
    for _ in range(ROUNDS):
        started = time.perf_counter_ns()
        for target in targets:
            target.copy_(pinned, non_blocking=True)
        torch.cuda.synchronize()
        print("load-pinned", time.perf_counter_ns() - started)
    del target, targets
    torch.cuda.empty_cache()
    started = time.perf_counter_ns()
    state = [safetensors.torch.load_file(file, "cuda") for file in folder.glob("*.safetensors")]
    torch.cuda.synchronize()
    print("load-safetensors", time.perf_counter_ns() - started)
    assert sum(map(len, state)) == SHARDS * TENSORS_EACH


if __name__ == "__main__":
    time_baselines(Path(sys.argv[1]))
