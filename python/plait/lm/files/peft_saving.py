"""Writes a model's LoRA adapters in PEFT's format, which `peft_adapter.py` describes."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import plait.core as mx
from plait import nn
from plait.lm.files.adapter_reading import LowRank
from plait.lm.files.peft_adapter import CONFIG_FILE, WEIGHTS_FILE, bias_key, module_of, pair_keys
from plait.lm.models.config import Config
from plait.lm.models.decoder import Decoder
from plait.lm.models.layouts import locate, memory_layout
from plait.lm.models.lora import LoRA
from plait.lm.models.sizes import kind_of, parameter_shapes
from plait.lm.storage.json_files import write_json

_FUSED = "gate_up_proj"


def save_adapter(model: Decoder, folder: Path, base_model: str, commit: str | None = None) -> None:
    """`commit` is that of a base model from the Hub."""
    config = model.config
    pairs = {
        path: LowRank(layer.lora_a.weight, layer.lora_b.weight, layer.scale)
        for path, layer in model.named_modules()
        if isinstance(layer, LoRA)
    }
    modules: dict[str, LowRank] = {}
    parameters: dict[str, LowRank] = {}
    for path, pair in pairs.items():
        location = locate(f"{path}.weight", config, memory_layout(config))
        if location.half is not None:
            gate, up = (pairs.get(f"{module_of(path)}.{name}_proj") for name in ("gate", "up"))
            pair = _fuse(
                gate or _zero_adapter(pair), up or _zero_adapter(pair), location.interleaved
            )
        if _is_parameter(path, config):
            parameters[location.names[0]] = pair
        else:
            modules[module_of(location.names[0])] = pair
    base = {"base_model_name_or_path": base_model} | ({"revision": commit} if commit else {})
    biases = _trained_biases(model)
    options = _options(modules, parameters, config) | ({"bias": "all"} if biases else {})
    write_json(folder / CONFIG_FILE, base | options)
    tensors = _tensors(modules, parameters) | biases
    mx.save_safetensors(str(folder / WEIGHTS_FILE), tensors, {"format": "pt"})


def _trained_biases(model: Decoder) -> dict[str, mx.array]:
    """The biases of linear layers that are not frozen, by their keys."""
    biases = {}
    for path, layer in model.named_modules():
        is_linear = isinstance(layer, nn.Linear | nn.QuantizedLinear)
        if is_linear and "bias" in layer.trainable_parameters():
            own = path.removesuffix(".base")
            name = locate(f"{own}.bias", model.config, memory_layout(model.config)).names[0]
            biases[bias_key(module_of(name), is_adapted=own != path)] = layer.bias
    return biases


def _is_parameter(path: str, config: Config) -> bool:
    """Whether Transformers holds the projection in something else than a linear layer."""
    return path.endswith(".router") or kind_of(path, config) == "experts"


def _zero_adapter(like: LowRank) -> LowRank:
    return LowRank(like.a, mx.zeros_like(like.b), like.scale)


def _fuse(gate: LowRank, up: LowRank, interleaved: bool) -> LowRank:
    """Two adapters on one input are exactly one of both ranks, whose B is block-diagonal."""
    up_b = up.b if up.scale == gate.scale else up.b * (up.scale / gate.scale)
    gate_rows = mx.concatenate([gate.b, mx.zeros_like(up.b)], axis=2)
    up_rows = mx.concatenate([mx.zeros_like(gate.b), up_b], axis=2)
    b = mx.flatten(mx.stack([gate_rows, up_rows], axis=1 + interleaved), 1, 2)
    return LowRank(mx.concatenate([gate.a, up.a], axis=1), b, gate.scale)


def _tensors(
    modules: Mapping[str, LowRank], parameters: Mapping[str, LowRank]
) -> dict[str, mx.array]:
    owners = dict(modules)
    for name, pair in parameters.items():
        module = module_of(name)
        is_wrapped = name.endswith(_FUSED) and f"{module}.down_proj" in parameters
        owners[module + ".base_layer" * is_wrapped] = pair
    tensors: dict[str, mx.array] = {}
    for module, pair in owners.items():
        a, b = pair.a, pair.b
        if a.ndim == 3:
            a, b = mx.flatten(a, 0, 1), mx.flatten(b.transpose(1, 2, 0), 1, 2)
        tensors.update(zip(pair_keys(module), (a, b), strict=True))
    return tensors


def _options(
    modules: Mapping[str, LowRank], parameters: Mapping[str, LowRank], config: Config
) -> dict[str, Any]:
    shapes = parameter_shapes(config)
    stored = {locate(path, config, memory_layout(config)).names[0] for path in shapes}
    # PEFT takes a module's name for that of fused experts too, if it could be.
    known = stored | set(map(module_of, stored))
    pairs = {**modules, **parameters}
    sizes = {
        name: (pair.a.shape[-2], pair.scale * pair.a.shape[-2]) for name, pair in pairs.items()
    }
    unfused = Counter(
        (rank // 2, alpha / 2) if name.endswith(_FUSED) and rank > 1 else (rank, alpha)
        for name, (rank, alpha) in sizes.items()
    )
    usual = unfused.most_common(1)[0][0]
    options: dict[str, Any] = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": usual[0],
        "lora_alpha": usual[1],
        "target_modules": _endings(modules, known, 1),
    }
    # Older releases of PEFT do not know these keys, and only need not to meet them.
    if parameters:
        options["target_parameters"] = _endings(parameters, known, 3)
    for rank, alpha in sorted(set(sizes.values()) - {usual}):
        for ending in _endings([name for name in sizes if sizes[name] == (rank, alpha)], sizes, 1):
            options.setdefault("rank_pattern", {})[re.escape(ending)] = rank
            options.setdefault("alpha_pattern", {})[re.escape(ending)] = alpha
    return options


def _endings(chosen: Collection[str], known: Collection[str], least_parts: int) -> list[str]:
    """The shortest ends of the `chosen` names that no other `known` name has."""

    def ends(name: str) -> list[str]:
        parts = name.split(".")
        return [".".join(parts[-count:]) for count in range(least_parts, len(parts) + 1)]

    taken = {end for name in set(known) - set(chosen) for end in ends(name)}
    return sorted({next((end for end in ends(name) if end not in taken), name) for name in chosen})
