"""A tokenizer's settings give the ids and the text that they give in Transformers."""

import json

import pytest
import transformers
from lm_checkpoints import FAMILIES, make_config, write_sentencepiece_tokenizer, write_tokenizer

from plait import lm

TEXTS = ["hi</s>hi", " hi  hi", "<s> hi </s> i", "hi<b> <a>hi <c> h<d>", "hihi"]
SETTINGS = [
    {},
    {"legacy": True},
    {"legacy": False, "tokenizer_class": "LlamaTokenizerFast"},
    {"legacy": False, "tokenizer_class": "PreTrainedTokenizerFast"},
    {"legacy": True, "add_prefix_space": False},
    {"add_prefix_space": None, "add_bos_token": True, "add_eos_token": True},
    {"additional_special_tokens": ["<b>", "<a>", "<b>"], "pad_token": "<c>", "tool_token": "<d>"},
    {"extra_special_tokens": ["<a>"], "additional_special_tokens": ["<b>"]},
    {"extra_special_tokens": {"tool_token": "<a>"}, "mask_token": "<b>", "sep_token": "hi"},
    {"pad_token": {"__type": "AddedToken", "content": "<c>", "lstrip": True, "normalized": False}},
    {"added_tokens_decoder": {"2": {"content": "</s>", "lstrip": True, "special": True}}},
]


def assert_same_as_transformers(folder, family):
    (folder / "config.json").write_text(json.dumps(make_config(family)))
    ours, theirs = lm.Tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    for text in TEXTS:
        ids = theirs.encode(text)
        assert ours.encode(text) == ids, text
        for skip in False, True:
            expected = theirs.decode(ids, skip_special_tokens=skip)
            assert ours.decode(ids, skip_special_tokens=skip) == expected


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_sentencepiece_settings(tmp_path, family, settings):
    write_sentencepiece_tokenizer(tmp_path, **settings)
    assert_same_as_transformers(tmp_path, family)


def test_special_tokens_that_were_saved_as_normalized(tmp_path):
    write_sentencepiece_tokenizer(tmp_path, legacy=False)
    path = tmp_path / "tokenizer.json"
    path.write_text(path.read_text().replace('"normalized": false', '"normalized": true'))
    assert_same_as_transformers(tmp_path, "llama")


def test_a_byte_level_tokenizer_that_is_named_llamas_stays_as_it_is(tmp_path):
    write_tokenizer(tmp_path, tokenizer_class="LlamaTokenizerFast", legacy=True)
    assert_same_as_transformers(tmp_path, "llama")


@pytest.mark.parametrize("settings", [{}, {"added_tokens_decoder": {"260": {"content": "<b>"}}}])
def test_the_older_file_of_special_tokens(tmp_path, settings):
    write_tokenizer(tmp_path, tokenizer_class="PreTrainedTokenizerFast", **settings)
    tokens = {"additional_special_tokens": ["<a>"], "pad_token": {"content": "<c>", "rstrip": True}}
    (tmp_path / "special_tokens_map.json").write_text(json.dumps(tokens))
    assert_same_as_transformers(tmp_path, "llama")
