"""The families of models. Each has a file here, which is named for its `model_type`.

A file has the `ARCHITECTURES` that its checkpoints may name, and a function `read`, which turns
the keys of `config.json` that the family knows into a `Config`, with Transformers' defaults.
"""

import importlib
import pkgutil
from dataclasses import replace

from plait.lm.errors import describe
from plait.lm.models.config import Config, layer_count
from plait.lm.models.quantization_config import read_quantization_config
from plait.lm.storage.settings import Settings

MODEL_TYPES = tuple(sorted(module.name for module in pkgutil.iter_modules(__path__)))

# Tools leave all sorts of notes in config.json, so a key that the family does not know is ignored,
# as it is by Transformers. These are not, since other programs give them a meaning.
_FOREIGN_OPTIONS = frozenset(
    {
        "alibi",
        "attention_chunk_size",
        "attention_multiplier",
        "attn_logit_softcapping",
        "clip_qkv",
        "compression_config",
        "embedding_multiplier",
        "final_logit_softcapping",
        "is_encoder_decoder",
        "logit_scale",
        "logits_scaling",
        "no_rope_layers",
        "residual_multiplier",
        "rope_interleaved",
        "rope_traditional",
        "sliding_window",
        "text_config",
        "transformers_weights",
    }
)


def read_config(settings: Settings) -> Config:
    """Refuses, by name, what Plait would get wrong."""
    model_type = settings.get("model_type")
    if model_type is None:
        raise settings.error("model_type is missing")
    if model_type not in MODEL_TYPES:
        raise settings.error(
            f"model_type {describe(model_type)} is not supported (supported: "
            f"{', '.join(MODEL_TYPES)}). If mlx-lm has it, that can run it on Plait: "
            "python -m plait.compat -m mlx_lm generate --model MODEL"
        )
    family = importlib.import_module(f"{__name__}.{model_type}")
    if settings.get("architectures") not in (None, [], *([name] for name in family.ARCHITECTURES)):
        raise settings.unsupported("architectures")
    config: Config = replace(
        family.read(settings), quantization_config=read_quantization_config(settings)
    )
    refuse_unread_options(settings)
    return config


def refuse_unread_options(settings: Settings) -> None:
    if settings.get("is_causal", True) is not True:
        raise settings.unsupported("is_causal")
    for key in settings.unread():
        if key == "auto_map":
            raise settings.error(
                "auto_map names code that comes with the model, which is never run"
            )
        if key == "layer_types" and settings.get(key) != ["full_attention"] * layer_count(settings):
            raise settings.unsupported(key)
        if key.lower() in _FOREIGN_OPTIONS:
            raise settings.unsupported(key)
