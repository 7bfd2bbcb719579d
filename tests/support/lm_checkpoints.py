"""Writes tiny checkpoints for the language-model tests, and runs them in plain NumPy."""

import json

import numpy as np
import tokenizers
from safetensors.numpy import save_file

CHAT_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
SPECIAL_TOKENS = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
SIZES = {
    "vocab_size": 260,
    "hidden_size": 16,
    "intermediate_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
    "max_position_embeddings": 2048,
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
FAMILIES = {
    "llama": {},
    "mixtral": EXPERTS,
    "granitemoe": {
        **EXPERTS,
        "attention_multiplier": 0.3,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.4,
        "logits_scaling": 2.0,
        "tie_word_embeddings": True,
    },
}


def make_config(model_type="mixtral", **changes):
    return {"model_type": model_type, **SIZES, **FAMILIES[model_type], **changes}


def write_tokenizer(folder, **settings):
    """One token for each byte, after the special ones."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate(SPECIAL_TOKENS + alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"eos_token": "<|end|>", "chat_template": CHAT_TEMPLATE, **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def random_tensors(config):
    """Weights under the names of the family's published checkpoints."""
    dims, inner, experts = (
        config.get(key) for key in ("hidden_size", "intermediate_size", "num_local_experts")
    )
    head_dim = config.get("head_dim", dims // config["num_attention_heads"])
    queries, keys = (head_dim * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    layer = {"input_layernorm.weight": (dims,), "post_attention_layernorm.weight": (dims,)}
    for name, shape in zip(
        "qkvo", [(queries, dims), (keys, dims), (keys, dims), (dims, queries)], strict=True
    ):
        layer[f"self_attn.{name}_proj.weight"] = shape
        if config.get("attention_bias"):
            layer[f"self_attn.{name}_proj.bias"] = shape[:1]
    if "num_local_experts" not in config:
        layer["mlp.gate_proj.weight"] = layer["mlp.up_proj.weight"] = (inner, dims)
        layer["mlp.down_proj.weight"] = (dims, inner)
    elif config["model_type"] == "mixtral":
        layer["block_sparse_moe.gate.weight"] = (experts, dims)
        for expert in range(experts):
            for name, shape in ("w1", (inner, dims)), ("w3", (inner, dims)), ("w2", (dims, inner)):
                layer[f"block_sparse_moe.experts.{expert}.{name}.weight"] = shape
    else:
        layer["block_sparse_moe.router.layer.weight"] = (experts, dims)
        layer["block_sparse_moe.input_linear.weight"] = (experts, 2 * inner, dims)
        layer["block_sparse_moe.output_linear.weight"] = (experts, dims, inner)
    shapes = {
        "model.embed_tokens.weight": (config["vocab_size"], dims),
        "model.norm.weight": (dims,),
    }
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (config["vocab_size"], dims)
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    random = np.random.default_rng(0)
    return {
        name: random.normal(float("norm" in name), 0.3, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_model(folder, config=None, tensors=None):
    config = config or make_config()
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors or random_tensors(config), folder / "model.safetensors")
    write_tokenizer(folder)
    return folder


def softmax(x):
    exponentials = np.exp(x - x.max())
    return exponentials / exponentials.sum()


def reference_logits(config, tensors, tokens):
    """The model's logits for one sequence, a token, a head and an expert at a time."""
    weights = {name: tensor.astype(np.float64) for name, tensor in tensors.items()}

    def norm(x, name):
        scale = np.sqrt((x**2).mean(-1, keepdims=True) + config["rms_norm_eps"])
        return x / scale * weights[f"{name}.weight"]

    x = weights["model.embed_tokens.weight"][tokens] * config.get("embedding_multiplier", 1)
    residual = config.get("residual_multiplier", 1)
    for index in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{index}."
        layer = {name.removeprefix(prefix): value for name, value in weights.items()}
        x = x + residual * _attention(config, layer, norm(x, prefix + "input_layernorm"))
        rows = norm(x, prefix + "post_attention_layernorm")
        x = x + residual * np.array([_feed_forward(config, layer, row) for row in rows])
    head = weights.get("lm_head.weight", weights["model.embed_tokens.weight"])
    return norm(x, "model.norm") @ head.T / config.get("logits_scaling", 1)


def _attention(config, layer, x):
    def project(name, value):
        name = f"self_attn.{name}_proj"
        return value @ layer[f"{name}.weight"].T + layer.get(f"{name}.bias", 0)

    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    queries = project("q", x).reshape(len(x), heads, -1)
    keys, values = (project(name, x).reshape(len(x), key_heads, -1) for name in "kv")
    half = queries.shape[-1] // 2
    angles = np.arange(len(x))[:, None, None] / config["rope_theta"] ** (np.arange(half) / half)
    queries, keys = (
        (part[..., :half] + 1j * part[..., half:]) * np.exp(1j * angles) for part in (queries, keys)
    )
    scale = config.get("attention_multiplier", (2 * half) ** -0.5)
    mixed = np.zeros((len(x), heads, 2 * half))
    for position, head in np.ndindex(len(x), heads):
        seen = slice(max(position + 1 - config.get("sliding_window", len(x)), 0), position + 1)
        shared = head * key_heads // heads
        scores = (keys[seen, shared] @ queries[position, head].conj()).real
        mixed[position, head] = softmax(scale * scores) @ values[seen, shared]
    return project("o", mixed.reshape(len(x), -1))


def _feed_forward(config, layer, row):
    def gated(gate, up, down):
        return down @ (gate @ row / (1 + np.exp(-gate @ row)) * (up @ row))

    if "num_local_experts" not in config:
        return gated(*(layer[f"mlp.{name}_proj.weight"] for name in ("gate", "up", "down")))
    block = {name.removeprefix("block_sparse_moe."): value for name, value in layer.items()}

    def expert(index):
        if config["model_type"] == "mixtral":
            return gated(*(block[f"experts.{index}.w{part}.weight"] for part in (1, 3, 2)))
        gate, up = np.split(block["input_linear.weight"][index], 2)
        return gated(gate, up, block["output_linear.weight"][index])

    scores = block.get("gate.weight", block.get("router.layer.weight")) @ row
    chosen = np.argsort(-scores)[: config["num_experts_per_tok"]]
    return softmax(scores[chosen]) @ np.array([expert(index) for index in chosen])


def write_sentencepiece_tokenizer(folder, **settings):
    """Laid out as one that was converted from SentencePiece. Its ids are 0 to 13."""
    pieces = ["<unk>", "<s>", "</s>", "▁", "h", "i", "hi", "▁hi", *"<>abcd"]
    ids = {piece: number for number, piece in enumerate(pieces)}
    model = tokenizers.models.BPE(ids, [("h", "i"), ("▁", "hi")], unk_token="<unk>", fuse_unk=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.add_special_tokens(pieces[:3])
    normalizers, decoders = tokenizers.normalizers, tokenizers.decoders
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    settings = {"tokenizer_class": "LlamaTokenizer", **roles, **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
