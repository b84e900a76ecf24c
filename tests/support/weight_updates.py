"""The scripts that play trainers and workers in the tests of weight updates."""

import textwrap

from support import code_blocks
from support.python import DEFINE_FAILURE
from support.pytorch import TorchScript

START = """
import gc, json, os, sys, threading, time, warnings, torch, gdrclient, gdrclient.torch as shared
from gdrclient.torch import WeightReceiver, WeightSender
torch.set_num_threads(1)

def weights(value):
    return {"w": torch.full((2, 3), float(value))}

def held(receiver):
    return [receiver.step, receiver.state["w"].mean().item()]

def shards():
    return [export for export in gdrclient.Client().exports() if "/copy-" in export.name]
"""
# Evaluates each line, and answers with the value or the error's code.
SERVE = """
for line in sys.stdin:
    try:
        answer = eval(line)
    except gdrclient.Error as error:
        answer = error.code
    print(json.dumps(answer, default=lambda _: None), flush=True)
# Taking PyTorch's modules apart would be most of a test's time.
os._exit(0)
"""


class Process(TorchScript):
    def __init__(self, env, setup, imports=()):
        super().__init__(DEFINE_FAILURE + START + textwrap.dedent(setup) + SERVE, env, imports)

    def __call__(self, expression):
        self.send(expression)
        return self.receive()


def start_process(folder, cleanup, setup=""):
    process = Process({"GDRD_SOCKET": folder / "run/gdrd.sock"}, setup)
    cleanup.callback(process.stop)
    return process


RECIPES = code_blocks("docs/updates.md", "python")
RECIPE_PARTS = """
def make_model():
    model = torch.nn.Sequential()
    for name in "qkv":
        model.add_module(name, torch.nn.Linear(8, 8, bias=False))
    return model

def train(model):
    for parameter in model.parameters():
        parameter.detach().fill_(step)

def generate(model, batch, step):
    assert model.k.weight.eq(step).all()
    seen.append(step)

model, steps, batches, seen = make_model(), 1, range(2), []
"""
