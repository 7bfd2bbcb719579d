"""The manual's shell commands work. Those that build or install are steps of CI."""

import re
import shlex
import subprocess
import sys

import pytest
from doc_commands import SETUP, TESTS, commands_in, furnish, run_in_shell, runner_of, shares_of
from doc_pages import ROOT, assert_prints, blocks

MAKEFILE = (ROOT / "Makefile").read_text()
SHARES = shares_of(__file__)


def targets_of_ci():
    """Those that .ci/run can make, and their prerequisites."""
    found = re.findall(r"^ *stage make ([\w-]+)$", (ROOT / ".ci/run").read_text(), re.M)
    chooser = [sys.executable, ROOT / "tools/slow_checks.py", "--all"]
    found += subprocess.check_output(chooser, text=True).split()
    for target in found:
        found += " ".join(re.findall(rf"^{re.escape(target)}: (.*)", MAKEFILE, re.M)).split()
    return found


def as_steps_beyond_ci(command):
    """What is left to run of a command, once the part that CI runs anyway is taken away."""
    match shlex.split(command, comments=True):
        case ["make", target] if target in targets_of_ci():
            return []
        case ["make", target]:
            needed, recipe = re.search(rf"^{target}: (.*)\n((?:\t.*\n)+)", MAKEFILE, re.M).groups()
            assert set(needed.split()) <= set(targets_of_ci()), command
            steps = recipe.replace('"$(BIN)/plait"', "plait").splitlines()
            return [step for step in steps if "@echo" not in step]
        case ["pip", "install", requirement]:
            # That target builds this project as pip does, and installs it with and without extras.
            assert "test-wheel" in targets_of_ci()
            extras = re.fullmatch(r"\.(?:\[(.+)\])?", requirement)[1] or ""
            project = (ROOT / "pyproject.toml").read_text()
            offered = project.partition("[project.optional-dependencies]")[2].partition("\n[")[0]
            assert set(re.findall(r"\w+", extras)) <= set(re.findall(r"^(\w+) =", offered, re.M))
            return []
        case ["make" | "pip", *_]:
            pytest.fail(f"CI has no step like `{command}`")
    return [command]


@pytest.mark.parametrize("block", blocks("sh"), ids=str)
def test_every_command_has_a_test(block):
    commands = [command for command in commands_in(block) if not re.match(SETUP, command)]
    assert commands
    assert [command for command in commands if not runner_of(command)] == []


@pytest.mark.parametrize("path", sorted(set(TESTS.values())))
def test_each_of_those_tests_takes_its_share(path):
    assert "shares_of(__file__)" in (ROOT / path).read_text()
    assert shares_of(ROOT / path)


def test_ci_runs_the_checks_that_contributors_are_told_of():
    rows = re.findall(r"^\| (`make [^|]*)", (ROOT / "CONTRIBUTING.md").read_text(), re.M)
    assert rows
    assert set(re.findall(r"`make ([\w-]+)`", " ".join(rows))) - set(targets_of_ci()) == set()


@pytest.mark.parametrize("page", sorted({place.rpartition(":")[0] for place in SHARES}))
def test_the_commands_succeed_in_turn(page, tmp_path):
    folder = furnish(tmp_path)
    for place in (place for place in SHARES if place.startswith(f"{page}:")):
        steps = [step for command in SHARES[place] for step in as_steps_beyond_ci(command)]
        printed = run_in_shell(steps, folder)
        # After `pip install`, only another test's commands may be left to print anything.
        if not all(re.match(SETUP, step) for step in steps):
            assert_prints(place, printed)
