"""Adds to a `config.json` the keys that mlx-lm and llama.cpp read, and Transformers 5 drops."""

from typing import Any

Values = dict[str, Any]


def with_older_keys(values: Values) -> Values:
    older: Values = {}
    if "text_config" in values:
        older["text_config"] = with_older_keys(values["text_config"])
    if "num_local_experts" in values:
        older["num_experts"] = values["num_local_experts"]
    kinds = values.get("layer_types") or []
    if "linear_attention" in kinds and "full_attention" in kinds:
        older["full_attention_interval"] = kinds.index("full_attention") + 1
    rope = values.get("rope_parameters")
    if isinstance(rope, dict) and "rope_theta" in rope:
        older |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
        older["rope_scaling"] = None if rope.get("rope_type", "default") == "default" else rope
    return values | older


def as_mlx_lm_knows_it(values: Values) -> Values:
    """Wraps the config of Qwen3.5-MoE, which mlx-lm knows only by its multimodal type."""
    if values["model_type"] == "qwen3_5_moe_text":
        return {"model_type": "qwen3_5_moe", "text_config": values}
    return values
