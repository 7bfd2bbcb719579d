"""Has the emulator count the work of a decoded token, a prefill and a LoRA step of Granite.

Usage: count_work.py [--layers N] [--tokens N] [--bits N] [WORK...]

The model has Granite 3.1 1B-A400M's shapes and random weights, with a 24th of its vocabulary for
each layer. It prints a line of JSON for each work, with the least that the work needs.
"""

import argparse
import json
import os
import tempfile
from collections import Counter

import plait.core as mx
from plait import nn
from plait.lm.data.batches import Batcher
from plait.lm.data.examples import Example
from plait.lm.generation.decoding import DecodeSession
from plait.lm.models.cache import CacheView
from plait.lm.models.decoder import Decoder
from plait.lm.models.families import read_config
from plait.lm.models.lora import add_lora
from plait.lm.storage.settings import Settings
from plait.lm.training.trainer import Trainer
from plait.utils import tree_flatten

EXPERTS, ACTIVE, WIDTH, KEY_WIDTH = 32, 8, 1024, 512
GRANITE = {
    "model_type": "granitemoe",
    "hidden_size": WIDTH,
    "intermediate_size": 512,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_local_experts": EXPERTS,
    "num_experts_per_tok": ACTIVE,
    "attention_multiplier": 1 / 64,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "tie_word_embeddings": True,
}
# The multiply-adds of one simdgroup matrix operation.
BLOCK = 8 * 8 * 8


class Work:
    """Each of the three methods prepares its work, and gives it with the least that it needs."""

    def __init__(self, layers, tokens, bits):
        sizes = {"num_hidden_layers": layers, "vocab_size": 2048 * layers}
        self.model = Decoder(read_config(Settings(GRANITE | sizes, "Granite")))
        self.model.set_dtype(mx.bfloat16)
        self.head_products = sizes["vocab_size"] * WIDTH
        self.layer_products = self.active(lambda array: array.size) - self.head_products
        if bits < 16:
            nn.quantize(self.model, bits=bits)
        mx.eval(self.model.eval().parameters())
        self.layers = layers
        self.ids = mx.random.randint(0, 2048, (tokens + 1,)).tolist()

    def active(self, measure):
        """A sum over the weights that one token meets."""
        weights = [array for _, array in tree_flatten(self.model.parameters())]
        return sum(measure(a) * ACTIVE // EXPERTS if a.ndim == 3 else measure(a) for a in weights)

    def all_bytes(self):
        return sum(array.nbytes for _, array in tree_flatten(self.model.parameters()))

    def attention_products(self):
        return self.layers * WIDTH * (len(self.ids) - 1) * len(self.ids)

    def decode(self):
        session = DecodeSession(self.model)
        tokens = session.greedy_tokens(self.ids[:-1])
        next(tokens)  # The prompt is read on the CPU, to save time.
        element = session.batch.cache.layers[0][0].itemsize
        cache = self.layers * 2 * KEY_WIDTH * len(self.ids) * element
        return lambda: next(tokens), self.active(lambda array: array.nbytes) + cache, 0

    def prefill(self):
        """Of the layers alone: a real one gives only the last token to the head."""
        tokens, cache = mx.array([self.ids[:-1]]), self.model.new_cache()
        cache.reserve(tokens.size)
        mx.eval(cache.layers)

        def run():
            mx.eval(self.model.hidden_states(tokens, CacheView(cache.layers, 0)), cache.layers)

        table = sum(array.nbytes for array in self.model.embed_tokens.parameters().values())
        products = tokens.size * self.layer_products + self.attention_products()
        return run, self.all_bytes() - table, products

    def lora(self):
        """The frozen weights are met once forward and once backward."""
        weight_bytes = 2 * self.all_bytes()
        add_lora(self.model, ["attention"], rank=8, alpha=8)
        trainer = Trainer(self.model, 1e-4, balance_weight=0)
        mx.eval(self.model.parameters())
        batches = list(Batcher([Example(self.ids, b"\1" * len(self.ids))], 1).one_pass())
        products = 2 * (len(self.ids) - 1) * (self.layer_products + self.head_products)
        return (
            lambda: trainer.step(batches),
            weight_bytes,
            products + 3.5 * self.attention_products(),
        )


def count(run, trace):
    before = mx.metal.activity()
    with mx.stream(mx.gpu):
        run()
    launches = [json.loads(line) for line in trace]
    counts = Counter(dispatches=len(launches))
    for launch in launches:
        counts.update({name: value for name, value in launch.items() if name != "kernel"})
    after = mx.metal.activity()
    return counts | Counter(
        {name: after[name] - before[name] for name in ("waits", "command_buffers")}
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("works", nargs="*", default=["decode", "prefill", "lora"])
    for name, default in ("--layers", 1), ("--tokens", 128), ("--bits", 16):
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    mx.random.seed(0)
    with tempfile.NamedTemporaryFile("r") as trace, mx.stream(mx.cpu):
        os.environ["METAL_EMULATOR_TRACE"] = trace.name
        work = Work(options.layers, options.tokens, options.bits)
        for name in options.works:
            run, least_bytes, products = getattr(work, name)()
            least = {"least_bytes": least_bytes, "least_matrix_operations": int(products // BLOCK)}
            print(json.dumps({"work": name} | least | count(run, trace)), flush=True)


if __name__ == "__main__":
    main()
