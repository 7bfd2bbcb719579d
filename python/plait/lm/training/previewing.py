"""`preview`: shows a run's examples as the model will see them, with no weights."""

import re
import tempfile
from collections.abc import Iterator
from datetime import date
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from plait.lm.data.examples import CUT, EMPTY, TOO_LONG, Example
from plait.lm.data.records import Progress
from plait.lm.data.sources import PathLike, Sources
from plait.lm.text.tokenizer import Tokenizer
from plait.lm.training.datasets import RunData, Split, fit_length
from plait.lm.training.preparation import ModelLoader, count_steps, with_initial_adapter
from plait.lm.training.recipe import OPTION_NAMES, Options, Recipe, check_options, choose_recipe

_LONGEST_PART = 1200
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


def preview(
    model: PathLike | None = None, data: Sources | None = None, *, count: int = 3, **options: Any
) -> str:
    """What `plait train --preview` prints: `count` examples, and the counts of all of them.

    `options` are those of `train` that describe the run. The model's weights are not needed.
    """
    if unknown := options.keys() - set(OPTION_NAMES):
        raise TypeError(f"preview() got an unexpected keyword argument {min(unknown)!r}")
    return describe_examples(check_options(options | {"model": model, "data": data}), count)


def describe_examples(options: Options, count: int = 3, progress: Progress | None = None) -> str:
    options, adapter = with_initial_adapter(options)
    recipe = choose_recipe(options, 1)
    data = RunData(recipe, progress, as_first_release=False)
    with tempfile.TemporaryDirectory(prefix="plait-") as workspace:
        loader = ModelLoader(recipe, data, adapter, None, Path(workspace))
        recipe = fit_length(recipe, loader.config, options["sequence_length"] is not None)
        split = data.split(recipe, loader.tokenizer, loader.config, date.today())
        recipe = count_steps(recipe, split)
        return "\n".join([*_examples(split, loader.tokenizer, count), *_counts(split, recipe)])


def _examples(split: Split, tokenizer: Tokenizer, count: int) -> Iterator[str]:
    examples, places = split.whole.examples, split.whole.places
    yield "Learned tokens are «marked like this»; the model only reads the others.\n"
    # From all over the data, since its start is often unlike the rest.
    last = len(examples) - 1
    for index in dict.fromkeys(last * number // max(count - 1, 1) for number in range(count)):
        example = examples[index]
        counts = f"{len(example.tokens):,} tokens, {example.target_count:,} learned"
        yield f"--- {places[index]}: {counts}"
        yield _marked(example, tokenizer) + "\n"


def _marked(example: Example, tokenizer: Tokenizer) -> str:
    # Nothing comes before the first token, so it is never predicted.
    pairs = zip(example.tokens, b"\0" + example.learned[1:], strict=True)
    text, before = "", list[int]()
    for is_learned, run in groupby(pairs, itemgetter(1)):
        tokens = [token for token, _ in run]
        part = "".join(tokenizer.decode_stream(tokens, before))
        if len(part) > _LONGEST_PART:
            half = _LONGEST_PART // 3
            part = f"{part[:half]} [... {len(part) - 2 * half:,} characters ...] {part[-half:]}"
        text += f"«{part}»" if is_learned else part
        before += tokens
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _counts(split: Split, recipe: Recipe) -> Iterator[str]:
    for name, examples in ("Training", split.training), ("Validation", split.validation):
        tokens = [len(example.tokens) for example in examples]
        learned = sum(example.target_count for example in examples)
        details = f", {sum(tokens):,} tokens, {learned:,} learned" if examples else ""
        longest = f"; the longest has {max(tokens):,}" if examples else ""
        yield f"{name}: {len(examples):,} examples{details}{longest}"
    cut, too_long, empty = (split.whole.warnings.counts.get(it, 0) for it in (CUT, TOO_LONG, EMPTY))
    yield f"Records cut short at --sequence-length {recipe.sequence_length}: {cut:,}"
    yield f"Records skipped: {too_long:,} with too long a prompt, {empty:,} with nothing to learn"
    yield f"Steps: {recipe.steps:,}"
