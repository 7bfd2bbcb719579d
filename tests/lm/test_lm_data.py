"""Data files become examples and batches in which exactly the right tokens are learned."""

import json
import re
from itertools import islice

import pytest
from data_files import learned_text, read
from lm_checkpoints import write_tokenizer

from plait.lm import InputError, Tokenizer
from plait.lm.data.batches import Batcher, hold_out
from plait.lm.data.examples import Example, make_dataset
from plait.lm.data.records import Completion, Conversation, Text
from plait.lm.training.starter import built_in_text, python_topics

TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "2+2?"},
    {"role": "assistant", "content": "四"},
    {"role": "user", "content": "3+3?"},
    {"role": "assistant", "content": "six"},
]
ROWS = [{"text": "naïve\u2028text"}, {"prompt": "Q", "completion": "A"}, {"messages": TURNS}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
CLEAN = "\n".join(LINES) + "\n"


@pytest.fixture
def tokenizer(tmp_path):
    write_tokenizer(tmp_path)
    return Tokenizer(tmp_path)


VARIANTS = {
    "clean": CLEAN,
    "mark": CLEAN.encode("utf-8-sig"),
    "joined files": "".join(f"\ufeff{line}\n" for line in LINES),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "unmarked utf-16": CLEAN.encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
    "blank lines": "\n \n" + "\n\n".join(LINES),
    "array": json.dumps(ROWS, indent=2),
    "indented": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "key case": CLEAN.replace('"text"', '"Text"').replace('"role": "u', '"ROLE": "U'),
    "other columns": CLEAN.replace('{"text"', '{"id": 7, "messages": null, "text"'),
}


@pytest.mark.parametrize("name", ["data.jsonl", "data.txt"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_data_as_people_save_it(tmp_path, variant, name):
    text, completion, conversation = read(tmp_path, VARIANTS[variant], name)
    assert text.text == "naïve\u2028text"
    assert (completion.prompt, completion.completion) == ("Q", "A")
    assert conversation.messages == TURNS


def test_plain_text_is_one_record_even_if_it_opens_with_a_bracket(tmp_path):
    (record,) = read(tmp_path, "[1] One.\r\n\r\nTwo.\r\n \r\n", "book.txt")
    assert record.text == "[1] One.\n\nTwo."


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "a"', "not valid JSON"),
        ("{'text': 'a'}", "not valid JSON"),
        ("// a note", "not valid JSON .* found '// a note'"),
        ('"a"', "expected a JSON object"),
        ('{"text": 0.5}', '"text" must be a string'),
        ('{"body": "a"}', 'the keys are "body", but expected "text"'),
        ('{"prompt": "a"}', '"completion" is missing'),
        ('{"text": "a", "TEXT": "b"}', "appears twice"),
        ('{"messages": "a"}', "must be a list"),
        ('{"messages": [{"role": "cat", "content": "a"}]}', 'message 1: the role "cat"'),
        ('{"messages": [{"role": "user"}]}', 'message 1: "content" is missing'),
        ('{"text": "\\ud800"}', "not valid Unicode"),
        ("\0", "not a text file"),
        ('{"текст": "да"}', 'the keys are "текст"'),
        pytest.param('{"text": "a", "b": ' + "[" * 10**5, "nested too deeply", id="deep"),
        pytest.param('{"text": "a"\n' * 100, "not valid JSON", id="many lines cut short"),
        pytest.param(json.dumps({"messages": TURNS * 410}), "2,050 messages are over", id="long"),
    ],
)
def test_a_bad_line_is_named(tmp_path, tokenizer, line, message):
    with pytest.raises(InputError, match=rf"data.jsonl, line 3\b.*{message}"):
        make_dataset(read(tmp_path, f"{LINES[0]}\n\n{line}\n{LINES[0]}"), tokenizer, 64)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "one\ncafé\n".encode("cp1252"), "line 2: not valid UTF-8"),
        ("a.txt", b"\xef\xbb\xbfa\rb\r\n\xff", "line 3: not valid UTF-8 "),
        ("a.txt", "a\nb".encode("utf-16")[:-1], "not valid UTF-16"),
        ("a.jsonl.gz", b"\x1f\x8b", "not a whole gzip file"),
        ("a.jsonl.zst", b"", "unpack it first"),
        ("a.parquet", b"PAR1", "not a valid Parquet file"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.txt", " \n", "holds no examples"),
        ("a.json", "[]", "holds no examples"),
        ("a.json", '[{"text": "a"}\n', "line 2: not valid JSON"),
        ("a.xlsx", b"PK", "save the sheet as CSV"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, content, name)


def test_only_assistant_turns_are_learned(tokenizer):
    (example,) = make_dataset([Conversation("", TURNS, [2, 4])], tokenizer, 64).examples
    assert list(example.tokens) == tokenizer.apply_chat_template(TURNS)
    assert learned_text(example, tokenizer) == "四<|end|>six<|end|>"


@pytest.mark.parametrize(
    ("raw", "text"), [(False, "<|user|>Q: <|end|><|assistant|>Aé<|end|>"), (True, "Q: Aé<|end|>")]
)
def test_only_the_completion_is_learned(tokenizer, raw, text):
    (example,) = make_dataset([Completion("", "Q: ", "Aé")], tokenizer, 64, raw=raw).examples
    assert tokenizer.decode(example.tokens) == text
    assert learned_text(example, tokenizer) == "Aé<|end|>"


def test_windows_of_a_long_text_predict_every_token_once(tokenizer):
    examples = make_dataset([Text("", "abcdefghij")], tokenizer, 4).examples
    assert [learned_text(example, tokenizer) for example in examples] == [
        "bcde",
        "fghi",
        "j<|end|>",
    ]


def test_records_that_cannot_be_used_in_full_are_reported(tokenizer):
    records = [
        Completion("line 1", "Q", "A" * 20),
        Completion("line 2", "Q" * 20, "A"),
        Text("line 3", " "),
        Conversation("line 4", TURNS[:2], []),
    ]
    dataset = make_dataset(records, tokenizer, 8)
    assert [learned_text(example, tokenizer) for example in dataset.examples] == ["AAAAA"]
    assert [warning.split(":")[0] for warning in dataset.warnings.lines()] == [
        "line 1",
        "line 2",
        "line 3 (and 1 more)",
    ]
    with pytest.raises(InputError, match=r"line 2: .*--sequence-length"):
        make_dataset(records[1:], tokenizer, 8)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "need a chat template"),
        (
            "{{ messages[0].content }}{{ messages[-1].content if messages | length is odd }}",
            "leaves out message 4",
        ),
    ],
)
def test_conversations_need_a_template_that_shows_them(tmp_path, template, message):
    write_tokenizer(tmp_path, chat_template=template)
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        make_dataset([Conversation("line 1", TURNS, [2, 4])], Tokenizer(tmp_path), 64)


