"""Share GPU and host memory by name, through gdrd.

Start with `Client`, or with `gdrclient.torch` for PyTorch state dicts. docs/python.md introduces
the package, and docs/python-reference.md describes every public name.
"""

from gdrclient._abi import ANYWHERE, HOST
from gdrclient._library import Error, library_version
from gdrclient.buffer import Buffer, View
from gdrclient.channel import Consumer, Producer, Slot
from gdrclient.client import Client
from gdrclient.listings import Export, Finding, Gpu, Nic, RouteTrial, gpus
from gdrclient.rdma import Dmabuf, Registration, export_dmabuf, register
from gdrclient.watch import Watch

__version__ = "0.2.0"
__all__ = [
    "ANYWHERE",
    "HOST",
    "Buffer",
    "Client",
    "Consumer",
    "Dmabuf",
    "Error",
    "Export",
    "Finding",
    "Gpu",
    "Nic",
    "Producer",
    "Registration",
    "RouteTrial",
    "Slot",
    "View",
    "Watch",
    "export_dmabuf",
    "gpus",
    "library_version",
    "register",
]
