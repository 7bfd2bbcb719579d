"""Loads a model, its tokenizer and an optional adapter."""

import os

import plait.core as mx
from plait.lm.errors import InputError
from plait.lm.files.adapter import Adapter
from plait.lm.files.base import Base
from plait.lm.files.checkpoint import fetch_metadata, open_checkpoint
from plait.lm.files.memory import Workload, check_fits
from plait.lm.files.quantization import Quantization
from plait.lm.models.decoder import Decoder
from plait.lm.text.tokenizer import Tokenizer


def load(
    id_or_folder: str | os.PathLike[str] | None = None,
    dtype: mx.Dtype | None = None,
    quantize: int | None = None,
    adapter: str | os.PathLike[str] | None = None,
    *,
    revision: str | None = None,
) -> tuple[Decoder, Tokenizer]:
    """Loads a checkpoint from a folder or the Hugging Face Hub, in evaluation mode.

    Args:
        id_or_folder: A folder with `config.json` and safetensors files, or an id on the Hub.
            Without it, the model that `adapter` was trained over is loaded, in the dtype and the
            quantization that it had then.
        dtype: The type to hold the weights in; by default the checkpoint's own.
        quantize: 4 or 8, to quantize the weights as they are loaded.
        adapter: The folder or id of an adapter that Plait, PEFT or mlx-lm saved.
        revision: A branch, tag or commit of a model on the Hub. By default it is the commit that
            `adapter` was trained on, if that is recorded, and otherwise `main`.

    Raises:
        InputError: A file is missing or malformed, or asks for something that is not supported,
            or the Hub does not give a file that is not in the cache, or the weights cannot fit in
            memory.
    """
    # Adapters are small, so a fault in one is found before the model is downloaded.
    opened = _opened(adapter)
    return load_base(choose_base(id_or_folder, dtype, quantize, opened, revision), opened)


def choose_base(
    id_or_folder: str | os.PathLike[str] | None,
    dtype: mx.Dtype | None = None,
    quantize: int | None = None,
    adapter: Adapter | str | os.PathLike[str] | None = None,
    revision: str | None = None,
) -> Base:
    """The model that `load` gives for these arguments. None of its files is fetched yet."""
    quantization = None if quantize is None else Quantization(quantize)
    if dtype is not None and not (
        isinstance(dtype, mx.Dtype) and mx.issubdtype(dtype, mx.floating)
    ):
        raise InputError(f"dtype must be a floating-point type such as mx.float32, not {dtype!r}")
    if (opened := _opened(adapter)) is None:
        if id_or_folder is None:
            raise InputError("give a model, or an adapter that names its base")
        return Base(id_or_folder, revision, dtype, quantization)
    trained = opened.provenance
    if quantize is not None:
        quantization = trained.quantization_to(quantize)
    if id_or_folder is None:
        id_or_folder = trained.model()
        dtype = trained.dtype if dtype is None else dtype
        quantization = quantization or trained.quantization
    if revision is None:
        revision = trained.commit_of(id_or_folder)
    return Base(id_or_folder, revision, dtype, quantization)


def load_base(
    base: Base, adapter: Adapter | str | os.PathLike[str] | None = None
) -> tuple[Decoder, Tokenizer]:
    opened = _opened(adapter)
    files = fetch_metadata(base.model, base.revision)
    check_fits(files.config, Workload(base.dtype, base.quantization))
    folder = files.fetch_weights()
    checkpoint = open_checkpoint(folder, base.dtype, quantization=base.quantization)
    tokenizer = checkpoint.tokenizer
    if opened is not None:
        opened.apply(checkpoint.model)
        tokenizer = opened.tokenizer(folder)
    return checkpoint.model, tokenizer


def _opened(adapter: Adapter | str | os.PathLike[str] | None) -> Adapter | None:
    return adapter if adapter is None or isinstance(adapter, Adapter) else Adapter(adapter)
