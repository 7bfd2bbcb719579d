"""Turns a configuration's rotary position settings into one frequency per pair of features."""

import math
from dataclasses import dataclass
from typing import Any

from plait.lm.storage.settings import Settings


@dataclass(frozen=True)
class Rope:
    """Pair `i` of a head is rotated by `position / periods[i]` radians, and other features not.

    `periods` are the reciprocals of Transformers' `inv_freq`.
    """

    periods: tuple[float, ...]
    context_length: int
    # YaRN scales the rotated features of queries and keys by this factor, its mscale.
    attention_factor: float = 1.0
    # In DeepSeek's models it also scales all their features by this one.
    latent_attention_factor: float = 1.0


def read_rope(
    config: Settings,
    head_dim: int,
    *,
    theta: float = 1e4,
    context: int,
    fraction: float | None = None,
    scaling: dict[str, Any] | None = None,
) -> Rope:
    """Reads `rope_theta` and `rope_scaling` (Transformers 4) or `rope_parameters` (5).

    The keywords stand in for absent keys. Only a family that gives the `fraction` of a head that
    turns may set it with `partial_rotary_factor`.
    """
    rope = _rope_section(config)
    if scaling and not rope.values:
        rope = Settings(scaling, rope.origin)
    for key in ("rope_theta", "original_max_position_embeddings"):
        # Releases of Transformers do not agree on which of the two counts.
        if key in rope and key in config and rope.get(key) != config.get(key):
            raise rope.error(f"{key} differs from the {key} outside this section")
    theta = rope.number("rope_theta", config.number("rope_theta", theta))
    if theta <= 1:
        raise config.error(f"rope_theta must be above 1, but is {theta}")
    dims = _rotary_dims(config, rope, head_dim, fraction)
    # M-RoPE divides the pairs among an image's axes. Text has the same position on every axis, so
    # these keys are accepted and have no effect.
    rope.get("mrope_section"), rope.get("mrope_interleaved")

    context = config.count("max_position_embeddings", context)
    plain = Rope(tuple(theta ** (i / dims) for i in range(0, dims, 2)), context)
    kinds = ("default", "linear", "llama3", "yarn")
    kind = rope.choice("rope_type", kinds, rope.choice("type", kinds, "default"))
    original = rope.count(
        "original_max_position_embeddings",
        config.count("original_max_position_embeddings", context),
    )
    if kind == "linear":
        result = _linear(plain, rope)
    elif kind == "llama3":
        result = _llama3(plain, rope, original)
    elif kind == "yarn":
        result = _yarn(plain, rope, original, theta)
    else:
        result = plain
    for key in rope.unread():
        raise rope.unsupported(key)
    return result


def _rotary_dims(config: Settings, rope: Settings, head_dim: int, fraction: float | None) -> int:
    key = "partial_rotary_factor"
    if fraction is None:
        for section in (config, rope):
            if section.get(key, 1) != 1:
                raise section.unsupported(key)
    dims = int(head_dim * rope.number(key, config.number(key, fraction or 1)))
    if dims % 2 or not 0 < dims <= head_dim:
        raise config.error(
            f"rotary positions turn pairs of features, so they need an even head_dim, or an even "
            f"part of it, but are given {dims} of {head_dim}"
        )
    return dims


def _rope_section(config: Settings) -> Settings:
    old, new = config.section("rope_scaling"), config.section("rope_parameters")
    if any(new.values.get(key) != value for key, value in old.values.items()) and new.values:
        raise config.error("rope_scaling and rope_parameters disagree; keep one of them")
    return new if new.values else old


def _linear(plain: Rope, settings: Settings) -> Rope:
    factor = settings.number("factor")
    periods = tuple(period * factor for period in plain.periods)
    return Rope(periods, int(plain.context_length * max(factor, 1)))


def _slow_down(period: float, factor: float, amount: float) -> float:
    """Blends a frequency with the one `factor` times lower; `amount` is clamped to [0, 1]."""
    amount = min(max(amount, 0.0), 1.0)
    return period / (1 - amount + amount / factor)


def _llama3(plain: Rope, settings: Settings, original_context: int) -> Rope:
    """Slows the pairs that turn only a few times over the original context."""
    factor = settings.number("factor")
    few_turns, many_turns = settings.number("low_freq_factor"), settings.number("high_freq_factor")
    if many_turns <= few_turns:
        raise settings.error("high_freq_factor must be above low_freq_factor")

    def scale(period: float) -> float:
        turns = original_context / (math.tau * period)
        return _slow_down(period, factor, (many_turns - turns) / (many_turns - few_turns))

    return Rope(tuple(map(scale, plain.periods)), plain.context_length)


def _yarn(plain: Rope, settings: Settings, original_context: int, theta: float) -> Rope:
    """Like `_llama3`, but the blend is linear in the pair's index (Peng et al., 2023)."""
    factor = settings.number("factor", plain.context_length / original_context)
    pairs = len(plain.periods)

    def pair_that_turns(turns: float) -> float:
        return pairs * math.log(original_context / (math.tau * turns)) / math.log(theta)

    first = pair_that_turns(settings.number("beta_fast", 32))
    last = pair_that_turns(settings.number("beta_slow", 1))
    if settings.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    width = (last - first) or 1e-3
    periods = tuple(
        _slow_down(period, factor, (pair - first) / width)
        for pair, period in enumerate(plain.periods)
    )
    # Some checkpoints were trained with this marker, which no formula uses.
    settings.get("finetuned")
    context = max(plain.context_length, int(original_context * factor))
    return Rope(periods, context, *_yarn_attention_factors(settings, factor))


def _yarn_attention_factors(settings: Settings, factor: float) -> tuple[float, float]:
    def growth(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    above = settings.number("mscale", 0, zero=True)
    below = settings.number("mscale_all_dim", 0, zero=True)
    default = growth(above) / growth(below) if above and below else growth(1)
    return settings.number("attention_factor", default), growth(below)
