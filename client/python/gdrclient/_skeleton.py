"""Describes a transformers model in JSON, and builds it again around tensors that exist already.

A skeleton is the model's class, built from its configuration on the meta device, where it takes no
memory. Every tensor of the published model is then put in its place by name: the parameters, the
buffers whether or not a state dict has them, and tensors that are plain attributes. The names are
those of the built model, not of its checkpoint, so nothing has to be renamed, fused or computed,
whatever the architecture. transformers' loader is not involved, and neither is
its warm-up of PyTorch's allocator, which would reserve a second model's worth of memory.

That works only if the model is still what its class and configuration make. describe() therefore
builds a skeleton itself and compares, so that it is the publisher who gets the error.

A description is untrusted. It can name only classes that transformers itself exports, and loses the
keys by which a configuration makes transformers fetch code.
"""

from __future__ import annotations

import contextlib
import errno
import json
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch
import transformers
from torch import nn
from transformers import GenerationConfig, PretrainedConfig, PreTrainedModel

from gdrclient._library import Error, invalid_argument

_FORMAT = "gdrd-transformers-1"
_KERNEL_KINDS = ("attn_implementation", "experts_implementation")
# Any other name of an implementation stands for a repository of code on a model hub.
_BUILT_IN_KERNEL = re.compile(r"(paged\|)?\w+")
_KEY_THAT_FETCHES_CODE = re.compile(
    r"_?(attn|experts)_implementation(_internal)?|auto_map|custom_pipelines|trust_remote_code"
)
# timm, which builds the vision part of some models, takes such a name for an architecture.
_TIMM_SOURCE = re.compile(r"(hf[-_]hub|local-dir):", re.IGNORECASE)
_TRAINING_SWITCHES = ("training", "gradient_checkpointing")
_REPLACEABLE_METHODS = ("forward", "generate")
_PUBLISH_UNCHANGED = (
    "Publish the model as from_pretrained() returns it, with any adapter merged. "
    "Or share its state dict with gdrclient.torch."
)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _modules(model: nn.Module) -> dict[str, nn.Module]:
    return dict(model.named_modules(remove_duplicate=False))


def _own_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    members = vars(module) | module._buffers | module._parameters
    return {name: value for name, value in members.items() if isinstance(value, torch.Tensor)}


def _is_registered(module: nn.Module, name: str) -> bool:
    return name in module._parameters or name in module._buffers


def _own_numbers(module: nn.Module) -> dict[str, float]:
    """Return attributes such as the length that a cached buffer was last computed for."""
    return {
        name: value
        for name, value in vars(module).items()
        if type(value) in (bool, int, float) and name[0] != "_" and name not in _TRAINING_SWITCHES
    }


def _kernels(config: PretrainedConfig, kind: str) -> Any:
    """Return the implementations that a configuration and its parts use, as transformers takes
    them. They are not among the keys that it saves."""
    parts = {key: getattr(config, key, None) for key in config.sub_configs}
    chosen = {key: _kernels(part, kind) for key, part in parts.items() if part is not None}
    own = getattr(config, f"_{kind}", None)
    return chosen | {"": own} if chosen else own


def _check_kernels(kernels: Any) -> None:
    if isinstance(kernels, dict):
        for part in kernels.values():
            _check_kernels(part)
    elif kernels is not None and not _BUILT_IN_KERNEL.fullmatch(kernels):
        raise ValueError(f"it uses the kernel {kernels!r:.80}, which each worker must set itself")


def _without_code(value: Any) -> Any:
    if isinstance(value, dict):
        keys = (key for key in value if not _KEY_THAT_FETCHES_CODE.fullmatch(key))
        return {key: _without_code(value[key]) for key in keys}
    if isinstance(value, list):
        return list(map(_without_code, value))
    if isinstance(value, str) and _TIMM_SOURCE.match(value):
        raise ValueError(f"its configuration would have {value!r:.80} fetched")
    return value


def _find_class(description: Mapping[str, Any], given: type[PreTrainedModel] | None) -> Any:
    name = description["class"]
    if given is not None:
        if given.__name__ != name:
            raise ValueError(f"it is a {name!s:.80}, not a {given.__name__}")
        return given
    found = getattr(transformers, name, None) if description["is_built_in"] else None
    if not (isinstance(found, type) and issubclass(found, PreTrainedModel)):
        raise ValueError(f"transformers has no model {name!r:.80}, and no model_class is given")
    return found


