"""Tokens are drawn with the chances that the options give, and a prompt is read as it was saved."""

import io
import json
import math
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lm_checkpoints import make_config, random_tensors, reference_logits, write_model

import plait.core as mx
from plait import lm
from plait.cli import main
from plait.lm.generation.sampling import Sampler
from plait.lm.generation.stop_strings import until_stop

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
        ({"min_p": 0.4}, [1, 3, 4]),
        ({"min_p": 1}, [1]),
        ({"temperature": 0.5, "min_p": 0.3}, [1, 3]),
        ({"top_k": 4, "min_p": 0.1}, [0, 1, 3, 4]),
        ({"temperature": 1e300, "top_k": 2}, [1, 3]),
    ],
)
def test_tokens_are_drawn_with_their_chances_among_those_kept(options, kept):
    options = {"temperature": 1.0, **options}
    expected = np.zeros(5)
    expected[kept] = CHANCES[kept] ** (1 / options["temperature"])
    sampler, logits = Sampler(**options, seed=0), mx.array(np.log(CHANCES) + 7, mx.float32)
    drawn = [sampler.sample(logits) for _ in range(1000)]
    assert sorted(set(drawn)) == kept
    shares = np.bincount(drawn, minlength=5) / len(drawn)
    np.testing.assert_allclose(shares, expected / expected.sum(), atol=0.05)


@pytest.mark.parametrize("top_p", [0.3, 0.8, 0.9])
def test_top_p_counts_the_long_tail_that_it_does_not_sort(top_p):
    head = 0.93 * np.arange(12, 0, -1) / 78
    chances = np.concatenate([np.full(20_000, 0.07 / 20_000), head])
    kept = 20_000 + np.flatnonzero(np.cumsum(head) - head < top_p)
    sampler, logits = Sampler(1.0, top_p=top_p, seed=0), mx.array(np.log(chances), mx.float32)
    assert sorted({sampler.sample(logits) for _ in range(600)}) == list(kept)


def test_top_p_keeps_its_share_of_equally_likely_tokens():
    sampler = Sampler(1.0, top_p=0.495, seed=0)
    assert {sampler.sample(mx.zeros(100)) for _ in range(1000)} == set(range(50))


@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 0},
        {"top_p": 0},
        {"top_p": math.nan},
        {"min_p": 1.5},
        {"temperature": -1},
        {"max_tokens": -1},
        {"repetition_penalty": 0},
        {"repetition_penalty": math.nan},
        {"stop": ""},
        {"stop": ["a", 1]},
    ],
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
    assert answer(f"{hot} --min-p 1") == greedy != answer("--prompt Hi --repetition-penalty 0.1")
    letter = next(filter(str.isalnum, greedy))
    assert answer(f"--prompt Hi --stop {letter} --stop never") == greedy.split(letter)[0] + "\n"
    assert "--min-p must be at most 1" in answer(f"{hot} --min-p 5", 2)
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
    penalized = lm.load(tmp_path)
    answer = "".join(lm.generate(*penalized, "Hi", max_tokens=12, raw=True))
    assert answer == tokenizer.decode(ids[2:]) != plain
    unpenalized = lm.generate(*penalized, "Hi", max_tokens=12, raw=True, repetition_penalty=1)
    assert "".join(unpenalized) == plain


@pytest.mark.parametrize(
    "settings",
    [
        {"suppress_tokens": ["a"]},
        {"bad_words_ids": [1, 2]},
        {"sequence_bias": {"1": 2}},
        {"sequence_bias": [[[], 2.0]]},
        {"no_repeat_ngram_size": 1.5},
        {"exponential_decay_length_penalty": [2]},
        {"stop_strings": [""]},
    ],
)
def test_a_bad_generation_setting_is_named_with_its_file(tmp_path, settings):
    (write_model(tmp_path) / "generation_config.json").write_text(json.dumps(settings))
    with pytest.raises(lm.InputError, match=f"generation_config.json: {next(iter(settings))} must"):
        lm.generate(*lm.load(tmp_path), "Hi")


@given(st.lists(st.text("abc", max_size=3)), st.lists(st.text("abc", min_size=1, max_size=4)))
def test_text_ends_before_the_first_stop_string_however_it_is_cut(pieces, stops):
    expected = text = "".join(pieces)
    for end in range(len(text) + 1):
        if lengths := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(lengths)]
            break
    assert "".join(until_stop(pieces, stops)) == expected


def test_only_what_could_start_a_stop_string_is_held_back():
    pieces = iter(["one <", "b> two <e", "n", "d> three", "never read"])
    assert list(until_stop(pieces, ["<end>"])) == ["one ", "<b> two "]
    assert list(pieces) == ["never read"]
