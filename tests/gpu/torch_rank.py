"""One rank of an ordinary torch.distributed job, which knows nothing of gdrd.

It reads commands from standard input, each the name of a function below and its arguments, and
answers each with a line of JSON. support/torch_job.py drives it."""

import datetime
import json
import os
import resource
import select
import sys
import threading
import time

import torch
import torch.distributed as dist

# The values of a test tensor repeat with this prime, so no shift by a power of two goes unseen.
PERIOD = 1021
CHECKED_AT_ONCE = 1 << 24
TIMEOUT = datetime.timedelta(seconds=90)


def init(rank, size, address, port):
    dist.init_process_group(
        "nccl",
        init_method=f"tcp://{address}:{port}",
        rank=int(rank),
        world_size=int(size),
        timeout=TIMEOUT,
        device_id=torch.device("cuda", 0),
    )


def destroy():
    dist.destroy_process_group()
    torch.cuda.empty_cache()


def parts(tensor, first):
    """Yields parts of the tensor, each with the pattern for it if it began at index `first`."""
    for start in range(0, len(tensor), CHECKED_AT_ONCE):
        part = tensor[start : start + CHECKED_AT_ONCE]
        indices = torch.arange(len(part), device="cuda", dtype=torch.int32)
        yield part, (indices + (first + start) % PERIOD) % PERIOD


def made_by(rank, count):
    tensor = torch.empty(count, device="cuda", dtype=torch.int32)
    for part, pattern in parts(tensor, 0):
        part.copy_(pattern * (rank + 1) + rank)
    return tensor


def is_sum_of(ranks, tensor, first=0):
    """Whether the tensor is the sum of what these ranks make, from index `first` on."""
    factor, offset = sum(ranks) + len(ranks), sum(ranks)
    return all(
        torch.equal(part, pattern * factor + offset) for part, pattern in parts(tensor, first)
    )


def check_all_reduce(rank, size, count):
    tensor = made_by(rank, count)
    dist.all_reduce(tensor)
    return is_sum_of(range(size), tensor)


