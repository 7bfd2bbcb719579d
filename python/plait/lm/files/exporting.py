"""Writes a model, with its adapter merged in, as a checkpoint that other programs read."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import plait.core as mx
from plait import nn
from plait.lm.errors import InputError
from plait.lm.files.adapter import Adapter
from plait.lm.files.base import Base
from plait.lm.files.calibration import measure_importance
from plait.lm.files.checkpoint import fetch_metadata, open_checkpoint, read_checkpoint
from plait.lm.files.layer_changes import plain_layer
from plait.lm.files.loading import choose_base
from plait.lm.files.new_folder import check_is_free, new_folder
from plait.lm.files.portable_config import as_mlx_lm_knows_it, with_older_keys
from plait.lm.files.quantization import Quantization, choose_formats, pack_block, parent_of
from plait.lm.files.shards import write_shards
from plait.lm.files.tensors import Tensors, materialize, weight_files
from plait.lm.models.config import Config, Layout
from plait.lm.models.decoder import Decoder
from plait.lm.models.layouts import (
    detect_layout,
    locate,
    mlx_layout,
    published_layout,
    stored_tensors,
)
from plait.lm.models.lora import LoRA, unpacked_weight
from plait.lm.models.quantization_config import Format
from plait.lm.storage.json_files import write_json
from plait.utils import tree_flatten


def export(
    *,
    out: str | os.PathLike[str],
    model: str | os.PathLike[str] | None = None,
    adapter: str | os.PathLike[str] | None = None,
    dtype: mx.Dtype | None = None,
    quantize: int | None = None,
    revision: str | None = None,
) -> Path:
    """Saves what `load` would give for these arguments as one model, and returns its folder.

    Transformers, mlx-lm and llama.cpp's converter read the result. With `quantize`, Plait and
    mlx-lm do. It is worked out a layer at a time, so the model need not fit in memory.

    Args:
        out: A new or empty folder, which is written whole or not at all.
        model: A folder or an id on the Hub. By default it is the base of `adapter`.
        adapter: An adapter to merge into the weights.
        dtype: The type of the weights; by default the model's own.
        quantize: 4 or 8, to quantize the merged weights.
        revision: A branch, tag or commit of a model on the Hub.

    Raises:
        InputError: The model or the adapter cannot be used, or `out` cannot be written.
    """
    opened = None if adapter is None else Adapter(adapter)
    base = choose_base(model, dtype, quantize, opened, revision)
    return export_base(base, opened, out, is_packed=quantize is not None)


def export_base(
    base: Base, adapter: Adapter | None, out: str | os.PathLike[str], *, is_packed: bool
) -> Path:
    """Unless the result `is_packed`, the base's quantization is applied and then undone."""
    if not os.fspath(out):
        raise InputError("the path to export to is empty")
    folder = Path(os.path.expanduser(out))
    check_is_free(folder)
    source = fetch_metadata(base.model, base.revision).fetch_weights()
    quantization = base.quantization if is_packed else None
    # A small correction to weights that lie on a grid would be rounded away, so packing comes last.
    if base.quantization is None or is_packed:
        checkpoint = read_checkpoint(source, base.dtype)
    else:
        checkpoint = open_checkpoint(source, base.dtype, quantization=base.quantization)
    model, tokenizer, dtype = (
        checkpoint.model,
        checkpoint.tokenizer,
        checkpoint.model.norm.weight.dtype,
    )
    if adapter is not None:
        adapter.apply(model)
        tokenizer = adapter.tokenizer(source)
    formats = _merge(model, quantization, dtype)
    values = with_older_keys(checkpoint.config_values(dtype))
    if quantization is not None:
        section = _quantization_section(model, formats)
        values = as_mlx_lm_knows_it(values)
        values |= {"quantization": section, "quantization_config": section}
    with new_folder(folder) as draft:
        tokenizer.save(draft)
        write_json(draft / "config.json", values)
        if quantization is None:
            tensors = _tensors(model, {}, {}, published_layout(model.config))
            write_shards(draft, chain(tensors, _unused_tensors(source, model.config)), "pt")
        else:
            is_fitted = quantization.is_fitted and any(
                each["bits"] == 4 for each in formats.values()
            )
            importance = _importance_in_base(source, base.dtype) if is_fitted else {}
            tensors = _tensors(model, formats, importance, mlx_layout(model.config))
            write_shards(draft, tensors, "mlx")
    return folder


