"""Reads and writes LoRA adapters in PEFT's format.

PEFT names a pair of matrices, A and B, after the layer that they adapt. It adapts the experts of
a layer as two fused parameters, `gate_up_proj` and `down_proj`, with all experts in one pair: A is
(experts * rank, inputs), and B is (outputs, rank * experts).
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import plait.core as mx
from plait import nn
from plait.lm import hub
from plait.lm.config import Config
from plait.lm.decoder import Decoder
from plait.lm.errors import InputError
from plait.lm.json_files import write_json
from plait.lm.layouts import LAYOUTS, Location, locate, memory_layout
from plait.lm.lora import Experts, LoRA, Projection, install, projections, weight_shape
from plait.lm.name_patterns import NamePatterns
from plait.lm.output import MANIFEST, check_format_version
from plait.lm.saved_run import result_or_checkpoint
from plait.lm.settings import Settings
from plait.lm.tensors import Tensors

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
_HEAD_COPY = "base_model.model.lm_head.base_layer.weight"

# Options that say how an adapter was made, and not what it computes.
_PROVENANCE = (
    "auto_mapping",
    "base_model_name_or_path",
    "corda_config",
    "eva_config",
    "inference_mode",
    "layers_pattern",
    "lora_dropout",
    "megatron_core",
    "peft_version",
    "qalora_group_size",
    "revision",
)
# The other ways to initialise an adapter also change the base model's weights.
_PLAIN_INITIALISERS = (True, False, "gaussian", "eva", "orthogonal")


def _keys(module: str) -> tuple[str, str]:
    return f"base_model.model.{module}.lora_A.weight", f"base_model.model.{module}.lora_B.weight"


def _module(parameter: str) -> str:
    return parameter.rpartition(".")[0]


class Adapter:
    """A saved adapter, whose options have been checked."""

    def __init__(self, id_or_folder: str | os.PathLike[str]) -> None:
        source = hub.locate(id_or_folder)
        source.fetch_small([CONFIG_FILE], [MANIFEST])
        folder = result_or_checkpoint(source.folder)
        check_format_version(folder)
        if not (folder / CONFIG_FILE).exists():
            raise InputError(
                f"{os.fspath(id_or_folder)} has no {CONFIG_FILE}, so it is not an adapter"
            )
        self._settings = settings = Settings.read(folder / CONFIG_FILE)
        settings.choice("peft_type", ["LORA"])
        settings.choice("task_type", ["CAUSAL_LM"], "CAUSAL_LM")
        settings.choice("bias", ["none"], "none")
        if settings.get("init_lora_weights", True) not in _PLAIN_INITIALISERS:
            raise settings.unsupported("init_lora_weights")
        self._rank = settings.count("r", 8)
        self._ranks = NamePatterns(settings.section("rank_pattern"))
        self._alpha = settings.number("lora_alpha", 8, zero=True)
        self._alphas = NamePatterns(settings.section("alpha_pattern"))
        self._is_rank_stabilised = settings.flag("use_rslora")
        self._required_modules = _modules_in_every_layer(settings)
        self._parameters = settings.get("target_parameters", [])
        if not isinstance(self._parameters, list):
            raise settings.unsupported("target_parameters")
        for key in settings.unread():
            if key not in _PROVENANCE:
                raise settings.unsupported(key)
        source.fetch_weights([WEIGHTS_FILE])
        self._tensors = Tensors(folder, [WEIGHTS_FILE])

    def base_commit(self, id_or_folder: str | os.PathLike[str]) -> str | None:
        """The commit of that model on the Hub which the adapter was trained on, if it says."""
        base, revision = map(self._settings.get, ("base_model_name_or_path", "revision"))
        is_base = hub.is_id(id_or_folder) and str(base).lower() == str(id_or_folder).lower()
        # Some tools put their own name in this key.
        return revision if is_base and hub.is_commit(revision) else None

    def apply(self, model: Decoder) -> None:
        adapters = {}
        for path, layer in projections(model).items():
            for location in _locations(path, model.config):
                if adapter := self._read(layer, location):
                    adapters[path] = adapter
                    break
        self._take_copy_of_head(model)
        self._tensors.refuse_untaken()
        if not adapters:
            raise self._tensors.error(f"{WEIGHTS_FILE} holds no tensors")
        install(model, adapters)
        mx.eval(model.trainable_parameters())

    def _take_copy_of_head(self, model: Decoder) -> None:
        """With an adapter on the head, PEFT also saves the head, in case it was changed."""
        if _HEAD_COPY not in self._tensors.arrays:
            return
        if model.config.tie_word_embeddings:
            raise self._tensors.error("an adapter on a tied lm_head is not supported")
        if model.config.packing is not None:
            raise self._tensors.error("an adapter on lm_head needs an unquantized checkpoint")
        head = model.lm_head.weight
        copy = self._tensors.take(_HEAD_COPY, head.shape)
        # Either may have been rounded to a smaller type.
        pairs = (copy.astype(head.dtype), head), (copy, head.astype(copy.dtype))
        if not any(mx.array_equal(*pair).item() for pair in pairs):
            raise self._tensors.error(f"{_HEAD_COPY} differs from the model's lm_head")

    def _read(self, layer: Projection, location: Location) -> LoRA | None:
        if isinstance(layer, Experts) and not location.per_expert:
            return self._read_fused(layer, location)
        modules = [_module(name) for name in location.names]
        # Routers and experts go by several names, so no one name of theirs can be required.
        has_one_name = modules[0].endswith("_proj")
        is_required = has_one_name and modules[0].rpartition(".")[2] in self._required_modules
        if not is_required and not self._has(modules[0]):
            return None
        (rank, scale), *others = {
            self._rank_and_scale(self._target(name)) for name in location.names
        }
        if others:
            raise self._settings.error(
                f"rank_pattern and alpha_pattern must treat all experts like {modules[0]}"
            )
        output_dims, input_dims = weight_shape(layer)[-2:]
        a = [self._tensors.take(_keys(module)[0], (rank, input_dims)) for module in modules]
        b = [self._tensors.take(_keys(module)[1], (output_dims, rank)) for module in modules]
        if location.per_expert:
            return _with_weights(layer, mx.stack(a), mx.stack(b), scale)
        return _with_weights(layer, a[0], b[0], scale)

    def _read_fused(self, layer: Projection, location: Location) -> LoRA | None:
        experts, stored_dims, input_dims = location.stored_shape(weight_shape(layer))
        rank, scale = self._rank_and_scale(location.names[0])
        shapes = (experts * rank, input_dims), (stored_dims, rank * experts)
        # If both parameters are adapted, one pair wraps the other, and only shapes tell which.
        outer = _module(location.names[0])
        for module in (f"{outer}.base_layer", outer):
            stored = [self._tensors.arrays.get(key) for key in _keys(module)]
            if tuple(tensor.shape for tensor in stored if tensor is not None) == shapes:
                a, b = map(self._tensors.take, _keys(module), shapes)
                b = b.reshape(stored_dims, rank, experts).transpose(2, 0, 1)
                if location.half is not None:
                    b = mx.split(b, 2, axis=1)[location.half]
                return _with_weights(layer, a.reshape(experts, rank, input_dims), b, scale)
        return None

    def _has(self, module: str) -> bool:
        return any(key in self._tensors.arrays for key in _keys(module))

    def _target(self, parameter: str) -> str:
        """The name that PEFT matches patterns against: the parameter's own, if it was listed."""
        is_listed = any(f".{parameter}".endswith(f".{name}") for name in self._parameters)
        return parameter if is_listed else _module(parameter)

    def _rank_and_scale(self, name: str) -> tuple[int, float]:
        rank_key, alpha_key = self._ranks.first_match(name), self._alphas.first_match(name)
        ranks, alphas = self._ranks.settings, self._alphas.settings
        rank = self._rank if rank_key is None else ranks.count(rank_key)
        alpha = self._alpha if alpha_key is None else alphas.number(alpha_key, zero=True)
        return rank, alpha / (math.sqrt(rank) if self._is_rank_stabilised else rank)


