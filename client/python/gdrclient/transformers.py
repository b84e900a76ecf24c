"""Shares whole models of Hugging Face transformers.

A model is published as a state dict of all its tensors, with a description of its class and
configuration as its metadata. _skeleton.py makes that description, and the model from it.
docs/serving.md has the recipes.
"""

from __future__ import annotations

import errno
import gc
from collections.abc import Callable
from typing import Any

import torch
from transformers import PreTrainedModel

import gdrclient.torch
from gdrclient import _skeleton
from gdrclient._library import Error, invalid_argument
from gdrclient._load_lock import load_lock
from gdrclient.client import Client
from gdrclient.listings import uuid_of
from gdrclient.torch.state import StateDict, ordinal_of

_METADATA_KEY = "transformers"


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
    shared = gdrclient.torch.publish(
        name,
        tensors,
        device=device,
        copy=True,
        fingerprint=fingerprint,
        metadata={_METADATA_KEY: description},
        read_only=True,
        persistent=persistent,
        idle_limit=idle_limit,
        client=client,
    )
    return shared.buffer.generation


def _check_model_class(given: Any) -> None:
    if given is not None and not (isinstance(given, type) and issubclass(given, PreTrainedModel)):
        raise invalid_argument(
            f"model_class is {given!r:.120}, which is not the class of a model",
            "Leave it out for a model that is part of transformers. Otherwise give the model's own "
            "class, and not an AutoModel.",
        )


def _assemble(
    name: str, state: StateDict, model_class: type[PreTrainedModel] | None
) -> PreTrainedModel:
    description = state.metadata.get(_METADATA_KEY) if isinstance(state.metadata, dict) else None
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
    _check_model_class(model_class)
    state = gdrclient.torch.attach(
        name, device, fingerprint=fingerprint, timeout=timeout, client=client
    )
    return _assemble(name, state, model_class)


def _check_place(client: Client, name: str, ordinal: int) -> None:
    """A mapping of another GPU's memory would work, but read every weight over the link."""
    found = client.wait(name, timeout=0).gpu
    wanted = uuid_of(ordinal)
    if found != wanted:
        raise invalid_argument(
            f"{name!r} is on {found or 'the host'}, but is wanted on {wanted or 'the host'}",
            "Give each GPU's copy a name of its own, for instance with the GPU's UUID in it.",
        )


def _attach_if_there(
    client: Client, name: str, device: Any, fingerprint: str | None
) -> StateDict | None:
    try:
        _check_place(client, name, ordinal_of(device))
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
    if isinstance(load, torch.nn.Module):
        raise invalid_argument(
            f"load is a {type(load).__name__}, which has been loaded already",
            "Give a function that loads the model, so that it runs only if the name is not there.",
        )
    _check_model_class(model_class)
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
