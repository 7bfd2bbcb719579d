"""Reads what `mlx_lm lora` saves: a LoRA, a DoRA, or the weights of a full fine-tuning."""

from collections.abc import Sequence

import plait.core as mx
from plait.lm.files.adapter_reading import EMBEDDING, AdapterReader, LowRank
from plait.lm.models.config import Config, Layout
from plait.lm.models.layouts import locate, mlx_layout
from plait.lm.storage.settings import Settings


class MlxReader(AdapterReader):
    """The other options are those of the training run. The tensors show which layers it adapted."""

    weights_file = "adapters.safetensors"

    def __init__(self, settings: Settings) -> None:
        kind = settings.choice("fine_tune_type", ["lora", "dora", "full"], "lora")
        self._is_dora = kind == "dora" or settings.flag("use_dora")
        options = settings.section("lora_parameters")
        self._rank, self._scale = options.count("rank"), options.number("scale", zero=True)

    def layouts(self, config: Config) -> Sequence[Layout]:
        return [mlx_layout(config)]

    def key_of(self, parameter: str) -> str | None:
        return parameter if parameter in self.tensors.arrays else None

    def unties_head(self, config: Config) -> bool:
        return False

    def read_embedding(self, config: Config) -> LowRank | None:
        if (module := self._adapted(EMBEDDING, config)) is None:
            return None
        b = self.tensors.take(f"{module}.lora_a", (config.vocab_size, self._rank))
        a = self.tensors.take(f"{module}.lora_b", (self._rank, config.hidden_size))
        return self._pair(module, a, b)

    def read_projections(
        self, shapes: dict[str, tuple[int, ...]], config: Config
    ) -> dict[str, LowRank]:
        pairs, take = {}, self.tensors.take
        for path, (*experts, outputs, inputs) in shapes.items():
            if (module := self._adapted(f"{path}.weight", config)) is None:
                continue
            if experts:
                a = take(f"{module}.lora_a", (*experts, self._rank, inputs))
                b = take(f"{module}.lora_b", (*experts, outputs, self._rank))
                pairs[path] = LowRank(a, b, self._scale)
            else:
                a = take(f"{module}.lora_a", (inputs, self._rank))
                b = take(f"{module}.lora_b", (self._rank, outputs))
                pairs[path] = self._pair(module, a.T, b.T)
        return pairs

    def _adapted(self, path: str, config: Config) -> str | None:
        module = locate(path, config, mlx_layout(config)).names[0].removesuffix(".weight")
        return module if f"{module}.lora_a" in self.tensors.arrays else None

    def _pair(self, module: str, a: mx.array, b: mx.array) -> LowRank:
        magnitudes = self.tensors.take(f"{module}.m", (len(b),)) if self._is_dora else None
        return LowRank(a, b, self._scale, magnitudes)
