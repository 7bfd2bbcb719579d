"""Each generation setting gives the greedy text, and the sampled tokens, of Transformers."""

import json

import numpy as np
import pytest
import torch
import transformers
from lm_checkpoints import make_config, write_model

import plait.core as mx
from plait import lm
from plait.lm.generation.sampling import Sampler

PROMPT = "the rain in Spain"
TOKENS = 24
# Each is given the ids of the prompt and of the plain answer, and changes that answer.
SETTINGS = [
    lambda prompt, plain: {"repetition_penalty": 1.7},
    lambda prompt, plain: {"encoder_repetition_penalty": 3.0},
    lambda prompt, plain: {"no_repeat_ngram_size": 1},
    lambda prompt, plain: {"no_repeat_ngram_size": 3, "repetition_penalty": 0.1},
    lambda prompt, plain: {"encoder_no_repeat_ngram_size": 2, "encoder_repetition_penalty": 9.0},
    lambda prompt, plain: {"suppress_tokens": [plain[2], 9999]},
    lambda prompt, plain: {"begin_suppress_tokens": [plain[0]]},
    lambda prompt, plain: {"bad_words_ids": [plain[2:4], [0], [plain[9]]]},
    lambda prompt, plain: {"sequence_bias": [[[prompt[-1], 70], 9.0], [[plain[1]], -2.0]]},
    lambda prompt, plain: {"sequence_bias": [[[0], 50.0]], "min_new_tokens": 5, "min_length": 30},
    lambda prompt, plain: {"sequence_bias": [[[0], 50.0]], "min_length": len(prompt) + 3},
    lambda prompt, plain: {"exponential_decay_length_penalty": [3, 1.3]},
    lambda prompt, plain: {"forced_eos_token_id": 0},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), make_config("llama"))


def greedy_ids(folder, ids, settings):
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 0} | settings))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    written = model.generate(torch.tensor([ids]), max_new_tokens=TOKENS)[0, len(ids) :]
    return [token for token in written.tolist() if token != 0]


@pytest.mark.parametrize(
    ("prompt", "settings_of"),
    [
        *((PROMPT, settings_of) for settings_of in SETTINGS),
        ("a", lambda *_: {"forced_bos_token_id": 70, "begin_suppress_tokens": [*range(130)]}),
    ],
)
def test_greedy_text_follows_the_models_settings(folder, prompt, settings_of):
    ids = lm.Tokenizer(folder).encode(prompt)
    plain = greedy_ids(folder, ids, {})
    expected = greedy_ids(folder, ids, settings_of(ids, plain))
    assert expected != plain
    model, tokenizer = lm.load(folder)
    answer = lm.generate(model, tokenizer, prompt, max_tokens=TOKENS, raw=True)
    assert "".join(answer) == tokenizer.decode(expected)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [(1.0, 40, 1.0, 0.2), (2.0, 40, 1.0, 0.4), (0.7, 9, 0.9, 0.15)],
)
def test_the_same_tokens_can_be_drawn(temperature, top_k, top_p, min_p):
    logits = np.random.default_rng(0).normal(size=40).astype(np.float32)
    scores = torch.tensor(logits)[None]
    for warper in (
        transformers.TemperatureLogitsWarper(temperature),
        transformers.TopKLogitsWarper(top_k),
        transformers.TopPLogitsWarper(top_p),
        transformers.MinPLogitsWarper(min_p),
    ):
        scores = warper(None, scores)
    sampler = Sampler(temperature, top_k, top_p, min_p, seed=0)
    drawn = {sampler.sample(mx.array(logits)) for _ in range(1000)}
    assert drawn == set(np.flatnonzero(scores[0].isfinite()))
