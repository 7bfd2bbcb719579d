"""A run that is resumed is the run that was stopped, or it is refused."""

import json
import os
import shutil
from datetime import date
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from lm_checkpoints import CHAT_TEMPLATE, make_config, random_tensors, write_model, write_tokenizer
from training_runs import (
    PAIRS,
    TRAIN,
    after_each_step,
    checkpoint_steps,
    contents,
    enter_workspace,
    outcome_files,
    plait,
    reported,
)

import plait.core as mx
from plait import lm
from plait.lm.data.batches import Batcher
from plait.lm.data.examples import Example
from plait.lm.files.tensors import Tensors
from plait.lm.training import saving, train, training_state
from plait.lm.training.preparation import prepare
from plait.lm.training.trainer import Trainer

RESUME = "train --resume --out run"
ALL_TARGETS = "--lora-targets attention,experts,router"
# The 18 examples make 5 batches, so 21 steps go through them several times.
LONG = "--steps 21 --batch-size 4 --validate-every 8"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    enter_workspace(tmp_path, monkeypatch, num_hidden_layers=1)


@pytest.fixture
def stopped():
    """A run of 6 steps, with checkpoints of steps 2 and 3."""
    plait(f"{TRAIN} --out run --steps 6 --checkpoint-every 2", stop_at=3)


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (make_config(router_jitter_noise=0.1), f"{TRAIN} {ALL_TARGETS} --accumulate 2 --seed 5"),
        (make_config("granitemoe", attention_dropout=0.2), f"{TRAIN} --full --weight-decay 0.1"),
        (make_config("llama", hidden_size=32), f"{TRAIN} --quantize 4 --dtype bfloat16 --raw"),
        (None, "train --data data.jsonl --sequence-length 8"),
    ],
    ids=["lora", "full", "quantized", "scratch"],
)
def test_a_run_that_is_stopped_twice_ends_with_the_same_bits(config, flags):
    write_model(Path("model"), config)
    unbroken = plait(f"{flags} {LONG} --out unbroken")
    parts = [
        plait(f"{flags} {LONG} --out run", stop_at=3),
        plait(f"{flags} {LONG} --out run --resume", stop_at=10),
        plait(RESUME),
    ]
    assert [loss for part in parts for loss in part.losses] == unbroken.losses
    assert len(set(unbroken.losses)) == 21
    assert outcome_files("run") == outcome_files("unbroken")
    assert [line for part in parts for line in reported(part.output)] == reported(unbroken.output)
    ours, theirs = (run.output.partition("Sample:")[2] for run in (parts[2], unbroken))
    assert ours.partition("Saved to")[0] == theirs.partition("Saved to")[0]
    assert parts[2].errors == ""


def test_the_state_of_half_precision_weights_comes_back_with_its_remainders(monkeypatch):
    monkeypatch.setattr(training_state, "_FILE_BYTES", 20_000)
    batches = list(Batcher([Example([9, 8, 7, 6], b"\1" * 4)], 1).one_pass())
    first, second = (Trainer(lm.load("model", mx.bfloat16)[0], 1e-3) for _ in range(2))
    first.step(batches)
    assert first.optimizer.state["norm"]["weight"]["remainder"].any()
    names = training_state.write_state(first, Path(), weights=True)
    assert len(names) > 2
    training_state.restore_state(second, Tensors(Path(), names), weights=True)
    losses = [[trainer.step(batches).loss for _ in range(6)] for trainer in (first, second)]
    assert losses[0] == losses[1]


def test_batches_can_start_anywhere():
    batcher = Batcher([Example([size] * size, b"\1" * size) for size in range(2, 60, 5)], 5)
    stream = list(islice(batcher.shuffled_forever(7), 15))
    for start in range(10):
        assert list(islice(batcher.shuffled_forever(7, start), 5)) == stream[start : start + 5]


def test_by_default_the_clock_decides_when_to_save(monkeypatch):
    now, seen = [0], []

    def tick(*_):
        now[0] += 25
        seen.append(checkpoint_steps("run"))

    monkeypatch.setattr(saving, "time", SimpleNamespace(monotonic=lambda: now[0]))
    with after_each_step(tick):
        plait(f"{TRAIN} --out run --steps 11")
    assert seen == [[]] * 3 + [[3]] * 3 + [[3, 6]] * 3 + [[6, 9]] * 2
    assert checkpoint_steps("run") == [11]


