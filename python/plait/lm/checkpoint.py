"""Opens a Hugging Face checkpoint as a decoder, and saves a decoder as one."""

import os
from dataclasses import dataclass
from pathlib import Path

import plait.core as mx
from plait import nn
from plait.lm import hub, mapped_weights
from plait.lm.config import Config, read_config
from plait.lm.decoder import Decoder
from plait.lm.errors import InputError
from plait.lm.json_files import write_json
from plait.lm.layouts import Layout, Location, detect_layout, locate, published_layout
from plait.lm.output import MANIFEST, check_format_version
from plait.lm.packing import Format, Packing
from plait.lm.parallel import Group, shard_experts
from plait.lm.saved_run import result_or_checkpoint
from plait.lm.settings import Settings
from plait.lm.tensors import INDEX_FILE, WEIGHTS_FILE, Tensors, weight_files
from plait.lm.tokenizer import MAIN_TOKENIZER_FILES, TOKENIZER_FILES, Tokenizer
from plait.nn.layers._expert_parallel import own_range
from plait.nn.layers.moe import sharded_parameters
from plait.utils import tree_flatten, tree_unflatten

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"


@dataclass(frozen=True)
class Checkpoint:
    """A decoder, with what is needed to save it again."""

    model: Decoder
    tokenizer: Tokenizer
    settings: Settings

    def save(self, folder: Path) -> None:
        """Writes the model in the form that published checkpoints have."""
        dtype = str(self.model.embed_tokens.weight.dtype).rpartition(".")[2]
        # Transformers 4 reads the first of these keys, and Transformers 5 the second.
        dtypes = {"torch_dtype": dtype, "dtype": dtype}
        write_json(folder / "config.json", self.settings.values | dtypes)
        mx.save_safetensors(str(folder / WEIGHTS_FILE), _stored(self.model), {"format": "pt"})
        self.tokenizer.save(folder)


@dataclass(frozen=True)
class ModelFiles:
    """The folder that has a model's files, and for a model from the Hub their commit."""

    folder: Path
    commit: str | None


def fetch_model(id_or_folder: str | os.PathLike[str], revision: str | None = None) -> ModelFiles:
    """The files of a run that was cut short are those of its last checkpoint."""
    source = hub.locate(id_or_folder, revision)
    # The small files come first, so that an unsupported model is refused before its download.
    source.fetch_small(
        ["config.json", *MAIN_TOKENIZER_FILES], [INDEX_FILE, MANIFEST, *TOKENIZER_FILES]
    )
    folder = result_or_checkpoint(source.folder)
    _check_is_model(folder, os.fspath(id_or_folder))
    read_config(Settings.read(folder / "config.json"))
    source.fetch_weights(weight_files(folder))
    return ModelFiles(folder, source.commit)


def open_checkpoint(
    folder: Path, dtype: mx.Dtype | None, expert_group: Group | None = None
) -> Checkpoint:
    """With an `expert_group`, this process reads only its share of the experts."""
    settings = Settings.read(folder / "config.json")
    config = read_config(settings)
    tensors = Tensors(folder, weight_files(folder), mapped=True)
    if dtype is None and config.dtype is not None:
        dtype = getattr(mx, config.dtype)
    model = _build(config, tensors, dtype, expert_group)
    mapped_weights.watch(model, tensors.mapped_files)
    stored = {array.dtype for array in tensors.arrays.values()}
    if dtype is not None and not stored & {dtype, mx.uint32}:
        mapped_weights.release(model)
    return Checkpoint(model, Tokenizer(folder), settings)


def named_parameters(module: nn.Module) -> dict[str, mx.array]:
    return dict(tree_flatten(module.parameters()))


def _check_is_model(folder: Path, name: str) -> None:
    check_format_version(folder)
    if os.path.lexists(folder / "config.json"):
        return
    if (folder / "adapter_config.json").exists():
        raise InputError(f"{name} is an adapter: pass it as the adapter, with its base model")
    raise InputError(f"{name} has no config.json, so it is not a model")


