"""The description of a decoder: its sizes, its layers, and the names of its tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from plait import nn
from plait.lm.models.quantization_config import QuantizationConfig
from plait.lm.models.rope import Rope
from plait.lm.storage.settings import Settings

# Each is at least eight times that of the largest published model of these kinds.
MAX_LAYERS = 1024
MAX_EXPERTS = 4096
MAX_HEADS = 4096
MAX_HEAD_DIM = 4096
MAX_WIDTH = 2**20
_MAX_VOCABULARY = 2**24


class MixerSpec(Protocol):
    """Describes the part of a layer through which tokens see earlier ones, such as attention."""

    @property
    def name(self) -> str:
        """Its name in a layer of a checkpoint."""

    @property
    def window(self) -> int | None:
        """The most positions that its cache holds: None for all, and 0 for a recurrent state."""

    def build(self, config: Config, index: int) -> nn.Module: ...

    def cache_shapes(self, capacity: int) -> list[tuple[int, ...]]:
        """The arrays that it keeps for one sequence of up to `capacity` tokens."""

    def activations(self, hidden_size: int) -> int:
        """About how many numbers it keeps, for each token, for the backward pass."""


class FeedForwardSpec(Protocol):
    """Describes the part of a layer that works on each token alone."""

    @property
    def experts(self) -> int:
        """0 for a dense network."""

    @property
    def top_k(self) -> int: ...

    def build(self, config: Config) -> nn.Module: ...

    def activations(self, hidden_size: int) -> int: ...


@dataclass(frozen=True)
class Layer:
    mixer: MixerSpec
    feed_forward: FeedForwardSpec


@dataclass(frozen=True)
class Layout:
    """One way of storing a decoder. A parameter is named `prefix` and its path, but for these.

    `mixture` maps the parameters of a layer's mixture of experts to their names in the layer. A
    name with `{expert}` stands for one tensor for each expert. Where the gate and up projections
    have the same name they are fused: the gate's rows come first, or if `interleaved` alternate.
    """

    mixture: Mapping[str, str] = field(default_factory=dict)
    prefix: str = "model."
    head_prefix: str = ""
    interleaved: bool = False
    # Each expert's matrix is (inputs, outputs).
    transposed: bool = False
    # As mlx-lm has them: convolutions end with their channels, and no norm is zero-centred.
    converted: bool = False


@dataclass(frozen=True)
class Config:
    """All that shapes a decoder. Most names are those of `config.json`."""

    model_type: str
    vocab_size: int
    hidden_size: int
    layers: tuple[Layer, ...]
    rms_norm_eps: float
    rope: Rope
    tie_word_embeddings: bool
    dtype: str | None
    pad_token_id: int | None
    # The layouts of published checkpoints, of Transformers' modules and of mlx-lm, and then any
    # others.
    layouts: tuple[Layout, ...] = (Layout(), Layout(), Layout(converted=True))
    # The beginnings of the names of tensors that a checkpoint may hold for some other purpose.
    unused_tensors: tuple[str, ...] = ()
    # The norms multiply by one more than their weights.
    zero_centered_norms: bool = False
    router_aux_loss_coef: float = 0.0
    embedding_multiplier: float = 1.0
    residual_multiplier: float = 1.0
    logits_scaling: float = 1.0
    quantization_config: QuantizationConfig | None = None

    @property
    def num_hidden_layers(self) -> int:
        return len(self.layers)

    @property
    def num_local_experts(self) -> int:
        """In each layer that has any."""
        return max(layer.feed_forward.experts for layer in self.layers)

    @property
    def num_experts_per_tok(self) -> int:
        return max(layer.feed_forward.top_k for layer in self.layers)

    def has_experts(self, index: int) -> bool:
        return self.layers[index].feed_forward.experts > 0


def read_decoder(
    settings: Settings,
    mixers: MixerSpec | Sequence[MixerSpec],
    feed_forwards: FeedForwardSpec | Sequence[FeedForwardSpec],
    rope: Rope,
    *,
    eps: float = 1e-6,
    balance_weight: float = 0.001,
    pad_token_id: int | None = None,
    **fields: Any,
) -> Config:
    """Reads the keys that all families have. A part is given for each layer, or once for all.

    `eps`, `balance_weight` and `pad_token_id` stand in for absent keys. `fields` are `Config`'s.
    """
    settings.choice("hidden_act", ("silu", "swish"), "silu")
    count = layer_count(settings)
    if not isinstance(mixers, Sequence):
        kind = "full_attention" if mixers.window is None else "sliding_attention"
        kinds = settings.get("layer_types", [])
        if not isinstance(kinds, list) or any(other != kind for other in kinds):
            raise settings.unsupported("layer_types")
        mixers = [mixers] * count
    if not isinstance(feed_forwards, Sequence):
        feed_forwards = [feed_forwards] * count
    config = Config(
        model_type=settings.get("model_type"),
        vocab_size=settings.count("vocab_size", limit=_MAX_VOCABULARY),
        hidden_size=width(settings, "hidden_size"),
        layers=tuple(map(Layer, mixers, feed_forwards)),
        rms_norm_eps=settings.number("rms_norm_eps", eps, zero=True),
        rope=rope,
        tie_word_embeddings=settings.flag("tie_word_embeddings"),
        dtype=read_dtype(settings),
        pad_token_id=_read_pad_token_id(settings, pad_token_id),
        **fields,
    )
    if not config.num_local_experts:
        return config
    weight = settings.number("router_aux_loss_coef", balance_weight, zero=True)
    return replace(config, router_aux_loss_coef=weight)


def layer_count(settings: Settings) -> int:
    return settings.count("num_hidden_layers", limit=MAX_LAYERS)


def width(settings: Settings, key: str, default: int | None = None) -> int:
    return settings.count(key, default, limit=MAX_WIDTH)


def count_or_zero(settings: Settings, key: str, default: int, limit: int = MAX_WIDTH) -> int:
    value = settings.get(key, default)
    return 0 if type(value) is int and value == 0 else settings.count(key, default, limit=limit)


def count_or_null(
    settings: Settings, key: str, default: int | None = None, limit: int = 2**31 - 1
) -> int | None:
    """For a key whose null switches something off, and is not the same as its absence."""
    if key in settings:
        return settings.count(key, limit=limit)
    return None if key in settings.values else default


def true_if_absent(settings: Settings, key: str) -> bool:
    """Transformers reads null as false."""
    return settings.flag(key, key not in settings.values)


def layer_types(
    settings: Settings, mixers: Mapping[str, MixerSpec], default: Sequence[str]
) -> list[MixerSpec]:
    """Each layer's mixer, out of `mixers`, by the names in `layer_types` or else in `default`."""
    kinds = settings.get("layer_types", list(default))
    if not isinstance(kinds, list) or len(kinds) != len(default):
        raise settings.error(f"layer_types must list each of the {len(default)} layers")
    if not all(isinstance(kind, str) and kind in mixers for kind in kinds):
        raise settings.error(f"with these options, layer_types may hold only {', '.join(mixers)}")
    return [mixers[kind] for kind in kinds]


def read_dtype(settings: Settings) -> str | None:
    key = "dtype" if "dtype" in settings else "torch_dtype"
    if key not in settings:
        return None
    return settings.choice(key, ("bfloat16", "float16", "float32", "float64"))


def _read_pad_token_id(settings: Settings, default: int | None) -> int | None:
    token = settings.values.get("pad_token_id", default)
    if token is None:
        return None
    if type(token) is not int or abs(token) >= 2**31:
        raise settings.unsupported("pad_token_id")
    return token + settings.count("vocab_size") if token < 0 else token
