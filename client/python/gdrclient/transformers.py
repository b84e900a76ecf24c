"""Shares whole models of Hugging Face transformers.

A model is published as a state dict of all its tensors, with a description of its class and
configuration in its index. _skeleton.py makes that description, and the model from it.
docs/serving.md has the recipes.
"""

from __future__ import annotations

import errno
import gc
import json
from collections.abc import Callable, Mapping
from typing import Any

import torch
from transformers import PreTrainedModel

import gdrclient.torch
from gdrclient import _skeleton, index
from gdrclient._library import Error, invalid_argument
from gdrclient._load_lock import load_lock
from gdrclient.client import Client
from gdrclient.listings import gpus
from gdrclient.torch import StateDict

_INDEX_KEY = "transformers"


def _copy(tensors: Mapping[str, torch.Tensor], device: Any, client: Client) -> StateDict:
    if device is None:
        device = next((tensor.device for tensor in tensors.values() if tensor.is_cuda), "cpu")
    # PyTorch's cache may hold the memory that the copy needs.
    torch.cuda.empty_cache()
    copies = gdrclient.torch.allocate(tensors, device, client=client)
    # The model's own weights may still be being written, on any stream.
    for gpu in {tensor.device for tensor in tensors.values() if tensor.is_cuda}:
        torch.cuda.synchronize(gpu)
    for name, tensor in tensors.items():
        copies[name].copy_(tensor.detach())
    copies.buffer.synchronize()
    return copies


def _make_index(copies: StateDict, fingerprint: str | None, description: Any) -> bytes:
    entries = [
        index.Entry(
            name,
            str(tensor.dtype).removeprefix("torch."),
            tensor.data_ptr() - copies.buffer.address if tensor.numel() else 0,
            [*tensor.shape],
            [*tensor.stride()],
        )
        for name, tensor in copies.items()
    ]
    contents = json.loads(index.encode(entries, fingerprint))
    return json.dumps(contents | {_INDEX_KEY: description}).encode()


def publish(
    name: str,
    model: PreTrainedModel,
    *,
    device: Any = None,
    fingerprint: str | None = None,
    persistent: bool = False,
    idle_limit: float = 0,
    client: Client | None = None,
) -> int:
    """Publish a read-only copy of a model with its configuration, and return the generation.

    The copy goes on `device`, or else where the model is. The model keeps its own weights.
    """
    description, tensors = _skeleton.describe(model)
    client = client or Client()
    copies = _copy(tensors, device, client)
    return client.publish(
        name,
        copies.buffer,
        metadata=_make_index(copies, fingerprint, description),
        read_only=True,
        persistent=persistent,
        idle_limit=idle_limit,
    )


def _assemble(
    name: str, state: StateDict, model_class: type[PreTrainedModel] | None
) -> PreTrainedModel:
    description = json.loads(state.buffer.metadata).get(_INDEX_KEY)
    if description is None:
        raise Error(
            errno.EBADMSG,
            "bad-model",
            f"{name!r} holds tensors, but no configuration of a model",
            "Publish the model with gdrclient.transformers, or attach these with gdrclient.torch.",
        )
    return _skeleton.assemble(description, state, model_class)


def attach(
    name: str,
    device: Any = None,
    *,
    model_class: type[PreTrainedModel] | None = None,
    fingerprint: str | None = None,
    timeout: float | None = 0,
    client: Client | None = None,
) -> PreTrainedModel:
    """Return a published model, in evaluation mode, whose weights are the shared memory itself.

    `model_class` is needed only for a class that is not part of transformers.
    """
    state = gdrclient.torch.attach(
        name, device, fingerprint=fingerprint, timeout=timeout, client=client
    )
    return _assemble(name, state, model_class)


def _check_place(client: Client, name: str, device: torch.device) -> None:
    """A mapping of another GPU's memory would work, but read every weight over the link."""
    found = client.wait(name, timeout=0).gpu
    wanted = None
    if device.type == "cuda":
        wanted = gpus()[torch.cuda.current_device() if device.index is None else device.index].uuid
    if found != wanted:
        raise invalid_argument(
            f"{name!r} is on {found or 'the host'}, but is wanted on {wanted or 'the host'}",
            "Give each GPU's copy a name of its own, for instance with the GPU's UUID in it.",
        )


def _attach_if_there(
    client: Client, name: str, device: Any, fingerprint: str | None
) -> StateDict | None:
    try:
        _check_place(client, name, torch.device(device))
        return gdrclient.torch.attach(name, device, fingerprint=fingerprint, client=client)
    except Error as error:
        if error.code not in ("no-such-export", "wrong-fingerprint"):
            raise
    return None


def attach_or_load(
    name: str,
    load: Callable[[], PreTrainedModel],
    device: Any = "cuda",
    *,
    model_class: type[PreTrainedModel] | None = None,
    fingerprint: str | None = None,
    idle_limit: float = 0,
    timeout: float | None = None,
    client: Client | None = None,
) -> PreTrainedModel:
    """Attach a model. If it is not there, call `load` and publish what that returns first.

    Of the processes that call this together, one loads and the others wait, for at most `timeout`
    seconds. The export is persistent, and replaces one that has another `fingerprint`.
    """
    client = client or Client()
    state = _attach_if_there(client, name, device, fingerprint)
    if state is not None:
        return _assemble(name, state, model_class)
    with load_lock(client, name, timeout):
        state = _attach_if_there(client, name, device, fingerprint)
        if state is None:
            options: dict[str, Any] = {"fingerprint": fingerprint, "client": client}
            publish(name, load(), device=device, persistent=True, idle_limit=idle_limit, **options)
            # A model has cycles, and PyTorch keeps what is freed. The others need that memory now.
            gc.collect()
            torch.cuda.empty_cache()
            state = gdrclient.torch.attach(name, device, **options)
    return _assemble(name, state, model_class)
