"""The migration of the decoders and tokenizers that Plait 0.1.0 pickled.

A pickle names each class by its module, so this module is registered under the names that 0.1.0
had. It imports the classes that have only moved. Each class defined here takes an old object's
state, and turns that object into one of today's.
"""

import importlib
import sys
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from plait import nn
from plait.lm.models import decoder, rope
from plait.lm.models.decoder import Block  # noqa: F401
from plait.lm.models.lora import LoRA  # noqa: F401
from plait.lm.models.parts.attention import Attention  # noqa: F401
from plait.lm.models.parts.feed_forward import FeedForward, Mixture  # noqa: F401
from plait.lm.models.quantization_config import read_quantization_config
from plait.lm.storage.settings import Settings
from plait.lm.text import tokenizer, vocabulary

_OLD_MODULES = "config decoder lora packing rope settings tokenizer vocabulary"
sys.modules.update({f"plait.lm.{name}": sys.modules[__name__] for name in _OLD_MODULES.split()})

Packing = SimpleNamespace


def _become(old: object, kind: type, state: dict[str, Any]) -> None:
    vars(old).update(state)
    object.__setattr__(old, "__class__", kind)


class Rope:
    def __setstate__(self, state: dict[str, Any]) -> None:
        new = rope.Rope(state["periods"], state["context_length"], state["magnitude"])
        _become(self, rope.Rope, vars(new))


class Config:
    def __setstate__(self, state: dict[str, Any]) -> None:
        # Its fields had the names of the keys of config.json.
        packing = state["packing"] and state["packing"].usual
        settings = Settings(state | {"quantization": packing}, "a pickle of Plait 0.1.0")
        family = importlib.import_module(f"plait.lm.models.families.{state['model_type']}")
        new = replace(
            family.read(settings),
            rope=state["rope"],
            quantization_config=read_quantization_config(settings),
        )
        _become(self, type(new), vars(new))


class Decoder(nn.Module):
    def __setstate__(self, state: dict[str, Any]) -> None:
        config = state["config"]
        for block in self["layers"]:
            attention, layer = block.self_attn, config.layers[block.self_attn.index]
            del block.jitter, attention.head_dim, attention.scale, attention.dropout
            block.mixer_name, attention.spec, attention.rope = "self_attn", layer.mixer, config.rope
            if type(block.mlp) is nn.MoE:
                _become(block.mlp, Mixture, {"spec": layer.feed_forward})
        _become(self, decoder.Decoder, state | {"_mixed_precision": False})


class Vocabulary:
    def __setstate__(self, state: dict[str, Any]) -> None:
        added = {"_checks_boundaries": False, "_split_special": False}
        _become(self, vocabulary.Vocabulary, state | added)


class Tokenizer:
    def __setstate__(self, state: dict[str, Any]) -> None:
        # What it had read is kept, since its folder may be gone.
        if "_vocabulary" in state:
            split = state["_settings"].flag("split_special_tokens")
            state["_vocabulary"].__setstate__({"_split_special": split})
        path = state.pop("_template_path", None)
        if source := state.get("chat_template"):
            state["_template_sources"] = {"default": source}, path
        added = {"_folders": [state["_folder"]], "_is_first_release": True}
        _become(self, tokenizer.Tokenizer, state | added)
