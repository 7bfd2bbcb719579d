""".ci/run and its choice of slow checks, in a small repository whose `make` only takes notes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ALWAYS = ["venv", "build", "test", "lint", "docs"]
BUILD_ANEW = {"sanitize-memory", "sanitize-threads", "check-macos", "test-clang", "test-cross"}
SLOW = BUILD_ANEW | {"test-large", "test-models", "test-install", "test-wheel"}


class Repository:
    def __init__(self, scratch):
        self.root, self.programs = scratch / "clone", scratch / "bin"
        for name in ".ci/run", "tools/slow_checks.py":
            self.write(name, "")
            shutil.copy(ROOT / name, self.root / name)
        self.write(".ci/cases", "# None yet.\n")
        self.write(".gitignore", ".venv/\n")
        self.write("cpp/src/ops/take.cpp", "int take;\n")
        self.write(".venv/bin/python", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
        self.write("../bin/make", '#!/bin/sh\necho "$*" >> ../made\n[ "$1" != "$FAILING" ]\n')
        for program in self.root / ".venv/bin/python", *self.programs.iterdir():
            program.chmod(0o755)
        self.git("init")
        first = self.commit()
        self.write(".ci/checkpoint", "".join(f"{check} {first}" for check in SLOW))
        self.commit()

    def write(self, name, text="changed\n"):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def git(self, *arguments):
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        environment = {"PATH": os.environ["PATH"]}
        command = ["git", *author, *arguments]
        return subprocess.check_output(command, cwd=self.root, env=environment, text=True)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message=Change")
        return self.git("rev-parse", "HEAD")

    def chosen(self):
        command = [sys.executable, self.root / "tools/slow_checks.py"]
        return set(subprocess.check_output(command, text=True).split())

    def run_ci(self, *options, failing=""):
        """Gives the finished process, and the targets that it made."""
        self.write("../made", "")
        settings = {"PATH": f"{self.programs}:{os.environ['PATH']}", "FAILING": failing}
        command = [self.root / ".ci/run", *options]
        process = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        return process, (self.root / "../made").read_text().splitlines()

    @property
    def checkpoint(self):
        return (self.root / ".ci/checkpoint").read_text()


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("docs/reference/threads.md", set()),
        ("tests/nn/test_new.py", set()),
        ("python/plait/lm/hub.py", {"test-models"}),
        ("python/plait/lm/families/modèle neuf.py", {"test-models"}),
        ("python/plait/lm/table.json", {"test-models", "test-wheel"}),
        ("tests/models/test_published_models.py", {"test-models"}),
        ("tests/large/test_new.py", {"test-large"}),
        ("metal/runtime/gpu.cpp", {"check-macos"}),
        ("tests/cpp/new_test.cpp", BUILD_ANEW - {"check-macos"}),
        ("python/src/module.cpp", SLOW - {"sanitize-threads", "test-clang", "test-cross"}),
        ("cpp/src/ops/take.cpp", SLOW),
        ("metal/CMakeLists.txt", SLOW),
        ("cmake/Install.cmake", {"check-macos", "test-install", "test-wheel"}),
        ("cmake/Libraries.cmake", SLOW),
        ("Makefile", SLOW),
        ("pyproject.toml", SLOW),
        ("cuda/kernel.cu", SLOW),
    ],
)
def test_a_path_chooses_its_checks_whether_or_not_it_is_committed(repository, path, expected):
    repository.write(path)
    assert repository.chosen() == expected
    repository.commit()
    assert repository.chosen() == expected


def test_changes_add_up_until_the_next_checkpoint(repository):
    for path in "metal/runtime/gpu.cpp", "python/plait/nn/moe.py", "docs/reference/threads.md":
        repository.write(path)
        repository.commit()
    assert repository.chosen() == {"check-macos", "test-models"}


def test_a_file_that_moves_away_counts_where_it_was(repository):
    repository.git("mv", "cpp/src/ops/take.cpp", "take.md")
    repository.commit()
    assert repository.chosen() == SLOW


@pytest.mark.parametrize("checkpoint", ["", "\n", "test-large " + "1234567890" * 4, None])
def test_an_unknown_checkpoint_chooses_everything(repository, checkpoint):
    if checkpoint is None:
        (repository.root / ".ci/checkpoint").unlink()
    else:
        repository.write(".ci/checkpoint", checkpoint)
    assert repository.chosen() == SLOW


def test_a_copy_without_history_chooses_everything(repository):
    shutil.rmtree(repository.root / ".git")
    assert repository.chosen() == SLOW


def test_no_python_file_makes_ci_build_the_library_anew(repository):
    for folder in "benchmarks", "cmake", "examples", "python", "tests", "tools":
        for path in (ROOT / folder).rglob("*.py"):
            if path.parent != ROOT / "tools/macos" and path.name != "slow_checks.py":
                repository.write(path.relative_to(ROOT))
    assert repository.chosen() == SLOW - BUILD_ANEW


@pytest.mark.parametrize(
    ("tests", "check"),
    [
        ("large/*.py", "test-large"),
        ("mlx/*.py", "test-models"),
        ("models/*.py", "test-models"),
        ("install/test_installed_library.py", "test-install"),
        ("install/test_wheel.py", "test-wheel"),
    ],
)
def test_a_check_is_chosen_for_each_module_that_its_tests_import(repository, tests, check):
    paths = list((ROOT / "tests").glob(tests))
    assert paths
    for path in paths:
        names = re.findall(r"^(?:from|import) (\w+)", path.read_text("utf-8"), re.MULTILINE)
        found = {ROOT / f"tests/support/{name}.py" for name in names} - set(paths)
        paths += filter(Path.exists, found)
    for name in (path.relative_to(ROOT) for path in paths):
        repository.write(name)
        assert check in repository.chosen(), name
        (repository.root / name).unlink()


def test_ci_runs_what_is_chosen_and_leaves_the_checkpoint(repository):
    before = repository.checkpoint
    assert repository.run_ci()[1] == ALWAYS
    repository.write("python/plait/lm/hub.py")
    repository.commit()
    process, made = repository.run_ci()
    assert (process.returncode, made) == (0, [*ALWAYS, "test-models"])
    assert "passed  make test-models" in process.stdout
    assert repository.checkpoint == before


def test_a_full_pass_of_a_commit_becomes_the_checkpoint(repository):
    repository.write("Makefile")
    commit = repository.commit()
    process, made = repository.run_ci("--all")
    assert process.returncode == 0
    assert set(made) >= {*ALWAYS, *SLOW}
    assert repository.checkpoint.count(commit) == len(SLOW)
    repository.commit()
    assert repository.chosen() == set()


def test_a_full_pass_with_uncommitted_changes_does_not(repository):
    before = repository.checkpoint
    repository.write("Makefile")
    assert repository.run_ci("--all")[0].returncode == 0
    assert repository.checkpoint == before


def test_named_checks_run_alone_and_are_no_longer_due(repository):
    repository.write("Makefile")
    repository.commit()
    process, made = repository.run_ci("test-large", "test-cross")
    assert (process.returncode, made) == (0, ["venv", "build", "test-large", "test-cross"])
    assert repository.chosen() == SLOW - {"test-large", "test-cross"}


def test_only_the_check_that_failed_stays_due(repository):
    repository.write("Makefile")
    repository.commit()
    repository.run_ci("--all", failing="check-macos")
    assert repository.chosen() == {"check-macos"}


@pytest.mark.parametrize("target", ["build", "test", "lint", "check-macos", "test-cross"])
def test_any_failed_stage_fails_ci(repository, target):
    process, _ = repository.run_ci("--all", failing=target)
    assert process.returncode == 1
    assert f"FAILED  make {target}\n" in process.stdout
