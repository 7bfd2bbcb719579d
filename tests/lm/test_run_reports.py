"""What a run records, when it fails or keeps a better step, and its interface in Python."""

import json
from pathlib import Path

import numpy as np
import pytest
from data_files import write
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_runs import TRAIN, contents, enter_workspace, metrics_of, plait

import plait.core as mx
from plait import lm, nn, optimizers


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    enter_workspace(tmp_path, monkeypatch)


def measure(flags):
    return json.loads(plait(f"eval {flags} --json").output)


def test_a_resumed_run_has_one_row_for_each_step_in_its_file_and_in_tensorboard():
    first = plait(f"{TRAIN} --steps 6 --out run --report-to tensorboard", stop_at=3)
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"step": 4, "loss": 99}\n{"step": 5, "lo')
    losses = first.losses + plait("train --resume --out run", draws=True).losses
    steps = [row for row in metrics_of("run") if "loss" in row]
    assert [(row["step"], row["loss"]) for row in steps] == list(enumerate(losses, 1))
    for row in steps:
        assert min(row["learning_rate"], row["gradient_norm"], row["tokens_per_second"]) > 0
        assert list(map(sum, row["expert_load"])) == [2 * row["tokens"]] * 2
    assert [row["step"] for row in metrics_of("run") if "validation_loss" in row] == [0, 6]
    events = EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx(losses)
    assert imread("run/training.png").std() > 0.1


def test_a_run_that_blows_up_leaves_the_earlier_result():
    plait(f"{TRAIN} --full --steps 5 --out run")
    before = contents("run")
    outcome = plait(f"{TRAIN} --full --steps 5 --out run --overwrite --learning-rate 5", 1)
    assert np.isfinite(outcome.losses).all()
    assert "has diverged" in outcome.errors
    assert contents("run") == before


def test_a_blown_up_run_that_is_stopped_saves_nothing():
    plait(f"{TRAIN} --full --steps 5 --out run")
    before = contents("run")

    class Stopping(lm.Callback):
        def should_stop(self, run):
            return run.step == 2

    options = {"full": True, "steps": 9, "learning_rate": 5, "out": "run", "overwrite": True}
    with pytest.raises(lm.TrainingError, match=r"has diverged.*nothing was saved"):
        lm.train("model", "data.jsonl", callbacks=[Stopping()], **options)
    assert contents("run") == before


def test_blown_up_weights_never_replace_a_checkpoint():
    plait(f"{TRAIN} --full --steps 5 --checkpoint-every 1 --out run")
    before = measure("--model run/checkpoint-5 --data data.jsonl")
    assert (
        "step 5 is saved" in plait("train --resume --out run --steps 9 --learning-rate 9", 1).errors
    )
    assert measure("--model run/checkpoint-5 --data data.jsonl") == before


def test_a_run_that_is_ended_where_it_stopped_names_its_best_step():
    write(Path(), [{"prompt": "1?", "completion": "plaid hair"}], "other.jsonl")
    flags = (
        "--full --steps 99 --learning-rate 0.01 --validation-data other.jsonl --validate-every 5"
    )
    plait(f"{TRAIN} {flags} --out run", stop_at=60)
    assert "best checkpoint is kept" in plait("train --resume --out run --steps 60").output


def test_a_run_that_overfits_succeeds_and_keeps_its_best_step():
    write(Path(), [{"prompt": "1?", "completion": "plaid hair"}], "other.jsonl")
    flags = (
        "--full --steps 60 --learning-rate 0.01 --validation-data other.jsonl --validate-every 5"
    )
    assert "best checkpoint is kept" in plait(f"{TRAIN} {flags} --out run").output
    losses = [row["validation_loss"] for row in metrics_of("run") if "validation_loss" in row]
    assert min(losses) < losses[-1]
    for folder, loss in ("run/best", min(losses)), ("run", losses[-1]):
        assert measure(f"--model {folder} --data other.jsonl")["loss"] == pytest.approx(loss)


def test_packed_rows_give_the_same_loss_in_fewer_steps():
    flags = f"{TRAIN} --validation-data data.jsonl --epochs 2 --sequence-length 64"
    apart, packed = plait(f"{flags} --out apart"), plait(f"{flags} --pack --out packed")
    assert (len(apart.losses), len(packed.losses)) == (40, 8)
    assert metrics_of("packed")[0] == pytest.approx(metrics_of("apart")[0], rel=1e-5)
    tokens = [sum(row.get("tokens", 0) for row in metrics_of(run)) for run in ("apart", "packed")]
    assert tokens[0] == tokens[1]


def test_a_run_goes_on_from_an_adapter_over_that_adapters_base():
    data = "--data data.jsonl --validation-data data.jsonl --steps 3"
    plait(f"train --model model {data} --lora-targets attention,experts --lora-rank 2 --out first")
    plait(f"train --init-adapter first {data} --out second")
    start, *_, end = (row["validation_loss"] for row in metrics_of("first") if len(row) == 2)
    assert metrics_of("second")[0]["validation_loss"] == pytest.approx(end)
    measured = measure("--adapter first --data data.jsonl")
    assert (measured["loss"], measured["base"]["loss"]) == pytest.approx((end, start))
    assert (measured["tokens"], measured["perplexity"]) == pytest.approx((120, np.exp(end)))
    assert measure("--adapter second --data data.jsonl")["loss"] < end


def test_train_in_python_equals_the_command_and_a_callback_can_stop_it(capsys):
    class StopAtTwo(lm.Callback):
        def should_stop(self, run):
            return run.step == 2

    rows = []
    run = lm.train("model", "data.jsonl", steps=4, out="run", callbacks=[rows.append, StopAtTwo()])
    assert (run.step, run.saved_step, bool(run.stop_code)) == (2, 2, True)
    lm.train(out="run", resume=True, callbacks=[rows.append])
    assert capsys.readouterr().out == ""
    assert rows == metrics_of("run")
    assert [row["loss"] for row in rows if "loss" in row] == plait(f"{TRAIN} --steps 4").losses


def test_an_adapter_from_a_loop_of_ones_own_is_saved_with_its_base():
    model, tokenizer = lm.load("model")
    lm.add_lora(model, ["attention", "experts"], rank=2)
    tokens = mx.array([list(lm.read_examples(tokenizer, "data.jsonl")[0].tokens)])
    before, optimizer = model(tokens), optimizers.SGD(0.1)
    loss = nn.value_and_grad(
        model, lambda: nn.losses.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:]).mean()
    )
    optimizer.update(model, loss()[1])
    lm.save_adapter(model, "own", base="model")
    assert not mx.allclose(model(tokens), before, atol=1e-3)
    assert mx.allclose(lm.load(adapter="own")[0](tokens), model(tokens), atol=1e-5)