def check_all_gather(rank, size, count):
    share = max(count // size, 1)
    whole = torch.zeros(share * size, device="cuda", dtype=torch.int32)
    dist.all_gather_into_tensor(whole, made_by(rank, share))
    return all(is_sum_of([other], part) for other, part in enumerate(whole.split(share)))


def check_reduce_scatter(rank, size, count):
    share = max(count // size, 1)
    own = torch.zeros(share, device="cuda", dtype=torch.int32)
    dist.reduce_scatter_tensor(own, made_by(rank, share * size))
    return is_sum_of(range(size), own, rank * share)


def check_all_to_all(rank, size, count):
    share = max(count // size, 1)
    whole = torch.zeros(share * size, device="cuda", dtype=torch.int32)
    dist.all_to_all_single(whole, made_by(rank, share * size))
    shares = enumerate(whole.split(share))
    return all(is_sum_of([other], part, rank * share) for other, part in shares)


def check_send_recv(rank, size, count):
    """The ranks pair up, and each of a pair sends in turn."""
    partner, got = rank ^ 1, torch.zeros(count, device="cuda", dtype=torch.int32)
    for sender in sorted((rank, partner)):
        if sender == rank:
            dist.send(made_by(rank, count), partner)
        else:
            dist.recv(got, partner)
    return is_sum_of([partner], got)


def check(*sizes):
    """Runs every operation at each size in bytes, and returns those with a wrong result."""
    checks = (
        check_all_reduce,
        check_all_gather,
        check_reduce_scatter,
        check_all_to_all,
        check_send_recv,
    )
    return [
        f"{function.__name__} of {size} bytes"
        for size in sizes
        for function in checks
        if not function(dist.get_rank(), dist.get_world_size(), int(size) // 4)
    ]


def check_odd_bytes(*sizes):
    """Returns the sizes at which a broadcast of single bytes goes wrong."""
    wrong = []
    for size in map(int, sizes):
        expected = made_by(1, size).to(torch.uint8)
        tensor = expected.clone() if dist.get_rank() == 0 else torch.zeros_like(expected)
        dist.broadcast(tensor, 0)
        wrong += [] if torch.equal(tensor, expected) else [size]
    return wrong


def count_wrong_words(rounds, *sizes):
    """Returns how many words come out wrong when small messages follow each other closely. NCCL
    reads those while they arrive, so a word that landed in parts would mix two rounds' values."""
    ranks, wrong = dist.get_world_size(), torch.zeros((), device="cuda", dtype=torch.int64)
    torch.manual_seed(0)
    for count in (int(size) // 4 for size in sizes):
        shape = (int(rounds), count)
        common = torch.randint(-(1 << 31), 1 << 31, shape, device="cuda", dtype=torch.int32)
        tensors = common + dist.get_rank()
        for tensor in tensors:
            dist.all_reduce(tensor)
        wrong += (tensors != common * ranks + sum(range(ranks))).sum()
    return wrong.item()


def check_graph():
    """Returns whether all_reduce is right each time that a CUDA graph of it is replayed."""
    own = made_by(dist.get_rank(), 1 << 20)
    tensor, graph = own.clone(), torch.cuda.CUDAGraph()
    dist.all_reduce(tensor)
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(tensor)
    verdicts = []
    for _ in range(3):
        tensor.copy_(own)
        graph.replay()
        verdicts.append(is_sum_of(range(dist.get_world_size()), tensor))
    return all(verdicts)


def train():
    """Returns this rank's losses under DDP."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(512, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 512)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).cuda())
    torch.manual_seed(1 + dist.get_rank())
    batch, losses = torch.randn(64, 512, device="cuda"), []
    for _ in range(8):
        model.zero_grad()
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= parameter.grad
        losses.append(loss.item())
    return losses


def repeat(seconds):
    """Checks all_reduce until rank 0 has done so for `seconds`, and returns how often. A wait with
    a timeout raises NCCL's error at once, where PyTorch's watchdog first gathers diagnostics."""
    end, rounds = time.monotonic() + float(seconds), 0
    goes_on = torch.ones(1, device="cuda")
    while goes_on.item():
        tensor = made_by(dist.get_rank(), 1 << 22)
        dist.all_reduce(tensor, async_op=True).wait(TIMEOUT)
        if not is_sum_of(range(dist.get_world_size()), tensor):
            return "wrong data"
        rounds += 1
        dist.broadcast(goes_on.fill_(time.monotonic() < end), 0, async_op=True).wait(TIMEOUT)
    return rounds


def measure(operation, size, rounds):
    """Returns the nanoseconds that an operation takes back to back, after warming up."""
    tensor = torch.zeros(int(size) // 4, device="cuda")
    transfer = dist.send if dist.get_rank() == 0 else dist.recv
    arguments = (tensor,) if operation == "all_reduce" else (tensor, 1 - dist.get_rank())
    function = dist.all_reduce if operation == "all_reduce" else transfer
    for count in int(rounds) // 4, int(rounds):
        dist.barrier()
        started = time.perf_counter_ns()
        for _ in range(count):
            function(*arguments)
        torch.cuda.synchronize()
    return (time.perf_counter_ns() - started) // int(rounds)


def exit_with_the_test():
    """A rank that hangs in a collective would otherwise leave its kernel spinning."""
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


def main():
    threading.Thread(target=exit_with_the_test, daemon=True).start()
    # PyTorch's watchdog ends the process with abort().
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # NCCL logs to standard output.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    log = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    torch.zeros(1, device="cuda")
    print(json.dumps({"result": "ready"}), file=answers)
    for line in sys.stdin:
        command, *arguments = line.split()
        try:
            answer = {"result": globals()[command](*arguments)}
        except RuntimeError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), file=answers)
    os._exit(0)


main()