def _make_config(description: Mapping[str, Any], model_class: Any) -> PretrainedConfig:
    name = description["config_class"]
    config_class = model_class.config_class
    if getattr(config_class, "__name__", None) != name:
        config_class = getattr(transformers, name)
    if not issubclass(config_class, PretrainedConfig):
        raise ValueError(f"{name!r:.80} is not a configuration")
    config: PretrainedConfig = config_class.from_dict(
        _without_code(json.loads(description["config"]))
    )
    for kind in _KERNEL_KINDS:
        _check_kernels(description[kind])
        setattr(config, f"_{kind}", description[kind])
    return config


@contextlib.contextmanager
def _on_meta_device() -> Iterator[None]:
    # Some models read the values of a small tensor while they are built. The versions of
    # transformers that have such models keep those tensors off the meta device in this way.
    helpers = getattr(transformers, "initialization", None)
    keep_values = getattr(helpers, "meta_device_safe_creation_ops", contextlib.nullcontext)
    with torch.device("meta"), keep_values():
        yield


def _build_skeleton(description: Mapping[str, Any], given: type[PreTrainedModel] | None) -> Any:
    if description["format"] != _FORMAT:
        raise ValueError(f"its format is {description['format']!r:.40}")
    model_class = _find_class(description, given)
    config = _make_config(description, model_class)
    with _on_meta_device():
        model = model_class._from_config(config)
    if description["generation_config"] is not None:
        values = _without_code(json.loads(description["generation_config"]))
        model.generation_config = GenerationConfig.from_dict(values)
    return model.eval()


def _places(
    skeleton: nn.Module, tensors: Mapping[str, torch.Tensor]
) -> Iterator[tuple[str, nn.Module, str]]:
    """Check that the tensors are those that the skeleton needs, and yield the full name, the module
    and the attribute of each."""
    modules = _modules(skeleton)
    for path, module in modules.items():
        for name in _own_tensors(module):
            if _is_registered(module, name) and _join(path, name) not in tensors:
                raise ValueError(f"it lacks {_join(path, name)}")
    for key, tensor in tensors.items():
        path, _, name = key.rpartition(".")
        if path not in modules:
            raise ValueError(f"its class has no place for {key:.200}")
        expected = modules[path]._parameters.get(name)
        if expected is not None and expected.shape != tensor.shape:
            raise ValueError(f"{key} has the shape {[*tensor.shape]}, not {[*expected.shape]}")
        if not _has_place(modules[path], name):
            raise ValueError(f"its class has no place for {key:.200}")
        yield key, modules[path], name


def _has_place(module: nn.Module, name: str) -> bool:
    """A model may keep a tensor in an attribute that began as None or a number, or not at all."""
    value = getattr(module, name, None)
    return value is None or isinstance(value, (torch.Tensor, int, float))


def _check_supported(model: Any) -> None:
    if not isinstance(model, PreTrainedModel):
        problem = f"a {type(model).__name__} is not a model of transformers"
        raise invalid_argument(problem, _PUBLISH_UNCHANGED)
    if getattr(model.config, "quantization_config", None) or getattr(model, "hf_quantizer", None):
        raise invalid_argument(
            "the model is quantized, and its configuration does not describe its layers",
            "Publish the model unquantized, or share its files with 'python -m gdrclient load'.",
        )
    places = set(map(str, getattr(model, "hf_device_map", {}).values()))
    if len(places) > 1 or "disk" in places:
        raise invalid_argument(
            f"the model is offloaded or split among devices ({', '.join(sorted(places))})",
            "Load it without a device_map, and give the GPU as the device to publish on.",
        )


def _compare_modules(modules: Mapping[str, nn.Module], plain: Mapping[str, nn.Module]) -> None:
    for path in {**modules, **plain}:
        own, expected = modules.get(path), plain.get(path)
        if own is None or expected is None:
            raise ValueError(f"it {'lacks' if own is None else 'also has'} the module {path}")
        # A parametrized module has a class of its own, so only the names can be equal.
        if type(own).__qualname__ != type(expected).__qualname__:
            raise ValueError(f"{path} is a {type(own).__name__}, not a {type(expected).__name__}")
        for name in _own_tensors(own):
            if _is_registered(own, name) and not _is_registered(expected, name):
                raise ValueError(f"it also has the tensor {_join(path, name)}")
        for method in _REPLACEABLE_METHODS:
            if method in vars(own) and method not in vars(expected):
                raise ValueError(f"{_join(path, method)}() has been replaced")


