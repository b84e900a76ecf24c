"""What PyTorch does within one container. The argument is the file of GDRD_SHARE_LOG."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as multiprocessing


def replay_graph():
    graph, counter = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda").add_(0)
    with torch.cuda.graph(graph):
        counter.add_(1)
    graph.replay()
    graph.replay()
    return counter.item()


def profile_kernels():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.ones(8, device="cuda").sum().item()
    return any("kernel" in event.name for event in profile.events())


def load_in_forks():
    """Each batch has the size of a file of reference counts."""
    loader = torch.utils.data.DataLoader(torch.ones(4, 20016), num_workers=2, pin_memory=True)
    return sum(batch.cuda().sum().item() for batch in loader)


def reduce_by_nccl():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(tensor := torch.ones(1, device="cuda"))
    dist.destroy_process_group()
    return tensor.item()


def double(tensors, done):
    tensors.get().mul_(2)
    torch.cuda.synchronize()
    done.put(True)


def share_with(tensors, done):
    tensors.put(tensor := torch.full((8 << 20,), 3.0, device="cuda"))
    done.get(timeout=60)
    return tensor.min().item()


if __name__ == "__main__":
    spawning = multiprocessing.get_context("spawn")
    queues = spawning.Queue(), spawning.Queue()
    spawning.Process(target=double, args=queues, daemon=True).start()
    steps = [replay_graph, profile_kernels, load_in_forks, reduce_by_nccl]
    answer = {step.__name__: step() for step in steps}
    answer["log"] = Path(sys.argv[1]).read_text()
    print(json.dumps(answer | {"shared": share_with(*queues)}), flush=True)
