"""The decoder-only language model, whose layers its family's configuration describes."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import plait.core as mx
from plait import nn
from plait.lm.models.cache import Cache, CacheView
from plait.lm.models.config import Config
from plait.lm.models.forward_pass import ForwardPass, position_ids
from plait.lm.models.parts.norms import make_norm
from plait.lm.models.precision import activation_dtype, product_dtype
from plait.nn._precision import widen


@dataclass
class RouterStats:
    """Collects what each layer's router did with the tokens where `attention_mask` is true."""

    attention_mask: mx.array | None = None
    balance_losses: list[mx.array] = field(default_factory=list)
    counts: list[mx.array] = field(default_factory=list)


class Block(nn.Module):
    """Attention or another mixer, then a feed-forward network or a mixture of them.

    Each is added to its input.
    """

    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        layer = config.layers[index]
        self.residual_multiplier = config.residual_multiplier
        self.mixer_name = layer.mixer.name
        self.input_layernorm = make_norm(config, config.hidden_size)
        self[self.mixer_name] = layer.mixer.build(config, index)
        self.post_attention_layernorm = make_norm(config, config.hidden_size)
        self.mlp: Any = layer.feed_forward.build(config)

    def __call__(
        self, x: mx.array, context: ForwardPass, router_stats: RouterStats | None, only_last: bool
    ) -> tuple[mx.array, list[mx.array]]:
        """Returns the output, and with `router_stats` an MoE's balance loss and expert counts."""
        update = self[self.mixer_name](self.input_layernorm(x).astype(context.dtype), context)
        x = x + self.residual_multiplier * widen(update)
        if only_last:
            counts = None if context.cache is None else context.cache.counts
            x = x[:, -1:] if counts is None else mx.take_along_axis(x, counts[:, None, None] - 1, 1)
        normalized = self.post_attention_layernorm(x)
        if isinstance(self.mlp, nn.MoE):
            attention_mask = None if router_stats is None else router_stats.attention_mask
            update, *aux = self.mlp._forward(
                normalized, context.dtype, router_stats is not None, attention_mask
            )
        else:
            update, aux = self.mlp(normalized.astype(context.dtype)), []
        return x + self.residual_multiplier * widen(update), aux


class Decoder(nn.Module):
    """A causal language model: `model(tokens)` gives the logits of each position's next token.

    `load` makes one. Its logits and residual stream are float32 even over half-precision weights.
    Over bfloat16 ones, the products of many tokens take bfloat16 inputs where that is faster.
    """

    # False keeps the inputs of every product in `activation_dtype`.
    _mixed_precision = True

    # What a loaded adapter does besides LoRA and biases, which `save_adapter` would lose.
    _beyond_lora: str | None = None

    def __init__(self, config: Config) -> None:
        """:meta private:"""
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = [Block(config, index) for index in range(config.num_hidden_layers)]
        self.norm = make_norm(config, config.hidden_size)
        if not config.tie_word_embeddings:
            self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)

    @property
    def activation_dtype(self) -> mx.Dtype:
        """float32, unless the weights are float64.

        :meta private:
        """
        return activation_dtype(self.norm.weight.dtype)

    def __call__(self, tokens: mx.array) -> mx.array:
        """Maps ids of shape (batch, length) to logits of shape (batch, length, vocabulary)."""
        return self.logits(self.hidden_states(tokens))

    def hidden_states(
        self,
        tokens: mx.array,
        cache: CacheView | None = None,
        router_stats: RouterStats | None = None,
        *,
        segments: mx.array | None = None,
        only_last: bool = False,
        recompute: bool = False,
    ) -> mx.array:
        """The last layer's output, at every position or, for less work, at the last one only.

        `segments` has an id for each token. A run of equal ids is read as if it had its own row.
        With `recompute`, the backward pass keeps only each layer's input, and runs it again.

        :meta private:
        """
        if not isinstance(tokens, mx.array):
            raise TypeError(f"[Decoder] tokens must be an mx.array, not {type(tokens).__name__}")
        if tokens.ndim != 2 or not mx.issubdtype(tokens.dtype, mx.integer):
            raise ValueError(
                "[Decoder] tokens must be integers of shape (batch, length), "
                f"but are {tokens.dtype} of shape {tokens.shape}"
            )
        if cache is not None and (segments is not None or recompute):
            raise ValueError("[Decoder] a pass with a cache takes neither segments nor recompute")
        if segments is not None and segments.shape != tokens.shape:
            raise ValueError(
                f"[Decoder] segments must have the tokens' shape {tokens.shape}, "
                f"not {segments.shape}"
            )
        positions = None if segments is None else position_ids(segments)
        dtype = self._product_dtype(tokens.size)
        context = ForwardPass(mx.array(list(self.config.rope.periods)), dtype, cache, positions)
        x = self._embed(tokens)
        for layer in self.layers:
            is_trimmed = only_last and layer is self.layers[-1]
            run = partial(layer, context=context, router_stats=router_stats, only_last=is_trimmed)
            x, aux = nn.utils.checkpoint(layer, run)(x) if recompute else run(x)
            if router_stats is not None and aux:
                router_stats.balance_losses.append(aux[0])
                router_stats.counts.append(aux[1])
        return x

    def new_cache(self, batch: int = 1) -> Cache:
        """An empty cache for that many sequences.

        :meta private:
        """
        return Cache(self.config, self.activation_dtype, batch)

    def logits(self, hidden_states: mx.array) -> mx.array:
        """The score of each token of the vocabulary, from the result of `hidden_states`.

        :meta private:
        """
        return self._head_logits(self._head_inputs(hidden_states))

    def _product_dtype(self, rows: int) -> mx.Dtype:
        if not self._mixed_precision:
            return self.activation_dtype
        return product_dtype(self.norm.weight.dtype, rows)

    @property
    def _head(self) -> nn.Module:
        head: nn.Module = self.embed_tokens if self.config.tie_word_embeddings else self.lm_head
        return head

    def _head_inputs(self, hidden_states: mx.array) -> mx.array:
        # Scaling before the product touches far fewer numbers than scaling after it.
        x = self.norm(hidden_states) / self.config.logits_scaling
        return x.astype(self._product_dtype(x.size // x.shape[-1]))

    def _head_logits(self, x: mx.array) -> mx.array:
        # The cast is folded into the product, which reads bfloat16 and writes float32.
        return self._apply_head(widen(x))

    def _apply_head(self, x: mx.array) -> mx.array:
        is_tied = self.config.tie_word_embeddings
        return (self.embed_tokens.as_linear(x) if is_tied else self.lm_head(x)).astype(x.dtype)

    def _embed(self, tokens: mx.array) -> mx.array:
        x = self.embed_tokens(tokens).astype(self.activation_dtype)
        if self.config.pad_token_id is not None:
            # As in Transformers, looking the padding token up does not train its row.
            x = mx.where((tokens == self.config.pad_token_id)[..., None], mx.stop_gradient(x), x)
        return x * self.config.embedding_multiplier
