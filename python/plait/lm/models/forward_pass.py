"""What the layers of one forward pass share: RoPE, the tokens' positions, and the KV cache."""

from dataclasses import dataclass

import plait.core as mx
from plait.lm.models.cache import CacheView


@dataclass(frozen=True)
class ForwardPass:
    periods: mx.array
    # The dtype of the inputs of matrix products.
    dtype: mx.Dtype
    cache: CacheView | None = None
    # If rows hold several examples, each token's position in its own, of shape (batch, length).
    positions: mx.array | None = None

    def apply_rope(self, x: mx.array, *, interleaved: bool = False) -> mx.array:
        """Rotates the first features of `x`, of shape (batch, heads, length, features)."""
        if self.positions is None:
            return self._rope(x, 0 if self.cache is None else self.cache.offset, interleaved)
        batch, heads, length, features = x.shape
        alone = x.swapaxes(1, 2).reshape(batch * length, heads, 1, features)
        rotated = self._rope(alone, self.positions.flatten(), interleaved)
        return rotated.reshape(batch, length, heads, features).swapaxes(1, 2)

    def _rope(self, x: mx.array, offset: int | mx.array, interleaved: bool) -> mx.array:
        return mx.fast.rope(
            x,
            2 * self.periods.size,
            traditional=interleaved,
            base=None,
            scale=1.0,
            offset=offset,
            freqs=self.periods,
        )


def position_ids(segments: mx.array) -> mx.array:
    """Each token's position in its own example, which is a run of equal ids in `segments`."""
    index = mx.arange(segments.shape[1])
    starts = mx.where(segments != mx.roll(segments, 1, axis=1), index, 0)
    return index - mx.cummax(starts, axis=1)
