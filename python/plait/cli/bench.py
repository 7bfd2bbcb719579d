"""`plait bench`: prints a model's speed and the memory that it took."""

import argparse
import json

import plait.core as mx
from plait import lm
from plait.lm import benchmark


def run(options: argparse.Namespace) -> None:
    dtype = options.dtype and getattr(mx, options.dtype)
    model, tokenizer = lm.load(options.model, dtype, options.quantize, revision=options.revision)
    figures = benchmark.measure(model, tokenizer)
    if options.json:
        print(json.dumps(figures))
        return
    for name, work in (
        ("prefill", f"a prompt of {benchmark.PREFILL_TOKENS} tokens"),
        ("decode", f"{benchmark.DECODE_TOKENS} tokens, one at a time"),
        ("train", f"a LoRA step on {benchmark.TRAIN_TOKENS} tokens"),
    ):
        print(f"{name:8}{figures[name]:10,.1f} tokens/s  ({work})")
    print(f"{'memory':8}{figures['peak_rss_gib']:10.2f} GiB at the peak")
