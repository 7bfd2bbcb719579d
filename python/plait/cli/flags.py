"""Declares the command's flags, and checks their values."""

import argparse
import math
import os
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NoReturn

_LORA_TARGETS = ("attention", "experts", "router", "mlp")
# Anything much larger is infinite in float32.
_LARGEST_NUMBER = 1e38


class UsageError(ValueError):
    """The flags cannot be used as they were given."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    # Abbreviations are off because each new flag would break one that somebody relies on.
    parser = _Parser(prog="plait", description="Train and run language models.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"plait {version()}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, declare in (
        ("train", "fine-tune a model, or train a small one from scratch", _declare_train),
        ("generate", "answer a prompt", _declare_generate),
        ("bench", "measure a model's speed and memory", _declare_bench),
        ("doctor", "describe this machine, and check its GPU against its CPU", _declare_doctor),
    ):
        declare(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    return parser.parse_args(arguments)


def version() -> str:
    try:
        return metadata.version("plait")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def _declare_model(parser: argparse.ArgumentParser, *, required: bool) -> None:
    add = parser.add_argument
    add("--model", required=required, metavar="M", help="a folder, or an id on Hugging Face")
    add("--revision", metavar="R", help="a branch, tag or commit of a model on Hugging Face")
    add(
        "--dtype",
        choices=("bfloat16", "float16", "float32"),
        help="the type to hold the weights in (default: the checkpoint's)",
    )
    add("--quantize", type=int, choices=(4, 8), help="hold the weights in this many bits")
    add("--device", choices=("cpu", "gpu"), help="default: PLAIT_DEVICE, or else cpu")


def _declare_train(parser: argparse.ArgumentParser) -> None:
    _declare_model(parser, required=False)
    add = parser.add_argument
    add("--seed", type=_seed, metavar="N", help="default: 0")

    add = parser.add_argument_group("saving").add_argument
    add("--out", type=_path, metavar="DIR", help="default: plait-runs/1, plait-runs/2, ...")
    add("--overwrite", action="store_true", help="replace an earlier run in --out")
    add("--resume", action="store_true", help="go on with the run in --out, or the latest one")
    add(
        "--checkpoint-every",
        type=_whole(0),
        metavar="N",
        help="steps between checkpoints; 0 keeps only the result (default: about a minute)",
    )

    add = parser.add_argument_group("data").add_argument
    add("--data", type=_path, metavar="FILE", help="text or JSON Lines (default: Python's manual)")
    add("--raw", action="store_true", help="join prompts and completions with no chat template")
    add("--validation-data", type=_path, metavar="FILE", help="default: hold out part of --data")
    add(
        "--validation-examples",
        type=_whole(0),
        metavar="N",
        help="default: all of --validation-data, or a tenth of --data up to 8 batches",
    )
    add("--validate-every", type=_whole(1), metavar="N", help="default: only first and last")

    add = parser.add_argument_group("optimisation").add_argument
    add("--steps", type=_whole(1), metavar="N", help="updates (default: one pass over --data)")
    add("--batch-size", type=_whole(1, 2**16), metavar="N", help="default: 1, from scratch 8")
    add("--sequence-length", type=_whole(1), metavar="N", help="the most tokens in an example")
    add("--accumulate", type=_whole(1, 2**16), metavar="N", help="batches per update")
    add("--learning-rate", type=_real(zero=False), metavar="X", help="the peak of the schedule")
    add("--weight-decay", type=_real(zero=True), metavar="X", help="default: 0")
    add(
        "--balance-weight",
        type=_real(zero=True),
        metavar="X",
        help="of the loss that evens the experts' load (default: router_aux_loss_coef)",
    )

    add = parser.add_argument_group("under mpiexec, where processes share each batch").add_argument
    add("--expert-parallel", action="store_true", help="each holds only its share of the experts")

    add = parser.add_argument_group("what is trained, with --model").add_argument
    add("--full", action="store_true", help="all weights, instead of a LoRA adapter")
    add(
        "--lora-targets",
        type=_targets,
        metavar="LIST",
        help=f"any of {','.join(_LORA_TARGETS)} (default: attention)",
    )
    add("--lora-rank", type=_whole(1, 4096), metavar="N", help="default: 8")
    add("--lora-alpha", type=_real(zero=False), metavar="X", help="default: twice the rank")


def _declare_generate(parser: argparse.ArgumentParser) -> None:
    _declare_model(parser, required=True)
    add = parser.add_argument
    add("--prompt", required=True, metavar="TEXT", help="or - to read standard input")
    add("--adapter", metavar="DIR", help="a LoRA adapter, from plait train or PEFT")
    add("--max-tokens", type=_whole(1), default=256, metavar="N", help="default: 256")
    add("--temperature", type=_real(zero=True), default=0.0, metavar="T", help="default: 0, greedy")
    add("--top-k", type=_whole(1), metavar="K", help="sample from the K likeliest tokens")
    add(
        "--top-p",
        type=_real(zero=False),
        default=1.0,
        metavar="P",
        help="sample from the fewest tokens that hold this much of the chance, up to 1",
    )
    add("--seed", type=_seed, metavar="N", help="makes sampling repeatable")
    add("--raw", action="store_true", help="continue the prompt, with no chat template")


def _declare_bench(parser: argparse.ArgumentParser) -> None:
    _declare_model(parser, required=True)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _declare_doctor(parser: argparse.ArgumentParser) -> None:
    # It names a device for all its work, and must start even if PLAIT_DEVICE is wrong.
    parser.set_defaults(device="cpu")


def _whole(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or not least <= float(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number in {least}..{most}")
        return int(text)

    return convert


_seed = _whole(0, 2**32 - 1)


def _real(*, zero: bool) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 <= value <= _LARGEST_NUMBER or (value == 0 and not zero):
            bound = "from 0" if zero else "above 0 and up"
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a number {bound} to {_LARGEST_NUMBER}"
            )
        return value

    return convert


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(os.path.expanduser(text))


def _targets(text: str) -> list[str]:
    targets = [target.strip() for target in text.split(",")]
    for target in targets:
        if target not in _LORA_TARGETS:
            raise argparse.ArgumentTypeError(f"{target!r} is not one of {', '.join(_LORA_TARGETS)}")
    return list(dict.fromkeys(targets))