def _build(
    config: Config, tensors: Tensors, dtype: mx.Dtype | None, expert_group: Group | None
) -> Decoder:
    # Arrays are lazy, so the random initial weights are never computed.
    model = Decoder(config)
    _drop_redundant(config, tensors)
    layout = detect_layout(config, tensors.arrays)
    if config.packing is not None:
        _pack_as_stored(model, config.packing, tensors, layout)
    wanted = named_parameters(model)
    locations = {}
    # One at a time, since a configuration can ask for millions of tensors that are not there.
    for path in wanted:
        locations[path] = locate(path, config, layout)
        tensors.require(locations[path].names)
    if expert_group is not None:
        shard_experts(model, expert_group)
    groups = dict.fromkeys(sharded_parameters(model), expert_group)
    weights = {
        path: _gather(tensors, locations[path], parameter, groups.get(path))
        for path, parameter in wanted.items()
    }
    tensors.refuse_untaken()
    for path, weight in weights.items():
        weights[path] = (
            weight if dtype is None or weight.dtype == mx.uint32 else weight.astype(dtype)
        )
        # One at a time, so that stacking and casting never hold two copies of the model.
        mx.eval(weights[path])
    model.update(tree_unflatten(list(weights.items())))
    model.eval()
    return model


def _pack_as_stored(
    model: Decoder, packing: Packing, tensors: Tensors, layout: Layout | None
) -> None:
    """Makes a quantized layer of each one for which the checkpoint has scales."""

    def stored_format(path: str, layer: nn.Module) -> Format | bool:
        scales = locate(f"{path}.scales", model.config, layout).names[0]
        if scales not in tensors.arrays or not hasattr(layer, "to_quantized"):
            return False
        name = scales.removesuffix(".scales")
        chosen = packing.format_of(name)
        if layer.weight.shape[-1] % chosen["group_size"]:
            raise tensors.error(
                f"the inputs of {name} do not fill groups of {chosen['group_size']}"
            )
        return chosen

    nn.quantize(model, class_predicate=stored_format)


def _drop_redundant(config: Config, tensors: Tensors) -> None:
    arrays = tensors.arrays
    # Old checkpoints store the rotary frequencies, which follow from the configuration.
    for name in [name for name in arrays if name.endswith(".rotary_emb.inv_freq")]:
        del arrays[name]
    if config.tie_word_embeddings and _HEAD in arrays:
        head = arrays.pop(_HEAD)
        if not mx.array_equal(arrays.setdefault(_EMBEDDING, head), head).item():
            raise tensors.error(f"tie_word_embeddings is true, but {_HEAD} and {_EMBEDDING} differ")


def _gather(
    tensors: Tensors, location: Location, parameter: mx.array, group: Group | None
) -> mx.array:
    """The stored value of `parameter`, or with a `group` this process's share of it."""
    shape, is_packed = parameter.shape, parameter.dtype == mx.uint32
    stored_shape = location.stored_shape(shape)
    parts = [tensors.take(name, stored_shape, is_packed=is_packed) for name in location.names]
    if location.per_expert:
        return mx.stack(parts if group is None else parts[own_range(len(parts), group)])
    weight = parts[0] if group is None else parts[0][own_range(shape[0], group)]
    if location.half is None:
        return weight
    return weight[:, location.half * shape[1] : (location.half + 1) * shape[1]]


def _stored(model: Decoder) -> dict[str, mx.array]:
    layout = published_layout(model.config)
    tensors: dict[str, mx.array] = {}
    for path, weight in named_parameters(model).items():
        location = locate(path, model.config, layout)
        name = location.names[0]
        if location.per_expert:
            tensors.update((name, weight[expert]) for expert, name in enumerate(location.names))
        elif name in tensors:
            halves = [tensors[name], weight] if location.half else [weight, tensors[name]]
            tensors[name] = mx.concatenate(halves, axis=1)
        else:
            tensors[name] = weight
    return tensors
