"""Shares tensors as torch.multiprocessing does. Arguments: export or import, a socket, the rounds.

In each round the exporter fills a new tensor behind slow work and sends it at once. So the importer
sees the right value only if it waits for the tensor's event."""

import json
import pickle
import sys

import torch
from peer import meet
from torch.multiprocessing.reductions import reduce_tensor

role, path, rounds = sys.argv[1], sys.argv[2], int(sys.argv[3])
SLOW_CYCLES = 500_000


def export(peer):
    def used():
        torch.cuda.synchronize()
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_allocated(), torch.cuda.memory_reserved()

    torch.cuda._sleep(1)
    assert torch.zeros(1, device="cuda").fill_(1).add_(1).eq(2).all()
    before, written_back = used(), 0
    for number in range(1, rounds + 1):
        tensor = torch.zeros((1 + number % 7) << 20, device="cuda")
        torch.cuda._sleep(SLOW_CYCLES)
        tensor.fill_(number)
        peer.send_bytes(pickle.dumps(reduce_tensor(tensor)))
        peer.recv()
        written_back += bool(tensor.eq(-number).all())
        del tensor
        peer.send("dropped")
        peer.recv()
        if number % 100 == 0:
            used()
    return {"written_back": written_back, "before": before, "after": used()}


def import_(peer):
    assert torch.zeros(1, device="cuda").neg_().eq(0).all()
    in_order = 0
    for number in range(1, rounds + 1):
        rebuild, arguments = pickle.loads(peer.recv_bytes())
        tensor = rebuild(*arguments)
        in_order += bool(tensor.eq(number).all())
        tensor.neg_()
        torch.cuda.synchronize()
        peer.send("written")
        peer.recv()
        del tensor
        peer.send("dropped")
    return {"in_order": in_order}


with meet(role, path) as connection:
    print(json.dumps((export if role == "export" else import_)(connection)), flush=True)
