"""What reading an adapter takes in any format: low-rank pairs, and parameters saved whole."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import plait.core as mx
from plait import nn
from plait.lm.errors import name_some
from plait.lm.files.layer_changes import set_parameter, untie_head
from plait.lm.files.tensors import Tensors, materialize
from plait.lm.files.weights import gather
from plait.lm.models.config import Config, Layout
from plait.lm.models.decoder import Decoder
from plait.lm.models.dora import DoRA, row_gains
from plait.lm.models.layouts import Location, locate
from plait.lm.models.lora import (
    Experts,
    LoRA,
    Projection,
    install,
    projections,
    unpacked_weight,
    weight_shape,
)
from plait.lm.models.sizes import parameter_shapes
from plait.lm.parallel import expert_group
from plait.nn.layers._expert_parallel import local_expert_range

EMBEDDING, HEAD = "embed_tokens.weight", "lm_head.weight"


@dataclass(frozen=True)
class LowRank:
    """Adds `scale * b @ a` to a matrix, or to each of a stack. DoRA's has `magnitudes`."""

    a: mx.array
    b: mx.array
    scale: float
    magnitudes: mx.array | None = None


class AdapterReader(ABC):
    """The base of each format's reader. It is made from the adapter's config, and then opened."""

    weights_file: str
    tensors: Tensors

    def open(self, tensors: Tensors) -> None:
        if not tensors.arrays:
            raise tensors.error(f"{self.weights_file} holds no tensors")
        self.tensors = tensors

    @abstractmethod
    def layouts(self, config: Config) -> Sequence[Layout]:
        """The layouts whose names the adapter's tensors may have."""

    @abstractmethod
    def key_of(self, parameter: str) -> str | None:
        """The key of the tensor that replaces this parameter of a checkpoint, if there is one."""

    @abstractmethod
    def unties_head(self, config: Config) -> bool:
        """Whether, over a model that ties the two, the adapter changes only one of them."""

    @abstractmethod
    def read_embedding(self, config: Config) -> LowRank | None:
        """The embedding's adapter, if it has one. See `transposes_embedding` for its axes."""

    @abstractmethod
    def read_projections(
        self, shapes: dict[str, tuple[int, ...]], config: Config
    ) -> dict[str, LowRank]:
        """The adapter of each projection that has one. `shapes` has the projections by path."""

    # Whether `read_embedding` gives a correction to the transpose of the table.
    transposes_embedding = False

    def apply(self, model: Decoder, *, to_train: bool) -> None:
        if self.unties_head(model.config):
            untie_head(model)
        whole = self._read_whole(model)
        embedding = self.read_embedding(model.config)
        # A layer of experts may hold only this process's share of them.
        experts = model.config.num_local_experts
        shapes = {
            path: (experts,) * isinstance(layer, Experts) + weight_shape(layer)[-2:]
            for path, layer in projections(model).items()
        }
        if HEAD in whole:
            shapes["lm_head"] = whole[HEAD].shape
        pairs = self.read_projections(shapes, model.config)
        self.tensors.refuse_untaken()
        biased = {
            f"{path}.bias": layer
            for path, layer in model.named_modules()
            if isinstance(layer, nn.Linear | nn.QuantizedLinear) and f"{path}.bias" in whole
        }
        replaced = [path for path in whole if path not in biased]
        beyond_lora = _beyond_lora(replaced + [EMBEDDING] * (embedding is not None), pairs)
        if to_train and beyond_lora:
            raise self.tensors.error(
                f"only a plain LoRA can be trained further, and this one {beyond_lora}; merge it "
                "with plait export, and train over the result"
            )
        for path, value in whole.items():
            set_parameter(model, path, value)
        if embedding is not None:
            set_parameter(model, EMBEDDING, self._merged_embedding(model, embedding))
        layers = projections(model)
        install(model, {path: _adapt(model, layers[path], pair) for path, pair in pairs.items()})
        for layer in biased.values():
            layer.unfreeze(keys="bias")
        model._beyond_lora = beyond_lora

    def _read_whole(self, model: Decoder) -> dict[str, mx.array]:
        """The parameters that the adapter replaces, in their own precision.

        An embedding or a head of another size changes the model's `vocab_size`.
        """
        config, found = model.config, {}
        for path in parameter_shapes(replace(config, tie_word_embeddings=False)):
            for layout in self.layouts(config):
                if location := self._saved(locate(path, config, layout)):
                    found[path] = location
        tables = [self.tensors.arrays[found[p].names[0]] for p in (EMBEDDING, HEAD) if p in found]
        if tables and tables[0].ndim == 2 and len(tables[0]) not in (0, config.vocab_size):
            if len(tables) == 1 and not config.tie_word_embeddings:
                raise self.tensors.error(
                    f"it has {len(tables[0])} tokens where the model has {config.vocab_size}, "
                    "but does not hold both the embedding and the head"
                )
            model.config = config = replace(config, vocab_size=len(tables[0]))
        shapes, whole = parameter_shapes(replace(config, tie_word_embeddings=False)), {}
        for path, location in found.items():
            value = gather(self.tensors, location, mx.zeros(shapes[path]))
            whole[path] = value.astype(mx.result_type(value, model.norm.weight))
        if config.tie_word_embeddings and HEAD in whole:
            whole.setdefault(EMBEDDING, whole.pop(HEAD))
        return whole

    def _saved(self, location: Location) -> Location | None:
        if (first := self.key_of(location.names[0])) is None:
            return None
        others = (self.key_of(name) or name for name in location.names[1:])
        return replace(location, names=(first, *others))

    def _merged_embedding(self, model: Decoder, pair: LowRank) -> mx.array:
        table = unpacked_weight(model.embed_tokens)
        matrix = table.T if self.transposes_embedding else table
        matrix = matrix + pair.scale * pair.b.astype(mx.float32) @ pair.a.astype(mx.float32)
        if pair.magnitudes is not None:
            matrix = matrix * row_gains(matrix, pair.magnitudes)[:, None]
        table = mx.contiguous(matrix.T if self.transposes_embedding else matrix)
        materialize(table)
        return table


def _beyond_lora(replaced: list[str], pairs: dict[str, LowRank]) -> str | None:
    """What an adapter does that Plait can neither train nor save, if anything."""
    if replaced:
        return f"replaces {name_some(replaced)}"
    return "is a DoRA" if any(pair.magnitudes is not None for pair in pairs.values()) else None


def _adapt(model: Decoder, layer: Projection, pair: LowRank) -> LoRA:
    a, b = pair.a, pair.b
    if isinstance(layer, Experts) and (group := expert_group(model)) is not None:
        a, b = a[local_expert_range(len(a), group)], b[local_expert_range(len(b), group)]
    adapter = (LoRA if pair.magnitudes is None else DoRA)(layer, a.shape[-2], pair.scale)
    adapter.lora_a.weight = mx.contiguous(a.astype(mx.float32))
    adapter.lora_b.weight = mx.contiguous(b.astype(mx.float32))
    if isinstance(adapter, DoRA) and pair.magnitudes is not None:
        adapter.set_magnitudes(pair.magnitudes)
        materialize(adapter.gains)
    return adapter
