"""Granite and SmolLM2, as they are published, against Transformers and through the command."""

import gc
import json
import re

import numpy as np
import pytest
import torch
import transformers
from doc_pages import blocks
from published_models import GRANITE, SMOLLM, require

import plait.core as mx
from plait import lm
from plait.cli import main

CONVERSATION = [
    {"role": "system", "content": "Answer briefly."},
    {"role": "user", "content": "What is 12 * 34, en français? 🧶"},
    {"role": "assistant", "content": "Quatre cent huit."},
    {"role": "user", "content": "Write it in Python:\n\n    x = "},
]


@pytest.mark.parametrize("name", [SMOLLM, GRANITE])
def test_ids_and_logits_match_transformers(name):
    model, tokenizer = lm.load(require(name), dtype=mx.float32)
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for messages in (CONVERSATION[1:], CONVERSATION):
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        expected = their_tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        assert ids == expected["input_ids"]
    assert tokenizer.eos_token_ids == (their_tokenizer.eos_token_id,)
    logits = np.array(model(mx.array([ids])))
    del model
    gc.collect()
    mx.clear_cache()

    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.inference_mode():
        expected = reference(torch.tensor([ids])).logits.numpy()
    assert np.abs(logits - expected).max() <= 1e-3 * np.abs(expected).max()


def test_granite_answers_in_bfloat16():
    model, tokenizer = lm.load(require(GRANITE))
    assert model.layers[0].mlp.gate_proj.weight.dtype == mx.bfloat16
    answer = lm.generate(model, tokenizer, "What is the capital of France?", max_tokens=16)
    assert "Paris" in "".join(answer)


def test_granite_learns_an_adapter_that_generate_uses(tmp_path, capsys):
    things = ["cat", "dog", "tree", "river", "cloud", "stone", "chair", "apple", "horse", "lamp"]
    system = {"role": "system", "content": "Help."}
    with (tmp_path / "data.jsonl").open("w") as file:
        for index, thing in enumerate(things):
            # A short system turn keeps most examples cheap; the rest have Granite's own.
            turns = [system] if index % 3 else []
            turns += [{"role": "user", "content": f"What is a {thing}?"}]
            turns += [{"role": "assistant", "content": f"Ahoy! That be a {thing}."}]
            print(json.dumps({"messages": turns}), file=file)
    out = str(tmp_path / "adapter")
    flags = ["--data", str(tmp_path / "data.jsonl"), "--steps", "24", "--learning-rate", "2e-3"]
    assert main(["train", "--model", require(GRANITE), "--out", out, *flags]) == 0
    losses = re.findall(r"validation loss (\d\S*|nan|inf)", capsys.readouterr().out)
    first, *_, last = map(float, losses)
    assert last < first / 2

    flags = ["--adapter", out, "--prompt", "What is a boat?", "--max-tokens", "12"]
    assert main(["generate", "--model", GRANITE, *flags]) == 0
    assert capsys.readouterr().out.startswith("Ahoy! That be a boat")


def test_the_example_in_the_manual_runs(capsys):
    require(GRANITE)
    example = blocks("python", "docs/reference/models.md")[0].text
    names = {}
    exec(example, names)
    assert names["logits"].shape[::2] == (1, 49155)
    assert "plait" in capsys.readouterr().out
