"""Lays tensors out in a new buffer, and copies them into it, with a cast if one is wanted."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Union

import torch

from gdrclient import index
from gdrclient._library import Error, invalid_argument
from gdrclient.client import Client, Fabric
from gdrclient.torch.state import StateDict, dtype_name, make_state, ordinal_of

Cast = Union[torch.dtype, Mapping[str, torch.dtype], None]

_SMALL_ELEMENTS = 1 << 22
_BATCH_TENSORS = 128
# PyTorch's fused copy has no kernel for some of the rarer dtypes.
_BATCH_DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def choose_ordinal(state: Mapping[str, torch.Tensor], device: Any) -> int:
    if device is None:
        device = next((tensor.device for tensor in state.values() if tensor.is_cuda), "cpu")
    return ordinal_of(device)


def choose_dtypes(state: Mapping[str, torch.Tensor], cast: Cast) -> dict[str, torch.dtype]:
    """Return the dtype that each tensor has after the cast."""
    if isinstance(cast, torch.dtype) and cast.is_floating_point:
        # Floats of one byte are quantised already, and have scales that fit their own dtype.
        cast = {
            name: cast
            for name, tensor in state.items()
            if tensor.is_floating_point() and tensor.element_size() > 1
        }
    cast = {} if cast is None else cast
    if not isinstance(cast, Mapping) or not all(type(d) is torch.dtype for d in cast.values()):
        raise invalid_argument(
            f"cannot cast to {cast!r:.80}",
            "Give a floating dtype such as torch.bfloat16, or a dict from names to dtypes.",
        )
    if unknown := [name for name in cast if name not in state]:
        raise invalid_argument(
            f"there is a dtype for {unknown[0]!r}, but no such tensor", "Check the name."
        )
    return {name: cast.get(name, tensor.dtype) for name, tensor in state.items()}


def identity(tensor: torch.Tensor) -> Hashable:
    """Return a value that two tensors have in common exactly if they are tied."""
    # Tensors on the meta device have no address, so the storage is identified by its C++ object.
    return (
        tensor.untyped_storage()._cdata,
        tensor.storage_offset(),
        tensor.stride(),
        tensor.dtype,
        tensor.shape,
        tensor.is_conj(),
        tensor.is_neg(),
    )


class Packing:
    """Gives each tensor a place of its own, except that tied tensors share one."""

    def __init__(
        self,
        like: Mapping[str, torch.Tensor],
        dtypes: Mapping[str, torch.dtype],
        shapes: Mapping[str, torch.Size] | None = None,
    ) -> None:
        layout = index.Layout()
        placed: dict[Hashable, index.Entry] = {}
        # This maps each later name of a tied tensor to its first.
        self.ties: dict[str, str] = {}
        for name, tensor in like.items():
            key = identity(tensor), dtypes[name]
            if key in placed:
                layout.entries.append(placed[key]._replace(name=name))
                self.ties[name] = placed[key].name
            else:
                shape = shapes[name] if shapes else tensor.shape
                placed[key] = layout.add(name, dtype_name(dtypes[name]), shape)
        self.entries = layout.entries
        self.size = layout.size
        self.distinct_names = [entry.name for entry in placed.values()]

    def allocate(
        self, client: Client, ordinal: int, fabric: Fabric = "off", persistent: bool = False
    ) -> StateDict:
        try:
            buffer = client.alloc(self.size, ordinal, fabric=fabric, persistent=persistent)
        except Error as error:
            if error.code != "gpu-out-of-memory":
                raise
            # After a training step, PyTorch's cache may hold all that is free.
            torch.cuda.empty_cache()
            buffer = client.alloc(self.size, ordinal, fabric=fabric, persistent=persistent)
        return make_state(buffer, index.Index.of(self.entries))


def check_values(state: Mapping[str, torch.Tensor]) -> None:
    for name, tensor in state.items():
        if tensor.is_meta:
            raise invalid_argument(
                f"{name!r} is on the meta device, and has no values", "Load it first."
            )


def _can_be_batched(tensor: torch.Tensor) -> bool:
    if tensor.numel() >= _SMALL_ELEMENTS or not tensor.is_cuda:
        return False
    return tensor.dtype in _BATCH_DTYPES and tensor.is_contiguous() and not tensor.is_neg()


@contextlib.contextmanager
def _taking_turns(second: Any) -> Iterator[Callable[[torch.Tensor, torch.Tensor], Any]]:
    """Give a function that copies on the current stream and on `second` by turns.

    A copy leaves part of the GPU idle as it begins and ends, and the other stream's copy fills
    that. The current stream waits for the second at the end, as if it had done all the work.
    """
    if second is None:
        yield torch.Tensor.copy_
        return
    device, turns = second.device, itertools.cycle((False, True))
    first = torch.cuda.current_stream(device)

    def copy(target: torch.Tensor, source: torch.Tensor) -> None:
        if source.device != device or not next(turns):
            target.copy_(source)
            return
        try:
            torch.cuda.set_stream(second)
            target.copy_(source)
        finally:
            torch.cuda.set_stream(first)

    second.wait_stream(first)
    try:
        with torch.cuda.device(device):
            yield copy
    finally:
        first.wait_stream(second)


def copy_all(pairs: Iterable[tuple[torch.Tensor, torch.Tensor]], second_stream: Any = None) -> None:
    """Copy and cast each (target, source) on the current stream, with no temporary on one GPU.

    A large tensor is fastest by itself. A small one takes less time to copy than to launch, so
    those go in batches, which PyTorch fuses into a few kernels if all their members are alike.
    """
    batches: dict[Hashable, tuple[list[torch.Tensor], list[torch.Tensor]]] = {}
    with torch.no_grad(), _taking_turns(second_stream) as copy:
        for target, source in pairs:
            if not (_can_be_batched(source) and _can_be_batched(target)):
                copy(target, source)
                continue
            kind = target.dtype, target.get_device(), source.dtype, source.get_device()
            targets, sources = batches.setdefault(kind, ([], []))
            targets.append(target)
            sources.append(source)
            # The GPU can work on one batch while the next is being collected.
            if len(targets) == _BATCH_TENSORS:
                torch._foreach_copy_(*batches.pop(kind))
        for targets, sources in batches.values():
            torch._foreach_copy_(targets, sources)
