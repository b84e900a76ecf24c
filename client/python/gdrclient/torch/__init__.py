"""Shares PyTorch's state dicts, weight updates and streams of tensors.

All the tensors of a state dict lie in one buffer, so that a model is one export and attaching it is
one mapping. The export's metadata holds the index (see index.py), from which attach() rebuilds the
tensors on that buffer.
"""

from gdrclient.index import Placement
from gdrclient.torch import processes
from gdrclient.torch.channel import TensorConsumer, TensorProducer
from gdrclient.torch.receiver import WeightReceiver
from gdrclient.torch.sender import WeightSender
from gdrclient.torch.sharing import allocate, attach, latest_version, publish, withdraw
from gdrclient.torch.state import StateDict

__all__ = [
    "Placement",
    "StateDict",
    "TensorConsumer",
    "TensorProducer",
    "WeightReceiver",
    "WeightSender",
    "allocate",
    "attach",
    "latest_version",
    "publish",
    "withdraw",
]

processes.register_reducers()
