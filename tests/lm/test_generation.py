"""Batches, chats and exported steps give the answers that single prompts get."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from data_files import write
from lm_families import write_family
from training_runs import enter_workspace, plait

import plait.core as mx
from plait import lm
from plait.lm.generation import decoding

# One of each kind of cache: whole, windowed, latent and recurrent.
KINDS = ["qwen3_moe", "gpt_oss", "deepseek_v3", "qwen3_next"]
PROMPTS = [f"Say {'a word, ' * (number * 7 % 11)}{number}" for number in range(11)]


@pytest.fixture(params=KINDS)
def loaded(request, tmp_path):
    mx.random.seed(0)
    return lm.load(write_family(tmp_path / "family", request.param))


def greedy(model, ids, count):
    """With no cache."""
    ids = list(ids)
    for _ in range(count):
        ids.append(int(model(mx.array([ids]))[0, -1].argmax()))
    return ids[-count:]


@pytest.mark.parametrize("options", [{}, {"temperature": 0.8, "seed": 3, "stop": list("aeiou")}])
def test_a_batch_gives_each_prompt_its_own_answer_in_order(loaded, options):
    prompts = [*PROMPTS, "long " * 120]
    alone = ["".join(lm.generate(*loaded, prompt, max_tokens=9, **options)) for prompt in prompts]
    assert len(set(alone)) > 1
    assert list(lm.generate_batch(*loaded, prompts, batch_size=4, max_tokens=9, **options)) == alone


def test_a_chat_answers_as_if_asked_afresh_but_reads_only_what_is_new(loaded, monkeypatch):
    chat, widths = lm.Chat(*loaded, system="Be brief. " * 20, max_tokens=6), []
    prefill = decoding.DecodeBatch.prefill
    monkeypatch.setattr(
        decoding.DecodeBatch,
        "prefill",
        lambda b, rows: widths.append(len(rows[0])) or prefill(b, rows),
    )
    for number, question in enumerate(["One?", "Two?", "Three?"]):
        widths.clear()
        answer = "".join(chat.send(question))
        assert (sum(widths) > 200) == (number == 0)
        assert chat.messages[-1] == {"role": "assistant", "content": answer}
        assert [answer] == list(lm.generate_batch(*loaded, [chat.messages[:-1]], max_tokens=6))


def test_exported_steps_continue_a_prompt(loaded, tmp_path):
    lm.export_steps(*loaded, tmp_path / "steps", context=128)
    steps, prompt = mx.import_function(tmp_path / "steps/steps.plaitfn"), list(range(10, 50))
    logits, *cache = steps(mx.array(prompt + [0] * 24), mx.array(40), mx.array(0), *steps())
    tokens = []
    for offset in range(40, 48):
        tokens.append(int(logits.argmax()))
        logits, *cache = steps(mx.array(tokens[-1:]), mx.array(1), mx.array(offset), *cache)
    assert tokens == greedy(loaded[0], prompt, 8)


class TestCommands:
    @pytest.fixture(autouse=True)
    def workspace(self, tmp_path, monkeypatch):
        enter_workspace(tmp_path, monkeypatch, hidden_size=32, intermediate_size=32)

    def test_the_prompts_of_a_file_are_answered_as_json_lines(self):
        write(Path(), "Question;Answer\nOne?;1\nTwo?;\n", "asked.csv")
        ask = "generate --model model --max-tokens 5"
        lines = plait(f"{ask} --prompts asked.csv").output.splitlines()
        one, two = (plait(f"{ask} --prompt {text}").output[:-1] for text in ("One?", "Two?"))
        assert list(map(json.loads, lines)) == [
            {"prompt": "One?", "answer": one, "reference": "1"},
            {"prompt": "Two?", "answer": two},
        ]

    def test_ctrl_c_ends_an_answer_and_not_the_chat(self, monkeypatch):
        decode, calls = decoding.DecodeBatch.decode, []

        def interrupted_once(batch, tokens):
            calls.append(decode(batch, tokens))
            if len(calls) == 3:
                raise KeyboardInterrupt
            return calls[-1]

        chats, send = [], lm.Chat.send
        monkeypatch.setattr(lm.Chat, "send", lambda c, text: chats.append(c) or send(c, text))
        monkeypatch.setattr(decoding.DecodeBatch, "decode", interrupted_once)
        monkeypatch.setattr(sys, "stdin", io.StringIO("One?\n\nTwo?\n"))
        output = plait("chat --model model --system Hi --max-tokens 8").output
        system, _, first, _, second = (message["content"] for message in chats[0].messages)
        assert (system, output) == ("Hi", f"{first}\n{second}\n")
        asked = [chats[0].messages[:2]]
        (whole,) = lm.generate_batch(*lm.load("model"), asked, max_tokens=8)
        assert whole.startswith(first)
        assert whole != first
        afresh = lm.generate_batch(*lm.load("model"), [chats[0].messages[:-1]], max_tokens=8)
        assert list(afresh) == [second]

    def test_an_export_is_whole_or_absent_and_replaces_nothing(self, monkeypatch):
        assert "already holds" in plait("export --model model --out model", 1).errors
        before = set(Path().iterdir())
        with monkeypatch.context() as patch:
            patch.setattr("plait.lm.files.shards.SHARD_BYTES", 1)
            patch.setattr("plait.lm.files.shards.write_json", lambda *_: open("/", "w"))  # noqa: SIM115
            assert "cannot write merged" in plait("export --model model --out merged", 1).errors
        assert set(Path().iterdir()) == before

    @pytest.mark.parametrize("bits", [4, 8])
    def test_a_quantized_export_has_the_weights_that_loading_gives(self, bits):
        plait(f"export --model model --quantize {bits} --out packed")
        tokens = mx.array([[5, 9, 200]])
        expected = lm.load("model", quantize=bits)[0](tokens)
        np.testing.assert_array_equal(lm.load("packed")[0](tokens), expected)
