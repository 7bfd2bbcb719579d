"""The first release's expert-parallel runs go on with the losses that it would have had.

tests/lm/test_released_formats.py describes the samples, which are never written again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from mpi_jobs import IMPLEMENTATIONS, launch
from training_runs import metrics_of

import plait.core as mx
from plait import lm

SAMPLES = Path(__file__).parents[1] / "data" / "training_1_kinds"
RUNS = json.loads((SAMPLES / "expected.json").read_text())


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize(
    ("name", "steps"), [("expert-full-stopped", 6), ("expert-lora-finished", 9)]
)
def test_it_goes_on_as_it_would_have(implementation, name, steps, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))
    monkeypatch.setenv("TMPDIR", str(tmp_path.parent))
    line = f"train --resume --out {name} --expert-parallel --steps {steps}"
    job = launch(implementation, 2, "-m", "plait", *line.split())
    assert job.returncode == 0, job.stderr
    losses = [row["loss"] for row in metrics_of(name) if "loss" in row]
    assert losses == pytest.approx(RUNS[name]["losses"], abs=1e-4)
    model, _ = lm.load("mixtral", adapter=name) if "lora" in name else lm.load(name)
    logits = model(mx.array([[2, 20, 30, 3]]))[0, -1, :8]
    np.testing.assert_allclose(logits, RUNS[name]["final_logits"], rtol=0, atol=1e-4)
