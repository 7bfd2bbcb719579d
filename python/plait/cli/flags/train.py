"""The flags of `plait train`."""

import argparse

from plait.cli.flags.values import declare_model, path, real, seed, whole

_LORA_TARGETS = ("attention", "experts", "router", "mlp")


def declare(parser: argparse.ArgumentParser) -> None:
    declare_model(parser, required=False)
    add = parser.add_argument
    add("--seed", type=seed, metavar="N", help="default: 0")

    add = parser.add_argument_group("saving").add_argument
    add("--out", type=path, metavar="DIR", help="default: plait-runs/1, plait-runs/2, ...")
    add("--overwrite", action="store_true", help="replace an earlier run in --out")
    add("--resume", action="store_true", help="go on with the run in --out, or the latest one")
    add(
        "--checkpoint-every",
        type=whole(0),
        metavar="N",
        help="steps between checkpoints; 0 keeps only the result (default: about a minute)",
    )
    add("--report-to", choices=("tensorboard",), help="write the metrics for it too")

    add = parser.add_argument_group("data").add_argument
    add(
        "--data",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="JSON, CSV, Parquet or text files, a folder, or an id on Hugging Face (default: "
        "Python's documentation)",
    )
    add("--columns", metavar="MAP", help="the data's own names, as in prompt=NAME,completion=NAME")
    add("--preview", action="store_true", help="show some examples and the counts, and stop")
    add("--pack", action="store_true", help="join short examples into rows, each kept apart")
    add("--raw", action="store_true", help="join prompts and completions with no chat template")
    add(
        "--validation-data",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="default: the validation files of a --data folder, or else part of --data",
    )
    add(
        "--validation-examples",
        type=whole(0),
        metavar="N",
        help="default: all of --validation-data, or a tenth of --data up to 8 batches",
    )
    add(
        "--validate-every",
        type=whole(1),
        metavar="N",
        help="default: first, last and between passes",
    )

    add = parser.add_argument_group("optimisation").add_argument
    add("--steps", type=whole(1), metavar="N", help="updates (default: one pass over --data)")
    add("--epochs", type=real(zero=False), metavar="X", help="passes over --data, for --steps")
    add("--batch-size", type=whole(1, 2**16), metavar="N", help="default: 1, from scratch 8")
    add("--sequence-length", type=whole(1), metavar="N", help="the most tokens in an example")
    add("--accumulate", type=whole(1, 2**16), metavar="N", help="batches per update")
    add("--learning-rate", type=real(zero=False), metavar="X", help="the peak of the schedule")
    add("--weight-decay", type=real(zero=True), metavar="X", help="default: 0")
    add(
        "--balance-weight",
        type=real(zero=True),
        metavar="X",
        help="of the loss that evens the experts' load (default: router_aux_loss_coef)",
    )

    add = parser.add_argument_group("under mpiexec, where processes share each batch").add_argument
    add("--expert-parallel", action="store_true", help="each holds only its share of the experts")

    add = parser.add_argument_group("what is trained, with --model").add_argument
    add("--full", action="store_true", help="all weights, instead of a LoRA adapter")
    add("--init-adapter", metavar="DIR", help="train on from this adapter, over its own base")
    add(
        "--lora-targets",
        type=_targets,
        metavar="LIST",
        help=f"any of {','.join(_LORA_TARGETS)} (default: attention)",
    )
    add("--lora-rank", type=whole(1, 4096), metavar="N", help="default: 8")
    add("--lora-alpha", type=real(zero=False), metavar="X", help="default: twice the rank")


def _targets(text: str) -> list[str]:
    targets = [target.strip() for target in text.split(",")]
    for target in targets:
        if target not in _LORA_TARGETS:
            raise argparse.ArgumentTypeError(f"{target!r} is not one of {', '.join(_LORA_TARGETS)}")
    return list(dict.fromkeys(targets))
