"""Trains a decoder, with forward pass, routing, backward pass and update in one compiled plan."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import plait.core as mx
from plait import nn, optimizers
from plait.lm.data.batches import Batch
from plait.lm.models.decoder import Decoder, RouterStats
from plait.lm.models.sizes import STATE_COPIES, activation_bytes, memory_limit
from plait.lm.parallel import Group, all_max, clip_global_norm, local_world_size, moe_layers
from plait.lm.training.loss import differentiable_loss, summed_loss
from plait.utils import tree_flatten, tree_map

Tree = Any
Schedule = Callable[[mx.array], mx.array]
# The inputs, targets, attention mask, loss mask and segments of a `Batch`.
BatchArrays = tuple[mx.array, mx.array, mx.array, mx.array, mx.array | None]

_MAX_GRADIENT_NORM = 1.0


class DivergedError(ArithmeticError):
    """The loss, its gradient or a weight is no longer finite."""


@dataclass(frozen=True)
class StepResult:
    """`loss` is the mean cross entropy; `expert_counts` has a row of token counts per layer."""

    loss: float
    learning_rate: float
    # The norm before clipping.
    gradient_norm: float
    token_count: int
    expert_counts: list[list[int]]


def warmup_then_cosine(peak: float, steps: int) -> Schedule:
    """Rises over the first twentieth of the steps, then falls to a tenth of the peak."""
    warmup = max(steps // 20, 1)
    rise = optimizers.linear_schedule(peak / warmup, peak, max(warmup - 1, 1))
    fall = optimizers.cosine_decay(peak, max(steps - warmup, 1), peak / 10)
    return optimizers.join_schedules([rise, fall], [warmup])


def _to_arrays(whole: Batch, group: Group) -> BatchArrays:
    batch = whole.shard(group.rank(), group.size())
    return (
        mx.array(batch.inputs),
        mx.array(batch.targets),
        mx.array(batch.attention_mask),
        mx.array(batch.loss_mask),
        None if batch.segments is None else mx.array(batch.segments),
    )


def _spare_bytes(model: Decoder, group: Group) -> int:
    """The memory left beside the weights and the optimizer's state.

    It is the minimum over the processes. They must all decide alike whether to recompute, since
    they have to run the same collectives.
    """
    weights, trained = (
        sum(value.nbytes for _, value in tree_flatten(tree))
        for tree in (model.parameters(), model.trainable_parameters())
    )
    spare = memory_limit() // local_world_size(group) - weights - STATE_COPIES * trained
    return -all_max([-min(max(spare >> 20, 0), 2**30)], group)[0] << 20


class Trainer:
    """Updates a model's trainable parameters with AdamW, clipping the gradient's norm to 1.

    Every process of `group`, by default all, is given the same batches and works on its share of
    their rows. The results are those of one process. Experts that are sharded stay so.
    """

    def __init__(
        self,
        model: Decoder,
        learning_rate: float | Schedule,
        *,
        weight_decay: float = 0.0,
        balance_weight: float | None = None,
        group: Group | None = None,
    ) -> None:
        self.model = model
        self.group = group or mx.distributed.init()
        for layer in moe_layers(model):
            if layer.group is None:
                layer.distribute(self.group, shard_experts=False)
        self.optimizer = optimizers.AdamW(
            learning_rate, weight_decay=weight_decay, bias_correction=True
        )
        # With its moments there from the start, the first step is traced like all the others.
        self.optimizer.init(model.trainable_parameters())
        default_weight = model.config.router_aux_loss_coef
        self._balance_weight = default_weight if balance_weight is None else balance_weight
        mx.eval(model.state, self.optimizer.state)
        self._spare_bytes = _spare_bytes(model, self.group)

        # `compile` captures the model, the optimizer and the random key by itself. Each length of
        # batch is meant to have its own trace, and `shapeless` says so.
        self.accumulate = mx.compile(self._accumulate, shapeless=True, strict=True)
        self.update = mx.compile(self._update, shapeless=True, strict=True)
        self.eval_step = mx.compile(self._eval_step, shapeless=True, strict=True)

    def step(self, batches: Sequence[Batch]) -> StepResult:
        """Makes one optimizer step, with the gradients accumulated over the micro-`batches`.

        The result is the same as if they were the rows of a single batch.
        """
        self.model.train()
        target_count = mx.array(float(sum(batch.target_count for batch in batches)))
        totals = None
        for batch in batches[:-1]:
            totals = self.accumulate(_to_arrays(batch, self.group), target_count, totals)
            mx.eval(totals)
        loss, norm, counts = self.update(_to_arrays(batches[-1], self.group), target_count, totals)
        mx.eval(loss, norm, counts, self.model.parameters(), self.optimizer.state)
        if not math.isfinite(float(loss) + float(norm)):
            raise DivergedError(f"the loss is {float(loss):.4g}, its gradient {float(norm):.4g}")
        token_count = sum(batch.token_count for batch in batches)
        rate, load = float(self.optimizer.learning_rate), [row.tolist() for row in counts]
        return StepResult(float(loss), rate, float(norm), token_count, load)

    def recomputes(self, tokens: int) -> bool:
        """Whether a process whose batch has so many `tokens` uses gradient checkpointing.

        That saves memory, and costs up to half as much time again. The activations are only
        estimated, and other programs need memory too, so they may take half of what is spare.
        """
        return 2 * activation_bytes(self.model.config, tokens, training=True) > self._spare_bytes

    def evaluate(self, batches: Iterable[Batch]) -> float:
        """The mean cross entropy of all the batches' targets."""
        if not math.isfinite(loss := self._mean_loss(batches)):
            raise DivergedError(f"the validation loss is {loss}")
        return loss

    def check_finite(self, batch: Batch) -> float:
        """Raises if the latest update has diverged, and otherwise returns the loss of `batch`.

        A bad update shows only in the next step's loss, so this is needed before a save. The loss
        is computed too, because weights can be finite and still large enough to overflow it.
        """
        trained = sorted(dict(tree_flatten(self.model.trainable_parameters())).items())
        moments = sorted(dict(tree_flatten(self.optimizer.state)).items())
        named = trained + [(f"the optimizer's {name}", value) for name, value in moments]
        faults = mx.stack([~mx.isfinite(value).all() for _, value in named]).astype(mx.int32)
        if (faults := self._all_sum(faults) > 0).any().item():
            raise DivergedError(f"{named[int(mx.argmax(faults))][0]} is no longer finite")
        if not math.isfinite(loss := self._mean_loss([batch])):
            raise DivergedError(f"the loss after the update is {loss}")
        return loss

    def _mean_loss(self, batches: Iterable[Batch]) -> float:
        self.model.eval()
        total, target_count = 0.0, 0
        for batch in batches:
            total += float(self.eval_step(_to_arrays(batch, self.group)))
            target_count += batch.target_count
        return total / target_count

    def _loss(self, batch: BatchArrays, target_count: mx.array) -> tuple[mx.array, Tree]:
        """The forward pass. Returns what to differentiate, and the loss and the expert counts.

        The loss is divided by `target_count`, the number of targets in the whole step, so that the
        losses of all micro-batches and processes add up to the mean.
        """
        inputs, targets, attention_mask, loss_mask, segments = batch
        router_stats = RouterStats(attention_mask)
        hidden = self.model.hidden_states(
            inputs,
            router_stats=router_stats,
            segments=segments,
            recompute=self.recomputes(inputs.size),
        )
        loss, objective = differentiable_loss(self.model, hidden, targets, loss_mask / target_count)
        if self._balance_weight and router_stats.balance_losses:
            share = self._all_sum(loss_mask.sum()) / target_count
            # On this scale, router_aux_loss_coef means what it does in Transformers.
            top_k = self.model.config.num_experts_per_tok
            balance = top_k * mx.stack(router_stats.balance_losses).mean()
            objective += self._balance_weight * share * balance
        return objective, (loss, router_stats.counts)

    def _accumulate(self, batch: BatchArrays, target_count: mx.array, totals: Tree) -> Tree:
        """Adds a batch's loss, expert counts and gradients to `totals`, if there are any yet."""
        differentiate = nn.value_and_grad(self.model, self._loss)
        (_, (loss, counts)), gradients = differentiate(batch, target_count)
        results = (loss, counts, gradients)
        return results if totals is None else tree_map(mx.add, totals, results)

    def _update(self, batch: BatchArrays, target_count: mx.array, totals: Tree) -> Tree:
        """Adds the last micro-batch to `totals`, all-reduces and clips, and applies AdamW."""
        loss, counts, gradients = self._accumulate(batch, target_count, totals)
        gradients = nn.utils.total_gradients(self.model, gradients, self.group)
        gradients, norm = clip_global_norm(self.model, gradients, _MAX_GRADIENT_NORM, self.group)
        self.optimizer.update(self.model, gradients)
        return self._all_sum(loss), norm, counts

    def _eval_step(self, batch: BatchArrays) -> mx.array:
        inputs, targets, _, loss_mask, segments = batch
        hidden = self.model.hidden_states(inputs, segments=segments)
        return self._all_sum(summed_loss(self.model, hidden, targets, loss_mask))

    def _all_sum(self, own: mx.array) -> mx.array:
        return mx.distributed.all_sum(own, group=self.group)
