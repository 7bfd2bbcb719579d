"""tools/make_venv.sh, on a path whose Pythons only pretend to be of some version."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools/make_venv.sh"

# It answers questions about its version, and its environment holds a copy of itself.
PYTHON = """#!/bin/sh
case "$1 $2" in
  -c*) exec "{python}" -c "import sys; sys.version_info = (3, {minor}, 0); $2" ;;
  "-m venv") mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
  "-m pip") exit {pip_status} ;;
esac
"""


@pytest.fixture
def install(tmp_path):
    (tmp_path / "bin").mkdir()
    for tool in "cp", "mkdir", "rm", "seq":
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))

    def write(name, minor, pip_status=0):
        program = tmp_path / name
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(PYTHON.format(python=sys.executable, minor=minor, pip_status=pip_status))
        program.chmod(0o755)
        return program.read_text()

    return write


@pytest.fixture
def make_venv(tmp_path):
    def run(python=""):
        settings = {"PATH": str(tmp_path / "bin"), "HOMEBREW_PREFIX": str(tmp_path / "homebrew")}
        command = ["/bin/sh", SCRIPT, ".venv", python]
        return subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("minors", "chosen"),
    [
        ({"bin/python3": 10, "bin/python3.13": 13}, "bin/python3"),
        ({"bin/python3": 9, "bin/python3.10": 10, "bin/python3.13": 13}, "bin/python3.13"),
        ({"bin/python3": 9, "homebrew/bin/python3": 14}, "homebrew/bin/python3"),
    ],
)
def test_a_python_that_is_new_enough_is_found(install, make_venv, tmp_path, minors, chosen):
    programs = {name: install(name, minor) for name, minor in minors.items()}
    assert make_venv().returncode == 0
    assert (tmp_path / ".venv/bin/python").read_text() == programs[chosen]


@pytest.mark.parametrize("named", ["", "python3", "absent"])
def test_an_old_python_is_refused_and_leaves_nothing(install, make_venv, tmp_path, named):
    install("bin/python3", 9)
    process = make_venv(named)
    assert process.returncode == 1
    assert "needs Python 3.10 or later" in process.stderr
    assert not (tmp_path / ".venv").exists()


def test_a_failure_halfway_leaves_nothing(install, make_venv, tmp_path):
    install("bin/python3", 12, pip_status=1)
    assert make_venv().returncode == 1
    assert not (tmp_path / ".venv").exists()


@pytest.mark.parametrize(
    ("minor", "named", "is_usable"),
    [(12, "", True), (13, "python3", True), (9, "", False), (12, "python3", False)],
)
def test_an_environment_is_checked_and_kept(install, make_venv, tmp_path, minor, named, is_usable):
    install("bin/python3", 13)
    before = install(".venv/bin/python", minor)
    process = make_venv(named)
    assert (process.returncode == 0) == is_usable
    assert ("rm -rf .venv" in process.stderr) != is_usable
    assert (tmp_path / ".venv/bin/python").read_text() == before
