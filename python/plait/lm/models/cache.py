"""The KV cache: each layer's keys and values, or its recurrent state, for the tokens so far."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import plait.core as mx
from plait.lm.models.config import Config

_MIN_CAPACITY = 256

# One layer's arrays, whose first axis is the row. Attention's are (rows, heads, positions,
# features), and with a window they are rings: position p is at p modulo their size.
LayerCache = list[mx.array]
Snapshot = dict[int, LayerCache]


def capacity_for(length: int) -> int:
    """Rounds up to a power of two, since each new capacity traces the decode step again."""
    return max(1 << (length - 1).bit_length(), _MIN_CAPACITY)


class Cache:
    """The storage for some sequences, whose lengths the caller keeps.

    `layers` keeps its identity, so `compile` can capture it.
    """

    def __init__(self, config: Config, dtype: mx.Dtype, batch: int = 1) -> None:
        self._mixers = [layer.mixer for layer in config.layers]
        self.capacity = _MIN_CAPACITY
        self.layers: list[LayerCache] = [
            [mx.zeros((batch, *shape), dtype) for shape in mixer.cache_shapes(self.capacity)]
            for mixer in self._mixers
        ]

    def reserve(self, length: int) -> None:
        """Makes room for `length` positions in each row."""
        if length > self.capacity:
            self.capacity = capacity_for(length)
            for index, layer_cache in enumerate(self.layers):
                self._store(index, layer_cache)

    def can_rewind(self, length: int) -> bool:
        """Whether, with `length` positions read, a pass may start at an earlier one."""
        return all(mixer.window is None or length < mixer.window for mixer in self._mixers)

    def snapshot(self) -> Snapshot:
        """The sliding windows and recurrent states, which later tokens overwrite, for `restore`."""
        return {
            index: [stored[:] for stored in self.layers[index]]
            for index, mixer in enumerate(self._mixers)
            if mixer.window is not None
        }

    def restore(self, snapshot: Snapshot) -> None:
        for index, layer_cache in snapshot.items():
            self._store(index, layer_cache)

    def copy(self) -> "Cache":
        """Shares the arrays, until either cache changes them."""
        other = copy.copy(self)
        other.layers = [[stored[:] for stored in layer_cache] for layer_cache in self.layers]
        return other

    def select(self, rows: Sequence[int]) -> None:
        """Keeps these rows, in this order."""
        for index, layer_cache in enumerate(self.layers):
            self._store(index, [stored[mx.array(list(rows))] for stored in layer_cache])

    def extend(self, other: "Cache") -> None:
        """Appends the rows of `other`."""
        self.reserve(other.capacity)
        other.reserve(self.capacity)
        for index, (ours, theirs) in enumerate(zip(self.layers, other.layers, strict=True)):
            self._store(index, [mx.concatenate(list(x)) for x in zip(ours, theirs, strict=True)])

    def _store(self, index: int, arrays: LayerCache) -> None:
        """Stores a layer's arrays, padded to the capacity.

        They are evaluated at once, so that only one layer is ever held twice.
        """
        shapes = self._mixers[index].cache_shapes(self.capacity)
        self.layers[index][:] = [
            mx.pad(
                x, [(0, 0), *((0, new - old) for new, old in zip(shape, x.shape[1:], strict=True))]
            )
            for x, shape in zip(arrays, shapes, strict=True)
        ]
        mx.eval(self.layers[index])


@dataclass(frozen=True)
class CacheView:
    """Where one forward pass reads and writes: after the first `offset` positions of `layers`.

    An array offset, for all rows or for each, gives shapes that do not depend on it, so that one
    trace serves every position. An integer lets attention skip the unused capacity. A row at
    offset 0 starts afresh. `counts` has how many of each row's tokens come before its padding.
    """

    layers: list[LayerCache]
    offset: int | mx.array
    counts: mx.array | None = None

    def update_and_fetch(
        self, layer: int, new: Sequence[mx.array], window: int | None
    ) -> tuple[LayerCache, mx.array | None]:
        """Stores a layer's new keys and values, and returns all those to attend to, with a mask.

        The mask is None if the keys are in order and end with the new ones, so a causal one will
        do.
        """
        layer_cache, length = self.layers[layer], new[0].shape[2]
        size = layer_cache[0].shape[2]
        if isinstance(self.offset, int) and self.offset + length <= size:
            end = self.offset + length
            for stored, values in zip(layer_cache, new, strict=True):
                stored[:, :, self.offset : end] = values
            return [stored[:, :, :end] for stored in layer_cache], None
        if window is not None and length > 1:
            return self._append_to_ring(layer_cache, new, window)
        positions = self._offsets() + mx.arange(length)[:, None]
        indices = positions if window is None else positions % window
        layer_cache[:] = [
            mx.put_along_axis(stored, indices, values, axis=2)
            for stored, values in zip(layer_cache, new, strict=True)
        ]
        return list(layer_cache), mx.arange(size) <= positions

    def recurrent_state(self, layer: int) -> LayerCache:
        """A recurrent layer's state, which is zero in the rows that start afresh."""
        is_fresh = self._offsets().flatten() == 0
        return [
            mx.where(is_fresh.reshape(-1, *[1] * (stored.ndim - 1)), 0, stored)
            for stored in self.layers[layer]
        ]

    def _offsets(self) -> mx.array:
        return mx.array(self.offset).reshape(-1, 1, 1, 1)

    def _append_to_ring(
        self, layer_cache: LayerCache, new: Sequence[mx.array], window: int
    ) -> tuple[LayerCache, mx.array | None]:
        """Adds several tokens to a ring buffer.

        The later ones overwrite keys that the earlier ones must see, so attention gets a longer
        copy.
        """
        size, length, offsets = layer_cache[0].shape[2], new[0].shape[2], self._offsets()
        indices = mx.arange(size)[:, None]
        joined = [
            mx.concatenate([mx.take_along_axis(stored, (offsets + indices) % size, 2), values], 2)
            for stored, values in zip(layer_cache, new, strict=True)
        ]
        counts = length if self.counts is None else self.counts.reshape(-1, 1, 1, 1)
        latest = counts + (indices - offsets - counts) % size
        layer_cache[:] = [mx.take_along_axis(values, latest, 2) for values in joined]
        if isinstance(self.offset, int):
            return [values[:, :, max(size - self.offset, 0) :] for values in joined], None
        key_positions = offsets + mx.arange(-size, length)
        distance = offsets + mx.arange(length)[:, None] - key_positions
        return joined, (key_positions >= 0) & (distance >= 0) & (distance < window)
