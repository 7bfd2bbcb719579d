"""Measures how many tokens a second a model reads, writes and is fine-tuned on."""

import resource
import sys
import time
from collections.abc import Callable
from itertools import cycle, islice

from plait.lm.data.batches import Batcher
from plait.lm.data.examples import Example
from plait.lm.generation.decoding import DecodeSession
from plait.lm.models.decoder import Decoder
from plait.lm.models.lora import add_lora
from plait.lm.text.tokenizer import Tokenizer
from plait.lm.training.starter import python_topics
from plait.lm.training.trainer import Trainer

PREFILL_TOKENS = 512
DECODE_TOKENS = 32
TRAIN_TOKENS = 256
_REPEATS = 3


def measure(model: Decoder, tokenizer: Tokenizer) -> dict[str, float]:
    """Each rate is the best of three runs. The model is left with an adapter on it."""
    ids = list(islice(cycle(tokenizer.encode(python_topics()["assignment"])), PREFILL_TOKENS))
    return {
        "prefill": _prefill_rate(model, ids),
        "decode": _decode_rate(model, ids[:1]),
        "train": _train_rate(model, ids[: TRAIN_TOKENS + 1]),
        "peak_rss_gib": _peak_resident_bytes() / 2**30,
    }


def _prefill_rate(model: Decoder, prompt: list[int]) -> float:
    session = DecodeSession(model)
    return _best_rate(len(prompt), lambda: session.start(prompt))


def _decode_rate(model: Decoder, prompt: list[int]) -> float:
    session = DecodeSession(model)
    return _best_rate(
        DECODE_TOKENS, lambda: list(islice(session.greedy_tokens(prompt), DECODE_TOKENS))
    )


def _train_rate(model: Decoder, ids: list[int]) -> float:
    add_lora(model, ["attention"], rank=8, alpha=8)
    trainer = Trainer(model, 1e-4, weight_decay=0.01, balance_weight=0)
    batches = list(Batcher([Example(ids, b"\1" * len(ids))], 1).one_pass())
    return _best_rate(batches[0].token_count, lambda: trainer.step(batches))


def _best_rate(token_count: int, run: Callable[[], object]) -> float:
    seconds = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return token_count / min(seconds)


def _peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
