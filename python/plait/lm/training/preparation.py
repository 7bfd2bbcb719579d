"""Makes the model and the examples that a recipe asks for."""

import os
import tempfile
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import plait.core as mx
from plait.lm import parallel
from plait.lm.data.batches import Batcher
from plait.lm.data.examples import Example, fingerprint
from plait.lm.data.records import Progress
from plait.lm.errors import InputError
from plait.lm.files.adapter import Adapter
from plait.lm.files.base import Base, dtype_name
from plait.lm.files.checkpoint import Checkpoint, fetch_metadata, open_checkpoint
from plait.lm.files.loading import choose_base
from plait.lm.files.memory import TrainingWorkload, Workload, check_fits
from plait.lm.files.quantization import FIRST_VERSION, Quantization
from plait.lm.models.families import read_config
from plait.lm.models.lora import add_lora
from plait.lm.storage.settings import Settings
from plait.lm.text.tokenizer import Tokenizer, hold_files, is_overlaid, split_as_first_release
from plait.lm.training import starter
from plait.lm.training.base_model import BaseModel
from plait.lm.training.datasets import RunData, Split, fit_length
from plait.lm.training.recipe import Options, Recipe
from plait.lm.training.resuming import Resumption


@dataclass(frozen=True)
class Job:
    """The model, the examples and the recipe of a run, with every default resolved."""

    recipe: Recipe
    base: BaseModel | None
    # The model that is being trained, with its tokenizer.
    checkpoint: Checkpoint
    training: list[Example]
    validation: list[Example]
    # What a model from scratch is asked to continue, once it is trained.
    sample_prompt: str | None
    # What chat templates print as the date. A run keeps its first, or its examples would change.
    today: date
    as_first_release: bool
    quantization: Quantization | None

    @property
    def commit(self) -> str | None:
        return None if self.base is None else self.base.commit

    @property
    def base_record(self) -> Base:
        return Base(str(self.recipe.model), self.commit, _dtype(self.recipe), self.quantization)

    def fingerprints(self) -> dict[str, int]:
        """The checksums that docs/reference/formats.md defines. It reads the whole model."""
        found = {} if self.base is None else self.base.fingerprints()
        found["training"] = fingerprint(self.training)
        found["validation"] = fingerprint(self.validation)
        return found

    def count_trained(self) -> int:
        model = self.checkpoint.model
        return sum(parallel.unsharded_sizes(model, model.trainable_parameters()).values())

    def count_weights(self) -> int:
        """The number of parameters, counted as if none were quantized."""
        model = self.checkpoint.model
        sizes = parallel.unsharded_sizes(model, model.parameters())
        for path, layer in model.named_modules():
            if "scales" in layer:
                sizes[f"{path}.weight"] = sizes.pop(f"{path}.scales") * layer.group_size
                sizes.pop(f"{path}.biases", None)
        return sum(sizes.values())

    def check_weights(self) -> None:
        """Raises if the frozen weights are no longer those that the run began with."""
        if self.base is not None and self.recipe.method == "lora":
            self.base.check_unchanged()


class ModelLoader:
    """Reads the config and the tokenizer at once, and fetches the weights only in `load`."""

    def __init__(
        self,
        recipe: Recipe,
        data: RunData,
        adapter: Adapter | None,
        resumption: Resumption | None,
        workspace: Path,
    ) -> None:
        self._recipe, self._adapter = recipe, adapter
        self._files = self._new = None
        mx.random.seed(recipe.seed)
        if recipe.model is not None:
            commit = resumption.commit_for(recipe) if resumption else None
            self._files = fetch_metadata(recipe.model, commit or recipe.revision)
        if resumption is not None and recipe.method != "lora":
            self._folder = resumption.path
        elif self._files is not None:
            self._folder = self._files.folder
        else:
            self._folder = workspace
            self._new = starter.new_checkpoint(data.records, recipe.sequence_length, workspace)
        self.tokenizer = adapter.tokenizer(self._folder) if adapter else Tokenizer(self._folder)
        settings = self._new.settings if self._new else Settings.read(self._folder / "config.json")
        self.config = read_config(settings)
        if recipe.method == "full" and self.config.quantization_config is not None:
            raise InputError(f"{recipe.model} is quantized; leave out --full to train an adapter")
        if recipe.balance_weight and not self.config.num_local_experts:
            raise InputError(f"--balance-weight has no effect: {recipe.model} has no experts")

    def load(
        self, quantization: Quantization | None, expert_group: parallel.Group | None
    ) -> tuple[BaseModel | None, Checkpoint]:
        recipe, base = self._recipe, None
        if self._files is not None:
            self._files.fetch_weights()
            base = BaseModel(self._files)
        if self._new is None:
            loaded = open_checkpoint(self._folder, _dtype(recipe), expert_group, quantization)
        else:
            loaded = self._new
            if expert_group is not None:
                parallel.shard_experts(loaded.model, expert_group)
        if self._adapter is not None:
            self._adapter.apply(loaded.model, to_train=True)
        elif recipe.method == "lora":
            add_lora(loaded.model, recipe.lora_targets, recipe.lora_rank, recipe.lora_alpha)
        elif recipe.method == "full":
            _make_trainable(loaded)
        if recipe.method != "lora" or is_overlaid(self.tokenizer):
            # Every save copies the tokenizer's files, and by then the checkpoint or the temporary
            # folder that had them may be gone.
            hold_files(self.tokenizer)
        return base, replace(loaded, tokenizer=self.tokenizer)


