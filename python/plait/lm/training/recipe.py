"""Checks the options of a run, and settles their defaults, which depend on what is trained."""

import math
import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

import plait.core as mx
from plait.lm.data.formats import read_columns
from plait.lm.data.sources import as_names
from plait.lm.errors import InputError
from plait.lm.files.base import dtype_name

Method = Literal["scratch", "lora", "full"]
# What was asked for, by the names of `Recipe`'s fields. One that was left out is None.
Options = dict[str, Any]

_LEARNING_RATES: dict[Method, float] = {"scratch": 5e-3, "lora": 5e-4, "full": 2e-5}
_NEW_ADAPTER_FLAGS = ("lora_targets", "lora_rank", "lora_alpha")
_LORA_FLAGS = (*_NEW_ADAPTER_FLAGS, "quantize", "init_adapter")
# These are given once for each of their values.
_REPEATED_FLAGS = ("data", "validation_data")
DEFAULT_LENGTH = 512
# Anything much larger is infinite in float32.
_LARGEST_NUMBER = 1e38


class OptionError(InputError):
    """The options cannot be used as they were given, whatever the files hold."""


@dataclass(frozen=True)
class Recipe:
    """The options that define a run. A checkpoint records them as flags, defaults included."""

    model: str | None
    revision: str | None
    dtype: str | None
    quantize: int | None
    full: bool
    init_adapter: str | None
    data: list[str] | None
    columns: str | None
    raw: bool
    pack: bool
    validation_data: list[str] | None
    validation_examples: int | None
    validate_every: int | None
    checkpoint_every: int | None
    report_to: str | None
    seed: int
    # 0 until the data has been counted, unless it is given.
    steps: int
    epochs: float | None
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
        """The arguments that ask for this recipe. The revision is saved apart."""
        omitted = ("revision", "epochs", *(() if self.method == "lora" else _LORA_FLAGS))
        omitted += _NEW_ADAPTER_FLAGS if self.init_adapter else ()
        return [
            as_flag(name, entry)
            for name, value in vars(self).items()
            if is_set(value) and name not in omitted
            for entry in (value if name in _REPEATED_FLAGS else [value])
        ]

    @property
    def packed_length(self) -> int | None:
        return self.sequence_length if self.pack else None

    def steps_for(self, batch_count: int) -> int:
        """The number of steps: by default one epoch, unless that is too short to learn anything."""
        one_pass = batch_count / self.accumulate
        if self.epochs:
            # Without the rounding, 0.07 of 100 batches would be 8.
            return max(math.ceil(round(self.epochs * one_pass, 6)), 1)
        least = 600 if self.method == "scratch" else 40
        return self.steps or max(least, math.ceil(one_pass) if self.data else 0)


OPTION_NAMES = tuple(field.name for field in fields(Recipe))


def is_set(value: object) -> bool:
    return value is not None and value is not False


def as_flag(name: str, value: object = True) -> str:
    """An option as one argument of `plait train`."""
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        return flag
    return f"{flag}={','.join(value) if isinstance(value, list) else value}"


def read_flags(flags: list[str]) -> Options:
    """The inverse of `Recipe.flags`."""
    given: Options = {}
    for flag in flags:
        name, has_value, value = flag.removeprefix("--").partition("=")
        if (name := name.replace("-", "_")) not in OPTION_NAMES:
            raise InputError(f"the run was started with {flag}, which this Plait lacks; upgrade")
        if name in _REPEATED_FLAGS:
            given.setdefault(name, []).append(value)
        else:
            given[name] = value if has_value else True
    return check_options(given)


def check_options(given: Mapping[str, Any]) -> Options:
    """Each option in the type that `Recipe` has for it, from a Python value or a flag's text."""
    return {name: check_option(name, given.get(name)) for name in OPTION_NAMES}


def check_option(name: str, value: Any) -> Any:
    if not is_set(value):
        return None
    expected, convert = _KINDS[name]
    try:
        return convert(value)
    except InputError as error:
        raise OptionError(str(error)) from None
    except (TypeError, ValueError):
        raise OptionError(f"{name} must be {expected}, but is {value!r}") from None


def choose_recipe(options: Options, processes: int) -> Recipe:
    method = _method(options["model"], options["full"])
    _refuse_ineffective_options(options, method)
    is_scratch = method == "scratch"
    rank = options["lora_rank"] or 8
    defaults: Options = {
        "full": False,
        "raw": False,
        "pack": False,
        "seed": 0,
        "steps": 0,
        "batch_size": processes * -(-(8 if is_scratch else 1) // processes),
        "sequence_length": 128 if is_scratch else DEFAULT_LENGTH if options["data"] else 256,
        "accumulate": 1,
        "learning_rate": _LEARNING_RATES[method],
        "weight_decay": 0.0,
        "lora_targets": ["attention"],
        "lora_rank": rank,
        "lora_alpha": 2.0 * rank,
    }
    return Recipe(**options | {name: options[name] or value for name, value in defaults.items()})


def _method(model: str | None, full: bool) -> Method:
    return "scratch" if model is None else "full" if full else "lora"


def _refuse_ineffective_options(options: Options, method: Method) -> None:
    """An option that would have no effect is a sign that the user expects something else."""
    if method != "lora":
        reason = "needs --model" if method == "scratch" else "cannot be used with --full"
        for name in _LORA_FLAGS:
            if options[name] is not None:
                raise OptionError(f"{as_flag(name)} {reason}")
        if options["dtype"] not in (None, "float32"):
            raise OptionError(
                f"--dtype {options['dtype']} is only for LoRA: weights that are trained stay in "
                "float32, since smaller types round the updates away"
            )
    if options["revision"] is not None and method == "scratch":
        raise OptionError("--revision needs --model")
    for name in "raw", "columns":
        if options[name] and not (options["data"] or options["validation_data"]):
            raise OptionError(f"{as_flag(name)} needs --data")
    for name in _NEW_ADAPTER_FLAGS if options["init_adapter"] else ():
        if options[name] is not None:
            raise OptionError(
                f"{as_flag(name)} cannot be used with --init-adapter, which has its own"
            )
    if options["steps"] and options["epochs"]:
        raise OptionError("--steps and --epochs both set the length of the run; give one")
    is_asked_for = options["validate_every"] or options["validation_data"]
    if options["validation_examples"] == 0 and is_asked_for:
        raise OptionError(
            "--validation-examples 0 turns off the validation that other flags ask for"
        )


# What an option must be, and a function that converts it or raises TypeError or ValueError.
_Kind = tuple[str, Callable[[Any], Any]]


def _require(value: Any, is_allowed: bool) -> Any:
    if not is_allowed:
        raise ValueError
    return value


def _integer(value: Any) -> int:
    return int(value) if isinstance(value, str) else operator.index(value)


def _whole(least: int, most: int = 2**31 - 1) -> _Kind:
    return (
        f"a whole number from {least} to {most}",
        lambda value: _require(_integer(value), least <= _integer(value) <= most),
    )


def _real(*, zero: bool) -> _Kind:
    least = 0.0 if zero else math.ulp(0)
    return (
        f"a number {'from 0' if zero else 'above 0 and up'} to {_LARGEST_NUMBER}",
        lambda value: _require(float(value), least <= float(value) <= _LARGEST_NUMBER),
    )


def _dtype_name(value: Any) -> str:
    name = dtype_name(value) if isinstance(value, mx.Dtype) else value
    return str(_require(name, name in ("bfloat16", "float16", "float32")))


def _names(value: Any) -> list[str]:
    names = value.split(",") if isinstance(value, str) else list(value)
    return list(dict.fromkeys(map(str.strip, _require(names, bool(names)))))


def _sources(value: Any) -> list[str]:
    names = as_names(value)
    return list(_require(names, bool(names) and all(names)))


def _columns(value: Any) -> str:
    return ",".join(f"{part}={name}" for part, name in sorted(read_columns(value).items()))


_SOURCES: _Kind = "a path or an id, or a list of them", _sources
_SWITCH: _Kind = "True or False", bool
_NAME: _Kind = "a folder or an id", os.fspath
_PATH: _Kind = "a path", lambda value: Path(os.path.expanduser(_require(value, value != "")))
_KINDS: dict[str, _Kind] = {
    "model": _NAME,
    "revision": ("a branch, a tag or a commit", os.fspath),
    "dtype": ("bfloat16, float16 or float32", _dtype_name),
    "quantize": ("4 or 8", lambda value: _require(_integer(value), _integer(value) in (4, 8))),
    "full": _SWITCH,
    "init_adapter": _NAME,
    "data": _SOURCES,
    "columns": ("a mapping, such as prompt=NAME,completion=NAME", _columns),
    "raw": _SWITCH,
    "pack": _SWITCH,
    "validation_data": _SOURCES,
    "report_to": ("tensorboard", lambda value: _require(value, value == "tensorboard")),
    "validation_examples": _whole(0),
    "validate_every": _whole(1),
    "checkpoint_every": _whole(0),
    "seed": _whole(0, 2**32 - 1),
    "steps": _whole(1),
    "epochs": _real(zero=False),
    "batch_size": _whole(1, 2**16),
    "sequence_length": _whole(1),
    "accumulate": _whole(1, 2**16),
    "learning_rate": _real(zero=False),
    "weight_decay": _real(zero=True),
    "balance_weight": _real(zero=True),
    "lora_targets": ("a list of names", _names),
    "lora_rank": _whole(1, 4096),
    "lora_alpha": _real(zero=False),
    # This says where the run is, and is no part of its recipe.
    "out": _PATH,
}