def _merge(model: Decoder, quantization: Quantization | None, dtype: mx.Dtype) -> dict[str, Format]:
    """Merges the adapters, and dequantizes the layers that cannot stay in their format.

    Returns the formats that are still to be applied.
    """
    config, on_a_grid = model.config, set()
    layers = dict(model.named_modules())
    for path, layer in layers.items():
        if isinstance(layer, LoRA):
            plain = plain_layer(layer.base, layer.merged_weight())
            if "scales" in layer.base and layer.base.bits < 8:
                on_a_grid.add(path)
        elif "scales" in layer and not isinstance(layers[path.rpartition(".")[0]], LoRA):
            bits = quantization and (quantization.bits_for(path, config) or 8)
            # mlx-lm has no layers of FP8.
            if bits and layer.bits <= bits and layer.mode != "fp8":
                continue
            plain = plain_layer(layer, unpacked_weight(layer))
        else:
            continue
        parent, name = parent_of(model, path)
        parent[name] = plain
    for path, weight in tree_flatten(model.parameters()):
        is_kept = locate(path, config, mlx_layout(config)).keeps_dtype
        if mx.issubdtype(weight.dtype, mx.floating) and not is_kept:
            parent, name = parent_of(model, path)
            parent[name] = weight.astype(dtype)
    return {} if quantization is None else choose_formats(model, quantization, finer=on_a_grid)


def _importance_in_base(source: Path, dtype: mx.Dtype | None) -> dict[str, mx.array]:
    """Calibrates on the base model, so experts with no adapter are quantized as in training."""
    model = read_checkpoint(source, dtype).model
    importance: dict[str, mx.array] = {}
    for index, found in enumerate(measure_importance(model)):
        importance |= found
        model.layers[index].clear()
        materialize()
    return importance


def _tensors(
    model: Decoder,
    formats: dict[str, Format],
    importance: dict[str, mx.array],
    layout: Layout,
) -> Iterator[tuple[str, mx.array]]:
    """Takes the model apart as it goes, so that what has been written is freed."""
    config = model.config
    blocks = [f"layers.{index}" for index in range(len(model.layers))]
    for block in ["embed_tokens", *blocks, "norm", *["lm_head"] * ("lm_head" in model)]:
        pack_block(model, block, formats, importance)
        parent, key = parent_of(model, block)
        parameters = {f"{block}.{path}": x for path, x in tree_flatten(parent[key].parameters())}
        parent[key] = nn.Module()
        for path, weight in parameters.items():
            _check_finite(path, weight)
        yield from stored_tensors(parameters, config, layout)


def _check_finite(path: str, weight: mx.array) -> None:
    materialize(weight)
    if mx.issubdtype(weight.dtype, mx.floating) and not mx.isfinite(weight).all():
        raise InputError(
            f"{path} would not be finite in {weight.dtype}: the model or the adapter is damaged, "
            "or needs a wider dtype"
        )


def _unused_tensors(source: Path, config: Config) -> Iterator[tuple[str, mx.array]]:
    """The tensors that Plait does not use but other programs expect, such as a vision tower."""
    arrays = Tensors(source, weight_files(source), mapped=True).arrays
    if config.quantization_config is None and not detect_layout(config, arrays).converted:
        yield from (item for item in arrays.items() if item[0].startswith(config.unused_tensors))


def _quantization_section(model: Decoder, formats: dict[str, Format]) -> dict[str, Any]:
    """As mlx-lm has it: the usual format, and then each layer that has another."""
    config = model.config
    kept = {path: layer._format() for path, layer in model.named_modules() if "scales" in layer}
    named = {
        locate(f"{path}.weight", config, mlx_layout(config)).names[0].removesuffix(".weight"): each
        for path, each in sorted((kept | formats).items())
    }
    usual = min(named.values(), key=lambda each: (each["bits"], -each["group_size"]))
    return usual | {name: each for name, each in named.items() if each != usual}
