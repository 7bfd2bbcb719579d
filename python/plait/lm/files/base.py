"""The model under an adapter: where it is, and how its weights are held."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import plait.core as mx
from plait.lm.errors import InputError
from plait.lm.files import hub
from plait.lm.files.output import MANIFEST
from plait.lm.files.quantization import FIRST_VERSION, Quantization
from plait.lm.files.saved_run import checkpoints_in
from plait.lm.storage.settings import Settings

_DTYPES = ("bfloat16", "float16", "float32", "float64")


@dataclass(frozen=True)
class Base:
    """All that decides a model's weights. A `dtype` of None is the checkpoint's own."""

    model: str | os.PathLike[str]
    revision: str | None = None
    dtype: mx.Dtype | None = None
    quantization: Quantization | None = None

    def __str__(self) -> str:
        revision = self.revision[:7] if self.revision and hub.is_commit(self.revision) else None
        place = f" at {revision or self.revision}" if self.revision else ""
        bits = f", in {self.quantization.bits} bits" if self.quantization else ""
        return f"{os.fspath(self.model)}{place}{bits}"

    def record(self) -> dict[str, Any]:
        """The `base` section of an adapter's manifest."""
        is_id = hub.is_id(self.model)
        return {
            "model": self.model if is_id else os.path.abspath(os.path.expanduser(self.model)),
            "dtype": None if self.dtype is None else dtype_name(self.dtype),
            "quantize": self.quantization and self.quantization.bits,
            "quantization_version": self.quantization and self.quantization.version,
        }


@dataclass(frozen=True)
class Provenance:
    """What an adapter's files say of the model that it was trained over."""

    # The names that the model may go by, the surest first.
    names: tuple[str, ...]
    commit: str | None = None
    dtype: mx.Dtype | None = None
    quantization: Quantization | None = None
    # Plait 0.1.0 made it, and no checkpoint is left to say whether it quantized the model.
    may_be_quantized: bool = False

    def model(self) -> str:
        """The first of the names that is a folder, or else an id on the Hub."""
        folders = [name for name in self.names if os.path.isdir(os.path.expanduser(name))]
        # A relative path looks like an id, so only the surest name may be taken for one.
        if self.names and hub.is_id(self.names[0]):
            return self.names[0]
        if folders:
            return folders[0]
        why = f"its base, {self.names[0]}, is not there" if self.names else "it names no base"
        raise InputError(f"the adapter needs a model to be given too: {why}")

    def commit_of(self, model: str | os.PathLike[str]) -> str | None:
        is_base = hub.is_id(model) and str(model).lower() in map(str.lower, self.names)
        return self.commit if is_base else None

    def quantization_to(self, bits: int) -> Quantization:
        """The quantization to `bits`, in the version that the adapter was trained over if any."""
        if self.quantization is not None and self.quantization.bits == bits:
            return self.quantization
        return Quantization(bits, FIRST_VERSION) if self.may_be_quantized else Quantization(bits)


def read_provenance(folder: Path, config: Settings) -> Provenance:
    """`config` is the adapter's own, from PEFT, mlx-lm or Plait."""
    named, revision = config.get("base_model_name_or_path"), config.get("revision")
    names: tuple[object, ...] = (named or config.get("model"),)
    # Some tools put their own name in this key.
    commit = revision if hub.is_commit(revision) else None
    if not (folder / MANIFEST).exists():
        return Provenance(_strings(names), commit)
    record = Settings.read(folder / MANIFEST).section("base")
    is_known = True
    if not record.values:
        flags = _flags_of_run(folder)
        is_known = bool(flags)
        bits = {"4": 4, "8": 8}.get(flags.get("--quantize", ""))
        values = {"dtype": flags.get("--dtype"), "quantize": bits}
        record = Settings(values | {"quantization_version": FIRST_VERSION}, record.origin)
    dtype = getattr(mx, record.choice("dtype", _DTYPES)) if "dtype" in record else None
    quantization = None
    if "quantize" in record:
        quantization = Quantization(record.count("quantize"), record.count("quantization_version"))
    names = record.get("model"), *names
    return Provenance(_strings(names), commit, dtype, quantization, may_be_quantized=not is_known)


def dtype_name(dtype: mx.Dtype) -> str:
    return str(dtype).rpartition(".")[2]


def _strings(values: tuple[object, ...]) -> tuple[str, ...]:
    return tuple(value for value in values if isinstance(value, str) and value)


def _flags_of_run(folder: Path) -> dict[str, str]:
    """Plait 0.1.0 kept how it held the model only among the flags in its checkpoints."""
    for path in (place / "run.json" for place in (folder, *checkpoints_in(folder))):
        if path.exists() and isinstance(flags := Settings.read(path).get("flags"), list):
            return {name: value for name, _, value in (str(flag).partition("=") for flag in flags)}
    return {}
