"""The manual's shell commands: which test has what each one needs, and how it runs them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from doc_pages import ROOT, blocks
from lm_checkpoints import make_config, write_model
from published_models import GRANITE

# The first pattern that matches the start of a command names its test.
TESTS = {
    r"make |pip install ": "tests/docs/test_doc_commands.py",
    r"python -m plait.compat -m mlx_lm ": "tests/models/test_mlx_lm.py",
    r"mpiexec ": "tests/distributed/test_mpi_manual.py",
    r"cmake .*--cmake-dir": "tests/install/test_wheel.py",
    r"cmake ": "tests/install/test_installed_library.py",
    r"plait |python ": "tests/docs/test_doc_commands.py",
}
# These only prepare the shell, so they run with each test's share of their block.
SETUP = r"\w+=\S+\s*(#.*)?$|source "
# What is added to a command that would otherwise run for minutes.
SHORTENED = {
    "plait train": "--steps 2",
    "plait generate": "--max-tokens 4",
    "mlx_lm lora": "--iters 2 --num-layers 1",
}


def commands_in(block):
    lines = (line.strip() for line in block.text.replace("\\\n", " ").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def runner_of(command):
    """The path of the test that runs the command, or None."""
    return next((path for pattern, path in TESTS.items() if re.match(pattern, command)), None)


def shares_of(test_file):
    """For each block with commands for this test, those and the setup, by the block's place."""
    own = str(Path(test_file).resolve().relative_to(ROOT))
    return {
        str(block): [
            command
            for command in commands_in(block)
            if runner_of(command) == own or re.match(SETUP, command)
        ]
        for block in blocks("sh")
        if own in map(runner_of, commands_in(block))
    }


def furnish(folder):
    """Writes what the manual takes the reader to have.

    A folder is preferred to a model of the same name on the Hub, so a tiny one plays Granite.
    """
    (folder / GRANITE).parent.mkdir()
    write_model(folder / GRANITE, make_config("granitemoe", attention_bias=False, hidden_size=32))
    turns = [[("user", f"{n} + 1?"), ("assistant", str(n + 1))] for n in range(20)]
    chats = [[{"role": role, "content": text} for role, text in chat] for chat in turns]
    (folder / "DATA").mkdir()
    for name in "chats.jsonl", "DATA/train.jsonl", "DATA/valid.jsonl":
        (folder / name).write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    program = "import mlx.core as mx\nassert mx.__name__ == 'plait.core'\n"
    (folder / "train.py").write_text(program)
    (folder / "test_program.py").write_text(
        f"{program}def test_sum(): assert mx.ones(2).sum() == 2"
    )
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / ".venv").symlink_to(sys.prefix)
    return folder


def run_in_shell(commands, folder, **settings):
    """Runs the commands in turn, all of which must succeed, and gives their output."""
    script = "\n".join(commands)
    script = re.sub(r" --steps \d+", "", script).replace(" tests/", f" {ROOT}/tests/")
    for command, flags in SHORTENED.items():
        script = script.replace(command, f"{command} {flags}")
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        ["bash", "-exc", script],
        cwd=folder,
        env=os.environ | {"PATH": programs, "HF_HUB_OFFLINE": "1"} | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout
