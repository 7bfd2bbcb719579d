"""Groups examples into padded batches of a few fixed shapes, so that a step is seldom traced."""

import bisect
import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from plait.lm.data.examples import Example

_Item = TypeVar("_Item")
_Row = Sequence[Example]

_MAX_BUCKETS = 4
_MIN_BUCKET_LENGTH = 16


@dataclass(frozen=True)
class Batch:
    """Rows of equal length. Padding is on the right, where causal attention never looks."""

    inputs: list[list[int]]
    targets: list[list[int]]
    # Which inputs are not padding, and which targets count in the loss. Only the routers'
    # statistics use the first, since attention is causal.
    attention_mask: list[list[bool]]
    loss_mask: list[list[bool]]
    # If rows hold several examples, an id for each input. A run of equal ids is one example.
    segments: list[list[int]] | None = None

    @property
    def token_count(self) -> int:
        return sum(map(sum, self.attention_mask))

    @property
    def target_count(self) -> int:
        return sum(map(sum, self.loss_mask))

    def shard(self, rank: int, size: int) -> "Batch":
        """One of `size` parts that have the same shape. Rows of padding fill up the last ones."""
        count, length = -(-len(self.inputs) // size), len(self.inputs[0])

        def part(rows: list[list[_Item]], padding: _Item) -> list[list[_Item]]:
            own = rows[rank * count : (rank + 1) * count]
            return own + [[padding] * length] * (count - len(own))

        tokens = part(self.inputs, 0), part(self.targets, 0)
        segments = None if self.segments is None else part(self.segments, 0)
        return Batch(
            *tokens, part(self.attention_mask, False), part(self.loss_mask, False), segments
        )


class Batcher:
    """Makes batches of `batch_size` rows, whose length is that of the longest row, halved up to
    three times. A row holds one example or, with a `packed_length`, as many as fit in that."""

    def __init__(
        self, examples: Sequence[Example], batch_size: int, packed_length: int | None = None
    ) -> None:
        self._is_packed = packed_length is not None
        self.rows = _pack(examples, packed_length) if packed_length else [(e,) for e in examples]
        self._batch_size = max(min(batch_size, len(self.rows)), 1)
        longest = max(map(_length, self.rows), default=0)
        halves = [-(-longest // 2**halvings) for halvings in range(1, _MAX_BUCKETS)]
        self._lengths: list[int] = [half for half in halves[::-1] if half >= _MIN_BUCKET_LENGTH] + [
            longest
        ]

    def __len__(self) -> int:
        """The number of batches in one pass."""
        return -(-len(self.rows) // self._batch_size)

    def one_pass(self) -> Iterator[Batch]:
        return map(self._pad, self._group(self.rows))

    def shuffled_forever(self, seed: int, start: int = 0) -> Iterator[Batch]:
        """The batches from number `start` on. The order depends on the seed and the pass alone.

        A checkpoint stores only its step, so this order is part of its format.
        """
        first_epoch, skipped = divmod(start, len(self))
        for epoch in itertools.count(first_epoch):
            generator = random.Random(f"{seed} {epoch}")
            groups = self._group(generator.sample(self.rows, len(self.rows)))
            generator.shuffle(groups)
            yield from map(self._pad, groups[skipped if epoch == first_epoch else 0 :])

    def _bucket(self, row: _Row) -> int:
        return self._lengths[bisect.bisect_left(self._lengths, _length(row))]

    def _group(self, rows: Sequence[_Row]) -> list[list[_Row]]:
        ordered = sorted(rows, key=self._bucket)
        starts = range(0, len(ordered), self._batch_size)
        return [ordered[start : start + self._batch_size] for start in starts]

    def _pad(self, group: list[_Row]) -> Batch:
        length = max(map(self._bucket, group))
        batch = Batch([], [], [], [], [] if self._is_packed else None)
        for row in group + [()] * (self._batch_size - len(group)):
            padding = length - _length(row)
            batch.inputs.append([at for one in row for at in one.tokens[:-1]] + [0] * padding)
            batch.targets.append([at for one in row for at in one.tokens[1:]] + [0] * padding)
            batch.attention_mask.append([True] * (length - padding) + [False] * padding)
            learned = [bool(flag) for one in row for flag in one.learned[1:]]
            batch.loss_mask.append(learned + [False] * padding)
            if batch.segments is not None:
                ids = [number for number, one in enumerate(row, 1) for _ in range(one.length)]
                batch.segments.append(ids + [0] * padding)
        return batch


def _length(row: _Row) -> int:
    return sum(example.length for example in row)


def _pack(examples: Sequence[Example], length: int) -> Sequence[_Row]:
    """Puts each example into the fullest row that has room for it.

    They come in a fixed random order, so that a row is a fair sample. Like the order of the
    batches, this is part of a checkpoint's format.
    """
    rows: list[list[Example]] = []
    by_room: dict[int, list[list[Example]]] = {}
    rooms: list[int] = []
    for example in random.Random(0).sample(examples, len(examples)):
        if (index := bisect.bisect_left(rooms, example.length)) == len(rooms):
            room, row = length, list[Example]()
            rows.append(row)
        else:
            room = rooms[index]
            row = by_room[room].pop()
            if not by_room[room]:
                del by_room[room], rooms[index]
        row.append(example)
        if (room := room - example.length) not in by_room:
            bisect.insort(rooms, room)
        by_room.setdefault(room, []).append(row)
    return rows


def hold_out(examples: Sequence[Example], count: int) -> tuple[list[Example], list[Example]]:
    """Splits examples into those to train on and `count` for validation, the same on every run."""
    shuffled = random.Random(0).sample(examples, len(examples))
    return shuffled[count:], shuffled[:count]