def _modules_in_every_layer(settings: Settings) -> list[str]:
    """The modules whose tensors must be there, as far as that is plain from the options."""
    modules = settings.get("target_modules")
    selections = [settings.get("layers_to_transform"), settings.get("exclude_modules")]
    return modules if isinstance(modules, list) and selections == [None, None] else []


def _locations(path: str, config: Config) -> Iterator[Location]:
    """The names that a layer has under each release of Transformers, the latest first."""
    for layout in reversed(LAYOUTS.get(config.model_type, (None,))):
        yield locate(f"{path}.weight", config, layout)


def _with_weights(layer: Projection, a: mx.array, b: mx.array, scale: float) -> LoRA:
    adapter = LoRA(layer, a.shape[-2], scale)
    adapter.lora_a.weight, adapter.lora_b.weight = a.astype(mx.float32), b.astype(mx.float32)
    return adapter


def save_adapter(model: Decoder, folder: Path, base_model: str, commit: str | None = None) -> None:
    """Writes the adapters that `add_lora` made. `commit` is that of a base model from the Hub."""
    adapters = {path: layer for path, layer in model.named_modules() if isinstance(layer, LoRA)}
    tensors: dict[str, mx.array] = {}
    modules, parameters = set(), set()
    for path, adapter in adapters.items():
        location = locate(f"{path}.weight", model.config, memory_layout(model.config))
        module = _module(location.names[0])
        pair = adapter.lora_a.weight, adapter.lora_b.weight
        if location.half == 1:
            continue
        if location.half == 0:
            pair = _fuse(adapter, adapters[path.replace("gate_proj", "up_proj")])
            module += ".base_layer"
        if isinstance(adapter.lora_a, nn.ExpertLinear):
            pair = mx.flatten(pair[0], 0, 1), mx.flatten(pair[1].transpose(1, 2, 0), 1, 2)
        tensors.update(zip(_keys(module), pair, strict=True))
        if model.config.num_local_experts and ".mlp." in path:
            parameters.add(location.names[0].split(".", 3)[3])
        else:
            modules.add(path.rpartition(".")[2])
    options = _options(next(iter(adapters.values())), sorted(modules), sorted(parameters))
    base = {"base_model_name_or_path": base_model} | ({"revision": commit} if commit else {})
    write_json(folder / CONFIG_FILE, base | options)
    mx.save_safetensors(str(folder / WEIGHTS_FILE), tensors, {"format": "pt"})


def _fuse(gate: LoRA, up: LoRA) -> tuple[mx.array, mx.array]:
    """Two adapters on one input are exactly one of twice the rank, whose B is block-diagonal."""
    zeros = mx.zeros_like(gate.lora_b.weight)
    gate_rows = mx.concatenate([gate.lora_b.weight, zeros], axis=2)
    up_rows = mx.concatenate([zeros, up.lora_b.weight], axis=2)
    a = mx.concatenate([gate.lora_a.weight, up.lora_a.weight], axis=1)
    return a, mx.concatenate([gate_rows, up_rows], axis=1)


def _options(adapter: LoRA, modules: list[str], parameters: list[str]) -> dict[str, Any]:
    rank = adapter.lora_a.weight.shape[-2]
    alpha = adapter.scale * rank
    options: dict[str, Any] = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": rank,
        "lora_alpha": alpha,
        "target_modules": modules,
    }
    # Older releases of PEFT do not know these keys, and only need not to meet them.
    if parameters:
        options["target_parameters"] = parameters
    if any(name.endswith("gate_up_proj") for name in parameters):
        options["rank_pattern"] = {"gate_up_proj": 2 * rank}
        options["alpha_pattern"] = {"gate_up_proj": 2 * alpha}
    return options
