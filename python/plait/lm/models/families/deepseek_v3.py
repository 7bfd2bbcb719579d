"""DeepSeek-V3, R1 and Moonlight: latent attention, a sigmoid router and shared experts."""

from dataclasses import replace

from plait.lm.models.config import (
    MAX_EXPERTS,
    MAX_HEAD_DIM,
    MAX_HEADS,
    MAX_LAYERS,
    MAX_WIDTH,
    Config,
    MixerSpec,
    count_or_null,
    count_or_zero,
    layer_count,
    read_decoder,
    true_if_absent,
    width,
)
from plait.lm.models.layouts import usual_layouts
from plait.lm.models.parts.feed_forward import MixtureSpec, read_dense, read_experts
from plait.lm.models.parts.latent_attention import LatentAttentionSpec
from plait.lm.models.parts.routers import read_router
from plait.lm.models.rope import Rope, read_rope
from plait.lm.storage.settings import Settings

ARCHITECTURES = ("DeepseekV3ForCausalLM",)


def read(settings: Settings) -> Config:
    # The published models come with code, for releases of Transformers that had none for them.
    settings.get("auto_map")
    attention = LatentAttentionSpec(
        heads=settings.count("num_attention_heads", limit=MAX_HEADS),
        q_lora_rank=count_or_null(settings, "q_lora_rank", 1536, MAX_WIDTH),
        kv_lora_rank=width(settings, "kv_lora_rank", 512),
        nope_dim=settings.count("qk_nope_head_dim", 128, limit=MAX_HEAD_DIM),
        rope_dim=settings.count("qk_rope_head_dim", 64, limit=MAX_HEAD_DIM),
        value_dim=settings.count("v_head_dim", 128, limit=MAX_HEAD_DIM),
        interleaved=true_if_absent(settings, "rope_interleave"),
        bias=settings.flag("attention_bias"),
        dropout=settings.fraction("attention_dropout"),
    )
    experts, top_k = read_experts(settings, "n_routed_experts", 256, top_k=8)
    router = read_router(settings, experts, top_k, scale=2.5, groups=8, kept_groups=4)
    mixture = MixtureSpec(experts, top_k, width(settings, "moe_intermediate_size", 2048), router)
    rope = read_rope(settings, attention.rope_dim, context=4096)
    return read_layers(settings, attention, mixture, rope, dense_layers=3, eps=1e-6)


def read_layers(
    settings: Settings,
    attention: MixerSpec,
    mixture: MixtureSpec,
    rope: Rope,
    *,
    dense_layers: int,
    eps: float,
) -> Config:
    """The first layers are dense. In a checkpoint, those after the last predict further tokens."""
    if settings.get("moe_layer_freq", 1) != 1:
        raise settings.unsupported("moe_layer_freq")
    count = layer_count(settings)
    dense_layers = count_or_zero(settings, "first_k_dense_replace", dense_layers)
    shared = count_or_zero(
        settings, "n_shared_experts", int("n_shared_experts" not in settings.values), MAX_EXPERTS
    )
    mixture = replace(mixture, shared_width=shared * mixture.width)
    extra = count_or_zero(settings, "num_mtp_layers", 1, MAX_LAYERS)
    extra = count_or_zero(settings, "num_nextn_predict_layers", extra, MAX_LAYERS)
    unused = [f"model.layers.{count + index}." for index in range(extra)]
    if not shared:
        # Transformers saves them all the same, with no elements.
        unused += [f"model.layers.{index}.mlp.shared_experts." for index in range(count)]
    return read_decoder(
        settings,
        attention,
        [read_dense(settings) if index < dense_layers else mixture for index in range(count)],
        rope,
        eps=eps,
        balance_weight=0.0,
        layouts=usual_layouts("e_score_correction_bias"),
        unused_tensors=tuple(unused),
    )
