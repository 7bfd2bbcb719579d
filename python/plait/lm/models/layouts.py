"""The names and shapes under which a checkpoint stores each parameter of a decoder."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import plait.core as mx
from plait.lm.models.config import Config, Layout

_MIXTURE_PARAMETER = re.compile(r"layers\.(\d+)\.mlp\.(.+)")
_PACKED_PART = re.compile(r"\.(scales|biases)$")
_ZERO_CENTERED = re.compile(r"(^|_layer|\.[qk]_)norm\.weight$")
# A few numbers whose rounding would change which experts run, or how fast a state decays.
_KEEP_DTYPE = (".e_score_correction_bias", ".A_log", ".dt_bias")


def projection_names(gate: str, up: str, down: str) -> dict[str, str]:
    return {"gate_proj.weight": gate, "up_proj.weight": up, "down_proj.weight": down}


def fused_experts(block: str = "mlp") -> dict[str, str]:
    """As Transformers 5 has them in memory, and can save them."""
    gate_up = f"{block}.experts.gate_up_proj"
    return projection_names(gate_up, gate_up, f"{block}.experts.down_proj")


def named_experts(pattern: str) -> dict[str, str]:
    """With the name of each projection in place of the `*` in `pattern`."""
    return projection_names(*(pattern.replace("*", f"{x}_proj") for x in ("gate", "up", "down")))


def usual_layouts(*of_router: str) -> tuple[Layout, Layout, Layout]:
    """The layouts of most MoE families. `of_router` names parameters stored under the router."""
    router = {"router.weight": "mlp.gate.weight"} | {name: f"mlp.gate.{name}" for name in of_router}
    return (
        Layout(router | named_experts("mlp.experts.{expert}.*.weight")),
        Layout(router | fused_experts()),
        Layout(router | named_experts("mlp.switch_mlp.*.weight"), converted=True),
    )


@dataclass(frozen=True)
class Location:
    """Where a parameter is stored: as one tensor, as a tensor per expert, or as half of one."""

    names: tuple[str, ...]
    per_expert: bool = False
    # 0 for the gate's rows of a fused tensor, and 1 for the up projection's.
    half: int | None = None
    interleaved: bool = False
    # The last two axes are stored the other way round.
    transposed: bool = False
    # What is stored is the parameter plus this.
    shift: int = 0
    keeps_dtype: bool = False

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if self.per_expert:
            return shape[1:]
        if self.half is not None:
            shape = (shape[0], 2 * shape[1], *shape[2:])
        return (*shape[:-2], shape[-1], shape[-2]) if self.transposed else shape

    def extract(self, stored: mx.array) -> mx.array:
        """The parameter, from its tensor or the stack of its experts' tensors."""
        if self.transposed:
            stored = stored.swapaxes(-1, -2)
        if self.half is not None and self.interleaved:
            return stored[:, self.half :: 2]
        if self.half is not None:
            return mx.split(stored, 2, axis=1)[self.half]
        return stored - self.shift if self.shift else stored

    def combine(self, *parameters: mx.array) -> mx.array:
        """The inverse of `extract`, from the parameter or from both halves."""
        if self.half is None:
            stored = parameters[0] + self.shift if self.shift else parameters[0]
        else:
            stored = mx.flatten(mx.stack(list(parameters), axis=1 + self.interleaved), 1, 2)
        return stored.swapaxes(-1, -2) if self.transposed else stored


def locate(path: str, config: Config, layout: Layout) -> Location:
    """Finds the parameter that the decoder has at `path`."""
    keeps_dtype = path.endswith(_KEEP_DTYPE)
    match = _MIXTURE_PARAMETER.fullmatch(path)
    part = _PACKED_PART.sub(".weight", match[2]) if match else ""
    if match is None or part not in layout.mixture or not config.has_experts(int(match[1])):
        prefix = layout.head_prefix if path.startswith("lm_head.") else layout.prefix
        is_centered = config.zero_centered_norms and _ZERO_CENTERED.search(path) is not None
        return Location(
            (prefix + path,),
            transposed=layout.converted and path.endswith(".conv1d.weight"),
            shift=int(layout.converted and is_centered),
            keeps_dtype=keeps_dtype,
        )
    name = f"{layout.prefix}layers.{match[1]}.{layout.mixture[part]}"
    if packed := _PACKED_PART.search(path):
        name = name.removesuffix(".weight") + packed[0]
    if "{expert}" in name:
        names = (name.format(expert=expert) for expert in range(config.num_local_experts))
        return Location(tuple(names), per_expert=True)
    is_fused = list(layout.mixture.values()).count(layout.mixture[part]) == 2
    return Location(
        (name,),
        half=int(part.startswith("up_")) if is_fused else None,
        interleaved=is_fused and layout.interleaved,
        transposed=layout.transposed and path.endswith("_proj.weight"),
        keeps_dtype=keeps_dtype,
    )


def stored_tensors(
    parameters: Mapping[str, mx.array], config: Config, layout: Layout
) -> Iterator[tuple[str, mx.array]]:
    """The tensors of a checkpoint, unevaluated, from the parameters by their paths."""
    for path, parameter in parameters.items():
        location = locate(path, config, layout)
        if location.per_expert:
            yield from ((name, parameter[expert]) for expert, name in enumerate(location.names))
        elif location.half is None:
            yield location.names[0], location.combine(parameter)
        elif location.half == 0:
            up = parameters[path.replace(".gate_", ".up_")]
            yield location.names[0], location.combine(parameter, up)


def is_unused(name: str, config: Config) -> bool:
    """Whether a checkpoint may hold this tensor although no parameter comes from it."""
    # Old checkpoints store the rotary frequencies, which follow from the configuration.
    return name.endswith(".rotary_emb.inv_freq") or name.startswith(config.unused_tensors)


def published_layout(config: Config) -> Layout:
    return config.layouts[0]


def memory_layout(config: Config) -> Layout:
    """The names that PEFT's adapters use."""
    return config.layouts[1]


def mlx_layout(config: Config) -> Layout:
    return config.layouts[2]


def detect_layout(config: Config, names: Collection[str]) -> Layout:
    """The layout that explains the most of a checkpoint's final norm and first mixture."""
    first = next((i for i in range(config.num_hidden_layers) if config.has_experts(i)), None)
    parts = [] if first is None else published_layout(config).mixture
    paths = ["norm.weight", *(f"layers.{first}.mlp.{part}" for part in parts)]
    return max(
        config.layouts,
        key=lambda layout: sum(locate(path, config, layout).names[0] in names for path in paths),
    )