def with_initial_adapter(options: Options) -> tuple[Options, Adapter | None]:
    """Opens `init_adapter`, and fills in the model options that were left out from its base."""
    if options["init_adapter"] is None or options["full"]:
        return options, None
    adapter = Adapter(options["init_adapter"])
    base = choose_base(options["model"], None, options["quantize"], adapter, options["revision"])
    found = {
        "model": os.fspath(base.model),
        "revision": base.revision,
        "dtype": options["dtype"] or (base.dtype and dtype_name(base.dtype)),
        "quantize": base.quantization and base.quantization.bits,
    }
    return options | found, adapter


def prepare(
    recipe: Recipe,
    *,
    today: date,
    adapter: Adapter | None,
    resumption: Resumption | None,
    as_first_release: bool,
    expert_group: parallel.Group | None,
    is_length_given: bool,
    progress: Progress,
) -> Job:
    """Loads the data and the model.

    The examples and the memory are checked first, since the weights may be a long download.
    """
    data = RunData(recipe, progress, as_first_release)
    with tempfile.TemporaryDirectory(prefix="plait-") as workspace:
        loader = ModelLoader(recipe, data, adapter, resumption, Path(workspace))
        if as_first_release:
            split_as_first_release(loader.tokenizer)
        recipe = fit_length(recipe, loader.config, is_length_given)
        split = data.split(recipe, loader.tokenizer, loader.config, today)
        prompt = None
        if recipe.method == "scratch":
            prompt = starter.opening_words(data.records) if recipe.data else starter.BUILT_IN_PROMPT
        del data
        recipe = count_steps(recipe, split)
        if resumption is not None:
            resumption.check_steps(recipe)
        quantization = _quantization(recipe, adapter, resumption)
        check_fits(loader.config, _workload(recipe, split, quantization, expert_group is not None))
        base, loaded = loader.load(quantization, expert_group)
    examples = split.training, split.validation
    return Job(recipe, base, loaded, *examples, prompt, today, as_first_release, quantization)


def count_steps(recipe: Recipe, split: Split) -> Recipe:
    """Settles the defaults that depend on the examples."""
    batcher = Batcher(split.training, recipe.batch_size, recipe.packed_length)
    count = recipe.validation_examples
    count = len(split.validation) or None if count is None else count
    return replace(recipe, steps=recipe.steps_for(len(batcher)), validation_examples=count)


def _dtype(recipe: Recipe) -> mx.Dtype | None:
    return getattr(mx, recipe.dtype) if recipe.dtype else None


def _quantization(
    recipe: Recipe, adapter: Adapter | None, resumption: Resumption | None
) -> Quantization | None:
    """A resumed run, or one that starts from an adapter, keeps its version of the quantization."""
    if recipe.quantize is None:
        return None
    if resumption is not None:
        return Quantization(recipe.quantize, resumption.saved.quantization_version or FIRST_VERSION)
    if adapter is not None:
        return adapter.provenance.quantization_to(recipe.quantize)
    return Quantization(recipe.quantize)


def _make_trainable(loaded: Checkpoint) -> None:
    # Multiplying by 1 copies weights that are float32 already, so none stays mapped from its file.
    loaded.model.apply(lambda weight: weight.astype(mx.float32) * 1)
    mx.eval(loaded.model.parameters())


def _workload(
    recipe: Recipe, split: Split, quantization: Quantization | None, shares_experts: bool
) -> Workload:
    group = mx.distributed.init()
    longest = max(example.length for example in split.training)
    training = TrainingWorkload(
        -(-recipe.batch_size // group.size()), recipe.packed_length or longest
    )
    if recipe.method == "lora":
        training = replace(training, targets=recipe.lora_targets, rank=recipe.lora_rank)
    sharing = parallel.local_world_size(group), group.size() if shares_experts else 1
    return Workload(_dtype(recipe), quantization, training, *sharing)
