"""Opens a Hugging Face checkpoint as a decoder, and saves a decoder as one."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import plait.core as mx
from plait import nn
from plait.lm.errors import InputError
from plait.lm.files import hub
from plait.lm.files.base import dtype_name
from plait.lm.files.output import MANIFEST, check_format_version
from plait.lm.files.quantization import Quantization, quantize_model
from plait.lm.files.saved_run import result_or_checkpoint
from plait.lm.files.tensors import INDEX_FILE, WEIGHTS_FILE, Tensors, materialize, weight_files
from plait.lm.files.weights import build_model
from plait.lm.models.config import Config
from plait.lm.models.decoder import Decoder
from plait.lm.models.families import read_config
from plait.lm.models.layouts import published_layout, stored_tensors
from plait.lm.parallel import Group
from plait.lm.storage.json_files import write_json
from plait.lm.storage.settings import Settings
from plait.lm.text.tokenizer import MAIN_TOKENIZER_FILES, TOKENIZER_FILES, Tokenizer
from plait.utils import tree_flatten


@dataclass(frozen=True)
class Checkpoint:
    """A decoder, with what is needed to save it again."""

    model: Decoder
    tokenizer: Tokenizer
    settings: Settings

    def save(self, folder: Path) -> None:
        """Writes the model in the form that published checkpoints have."""
        config = self.model.config
        write_json(folder / "config.json", self.config_values(self.model.embed_tokens.weight.dtype))
        tensors = stored_tensors(named_parameters(self.model), config, published_layout(config))
        mx.save_safetensors(str(folder / WEIGHTS_FILE), dict(tensors), {"format": "pt"})
        self.tokenizer.save(folder)

    def config_values(self, dtype: mx.Dtype) -> dict[str, Any]:
        """The `config.json` of the model as it is now, with unpacked weights of that type."""
        config, dropped = self.model.config, ("quantization", "quantization_config")
        values = {key: value for key, value in self.settings.values.items() if key not in dropped}
        # Transformers 4 reads the first of these keys, and Transformers 5 the second.
        changes: dict[str, Any] = dict.fromkeys(("torch_dtype", "dtype"), dtype_name(dtype))
        changes["tie_word_embeddings"] = config.tie_word_embeddings
        text = changes | {"vocab_size": config.vocab_size}
        if "text_config" in self.settings:
            return values | changes | {"text_config": values["text_config"] | text}
        return values | text


@dataclass(frozen=True)
class ModelFiles:
    """The folder that has a model's files, and for a model from the Hub their commit."""

    folder: Path
    commit: str | None
    config: Config
    source: hub.Folder | hub.Snapshot

    def fetch_weights(self) -> Path:
        self.source.fetch_weights(weight_files(self.folder))
        return self.folder


def fetch_metadata(id_or_folder: str | os.PathLike[str], revision: str | None = None) -> ModelFiles:
    """A model's config and tokenizer, so that it can be refused before its weights are fetched.

    The files of a run that was cut short are those of its last checkpoint.
    """
    source = hub.locate(id_or_folder, revision)
    source.fetch_small(
        ["config.json", *MAIN_TOKENIZER_FILES], [INDEX_FILE, MANIFEST, *TOKENIZER_FILES]
    )
    folder = result_or_checkpoint(source.folder)
    _check_is_model(folder, os.fspath(id_or_folder))
    config = read_config(Settings.read(folder / "config.json"))
    return ModelFiles(folder, source.commit, config, source)


def open_checkpoint(
    folder: Path,
    dtype: mx.Dtype | None,
    expert_group: Group | None = None,
    quantization: Quantization | None = None,
) -> Checkpoint:
    """With an `expert_group`, this process reads only its share of the experts."""
    checkpoint = read_checkpoint(folder, dtype, expert_group)
    if quantization is not None:
        quantize_model(checkpoint.model, quantization)
    for weight in named_parameters(checkpoint.model).values():
        materialize(weight)
    return checkpoint


def read_checkpoint(
    folder: Path, dtype: mx.Dtype | None, expert_group: Group | None = None
) -> Checkpoint:
    """Checks every tensor's name and shape, but leaves the weights unevaluated."""
    settings = Settings.read(folder / "config.json")
    config = read_config(settings)
    tensors = Tensors(folder, weight_files(folder), mapped=True)
    if dtype is None and config.dtype is not None:
        dtype = getattr(mx, config.dtype)
    return Checkpoint(
        build_model(config, tensors, dtype, expert_group), Tokenizer(folder), settings
    )


def named_parameters(module: nn.Module) -> dict[str, mx.array]:
    return dict(tree_flatten(module.parameters()))


def _check_is_model(folder: Path, name: str) -> None:
    check_format_version(folder)
    if os.path.lexists(folder / "config.json"):
        return
    if (folder / "adapter_config.json").exists():
        raise InputError(f"{name} is an adapter: pass it as the adapter, with its base model")
    raise InputError(f"{name} has no config.json, so it is not a model")
