"""Adds LoRA to a loaded model and saves it, for a training loop of one's own."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from plait.lm.data.sources import PathLike
from plait.lm.errors import InputError
from plait.lm.files import output, peft_saving
from plait.lm.models import lora
from plait.lm.models.decoder import Decoder
from plait.lm.training.recipe import check_option


def add_lora(
    model: Decoder,
    targets: Sequence[str] = ("attention",),
    rank: int = 8,
    alpha: float | None = None,
) -> None:
    """Freezes `model`, and adds adapters that are its only trainable parameters.

    `targets` are any of attention, experts, router and mlp. The adapters' output is scaled by
    `alpha / rank`, and `alpha` is by default twice the rank. At first they change nothing.
    """
    if _has_lora(model):
        raise InputError("this model has an adapter already")
    rank = check_option("lora_rank", rank)
    alpha = check_option("lora_alpha", alpha) or 2.0 * rank
    lora.add_lora(model, check_option("lora_targets", targets), rank, alpha)


def save_adapter(model: Decoder, folder: PathLike, base: PathLike) -> None:
    """Saves the adapters of `model` as Plait and PEFT load them, whole or not at all.

    `base` is the id or the folder of the model under them. An adapter that Plait saved in `folder`
    before is replaced. The biases of linear layers are saved too, unless they are frozen.
    """
    if not _has_lora(model):
        raise InputError("this model has no adapter; add one with add_lora")
    if model._beyond_lora:
        raise InputError(
            f"only a plain LoRA can be saved, and this one {model._beyond_lora}; merge it with "
            "plait export, and add an adapter to the result"
        )
    target = Path(os.path.expanduser(folder))
    if (target / "config.json").exists():
        raise InputError(f"{target} holds a model; choose another folder")
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".plait-", dir=target) as scratch:
        draft, staging = Path(scratch, "draft"), Path(scratch)
        draft.mkdir()
        peft_saving.save_adapter(model, draft, os.fspath(base))
        output.write_manifest(draft, {"method": "lora", "base": {"model": os.fspath(base)}})
        output.publish(draft, target, staging)


def _has_lora(model: Decoder) -> bool:
    return any(isinstance(layer, lora.LoRA) for layer in model.modules())
