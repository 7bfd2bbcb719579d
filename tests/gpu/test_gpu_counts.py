"""What the emulator's trace shows of the real kernels: the work that they do, and no race."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.no_real_gpu


def python(*arguments, **settings):
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("bits", [16, 4])
def test_a_decoded_token_reads_little_but_its_active_weights_and_cache_and_waits_once(bits):
    program = Path(__file__).with_name("count_work.py")
    counts = json.loads(python(program, "decode", "--bits", bits, "--tokens", 40))
    assert counts["least_bytes"] <= counts["bytes_read"] <= 1.1 * counts["least_bytes"]
    assert counts["waits"] == 1
    assert counts["barriers"] < counts["dispatches"]


def test_no_kind_of_kernel_has_a_race_or_lacks_a_barrier(tmp_path):
    settings = {"METAL_EMULATOR_TRACE": str(tmp_path / "trace"), "XDG_CACHE_HOME": str(tmp_path)}
    assert "agree with the CPU" in python("-m", "plait", "doctor", "--no-timing", **settings)
    assert "attention_backward_dq" in (tmp_path / "trace").read_text()
