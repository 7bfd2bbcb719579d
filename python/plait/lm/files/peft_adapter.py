"""Reads LoRA adapters in PEFT's format, which is also Plait's.

PEFT names a pair of matrices, A and B, after the layer that they adapt. It adapts the experts of
a layer as two fused parameters, `gate_up_proj` and `down_proj`, with all experts in one pair: A is
(experts * rank, inputs), and B is (outputs, rank * experts). Before release 0.19 it took every
expert's matrix for (inputs, outputs), so for most models the two had each other's places.
"""

import math
import re
from collections.abc import Sequence

import plait.core as mx
from plait.lm.files.adapter_reading import EMBEDDING, HEAD, AdapterReader, LowRank
from plait.lm.files.name_patterns import first_matches
from plait.lm.files.tensors import Tensors
from plait.lm.models.config import Config, Layout
from plait.lm.models.layouts import Location, locate
from plait.lm.storage.settings import Settings

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
_PREFIX = "base_model.model."
_SPARE_COPY = re.compile(r"\.(modules_to_save|original_module)\.")
_PAIR_KEY = re.compile(rf"{re.escape(_PREFIX)}(.+?)(\.base_layer)?\.lora_(embedding_)?[AB]\b.*")

# Options that say how an adapter was made, or what its tensors show too.
_PROVENANCE = (
    "auto_mapping",
    "base_model_name_or_path",
    "corda_config",
    "eva_config",
    "inference_mode",
    "layers_pattern",
    "lora_dropout",
    "megatron_core",
    "qalora_group_size",
    "revision",
)
# The other ways to initialise an adapter also change the base model's weights.
_PLAIN_INITIALISERS = (True, False, "gaussian", "eva", "orthogonal")


def pair_keys(module: str) -> tuple[str, str]:
    return f"{_PREFIX}{module}.lora_A.weight", f"{_PREFIX}{module}.lora_B.weight"


def bias_key(module: str, *, is_adapted: bool) -> str:
    return f"{_PREFIX}{module}{'.base_layer' * is_adapted}.bias"


def module_of(parameter: str) -> str:
    return parameter.rpartition(".")[0]


class PeftReader(AdapterReader):
    weights_file = WEIGHTS_FILE
    transposes_embedding = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        settings.choice("peft_type", ["LORA"])
        settings.choice("task_type", ["CAUSAL_LM"], "CAUSAL_LM")
        settings.choice("bias", ["none", "all", "lora_only"], "none")
        if settings.get("init_lora_weights", True) not in _PLAIN_INITIALISERS:
            raise settings.unsupported("init_lora_weights")
        self._rank, self._ranks = settings.count("r", 8), settings.section("rank_pattern")
        self._alpha = settings.number("lora_alpha", 8, zero=True)
        self._alphas = settings.section("alpha_pattern")
        self._is_rank_stabilised = settings.flag("use_rslora")
        self._is_dora = settings.flag("use_dora")
        self._keeps_tie = settings.flag("ensure_weight_tying")
        self._required_modules = _modules_in_every_layer(settings)
        self._parameters = _names(settings, "target_parameters")
        self._copied_modules = _names(settings, "modules_to_save")
        self._is_before_0_19 = _is_before_0_19(settings)
        for key in settings.unread():
            if key not in _PROVENANCE:
                raise settings.unsupported(key)

    def open(self, tensors: Tensors) -> None:
        super().open(tensors)
        # Beside a copied table, PEFT may store it again, and also the one that it replaces.
        for key, array in list(tensors.arrays.items()):
            if (plain := _SPARE_COPY.sub(".", key)) != key and plain in tensors.arrays:
                tensors.take(key, array.shape)
        modules = {found[1] for key in tensors.arrays if (found := _PAIR_KEY.fullmatch(key))}
        ends = "", ".weight", ".gate_up_proj", ".down_proj"
        names = [module + end for module in modules for end in ends]
        self._rank_keys = first_matches(self._ranks, names)
        self._alpha_keys = first_matches(self._alphas, names)

    def layouts(self, config: Config) -> Sequence[Layout]:
        """The layouts of each release of Transformers."""
        return [layout for layout in config.layouts if not layout.converted]

    def key_of(self, parameter: str) -> str | None:
        module, _, name = parameter.rpartition(".")
        keys = f"{_PREFIX}{parameter}", f"{_PREFIX}{module}.base_layer.{name}"
        return next((key for key in keys if key in self.tensors.arrays), None)

    def unties_head(self, config: Config) -> bool:
        # PEFT adapts or copies each module by itself, whatever shares its weight.
        is_adapted = self._has("lm_head") or self._embedding_module(config) is not None
        tables = [self._table(path, config) for path in (EMBEDDING, HEAD)]
        if tables[0] is not None and tables[1] is not None:
            return is_adapted or not mx.array_equal(tables[0], tables[1])
        copies = [name.rpartition(".")[2] for name in self._copied_modules]
        is_copied = "embed_tokens" in copies or "lm_head" in copies
        if is_copied and tables[0] is None and tables[1] is None:
            raise self.tensors.error("modules_to_save names a table that the adapter does not hold")
        return is_adapted or (is_copied and not self._keeps_tie)

    def read_embedding(self, config: Config) -> LowRank | None:
        if (module := self._embedding_module(config)) is None:
            return None
        rank, scale = self._rank_and_scale(module)
        a = self.tensors.take(f"{_PREFIX}{module}.lora_embedding_A", (rank, config.vocab_size))
        b = self.tensors.take(f"{_PREFIX}{module}.lora_embedding_B", (config.hidden_size, rank))
        return LowRank(a, b, scale, self._magnitudes(module, config.hidden_size))

    def read_projections(
        self, shapes: dict[str, tuple[int, ...]], config: Config
    ) -> dict[str, LowRank]:
        places = [
            (path, shape, location)
            for path, shape in shapes.items()
            for location in self._locations(f"{path}.weight", config)
        ]
        fused = [(shape, at) for _, shape, at in places if len(shape) == 3 and not at.per_expert]
        # A square matrix fits either way round, so PEFT's version decides if no shape does.
        is_swapped = max(
            (self._is_before_0_19, not self._is_before_0_19),
            key=lambda swapped: sum(bool(self._fused_keys(*each, swapped)) for each in fused),
        )
        pairs: dict[str, LowRank] = {}
        for path, shape, location in places:
            is_fused = len(shape) == 3 and not location.per_expert
            if is_fused and (keys := self._fused_keys(shape, location, is_swapped)):
                pairs[path] = self._read_fused(keys, shape, location, is_swapped)
            elif not is_fused and self._has(module_of(location.names[0])):
                pairs[path] = self._read_plain(shape, location)
        for path, shape, location in places:
            # Routers and experts go by several names, so no one name of theirs can be required.
            name = path.rpartition(".")[2]
            is_required = len(shape) == 2 and "_proj" in name and name in self._required_modules
            if is_required and path not in pairs:
                self.tensors.require(pair_keys(module_of(location.names[0])))
        return pairs

    def _locations(self, path: str, config: Config) -> list[Location]:
        return list(dict.fromkeys(locate(path, config, layout) for layout in self.layouts(config)))

    def _table(self, path: str, config: Config) -> mx.array | None:
        keys = (self.key_of(location.names[0]) for location in self._locations(path, config))
        return next((self.tensors.arrays[key] for key in keys if key), None)

    def _embedding_module(self, config: Config) -> str | None:
        modules = (module_of(location.names[0]) for location in self._locations(EMBEDDING, config))
        arrays = self.tensors.arrays
        return next(
            (name for name in modules if f"{_PREFIX}{name}.lora_embedding_A" in arrays), None
        )

    def _read_plain(self, shape: tuple[int, ...], location: Location) -> LowRank:
        modules = [module_of(name) for name in location.names]
        (rank, scale), *others = {
            self._rank_and_scale(self._target(name)) for name in location.names
        }
        if others:
            raise self._settings.error(
                f"rank_pattern and alpha_pattern must treat all experts like {modules[0]}"
            )
        outputs, inputs = shape[-2:]
        a = [self.tensors.take(pair_keys(module)[0], (rank, inputs)) for module in modules]
        b = [self.tensors.take(pair_keys(module)[1], (outputs, rank)) for module in modules]
        if location.per_expert:
            return LowRank(mx.stack(a), mx.stack(b), scale)
        return LowRank(a[0], b[0], scale, self._magnitudes(modules[0], outputs))

    def _magnitudes(self, module: str, size: int) -> mx.array | None:
        key = f"{_PREFIX}{module}.lora_magnitude_vector"
        key += ".weight" * (f"{key}.weight" in self.tensors.arrays)
        return self.tensors.take(key, (size,)) if self._is_dora else None

    def _fused_keys(
        self, shape: tuple[int, ...], location: Location, is_swapped: bool
    ) -> dict[str, tuple[int, int]]:
        """The keys of A and B with their shapes, if the adapter has them."""
        experts, outputs, inputs = shape
        outputs *= 1 if location.half is None else 2
        if is_swapped and not location.transposed:
            outputs, inputs = inputs, outputs
        rank, _ = self._rank_and_scale(location.names[0])
        shapes = (experts * rank, inputs), (outputs, rank * experts)
        # If both parameters are adapted, one pair wraps the other, and only shapes tell which.
        outer = module_of(location.names[0])
        for module in f"{outer}.base_layer", outer:
            stored = [self.tensors.arrays.get(key) for key in pair_keys(module)]
            if tuple(tensor.shape for tensor in stored if tensor is not None) == shapes:
                return dict(zip(pair_keys(module), shapes, strict=True))
        return {}

    def _read_fused(
        self,
        keys: dict[str, tuple[int, int]],
        shape: tuple[int, ...],
        location: Location,
        is_swapped: bool,
    ) -> LowRank:
        rank, scale = self._rank_and_scale(location.names[0])
        a, b = (self.tensors.take(key, stored_shape) for key, stored_shape in keys.items())
        a, b = a.reshape(shape[0], rank, -1), b.reshape(-1, rank, shape[0]).transpose(2, 0, 1)
        if is_swapped and not location.transposed:
            a, b = b.swapaxes(1, 2), a.swapaxes(1, 2)
        if location.half is None:
            return LowRank(a, b, scale)
        gate, up = (b[:, 0::2], b[:, 1::2]) if location.interleaved else mx.split(b, 2, axis=1)
        b, cut = (gate, up)[location.half], rank // 2
        # Two adapters that were fused for saving come apart again.
        if rank % 2 == 0 and not mx.any(gate[..., cut:]) and not mx.any(up[..., :cut]):
            own = slice(location.half * cut, (location.half + 1) * cut)
            a, b = a[:, own], b[..., own]
        return LowRank(a, b, scale)

    def _has(self, module: str) -> bool:
        return any(key in self.tensors.arrays for key in pair_keys(module))

    def _target(self, parameter: str) -> str:
        """The name that PEFT matches patterns against: the parameter's own, if it was listed."""
        is_listed = any(f".{parameter}".endswith(f".{name}") for name in self._parameters)
        return parameter if is_listed else module_of(parameter)

    def _rank_and_scale(self, name: str) -> tuple[int, float]:
        rank_key, alpha_key = self._rank_keys.get(name), self._alpha_keys.get(name)
        rank = self._rank if rank_key is None else self._ranks.count(rank_key)
        alpha = self._alpha if alpha_key is None else self._alphas.number(alpha_key, zero=True)
        return rank, alpha / (math.sqrt(rank) if self._is_rank_stabilised else rank)


def _names(settings: Settings, key: str) -> list[str]:
    names = settings.get(key, [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise settings.unsupported(key)
    return names


def _modules_in_every_layer(settings: Settings) -> list[str]:
    """The modules whose tensors must be there, as far as that is plain from the options."""
    modules = settings.get("target_modules")
    selections = [settings.get("layers_to_transform"), settings.get("exclude_modules")]
    return modules if isinstance(modules, list) and selections == [None, None] else []


def _is_before_0_19(settings: Settings) -> bool:
    release = re.match(r"(\d{1,9})\.(\d{1,9})", str(settings.get("peft_version")))
    # PEFT has written its release since 0.18, and this option always. Plait writes neither.
    if release is None:
        return "inference_mode" in settings and "peft_version" not in settings
    return (int(release[1]), int(release[2])) < (0, 19)
