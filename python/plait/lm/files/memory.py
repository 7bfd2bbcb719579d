"""Estimates the memory that a job needs from a model's config, and refuses one that cannot fit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import plait.core as mx
from plait.lm.errors import InputError
from plait.lm.files.quantization import Quantization
from plait.lm.models import sizes
from plait.lm.models.config import Config
from plait.lm.models.lora import target_of

_FLOAT_BYTES = 4
_SHORTEST_ADVISED_LENGTH = 128


@dataclass(frozen=True)
class TrainingWorkload:
    """The batch that one process takes, and what it trains: with no `targets`, every weight."""

    rows: int
    length: int
    targets: Sequence[str] = ()
    rank: int = 0


@dataclass(frozen=True)
class Workload:
    """What decides the memory of a job, which only runs the model unless it has `training`."""

    dtype: mx.Dtype | None = None
    quantization: Quantization | None = None
    training: TrainingWorkload | None = None
    # How many processes share this machine, and how many share the experts.
    processes: int = 1
    expert_shares: int = 1


def check_fits(config: Config, workload: Workload) -> None:
    limit, estimator = sizes.memory_limit(), MemoryEstimator(config)
    if (needed := estimator.peak_bytes(workload)) <= limit:
        return
    options = [(flags, estimator.peak_bytes(less)) for flags, less in _savings(config, workload)]
    helpful = [f"{flags} ({_gib(size)})" for flags, size in options if size < 0.95 * needed]
    advice = f"These need less: {'; '.join(helpful)}" if helpful else "It needs a larger machine"
    raise InputError(
        f"this needs about {_gib(needed)} of memory, and there is {_gib(limit)}. {advice}. To try "
        f"regardless, set {sizes.MEMORY_VARIABLE}={math.ceil(needed / 2**30)}"
    )


class MemoryEstimator:
    def __init__(self, config: Config) -> None:
        self._config = config
        shapes = sizes.parameter_shapes(config)
        self._parameters = [(path, sizes.kind_of(path, config), at) for path, at in shapes.items()]

    def peak_bytes(self, workload: Workload) -> int:
        """The peak memory, with mapped weights included and with gradient checkpointing."""
        total = sum(
            self._parameter_bytes(path, kind, shape, workload)
            / (workload.expert_shares if kind == "experts" else 1)
            for path, kind, shape in self._parameters
        )
        if workload.training is not None:
            tokens = workload.training.rows * workload.training.length
            total += sizes.activation_bytes(self._config, tokens, training=True, recompute=True)
            total += _FLOAT_BYTES * min(tokens * self._config.vocab_size, sizes.LOGITS_AT_ONCE)
        return workload.processes * int(total)

    def _parameter_bytes(
        self, path: str, kind: str, shape: tuple[int, ...], workload: Workload
    ) -> float:
        config, training = self._config, workload.training
        trained_bytes = (1 + sizes.STATE_COPIES) * _FLOAT_BYTES
        if training is not None and not training.targets:
            return math.prod(shape) * trained_bytes
        bits: float | None = None
        if config.quantization_config is not None:
            bits = config.quantization_config.bits_per_weight(kind)
        elif workload.quantization is not None:
            bits = workload.quantization.bits_per_weight(path, config)
        dtype: mx.Dtype = workload.dtype or getattr(mx, config.dtype or "bfloat16")
        frozen = math.prod(shape) * (bits / 8 if bits else dtype.size)
        if training is None or not path.endswith(".weight"):
            return frozen
        adapter = math.prod(shape[:-2]) * training.rank * sum(shape[-2:])
        return frozen + adapter * trained_bytes * (target_of(path, config) in training.targets)


def _savings(config: Config, workload: Workload) -> Iterator[tuple[str, Workload]]:
    """Flags that could save memory, each with the workload that it would give."""
    training, lead = workload.training, ""
    if training is not None:
        if training.rows > 1:
            flags = f"--accumulate {training.rows} with a --batch-size that many times smaller"
            yield flags, replace(workload, training=replace(training, rows=1))
        if (length := training.length // 2) >= _SHORTEST_ADVISED_LENGTH:
            shorter = replace(training, length=length)
            yield f"--sequence-length {length}", replace(workload, training=shorter)
        small = replace(workload, training=replace(training, targets=["attention"], rank=8))
        if training.targets:
            yield "--lora-targets attention --lora-rank 8", small
        else:
            yield "no --full", small
            workload, lead = small, "no --full, and "
    if config.quantization_config is None:
        for bits in 8, 4:
            yield f"{lead}--quantize {bits}", replace(workload, quantization=Quantization(bits))


def _gib(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB"
