"""Data in each kind of file, and each form of record, teaches what its plainest form does."""

import csv
import gzip
import io
import json

import pyarrow
import pytest
from data_files import marked, write
from lm_checkpoints import write_tokenizer
from local_hub import LocalHub
from pyarrow import parquet
from training_runs import enter_workspace, plait

from plait import lm

PAIRS = [("Größe, in cm?", 'Say "12";\nthen stop.'), ("007", "1e3"), ("NA", "null")]
ROWS = [{"prompt": prompt, "completion": completion} for prompt, completion in PAIRS]


def turn(question, answer, learned=True):
    answer = f"«{answer}<|end|>»" if learned else f"{answer}<|end|>"
    return f"<|user|>{question}<|end|><|assistant|>{answer}"


EXPECTED = [turn(*pair) for pair in PAIRS]


@pytest.fixture
def learn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    write_tokenizer(folder)
    tokenizer = lm.Tokenizer(folder)
    return lambda data, **options: [
        marked(example, tokenizer) for example in lm.read_examples(tokenizer, data, **options)
    ]


def table(header=("prompt", "completion"), rows=PAIRS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


def as_parquet(rows):
    file = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file.getvalue()


FILES = {
    "plain.csv": table(),
    "semicolons.csv": table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t"),
    "quoted.CSV": table(quoting=csv.QUOTE_ALL, lineterminator="\n"),
    "excel.csv": table().encode("utf-8-sig"),
    "unicode text.txt": table(delimiter="\t").encode("utf-16"),
    "headers.csv": table((" Question", "ANSWER")),
    "title.csv": "Our questions;\r\n;\r\n" + table(delimiter=";") + ";\r\n\r\n",
    "separator.csv": "sep=;\n" + table(delimiter=";"),
    "pandas.csv": table(("", "prompt", "completion"), [(n, *p) for n, p in enumerate(PAIRS)]),
    "joined.csv": table(rows=PAIRS[:1]) + table(rows=PAIRS[1:]),
    "array.json": json.dumps(ROWS, indent=2),
    "rows.parquet": as_parquet(ROWS),
    "packed.csv.gz": gzip.compress(table().encode()),
    "packed.jsonl.gz": gzip.compress("\n".join(map(json.dumps, ROWS)).encode()),
}


@pytest.mark.parametrize("name", FILES)
def test_each_file_gives_the_same_examples(tmp_path, learn, name, caplog):
    assert learn(write(tmp_path, FILES[name], name)) == EXPECTED
    assert not caplog.records


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "prompt,completion\nHi,Ahoy\nOne, two,three\n", "line 3: the row's 3 cells"),
        ("a.csv", 'prompt,completion\nHi,"Ahoy\nBye,Later\n', "line 2: a cell's quotes"),
        ("a.csv", "prompt,completion\n,Ahoy\n", 'line 2: "prompt" is empty'),
        ("a.csv", "prompt,Prompt,completion\na,b,c\n", '"prompt" appears twice'),
        ("a.csv", "Frage,Antwort\nHi,Ahoy\n", "--columns"),
        ("a.csv", table().encode("cp1252"), "line 2: not valid UTF-8"),
        ("a.csv.gz", gzip.compress(table().encode())[:-9], "not a whole gzip file"),
        ("a.parquet", as_parquet(ROWS)[:-9], "not a valid Parquet file"),
        ("a.parquet", as_parquet([*ROWS, {"prompt": "Hi"}]), "row 4"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.xlsx", b"PK\3\4", "save the sheet as CSV"),
    ],
    ids=range(11),
)
def test_a_fault_is_named_with_its_file(tmp_path, learn, name, content, cause):
    with pytest.raises(lm.InputError, match=f"{name}.*{cause}"):
        learn(write(tmp_path, content, name))


def said(role, content, **more):
    return {"role": role, "content": content, **more}


