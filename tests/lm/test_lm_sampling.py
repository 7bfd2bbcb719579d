"""Tokens are drawn with the chances that the options give, and a prompt is read as it was saved."""

import io
import json
import math
import sys

import numpy as np
import pytest
from lm_checkpoints import make_config, random_tensors, reference_logits, write_model

import plait.core as mx
from plait import lm
from plait.cli import main
from plait.lm.sampling import Sampler

CHANCES = np.array([0.1, 0.4, 0.05, 0.25, 0.2])


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [0, 1, 2, 3, 4]),
        ({"top_k": 2}, [1, 3]),
        ({"top_k": 2**40}, [0, 1, 2, 3, 4]),
        ({"top_p": 0.7}, [1, 3, 4]),
        ({"top_p": 1e-300}, [1]),
        ({"top_k": 3, "top_p": 0.7}, [1, 3]),
        ({"temperature": 0.5, "top_p": 0.7}, [1, 3]),
        ({"temperature": 1e300, "top_k": 2}, [1, 3]),
    ],
)
def test_tokens_are_drawn_with_their_chances_among_those_kept(options, kept):
    options = {"temperature": 1.0, **options}
    expected = np.zeros(5)
    expected[kept] = CHANCES[kept] ** (1 / options["temperature"])
    sampler, logits = Sampler(**options, seed=0), mx.array(np.log(CHANCES) + 7, mx.float32)
    drawn = [sampler.choose(logits) for _ in range(1000)]
    assert sorted(set(drawn)) == kept
    shares = np.bincount(drawn, minlength=5) / len(drawn)
    np.testing.assert_allclose(shares, expected / expected.sum(), atol=0.05)


@pytest.mark.parametrize(
    "options",
    [{"top_k": 0}, {"top_p": 0}, {"top_p": math.nan}, {"temperature": -1}, {"max_tokens": -1}],
)
def test_a_bad_option_is_named(tmp_path, options):
    with pytest.raises(lm.InputError, match=f"{next(iter(options))} must be"):
        lm.generate(*lm.load(write_model(tmp_path)), "Hi", **options)


@pytest.fixture
def answer(tmp_path, capsys):
    def run(flags, exit_code=0):
        arguments = ["generate", "--model", str(tmp_path), "--max-tokens", "8", *flags.split()]
        assert main(arguments) == exit_code
        return capsys.readouterr()[bool(exit_code)]

    write_model(tmp_path)
    return run


def test_the_command_passes_its_flags_on(answer):
    greedy, hot = answer("--prompt Hi"), "--prompt Hi --seed 1 --temperature 9"
    assert answer(f"{hot} --top-k 1") == answer(f"{hot} --top-p 1e-6") == greedy != answer(hot)
    assert "no effect without a --temperature" in answer("--prompt Hi --top-k 5", 2)
    assert "--top-p must be at most 1" in answer(f"{hot} --top-p 90", 2)


def test_a_prompt_on_standard_input_is_read_as_it_was_saved(answer, monkeypatch):
    def piped(content, exit_code=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content), "ascii"))
        return answer("--raw --prompt -", exit_code)

    expected = answer("--raw --prompt café語")
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert piped("café語\r\n".encode(encoding)) == expected
    assert "standard input, line 1: not valid UTF-8" in piped("café!".encode("cp1252"), 1)
    assert "standard input is over the limit of 64 MiB" in piped(b"a" * (2**26 + 1), 1)


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_the_models_repetition_penalty_applies(tmp_path, file):
    config = make_config("granitemoe", num_hidden_layers=1)
    model, tokenizer = lm.load(write_model(tmp_path, config))
    plain = "".join(lm.generate(model, tokenizer, "Hi", max_tokens=12, raw=True))
    (tmp_path / file).write_text(json.dumps(config | {"repetition_penalty": 3}))
    ids = tokenizer.encode("Hi")
    for _ in range(12):
        logits = reference_logits(config, random_tensors(config), ids)[-1]
        logits[ids] = np.minimum(logits[ids] * 3, logits[ids] / 3)
        ids.append(int(logits.argmax()))
    answer = "".join(lm.generate(*lm.load(tmp_path), "Hi", max_tokens=12, raw=True))
    assert answer == tokenizer.decode(ids[2:]) != plain
