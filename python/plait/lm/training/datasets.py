"""Reads the data that a recipe names, and makes its examples for training and for validation."""

from dataclasses import dataclass, replace
from datetime import date

from plait.lm.data.batches import hold_out
from plait.lm.data.examples import Dataset, Example, make_dataset
from plait.lm.data.formats import RecordParser
from plait.lm.data.reading import read_records
from plait.lm.data.records import DataWarnings, Progress, Record
from plait.lm.data.sources import find_files
from plait.lm.errors import InputError
from plait.lm.messages import warn
from plait.lm.models.config import Config
from plait.lm.text.tokenizer import Tokenizer
from plait.lm.training import starter
from plait.lm.training.recipe import Recipe

_VALIDATION_BATCHES = 8


@dataclass(frozen=True)
class Split:
    """`whole` has the examples of the main data, before any were held out."""

    whole: Dataset
    training: list[Example]
    validation: list[Example]


class RunData:
    """The records of a run's data files, not yet tokenized.

    Reading needs no model, so a fault in a file is found before a model is downloaded.
    """

    def __init__(self, recipe: Recipe, progress: Progress | None, as_first_release: bool) -> None:
        self._progress, self._as_first_release = progress, as_first_release
        warnings = DataWarnings()
        parser = RecordParser(recipe.columns, warnings)
        files = find_files(recipe.data or [], warnings)
        if recipe.validation_data:
            files.validation = find_files(recipe.validation_data, warnings, to_measure=True).main
        main, held_out = (
            read_records(paths, parser, progress, as_first_release=as_first_release)
            if paths
            else []
            for paths in (files.main, files.validation)
        )
        parser.require_columns()
        warnings.log()
        self.records: list[Record] = main or starter.built_in_text(as_first_release)
        self._held_out: list[Record] = held_out

    def split(self, recipe: Recipe, tokenizer: Tokenizer, config: Config, today: date) -> Split:
        def to_dataset(records: list[Record]) -> Dataset:
            dataset = make_dataset(
                records,
                tokenizer,
                recipe.sequence_length,
                raw=recipe.raw,
                today=today,
                progress=self._progress,
                as_first_release=self._as_first_release,
            )
            dataset.warnings.log()
            check_ids(dataset, config)
            return dataset

        whole, count = to_dataset(self.records), recipe.validation_examples
        examples = whole.examples
        if self._held_out:
            return Split(whole, examples, to_dataset(self._held_out).examples[:count])
        if count is None:
            count = min(len(examples) // 10, _VALIDATION_BATCHES * recipe.batch_size)
            if not count:
                warn(
                    "with under 10 examples none is held out; for validation, use --validation-data"
                )
        if count >= len(examples):
            raise InputError(
                f"--validation-examples {count} leaves none of the {len(examples)} to train on"
            )
        return Split(whole, *hold_out(examples, count))


def check_ids(dataset: Dataset, config: Config) -> None:
    for example, place in zip(dataset.examples, dataset.places, strict=True):
        if (largest := max(example.tokens)) >= config.vocab_size:
            raise InputError(
                f"{place}: the tokenizer gave id {largest}, but the model's vocab_size is "
                f"{config.vocab_size}, so the two do not belong together"
            )


def fit_length(recipe: Recipe, config: Config, is_length_given: bool) -> Recipe:
    context = config.rope.context_length
    if is_length_given and recipe.sequence_length > context:
        raise InputError(
            f"--sequence-length {recipe.sequence_length} is over the model's limit of {context}"
        )
    return replace(recipe, sequence_length=min(recipe.sequence_length, context))
