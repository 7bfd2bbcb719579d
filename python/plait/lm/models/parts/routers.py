"""The rules by which a router's logits choose experts and weigh their results."""

from dataclasses import dataclass

import plait.core as mx
from plait.lm.models.config import count_or_null, true_if_absent
from plait.lm.storage.settings import Settings
from plait.nn.layers.moe import top_indices


@dataclass(frozen=True)
class SoftmaxRouter:
    """Top-k routing. The softmax is over all experts or, if `normalized`, over the chosen ones."""

    normalized: bool = True

    def route(
        self, logits: mx.array, top_k: int, correction: mx.array | None
    ) -> tuple[mx.array, mx.array]:
        chosen = top_indices(logits, top_k)
        if self.normalized:
            return chosen, mx.softmax(mx.take_along_axis(logits, chosen, axis=-1), axis=-1)
        return chosen, mx.take_along_axis(mx.softmax(logits, axis=-1), chosen, axis=-1)

    def probabilities(self, logits: mx.array) -> mx.array:
        return mx.softmax(logits, axis=-1)


@dataclass(frozen=True)
class SigmoidRouter:
    """DeepSeek-V3's. Each expert has its own score, and a correction that affects only the choice.

    Experts are chosen from the `kept_groups` groups whose two best scores add up to the most.
    """

    normalized: bool
    scale: float
    groups: int
    kept_groups: int

    def route(
        self, logits: mx.array, top_k: int, correction: mx.array | None
    ) -> tuple[mx.array, mx.array]:
        scores = mx.sigmoid(logits)
        choice_scores = mx.stop_gradient(scores if correction is None else scores + correction)
        if self.kept_groups < self.groups:
            choice_scores = self._within_best_groups(choice_scores)
        chosen = top_indices(choice_scores, top_k)
        weights = mx.take_along_axis(scores, chosen, axis=-1)
        return chosen, self.scale * (_normalize(weights) if self.normalized else weights)

    def probabilities(self, logits: mx.array) -> mx.array:
        return _normalize(mx.sigmoid(logits))

    def _within_best_groups(self, choice_scores: mx.array) -> mx.array:
        grouped = choice_scores.reshape(
            len(choice_scores), self.groups, choice_scores.shape[1] // self.groups
        )
        best = top_indices(mx.topk(grouped, 2, axis=-1).sum(axis=-1), self.kept_groups)
        is_kept = (best[:, :, None] == mx.arange(self.groups, dtype=best.dtype)).any(axis=1)
        return mx.where(is_kept[:, :, None], grouped, -float("inf")).reshape(choice_scores.shape)


def read_router(
    settings: Settings, experts: int, top_k: int, *, scale: float, groups: int, kept_groups: int
) -> SigmoidRouter:
    """The keywords stand in for absent keys."""
    settings.choice("scoring_func", ["sigmoid"], "sigmoid")
    settings.choice("topk_method", ["noaux_tc"], "noaux_tc")
    groups = count_or_null(settings, "n_group", groups) or 1
    kept_groups = settings.count("topk_group", min(kept_groups, groups), limit=groups)
    size = experts // groups
    if experts % groups or (kept_groups < groups and size < 2):
        raise settings.error(
            f"n_group ({groups}) must cut the {experts} experts into equal groups of two or more"
        )
    if top_k > kept_groups * size:
        raise settings.error(
            f"num_experts_per_tok is {top_k}, but topk_group leaves {kept_groups * size} experts"
        )
    normalized = true_if_absent(settings, "norm_topk_prob")
    scale = settings.number("routed_scaling_factor", scale)
    return SigmoidRouter(normalized, scale, groups, kept_groups)


def _normalize(scores: mx.array) -> mx.array:
    return scores / (scores.sum(axis=-1, keepdims=True) + 1e-20)
