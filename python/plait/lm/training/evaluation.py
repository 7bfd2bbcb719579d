"""`evaluate`: measures a model on data, as a run measures it on its validation examples."""

import math
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import plait.core as mx
from plait.lm.data.batches import Batcher, hold_out
from plait.lm.data.examples import Dataset, Example, fingerprint, make_dataset
from plait.lm.data.formats import Columns, RecordParser
from plait.lm.data.reading import read_records
from plait.lm.data.records import DataWarnings, Record
from plait.lm.data.sources import PathLike, Sources, find_files
from plait.lm.errors import InputError
from plait.lm.files import hub
from plait.lm.files.loading import choose_base, load_base
from plait.lm.files.output import MANIFEST
from plait.lm.files.saved_run import result_or_checkpoint
from plait.lm.messages import warn
from plait.lm.models.config import count_or_zero
from plait.lm.models.decoder import Decoder
from plait.lm.storage.settings import Settings
from plait.lm.text.tokenizer import Tokenizer
from plait.lm.training.datasets import check_ids
from plait.lm.training.loss import summed_loss
from plait.lm.training.recipe import DEFAULT_LENGTH, OptionError, check_option


@dataclass(frozen=True)
class Evaluation:
    """The mean cross entropy `loss` of the learned `tokens` in some `examples`.

    `perplexity` is its exponential. `base` has the same measures without the adapter, if any.
    """

    loss: float
    perplexity: float
    tokens: int
    examples: int
    base: "Evaluation | None" = None


def evaluate(
    model: Decoder | PathLike | None = None,
    data: Sources | None = None,
    *,
    adapter: PathLike | None = None,
    tokenizer: Tokenizer | None = None,
    revision: str | None = None,
    dtype: mx.Dtype | None = None,
    quantize: int | None = None,
    columns: Columns = None,
    raw: bool | None = None,
    sequence_length: int | None = None,
    batch_size: int = 1,
) -> Evaluation:
    """Measures a model on the tokens of `data` that training would learn.

    `model` is a loaded one, which needs its `tokenizer`, or is loaded with `adapter`, `revision`,
    `dtype` and `quantize` as `load` does. If `train` made it, `columns`, `raw` and
    `sequence_length` are by default those of that run, so its validation data gives its validation
    loss.

    Raises:
        InputError: An option or a file cannot be used, or the loss is not finite.
    """
    if data is None:
        raise OptionError("evaluation needs --data")
    batch_size = check_option("batch_size", batch_size) or 1
    if isinstance(model, Decoder):
        if tokenizer is None or (adapter, revision, dtype, quantize) != (None,) * 4:
            raise OptionError("a loaded model needs its tokenizer, and no option for loading")
        run = Settings({}, "")
    else:
        base = choose_base(model, dtype, quantize, adapter, revision)
        run = _options_of_run(adapter or base.model, None if adapter else base.revision)
    records = _read(data, columns, run.get("columns"))
    if not isinstance(model, Decoder):
        model, own_tokenizer = load_base(base, adapter)
        tokenizer = tokenizer or own_tokenizer
    assert tokenizer is not None
    length = check_option("sequence_length", sequence_length)
    length = length or run.count("sequence_length", DEFAULT_LENGTH)
    dataset = make_dataset(
        records,
        tokenizer,
        min(length, model.config.rope.context_length),
        raw=run.flag("raw") if raw is None else raw,
        today=_day_of(run),
    )
    dataset.warnings.log()
    _warn_if_trained_on(dataset.examples, run)
    result = _measure(model, dataset, batch_size)
    if adapter is None:
        return result
    # The two need not fit in memory together.
    del model
    plain, _ = load_base(base)
    if max(max(example.tokens) for example in dataset.examples) >= plain.config.vocab_size:
        return result
    return replace(result, base=_measure(plain, dataset, batch_size))


def read_examples(
    tokenizer: Tokenizer,
    data: Sources,
    *,
    columns: Columns = None,
    raw: bool = False,
    sequence_length: int = DEFAULT_LENGTH,
) -> list[Example]:
    """The examples that `train` would make of `data`, in its order, for a loop of one's own."""
    warnings = DataWarnings()
    parser = RecordParser(columns, warnings)
    records = read_records(find_files(data, warnings).main, parser)
    parser.require_columns()
    length = check_option("sequence_length", sequence_length)
    dataset = make_dataset(records, tokenizer, length, raw=raw)
    warnings.log()
    dataset.warnings.log()
    return dataset.examples


def _read(data: Sources, columns: Columns, columns_of_run: Any) -> list[Record]:
    warnings = DataWarnings()
    parser = RecordParser(columns or (str(columns_of_run) if columns_of_run else None), warnings)
    records = read_records(find_files(data, warnings, to_measure=True).main, parser)
    if columns:
        parser.require_columns()
    warnings.log()
    return records


def _options_of_run(result: PathLike, revision: str | None) -> Settings:
    source = hub.locate(result, revision)
    source.fetch_small([], [MANIFEST])
    path = result_or_checkpoint(source.folder) / MANIFEST
    return Settings.read(path).section("examples") if path.exists() else Settings({}, "")


def _warn_if_trained_on(examples: list[Example], run: Settings) -> None:
    rest, _ = hold_out(examples, count_or_zero(run, "validation_count", 0, limit=2**31))
    for trained in examples, rest:
        if trained and fingerprint(trained) == run.get("training_crc32"):
            return warn(
                f"the run was trained on {len(trained):,} of these {len(examples):,} examples, so "
                "this loss is too good; measure other data, or see its validation loss"
            )


def _day_of(run: Settings) -> date | None:
    try:
        return date.fromisoformat(str(run.get("date"))) if "date" in run else None
    except ValueError:
        raise run.unsupported("date") from None


def _measure(model: Decoder, dataset: Dataset, batch_size: int) -> Evaluation:
    check_ids(dataset, model.config)
    examples = dataset.examples
    total, was_training = 0.0, model.training
    model.eval()
    try:
        for batch in Batcher(examples, batch_size).one_pass():
            inputs, targets, loss_mask = map(
                mx.array, (batch.inputs, batch.targets, batch.loss_mask)
            )
            total += float(summed_loss(model, model.hidden_states(inputs), targets, loss_mask))
    finally:
        model.train(was_training)
    tokens = sum(example.target_count for example in examples)
    loss = total / tokens
    if not math.isfinite(loss):
        raise InputError(f"the loss is {loss}, so the weights are damaged or overflow their dtype")
    # Beyond this, the exponential is more than a float holds.
    perplexity = math.exp(min(loss, 709))
    return Evaluation(loss, perplexity, tokens, len(examples))
