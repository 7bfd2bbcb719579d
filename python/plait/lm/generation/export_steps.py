"""Exports a model's prefill and decode steps, for programs that have no Python."""

import os
from itertools import chain
from pathlib import Path

import plait.core as mx
from plait.lm.errors import InputError
from plait.lm.files.new_folder import new_folder
from plait.lm.generation.decoding import last_logits
from plait.lm.generation.generate import GenerationConfig
from plait.lm.models.cache import CacheView
from plait.lm.models.decoder import Decoder
from plait.lm.text.tokenizer import Tokenizer

_PREFILL_LENGTH = 64


def export_steps(
    model: Decoder, tokenizer: Tokenizer, folder: str | os.PathLike[str], *, context: int = 2048
) -> None:
    """Writes the model as functions that C++ can import, with its settings and its tokenizer.

    The folder must be new or empty, and is written whole or not at all. The functions hold one
    sequence of at most `context` tokens, or of the model's own limit if that is less.
    """
    if not isinstance(context, int) or context < 1:
        raise InputError(f"context must be a whole number, 1 or more, but is {context!r}")
    if model.training:
        raise InputError("the model is in training mode, which has dropout; call model.eval()")
    context = min(context, model.config.rope.context_length)
    settings = {
        "format_version": mx.array(1),
        "context": mx.array(context),
        "prefill_length": mx.array(_PREFILL_LENGTH),
        "end_tokens": mx.array(list(tokenizer.eos_token_ids), mx.int32),
        "repetition_penalty": mx.array(
            GenerationConfig(model, tokenizer).logits_processor.repetition_penalty
        ),
    }
    with new_folder(Path(os.path.expanduser(folder))) as draft:
        _export(model, draft / "steps.plaitfn", context)
        mx.save_safetensors(draft / "settings.safetensors", settings)
        tokenizer.save(draft)


def _export(model: Decoder, path: Path, context: int) -> None:
    cache = model.new_cache()
    cache.reserve(context)
    sizes = list(map(len, cache.layers))
    empty = list(chain.from_iterable(cache.layers))
    types = [(array.shape, array.dtype) for array in empty]

    def step(*arguments: mx.array) -> list[mx.array]:
        """With no arguments, an empty cache. Otherwise the next logits, and then the new cache."""
        if not arguments:
            return [mx.zeros(shape, dtype) for shape, dtype in types]
        tokens, count, offset, *arrays = arguments
        layers = [[arrays.pop(0) for _ in range(size)] for size in sizes]
        counts = count[None] if tokens.size > 1 else None
        logits = last_logits(model, tokens[None], CacheView(layers, offset, counts))
        return [logits[0], *chain.from_iterable(layers)]

    with mx.exporter(path, step) as add:
        add()
        for length in _PREFILL_LENGTH, 1:
            add(mx.zeros(length, mx.int32), mx.array(length), mx.array(0), *empty)