ASKED, ANSWERED = said("user", "Hi"), said("assistant", "Ahoy")
SYSTEM = "<|system|>Be brief<|end|>"


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"instruction": "Hi", "input": "", "output": "Ahoy"}, turn("Hi", "Ahoy")),
        ({"instruction": "Add", "input": "1, 2", "output": 3}, turn("Add\n\n1, 2", "3")),
        ({"question": "Hi", "answer": "Ahoy", "system": "Be brief"}, SYSTEM + turn("Hi", "Ahoy")),
        (
            {"instruction": "Bye", "output": "Later", "history": [["Hi", "Ahoy"]]},
            turn("Hi", "Ahoy") + turn("Bye", "Later"),
        ),
        (
            {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Ahoy"}]},
            turn("Hi", "Ahoy"),
        ),
        (
            {"prompt": [ASKED, ANSWERED, ASKED], "completion": [ANSWERED]},
            turn("Hi", "Ahoy", learned=False) + turn("Hi", "Ahoy"),
        ),
        (
            {"messages": [ASKED, ANSWERED | {"weight": 0}, ASKED, ANSWERED | {"weight": 1}]},
            turn("Hi", "Ahoy", learned=False) + turn("Hi", "Ahoy"),
        ),
        (
            {"messages": [ASKED, said("assistant", [{"type": "text", "text": t} for t in "Aye"])]},
            turn("Hi", "Aye"),
        ),
        ({"messages": json.dumps([ASKED, ANSWERED])}, turn("Hi", "Ahoy")),
        ({"prompt": "Hi", "completion": "Ahoy<|end|>"}, turn("Hi", "Ahoy")),
    ],
)
def test_each_form_of_record(tmp_path, learn, record, expected, caplog):
    assert learn(write(tmp_path, [record])) == [expected]
    assert not caplog.records


def test_columns_name_the_parts(tmp_path, learn):
    path = write(tmp_path, table(("Frage, kurz", "Antwort")), "a.csv")
    assert learn(path, columns="prompt=frage, kurz,completion=Antwort") == EXPECTED
    assert learn(path, columns={"prompt": "Frage, kurz", "completion": "Antwort"}) == EXPECTED
    with pytest.raises(lm.InputError, match='reply", which the data lacks'):
        learn(write(tmp_path, ROWS), columns="completion=reply")


@pytest.mark.parametrize(
    ("more", "count", "notice"),
    [
        ({"rejected": "No"}, 4, '"rejected" is not used'),
        ({"tools": [{"name": "tide"}]}, 4, 'leaves out "tools"'),
        ({"weight": 0}, 3, "skipped"),
        ({"label": False}, 3, "skipped"),
    ],
)
def test_no_key_is_dropped_in_silence(tmp_path, learn, caplog, more, count, notice):
    assert len(learn(write(tmp_path, [*ROWS, ROWS[0] | more]))) == count
    assert any("line 4" in line and notice in line for line in caplog.messages), caplog.messages


CHAT = {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]}


@pytest.mark.parametrize("label", [False, True])
def test_a_label_that_counts_is_not_called_unused(tmp_path, learn, caplog, label):
    assert len(learn(write(tmp_path, [*ROWS, CHAT | {"label": label}]))) == 3 + label
    assert "not used" not in caplog.text


@pytest.mark.parametrize(
    ("row", "more"),
    [
        ({"text": "Doc"}, {"weight": 72.5}),
        ({"text": "Doc"}, {"weight": "heavy", "label": False}),
        ({"text": "Doc"}, {"conversations": 3, "conversation": "[deleted]"}),
        ({"text": "Doc"}, {"conversations": ["c1", "c2"], "history": "long", "tools": 2}),
        ({"text": "Doc"}, {"query": "q", "response": {"status": 200}}),
        (ROWS[0], {"weight": 72.5, "history": "edited twice", "conversation": 17}),
        (ROWS[0], {"tools": ["hammer"], "documents": 3, "system": 1.5}),
        (CHAT, {"functions": 3}),
    ],
)
def test_a_key_that_means_something_else_is_unused(tmp_path, learn, caplog, row, more):
    assert learn(write(tmp_path, [row | more])) == learn(write(tmp_path, [row]))
    assert all(f'"{key}" is not used' in caplog.text for key in more)


@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [
        (CHAT | {"weight": 0.5}, None, '"weight" must be 0 or 1'),
        (CHAT | {"weight": 2.5}, None, '"weight" must be 0 or 1'),
        (ROWS[0] | {"weight": 0.5}, None, '"weight" must be 0 or 1'),
        ({"text": "Doc", "kg": 72.5}, "weight=kg", '"weight" must be 0 or 1'),
        (CHAT | {"tools": "hammer"}, None, '"tools" must be a list'),
        (ROWS[0] | {"history": CHAT["messages"]}, None, '"history" must be a list of pairs'),
        ({"instruction": "q", "output": "a", "history": "x"}, None, '"history" must be a list'),
        ({"conversations": 3}, None, '"conversations" must be a list'),
        ({"text": "Doc", "conversations": [{"from": "human"}]}, None, '"content" is missing'),
    ],
)
def test_a_key_that_may_be_meant_is_refused(tmp_path, learn, row, columns, message):
    with pytest.raises(lm.InputError, match=message):
        learn(write(tmp_path, [row]), columns=columns)


