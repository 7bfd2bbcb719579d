"""Makes the model and the examples that a recipe asks for."""

import os
import struct
import tempfile
import zlib
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import plait.core as mx
from plait.cli.train.base_model import BaseModel
from plait.cli.train.recipe import Recipe, default_steps
from plait.cli.train.reports import warn
from plait.lm import Decoder, InputError, mapped_weights, parallel, starter
from plait.lm.batches import Batcher, hold_out
from plait.lm.checkpoint import Checkpoint, fetch_model, open_checkpoint
from plait.lm.examples import Example, make_dataset
from plait.lm.generation import check_vocabulary
from plait.lm.lora import add_lora
from plait.lm.quantization import quantize_model
from plait.lm.records import Record, read_records
from plait.lm.tokenizer import hold_files, split_as_first_release
from plait.utils import tree_flatten

_VALIDATION_BATCHES = 8


@dataclass(frozen=True)
class Job:
    """All that the steps work on. Its recipe has no default left that depends on the rest."""

    recipe: Recipe
    base: BaseModel | None
    subject: Checkpoint
    training: list[Example]
    validation: list[Example]
    # What a model from scratch is asked to continue, once it is trained.
    sample_prompt: str | None
    # What chat templates print as the date. A run keeps its first, or its examples would change.
    today: date
    tokenizer_settings: bool

    @property
    def commit(self) -> str | None:
        return None if self.base is None else self.base.commit

    def fingerprints(self) -> dict[str, int]:
        """Checksums of the inputs, as docs/formats.md defines them. It reads the whole model."""
        found = {} if self.base is None else self.base.fingerprints()
        found["training"] = _fingerprint(self.training)
        found["validation"] = _fingerprint(self.validation)
        return found

    def check_weights(self) -> None:
        """Raises if the frozen weights are no longer those that the run began with."""
        mapped_weights.check_unchanged(self.subject.model)
        if self.base is not None and self.recipe.method == "lora":
            self.base.check_unchanged()


def prepare(
    recipe: Recipe,
    *,
    today: date,
    checkpoint: Path | None,
    commit: str | None,
    tokenizer_settings: bool,
    expert_group: parallel.Group | None,
    is_length_given: bool,
) -> Job:
    """A run that trains all weights takes them from its `checkpoint`, if it has one.

    A `commit` is what the recipe's revision stood for when the run was started.
    """
    # The data is quick to check, and the model may take long to download.
    records = read_records(recipe.data) if recipe.data else starter.python_reference()
    held_out = read_records(recipe.validation_data) if recipe.validation_data else None

    base = None
    if recipe.model is not None:
        base = BaseModel(fetch_model(recipe.model, commit or recipe.revision))

    mx.random.seed(recipe.seed)
    with tempfile.TemporaryDirectory(prefix="plait-") as workspace:
        if checkpoint is not None and recipe.method != "lora":
            subject = open_checkpoint(checkpoint, None, expert_group)
        elif base is None:
            subject = starter.new_checkpoint(records, recipe.sequence_length, Path(workspace))
            if expert_group is not None:
                parallel.shard_experts(subject.model, expert_group)
        else:
            dtype = getattr(mx, recipe.dtype) if recipe.dtype else None
            subject = open_checkpoint(base.folder, dtype, expert_group)
        if not tokenizer_settings:
            split_as_first_release(subject.tokenizer)
        _make_trainable(subject.model, recipe)
        recipe = _fit_length(recipe, subject.model, is_length_given)
        training, validation = _split(recipe, subject, records, held_out, today)
        if recipe.method != "lora":
            # Every save needs them, long after a checkpoint or the workspace that held them.
            hold_files(subject.tokenizer)
    recipe = replace(
        recipe,
        steps=recipe.steps or default_steps(recipe, len(Batcher(training, recipe.batch_size))),
        validation_examples=recipe.validation_examples
        if recipe.validation_examples is not None
        else len(validation) or None,
    )
    prompt = starter.opening_words(records) if recipe.method == "scratch" else None
    return Job(recipe, base, subject, training, validation, prompt, today, tokenizer_settings)


def _fit_length(recipe: Recipe, model: Decoder, is_length_given: bool) -> Recipe:
    context = model.config.rope.context_length
    if is_length_given and recipe.sequence_length > context:
        raise InputError(
            f"--sequence-length {recipe.sequence_length} is over the model's limit of {context}"
        )
    return replace(recipe, sequence_length=min(recipe.sequence_length, context))


def _make_trainable(model: Decoder, recipe: Recipe) -> None:
    if recipe.balance_weight and not model.config.num_local_experts:
        raise InputError(f"--balance-weight has no effect: {recipe.model} has no experts")
    if recipe.method == "lora":
        add_lora(model, recipe.lora_targets, recipe.lora_rank, recipe.lora_alpha)
        if recipe.quantize:
            quantize_model(model, recipe.quantize)
    elif recipe.method == "full":
        if model.config.packing is not None:
            raise InputError(f"{recipe.model} is quantized; leave out --full to train an adapter")
        _check_memory(model)
        # The product copies those that are float32 already, so that none depends on its file.
        model.apply(lambda weight: weight.astype(mx.float32) * 1)
        mx.eval(model.parameters())
        mapped_weights.release(model)


def _check_memory(model: Decoder) -> None:
    """The system would otherwise kill the process, with no word of why."""
    # A weight, its gradient and Adam's two moments, at four bytes each.
    needed = 16 * sum(value.size for _, value in tree_flatten(model.parameters()))
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > installed:
        raise InputError(
            f"--full needs at least {needed / 2**30:.1f} GiB of memory for this model, and this "
            f"machine has {installed / 2**30:.1f} GiB; leave it out to train an adapter"
        )


def _split(
    recipe: Recipe,
    subject: Checkpoint,
    records: list[Record],
    held_out: list[Record] | None,
    today: date,
) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and those to validate on."""

    def to_examples(source: list[Record]) -> list[Example]:
        dataset = make_dataset(
            source, subject.tokenizer, recipe.sequence_length, raw=recipe.raw, today=today
        )
        for warning in dataset.warnings():
            warn(warning)
        check_vocabulary(subject.model, max(max(entry.tokens) for entry in dataset.examples))
        return dataset.examples

    examples, count = to_examples(records), recipe.validation_examples
    if held_out is not None:
        return examples, to_examples(held_out)[:count]
    if count is None:
        count = min(len(examples) // 10, _VALIDATION_BATCHES * recipe.batch_size)
        if not count:
            warn("with under 10 examples none is held out; for validation, use --validation-data")
    if count >= len(examples):
        raise InputError(
            f"--validation-examples {count} leaves none of the {len(examples)} to train on"
        )
    return hold_out(examples, count)


def _fingerprint(examples: list[Example]) -> int:
    total = 0
    for example in examples:
        count = len(example.tokens)
        tokens = struct.pack(f"<{1 + count}I", count, *example.tokens)
        total = zlib.crc32(tokens + example.learned, total)
    return total
