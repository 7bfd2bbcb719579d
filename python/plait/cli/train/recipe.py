"""Settles the flags of `plait train`, whose defaults depend on what is being trained."""

import argparse
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from plait.cli.flags import UsageError

Method = Literal["scratch", "lora", "full"]

_LEARNING_RATES: dict[Method, float] = {"scratch": 5e-3, "lora": 5e-4, "full": 2e-5}
_LORA_FLAGS = ("lora_targets", "lora_rank", "lora_alpha", "quantize")


@dataclass(frozen=True)
class Recipe:
    """The flags that define a run, by their names. A checkpoint records them, defaults included."""

    model: str | None
    revision: str | None
    dtype: str | None
    quantize: int | None
    full: bool
    data: Path | None
    raw: bool
    validation_data: Path | None
    validation_examples: int | None
    validate_every: int | None
    checkpoint_every: int | None
    seed: int
    # 0 until the data has been counted, unless the flag is given.
    steps: int
    batch_size: int
    sequence_length: int
    accumulate: int
    learning_rate: float
    weight_decay: float
    balance_weight: float | None
    lora_targets: list[str]
    lora_rank: int
    lora_alpha: float

    @property
    def method(self) -> Method:
        return _method(self.model, self.full)

    def flags(self) -> list[str]:
        """The arguments that ask for this recipe, but for the revision, which is saved apart."""
        idle = ("revision", *(() if self.method == "lora" else _LORA_FLAGS))
        named = asdict(self).items()
        return [spell(name, value) for name, value in named if is_set(value) and name not in idle]


FLAG_NAMES = tuple(field.name for field in fields(Recipe))


def is_set(value: object) -> bool:
    return value is not None and value is not False


def spell(name: str, value: object = True) -> str:
    """A flag as one argument."""
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        return flag
    return f"{flag}={','.join(value) if isinstance(value, list) else value}"


def choose_recipe(options: argparse.Namespace, processes: int) -> Recipe:
    method = _method(options.model, options.full)
    _refuse_idle_flags(options, method)
    if options.expert_parallel and processes == 1:
        raise UsageError("--expert-parallel needs several processes: mpiexec -n 2 plait train ...")
    is_scratch = method == "scratch"
    rank = options.lora_rank or 8
    defaults: dict[str, Any] = {
        "seed": 0,
        "steps": 0,
        "batch_size": processes * -(-(8 if is_scratch else 1) // processes),
        "sequence_length": 128 if is_scratch else 512 if options.data else 256,
        "accumulate": 1,
        "learning_rate": _LEARNING_RATES[method],
        "weight_decay": 0.0,
        "lora_targets": ["attention"],
        "lora_rank": rank,
        "lora_alpha": 2.0 * rank,
    }
    given = {name: getattr(options, name) for name in FLAG_NAMES}
    return Recipe(**given | {name: given[name] or value for name, value in defaults.items()})


def default_steps(recipe: Recipe, batch_count: int) -> int:
    """One pass over --data, unless that is too short to learn anything."""
    one_pass = -(-batch_count // recipe.accumulate) if recipe.data else 0
    return max(600 if recipe.method == "scratch" else 40, one_pass)


def _method(model: str | None, full: bool) -> Method:
    return "scratch" if model is None else "full" if full else "lora"


def _refuse_idle_flags(options: argparse.Namespace, method: Method) -> None:
    """A flag that would have no effect is a sign that the user expects something else."""
    if method != "lora":
        reason = "needs --model" if method == "scratch" else "cannot be used with --full"
        for name in _LORA_FLAGS:
            if getattr(options, name) is not None:
                raise UsageError(f"{spell(name)} {reason}")
        if options.dtype not in (None, "float32"):
            raise UsageError(
                f"--dtype {options.dtype} is only for LoRA: weights that are trained stay in "
                "float32, since smaller types round the updates away"
            )
    if options.revision is not None and method == "scratch":
        raise UsageError("--revision needs --model")
    if options.raw and not (options.data or options.validation_data):
        raise UsageError("--raw needs --data")
    if options.overwrite and options.out is None:
        raise UsageError("--overwrite needs --out")
    if options.validation_examples == 0 and (options.validate_every or options.validation_data):
        raise UsageError(
            "--validation-examples 0 turns off the validation that other flags ask for"
        )