def test_each_pass_has_every_example_once_in_a_few_shapes():
    examples = [Example([size] * (size + 1), b"\1" * (size + 1)) for size in range(1, 201)]
    batcher = Batcher(examples, 3)
    batches = list(islice(batcher.shuffled_forever(1), 2 * len(batcher)))
    assert {(len(batch.inputs), len(batch.inputs[0])) for batch in batches} == {
        (3, length) for length in (25, 50, 100, 200)
    }
    first, second = batches[: len(batcher)], batches[len(batcher) :]
    for one_pass in first, second:
        sizes = [sum(row) for batch in one_pass for row in batch.loss_mask if any(row)]
        assert sorted(sizes) == list(range(1, 201))
    assert first != second
    assert first == list(islice(batcher.shuffled_forever(1), len(batcher)))


def test_held_out_examples_are_not_trained_on():
    training, validation = hold_out(list(range(50)), 5)
    assert len(validation) == 5
    assert sorted(training + validation) == list(range(50))


def test_the_built_in_text_has_no_paragraph_twice():
    paragraphs = [part for record in built_in_text() for part in record.text.split("\n\n")]
    assert len(set(paragraphs)) == len(paragraphs) > 1000


def test_the_built_in_text_is_prose():
    text = " ".join(record.text for record in built_in_text())
    assert len(text) > 100_000
    assert sum(character.isalpha() or character in " ,." for character in text) > 0.96 * len(text)
    assert not re.search(r"===|---|\*|>>>", text)


def test_a_run_of_the_first_release_keeps_the_whole_reference():
    def paragraphs(texts):
        return {part for text in texts for part in text.split("\n\n") if part.strip()}

    kept = (record.text for record in built_in_text(as_first_release=True))
    assert paragraphs(kept) == paragraphs(python_topics().values())