def _compare_tensors(skeleton: nn.Module, tensors: Mapping[str, torch.Tensor]) -> None:
    """A module that the skeleton has under two names can take only one tensor for both."""
    placed: dict[Hashable, str] = {}
    for key, module, name in _places(skeleton, tensors):
        other = placed.setdefault((id(module), name), key)
        if tensors[other].data_ptr() != tensors[key].data_ptr():
            raise ValueError(f"{key} is not tied to {other}")


def _describe_class(model: PreTrainedModel) -> dict[str, Any]:
    """The two configurations travel as text, because they may hold infinities."""
    generation = getattr(model, "generation_config", None)
    return {
        "format": _FORMAT,
        "class": type(model).__name__,
        "is_built_in": getattr(transformers, type(model).__name__, None) is type(model),
        "config_class": type(model.config).__name__,
        "config": json.dumps(model.config.to_dict()),
        "generation_config": generation and generation.to_json_string(use_diff=False),
        **{kind: _kernels(model.config, kind) for kind in _KERNEL_KINDS},
    }


def _describe(model: PreTrainedModel) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    description = _describe_class(model)
    skeleton = _build_skeleton(description, type(model))
    modules, plain = _modules(model), _modules(skeleton)
    _compare_modules(modules, plain)
    for module in modules.values():
        # RWKV scales its weights in place at its first call, which a worker could not do.
        if (rescale := getattr(module, "_rescale_layers", None)) and not module.training:
            rescale()

    tensors, on_host, numbers = {}, [], {}
    for path, module in modules.items():
        for name, tensor in _own_tensors(module).items():
            if not _is_registered(module, name):
                # from_pretrained() leaves the attributes that a model never reads without values.
                if tensor.is_meta:
                    continue
                if tensor.device.type == "cpu":
                    on_host.append(_join(path, name))
            if tensor.is_meta:
                raise ValueError(f"{_join(path, name)} is on the meta device, and has no values")
            tensors[_join(path, name)] = tensor
        expected = _own_numbers(plain[path])
        for name, number in _own_numbers(module).items():
            if expected.get(name, number) != number:
                numbers[_join(path, name)] = number
    _compare_tensors(skeleton, tensors)
    return description | {"on_host": on_host, "numbers": json.dumps(numbers)}, tensors


def describe(model: PreTrainedModel) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Return the description of a model and all its tensors, from which assemble() can make it."""
    _check_supported(model)
    try:
        return _describe(model)
    except Exception as problem:
        # transformers reports a bad configuration with exceptions of many kinds.
        message = f"the model cannot be built again from its configuration: {problem!s:.400}"
        raise invalid_argument(message, _PUBLISH_UNCHANGED) from problem


def _put_tensors(skeleton: nn.Module, tensors: Mapping[str, torch.Tensor], on_host: Any) -> None:
    # Tied names must get one Parameter, as well as one memory.
    parameters: dict[Hashable, nn.Parameter] = {}
    for key, module, name in list(_places(skeleton, tensors)):
        tensor = tensors[key]
        if name in module._parameters:
            place = tensor.data_ptr() if tensor.numel() else key
            identity = place, tensor.dtype, tensor.shape, tensor.stride()
            # PyTorch chooses some kernels by this flag, so it stays as from_pretrained() has it.
            learns = tensor.is_floating_point() and getattr(
                module._parameters[name], "requires_grad", True
            )
            tensor = parameters.setdefault(identity, nn.Parameter(tensor, requires_grad=learns))
        elif name not in module._buffers:
            # Models keep their state between calls in plain attributes, and write to them.
            tensor = tensor.to("cpu" if key in on_host else tensor.device, copy=True)
        setattr(module, name, tensor)


def _put_numbers(skeleton: nn.Module, numbers: Mapping[str, Any]) -> None:
    modules = _modules(skeleton)
    for key, number in numbers.items():
        path, _, name = key.rpartition(".")
        if name not in _own_numbers(modules[path]) or not isinstance(number, (int, float)):
            raise ValueError(f"its class has no number {key:.200}")
        setattr(modules[path], name, number)


def assemble(
    description: Any, tensors: Mapping[str, torch.Tensor], given: type[PreTrainedModel] | None
) -> PreTrainedModel:
    """Return the described model, whose parameters and buffers are these very tensors."""
    try:
        model: PreTrainedModel = _build_skeleton(description, given)
        _put_tensors(model, tensors, set(description["on_host"]))
        _put_numbers(model, json.loads(description["numbers"]))
    except Exception as problem:
        raise Error(
            errno.EBADMSG,
            "bad-model",
            f"cannot build the published model: {problem!s:.400}",
            "Use the publisher's version of transformers, and give model_class for a class that is "
            f"not part of it. This is version {transformers.__version__}.",
        ) from problem
    return model