def test_with_no_out_the_latest_run_is_resumed():
    assert "nothing to resume in plait-runs" in plait("train --resume", 1).errors
    plait(f"{TRAIN} --steps 1")
    assert "--resume --out plait-runs/2" in plait(f"{TRAIN} --steps 3", stop_at=2).errors
    assert len(plait("train --resume").losses) == 1
    assert sorted(os.listdir("plait-runs")) == ["1", "2"]


def test_with_nothing_to_resume_nothing_starts():
    assert "run has no checkpoint; leave out --resume" in plait(RESUME, 1).errors
    assert not Path("run").exists()


def test_a_changed_flag_is_named(stopped):
    before = contents("run")
    for flags, message in {
        "--batch-size 2 --seed 1": "--seed=0, not --seed=1; --batch-size=1, not --batch-size=2",
        "--full": "with no --full, not --full",
        "--quantize 8": "with no --quantize, not --quantize=8",
        "--lora-targets experts": "--lora-targets=attention, not --lora-targets=experts",
        "--validation-examples 0": "--validation-examples=2, not --validation-examples=0",
        "--validation-data data.jsonl": "with no --validation-data",
        "--steps 2": "has made 3 steps already",
        "--steps 3 --learning-rate 1": "no effect with no steps left",
        "--out run/checkpoint-3": "name its run, with --out run",
    }.items():
        assert message in plait(f"{RESUME} {flags}", 2).errors
    assert contents("run") == before


def test_changed_inputs_are_named(stopped):
    before, config = contents("run"), make_config(num_hidden_layers=1)
    tensors = random_tensors(config)
    tensors["model.norm.weight"][3] += 1e-6
    write_model(Path("weights"), config, tensors)
    write_model(Path("config"), config | {"rope_theta": 101.0})
    write_tokenizer(write_model(Path("template"), config), eos_token="<|user|>")
    Path("edited.jsonl").write_text(
        json.dumps([{"prompt": "0!", "completion": "plait"}, *PAIRS[1:]])
    )
    for flags, message in {
        "--model weights": "changed: the weights of weights\n",
        "--model config": "changed: the config.json of config\n",
        "--model template": "or how it is tokenized); the validation examples\n",
        "--data edited.jsonl": "changed: the training examples (the text of edited.jsonl,",
    }.items():
        assert message in plait(f"{RESUME} {flags}", 1).errors
    assert contents("run") == before


def test_files_may_move_and_be_saved_anew(stopped):
    expected = plait(f"{TRAIN} --out unbroken --steps 6").losses[3:]
    for name in "run", "model":
        os.rename(name, f"moved-{name}")
    os.remove("data.jsonl")
    Path("same.json").write_text(json.dumps(PAIRS, indent=1), encoding="utf-16")
    resume = "train --resume --out moved-run"
    for name, place in ("model", "moved-model"), ("data", "same.json"):
        assert f"not here; give its place with --{name}" in plait(resume, 1).errors
        resume += f" --{name} {place}"
    assert plait(resume).losses == expected


def test_a_template_that_prints_the_date_does_not_end_a_run_at_midnight(monkeypatch):
    def plait_on(day, line, **options):
        calendar = SimpleNamespace(
            today=lambda: date(2001, 2, day), fromisoformat=date.fromisoformat
        )
        monkeypatch.setattr(train, "date", calendar)
        return plait(line, **options).losses

    write_tokenizer(Path("model"), chat_template="{{ strftime_now('%B %d') }}" + CHAT_TEMPLATE)
    run = f"{TRAIN} --steps 3 --out"
    parts = plait_on(3, f"{run} run", stop_at=1) + plait_on(4, RESUME, stop_at=2)
    assert parts + plait_on(5, RESUME) == plait_on(3, f"{run} same") != plait_on(4, f"{run} next")


def test_a_finished_run_stays_as_it_is_until_it_is_given_more_steps():
    # At such a length, the first steps have the same rates whatever --steps is.
    first = plait(f"{TRAIN} --out run --steps 2")
    with Path("run/adapter_config.json").open("a") as file:
        file.write("\n")
    Path("run/notes.txt").write_text("mine")
    Path("converted").write_text("weights that the user has put in place of the result's")
    os.replace("converted", "run/adapter_model.safetensors")
    before = contents("run")
    assert "All 2 steps are done" in plait(RESUME).output
    assert contents("run") == before

    further = plait(f"{RESUME} --steps 5")
    assert "schedule for 5 steps with a peak of 0.0005, not 2 steps" in further.errors
    assert first.losses + further.losses == plait(f"{TRAIN} --out unbroken --steps 5").losses
    weights = "adapter_model.safetensors"
    assert contents("run")[weights] == contents("unbroken")[weights]
    manifest = json.loads(Path("run/plait.json").read_text())
    assert [entry["step"] for entry in manifest["validation"]] == [0, 2, 5]
    assert Path("run/notes.txt").read_text() == "mine"