def test_several_files_and_a_folder_of_them(tmp_path, learn):
    paths = [
        write(tmp_path, ROWS[:1], "a.jsonl"),
        write(tmp_path, table(rows=PAIRS[1:]), "b/c.csv"),
    ]
    write(tmp_path, "About this data", "README.md")
    write(tmp_path, b"\0\5", "._a.jsonl")
    assert learn(paths) == learn(tmp_path) == EXPECTED


def test_a_word_inside_a_name_sets_no_file_aside(tmp_path, learn, caplog):
    for row, name in zip(ROWS, ("blood_test_faq", "dev_tools", "prices"), strict=True):
        write(tmp_path, [row], f"{name}.jsonl")
    for name in "prices_valid", "test-00000-of-00001":
        write(tmp_path, ROWS, f"{name}.jsonl")
    assert learn(tmp_path) == EXPECTED
    assert "prices_valid.jsonl: set aside" in caplog.text
    assert "test-00000-of-00001.jsonl: left out" in caplog.text


@pytest.mark.parametrize("above", ["My FAQ\t\r\n\t\r\n", "\t\r\n", "\r\n"])
def test_a_spreadsheet_saved_as_text_may_have_a_title(tmp_path, learn, above):
    text = above + table(delimiter="\t")
    assert learn(write(tmp_path, text.encode("utf-16"), "sheet.txt")) == EXPECTED


def test_a_document_that_quotes_a_table_is_text(tmp_path, learn):
    (example,) = learn(write(tmp_path, "Our form:\nquestion\tanswer\nq\ta\n", "manual.txt"))
    assert "question\tanswer" in example


@pytest.mark.parametrize(
    "row", [{"prompt": "q", "Antwort": None, "answer": "draft"}, {"Frage": "q", "answer": "draft"}]
)
def test_no_usual_key_stands_in_for_a_named_column(tmp_path, learn, row):
    path = write(tmp_path, [{"Frage": "q", "Antwort": "a"}, row])
    with pytest.raises(lm.InputError, match=r"line 2: .*--columns. is missing"):
        learn(path, columns="prompt=Frage,completion=Antwort")


def test_a_false_label_leaves_a_conversation_or_an_answer_unlearned(tmp_path, learn):
    ask, bad = {"role": "user", "content": "q"}, {"role": "assistant", "content": "bad"}
    rows = [
        {"messages": [ask, bad], "label": False},
        {"messages": [ask, bad | {"label": False}, ask, bad | {"content": "good"}]},
    ]
    assert learn(write(tmp_path, rows)) == [turn("q", "bad", False) + turn("q", "good")]


def write_splits(folder):
    for name, count in ("train", 3), ("valid", 2), ("test", 1):
        write(folder, ROWS[:count], f"{name}.jsonl")


def test_a_folder_of_splits_is_previewed_with_no_weights(tmp_path, monkeypatch):
    enter_workspace(tmp_path, monkeypatch)
    (tmp_path / "model/model.safetensors").unlink()
    write_splits(tmp_path / "splits")
    output = plait("train --model model --data splits --preview").output
    assert all(example in output for example in EXPECTED)
    assert "Training: 3 examples" in output
    assert "Validation: 2 examples" in output
    assert not (tmp_path / "plait-runs").exists()
    output = lm.preview("model", "splits", sequence_length=9)
    assert "cut short at --sequence-length 9: 0" in output
    assert "1 with too long a prompt" in output
    assert "length 7: 2" in lm.preview("model", "splits", sequence_length=7)


def test_a_data_set_on_the_hub_loads_by_its_id_and_then_from_the_cache(tmp_path, monkeypatch):
    enter_workspace(tmp_path, monkeypatch)
    write_splits(tmp_path / "splits")
    hub, command = LocalHub(tmp_path / "home"), "train --model model --preview --data"
    try:
        hub.push("a/b", "splits")
        output = hub.output_of(f"{command} a/b")
        assert "a/c is neither a file" in hub.error_of(f"{command} a/c")
    finally:
        hub.stop()
    assert all(example in output for example in EXPECTED)
    assert "Validation: 2 examples" in output
    assert any(path.startswith("/datasets/a/b/") for _, path in hub.requests)
    assert not any(path.endswith("test.jsonl") for _, path in hub.requests)
    assert hub.output_of(f"{command} a/b", HF_HUB_OFFLINE="1") == output
