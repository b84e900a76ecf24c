"""Times weight updates of 8 GiB under a captured graph, from the start of the trainer's send()
until the rollout's update() has returned. Prints as calls.c does, and the memory as a note."""

import multiprocessing
import sys
import time

import torch

import gdrclient.torch

ROUNDS = 15
WARM_UP = 3


def qwen3_4b():
    """Returns 399 shapes, with an output layer of its own that brings bfloat16 to 8 GiB."""
    attention = [(4096, 2560), (1024, 2560), (1024, 2560), (2560, 4096), (128,), (128,)]
    layer = attention + [(9728, 2560), (9728, 2560), (2560, 9728), (2560,), (2560,)]
    shapes = layer * 36 + [(151936, 2560), (2560,)]
    return [
        *shapes,
        (((4 << 30) - sum(map(torch.Size.numel, map(torch.Size, shapes)))) // 2560, 2560),
    ]


def roll_out(trainer):
    # A first capture takes memory of its own, which is not the update's.
    capture([torch.zeros(1, dtype=torch.bfloat16, device="cuda")] * 2)
    trainer.send(None)
    for name in iter(trainer.recv, None):
        receiver = gdrclient.torch.WeightReceiver(name)
        graph, last_elements = capture(receiver.state.values())
        for step in range(1, WARM_UP + ROUNDS):
            trainer.send(None)
            receiver.update(None)
            ready = time.monotonic_ns()
            graph.replay()
            assert set(last_elements.tolist()) == {step}
            trainer.send(ready)
        trainer.recv()
        del receiver, graph
        trainer.send(None)


def capture(tensors):
    def forward():
        return torch.stack([tensor.view(-1)[-1] for tensor in tensors])

    forward()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = forward()
    return graph, result


def time_updates(rollout, name, flat, target, in_place):
    shapes = qwen3_4b()
    parts = flat.split([torch.Size(shape).numel() for shape in shapes])
    state = {f"model.layers.{i}.weight": parts[i].view(shape) for i, shape in enumerate(shapes)}
    free = least_free = torch.cuda.mem_get_info()[0]
    with gdrclient.torch.WeightSender(name, in_place=in_place, dtype=torch.bfloat16) as sender:
        sender.send(state, 0)
        rollout.send(name)
        for step in range(1, WARM_UP + ROUNDS):
            rollout.recv()
            flat.fill_(step)
            torch.cuda.synchronize()
            began = time.monotonic_ns()
            target.copy_(flat)
            torch.cuda.synchronize()
            copied = time.monotonic_ns()
            sender.send(state, step)
            ready = rollout.recv()
            least_free = min(least_free, torch.cuda.mem_get_info()[0])
            if step >= WARM_UP:
                print(f"{name} {ready - copied}\n{name}-baseline {copied - began}")
        rollout.send(None)
        rollout.recv()
    print(f"{name}: {(free - least_free) / target.nbytes:.2f} copies in memory", file=sys.stderr)


def train(rollout):
    elements = sum(torch.Size(shape).numel() for shape in qwen3_4b())
    target = torch.empty(elements, dtype=torch.bfloat16, device="cuda")
    rollout.recv()
    for suffix, dtype in (("", torch.bfloat16), ("-cast", torch.float32)):
        flat = torch.zeros(elements, dtype=dtype, device="cuda")
        for mode, in_place in (("in-place", True), ("alternating", False)):
            time_updates(rollout, f"update-{mode}{suffix}", flat, target, in_place)
        del flat
        torch.cuda.empty_cache()
    rollout.send(None)


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(
        target=roll_out, args=[theirs], daemon=True
    )
    worker.start()
    theirs.close()
    train(ours)
    worker.join()
    sys.exit(worker.exitcode)