def test_a_run_can_end_where_it_was_stopped(stopped):
    assert plait(f"{RESUME} --steps 3").losses == []
    assert json.loads(Path("run/plait.json").read_text())["steps"] == 3


def test_a_run_can_keep_only_its_result():
    plait(f"{TRAIN} --out run --steps 4 --checkpoint-every 0", stop_at=2)
    plait(RESUME)
    plait(f"{TRAIN} --out unbroken --steps 4")
    shutil.rmtree("unbroken/checkpoint-4")
    assert outcome_files("run") == outcome_files("unbroken")
    assert "finished result, but no checkpoint" in plait(RESUME, 1).errors


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-3] ^= 1
    path.write_bytes(data)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [flip_a_bit, truncate, Path.unlink])
def test_damage_to_any_file_is_found(stopped, damage):
    shutil.rmtree("run/checkpoint-2")
    Path("run/metrics.jsonl").unlink()
    files = contents("run")
    assert len(files) == 6
    for name, data in files.items():
        damage(Path("run", name))
        (error,) = plait(RESUME, 1).errors.splitlines()
        assert "checkpoint is damaged" in error
        assert f"run/{name}" in error
        Path("run", name).write_bytes(data)


def test_the_checkpoint_before_a_damaged_one_takes_its_place(stopped):
    truncate(Path("run/checkpoint-3/state-1.safetensors"))
    resumed = plait(f"{RESUME} --checkpoint-every 1")
    assert "going back to run/checkpoint-2" in resumed.errors
    assert resumed.losses == plait(f"{TRAIN} --out unbroken --steps 6").losses[2:]
    assert outcome_files("run") == outcome_files("unbroken")


def test_a_later_format_is_refused_and_left_alone(stopped):
    Path("run/checkpoint-3/checkpoint.json").write_text('{"format_version": 2, "files": []}')
    before = contents("run")
    assert "format version 2 is newer than this Plait reads (1)" in plait(RESUME, 1).errors
    assert contents("run") == before


def test_a_checkpoint_cannot_name_a_file_outside_itself(stopped):
    shutil.rmtree("run/checkpoint-2")
    index = Path("run/checkpoint-3/checkpoint.json")
    index.write_text(index.read_text().replace('"run.json"', '"../checkpoint-3/run.json"'))
    assert "checkpoint is damaged" in plait(RESUME, 1).errors


@pytest.mark.parametrize(
    ("flags", "role"), [("", "--model model --adapter"), ("--full", "--model")]
)
def test_a_run_that_was_cut_short_can_answer(flags, role):
    trained = []
    tokens = mx.array([[5, 6, 7]])
    with after_each_step(lambda trainer, *_: trained.append(np.array(trainer.model(tokens)))):
        line = f"{TRAIN} {flags} --out run --learning-rate 0.01 --checkpoint-every 9"
        plait(line, stop_at=10)
    answer = plait(f"generate {role} run --prompt 7? --max-tokens 3")
    assert "run is not finished; using run/checkpoint-10" in answer.errors
    model, _ = lm.load("run") if flags else lm.load("model", adapter="run")
    np.testing.assert_allclose(np.array(model(tokens)), trained[-1], atol=1e-4)
    assert np.abs(trained[-1] - trained[-2]).max() > 1e-2


def test_a_run_of_the_first_release_keeps_the_ids_that_it_began_with(monkeypatch):
    write_tokenizer(Path("model"), additional_special_tokens=["plait"])
    run = f"{TRAIN} --steps 4"
    assert "gave id 260" in plait(f"{run} --out new", 1).errors
    with monkeypatch.context() as patch:
        patch.setattr(
            train, "prepare", lambda *a, **k: prepare(*a, **k | {"as_first_release": True})
        )
        unbroken = plait(f"{run} --out unbroken").losses
        plait(f"{run} --out run", stop_at=1)
    assert plait(RESUME, stop_at=2).losses + plait(RESUME).losses == unbroken[1:]
