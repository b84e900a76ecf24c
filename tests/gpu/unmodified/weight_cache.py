"""A weight cache built as vLLM's is: one process holds a model, and sends pickled handles of its
tensors over a socket. Arguments: export or import, and the socket."""

import json
import pickle
import sys

import torch
from peer import meet
from torch.multiprocessing.reductions import reduce_tensor
from transformers import LlamaConfig, LlamaForCausalLM

role, path = sys.argv[1:3]
CONFIG = LlamaConfig(
    hidden_size=2048, intermediate_size=5632, num_hidden_layers=8, num_attention_heads=16
)


def generate(model):
    prompt = torch.arange(1, 9, device="cuda")[None]
    tokens = model.eval().generate(prompt, min_new_tokens=16, max_new_tokens=16, do_sample=False)
    return tokens[0].tolist()


def export(peer):
    with torch.device("cuda"):
        model = LlamaForCausalLM(CONFIG)
    tensors = dict([*model.named_parameters(), *model.named_buffers()])
    peer.send_bytes(pickle.dumps({name: reduce_tensor(t.detach()) for name, t in tensors.items()}))
    tokens = generate(model)
    peer.recv()
    with torch.no_grad():
        model.lm_head.weight.zero_()
    torch.cuda.synchronize()
    peer.send("erased")
    peer.recv()
    return {"tokens": tokens, "allocated": torch.cuda.memory_allocated()}


def import_(peer):
    with torch.device("meta"):
        model = LlamaForCausalLM(CONFIG)
    for name, (rebuild, arguments) in pickle.loads(peer.recv_bytes()).items():
        owner, _, attribute = name.rpartition(".")
        module, tensor = model.get_submodule(owner), rebuild(*arguments)
        is_parameter = isinstance(getattr(module, attribute), torch.nn.Parameter)
        setattr(module, attribute, torch.nn.Parameter(tensor, False) if is_parameter else tensor)
    allocated, tokens = torch.cuda.memory_allocated(), generate(model)
    peer.send("generated")
    peer.recv()
    sees_change = not model.lm_head.weight.any()
    peer.send("done")
    return {"tokens": tokens, "allocated": allocated, "sees_change": sees_change}


with meet(role, path) as connection:
    print(json.dumps((export if role == "export" else import_)(connection)), flush=True)
