"""GLM-4.5 and later: DeepSeek-V3's experts, and attention with RoPE on half of each head."""

from plait.lm.models.config import Config, width
from plait.lm.models.families.deepseek_v3 import read_layers
from plait.lm.models.parts.attention import read_attention
from plait.lm.models.parts.feed_forward import MixtureSpec, read_experts
from plait.lm.models.parts.routers import read_router
from plait.lm.models.rope import read_rope
from plait.lm.storage.settings import Settings

ARCHITECTURES = ("Glm4MoeForCausalLM",)


def read(settings: Settings) -> Config:
    attention = read_attention(
        settings,
        key_value_heads=8,
        bias=settings.flag("attention_bias"),
        norm="head" if settings.flag("use_qk_norm") else None,
    )
    experts, top_k = read_experts(settings, "n_routed_experts", 128, top_k=8)
    router = read_router(settings, experts, top_k, scale=1.0, groups=1, kept_groups=1)
    mixture = MixtureSpec(experts, top_k, width(settings, "moe_intermediate_size", 1408), router)
    rope = read_rope(settings, attention.head_dim, context=131072, fraction=0.5)
    return read_layers(settings, attention, mixture, rope, dense_layers=1, eps=1e-5)
