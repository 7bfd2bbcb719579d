"""`plait generate`: streams a model's answer to standard output."""

import argparse
import os
import sys
from pathlib import Path

import plait.core as mx
from plait import lm
from plait.cli.flags import UsageError
from plait.lm.files import read_stream
from plait.lm.output import has_result
from plait.lm.saved_run import unfinished_checkpoint

# Several times the text that the longest contexts hold.
_MAX_PROMPT_BYTES = 64 * 2**20


def run(options: argparse.Namespace) -> None:
    if options.top_p > 1:
        raise UsageError(f"--top-p must be at most 1, but is {options.top_p}")
    if not options.temperature and (options.top_k or options.top_p < 1):
        raise UsageError("--top-k and --top-p have no effect without a --temperature above 0")
    prompt = _read_prompt() if options.prompt == "-" else options.prompt
    dtype = options.dtype and getattr(mx, options.dtype)
    model, tokenizer = lm.load(
        options.model, dtype, options.quantize, options.adapter, revision=options.revision
    )
    for name in filter(None, (options.model, options.adapter)):
        _warn_if_unfinished(Path(os.path.expanduser(name)))
    pieces = lm.generate(
        model,
        tokenizer,
        prompt,
        max_tokens=options.max_tokens,
        temperature=options.temperature,
        top_k=options.top_k,
        top_p=options.top_p,
        seed=options.seed,
        raw=options.raw,
    )
    for piece in pieces:
        print(piece, end="", flush=True)
    print()


def _warn_if_unfinished(folder: Path) -> None:
    if latest := unfinished_checkpoint(folder):
        used = f"its earlier result, not {latest}" if has_result(folder) else latest
        print(f"plait: warning: {folder} is not finished; using {used}", file=sys.stderr)


def _read_prompt() -> str:
    return read_stream(sys.stdin.buffer, _MAX_PROMPT_BYTES, "standard input").removesuffix("\n")
