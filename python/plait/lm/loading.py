"""Loads a model, its tokenizer and an optional adapter."""

import os

import plait.core as mx
from plait.lm.adapter import Adapter
from plait.lm.checkpoint import fetch_model, open_checkpoint
from plait.lm.decoder import Decoder
from plait.lm.errors import InputError
from plait.lm.mapped_weights import check_unchanged
from plait.lm.quantization import check_width, quantize_model
from plait.lm.tokenizer import Tokenizer


def load(
    id_or_folder: str | os.PathLike[str],
    dtype: mx.Dtype | None = None,
    quantize: int | None = None,
    adapter: str | os.PathLike[str] | None = None,
    *,
    revision: str | None = None,
) -> tuple[Decoder, Tokenizer]:
    """Loads a checkpoint from a folder or the Hugging Face Hub, in evaluation mode.

    Args:
        id_or_folder: A folder with `config.json` and safetensors files, or an id on the Hub.
        dtype: The type to hold the weights in; by default the checkpoint's own.
        quantize: 4 or 8, to pack the weights into that many bits as they are loaded.
        adapter: The folder or id of a LoRA adapter in PEFT's format.
        revision: A branch, tag or commit of a model on the Hub. By default it is the commit that
            `adapter` was trained on, if that is recorded, and otherwise `main`.

    Raises:
        InputError: A file is missing or malformed, or asks for something that is not supported,
            or the Hub does not give a file that is not in the cache.
    """
    check_width(quantize)
    if dtype is not None and not (
        isinstance(dtype, mx.Dtype) and mx.issubdtype(dtype, mx.floating)
    ):
        raise InputError(f"dtype must be a floating-point type such as mx.float32, not {dtype!r}")
    # Adapters are small, so a fault in one is found before the model is downloaded.
    opened = None if adapter is None else Adapter(adapter)
    if opened is not None and revision is None:
        revision = opened.base_commit(id_or_folder)
    checkpoint = open_checkpoint(fetch_model(id_or_folder, revision).folder, dtype)
    if opened is not None:
        opened.apply(checkpoint.model)
    if quantize is not None:
        quantize_model(checkpoint.model, quantize)
    check_unchanged(checkpoint.model)
    return checkpoint.model, checkpoint.tokenizer
