"""Prints the slow checks that are due, as targets of make, or records that one has passed.

    python tools/slow_checks.py [--all | --passed CHECK COMMIT]

.ci/checkpoint has the last commit that passed each check. A check is due if a path that could break
it has changed since, if no rule knows a changed path, or if git does not know the commit.
"""

import argparse
import subprocess
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHECKPOINT = ROOT / ".ci/checkpoint"

# In the order in which they run.
ALL = [
    LARGE := "test-large",
    MEMORY := "sanitize-memory",
    THREADS := "sanitize-threads",
    MODELS := "test-models",
    MACOS := "check-macos",
    INSTALL := "test-install",
    WHEEL := "test-wheel",
    CLANG := "test-clang",
    CROSS := "test-cross",
]

# The first rule with a pattern that matches a path decides. `*` matches `/` too. A rule with no
# checks is for files that the checks which always run put to the same use as any slow check does.
RULES = [
    ("*CMakeLists.txt cpp/* metal/absent.cpp", ALL),
    ("metal/*/custom_kernel.*", [MODELS, MACOS]),
    ("metal/* tests/metal/sdk/* tools/macos/*", [MACOS]),
    ("python/src/*", [LARGE, MEMORY, MODELS, MACOS, INSTALL, WHEEL]),
    ("python/plait/__main__.py", [MODELS, WHEEL]),
    ("python/plait/*.py", [MODELS]),
    ("python/plait/*", [MODELS, WHEEL]),
    ("tests/cpp/*", [MEMORY, THREADS, CLANG, CROSS]),
    ("tests/large/* tests/support/deep_graphs.py", [LARGE]),
    ("tests/mlx/* tests/models/*", [MODELS]),
    ("tests/install/app/*", [INSTALL, CLANG]),
    ("tests/install/* tests/support/printed.py examples/cpp/* docs/*/embed.md", [INSTALL, WHEEL]),
    ("tests/support/doc_*.py tests/support/lm_checkpoints.py", [MODELS, INSTALL, WHEEL]),
    ("tests/support/published_models.py tests/support/lm_families.py", [MODELS, INSTALL, WHEEL]),
    ("tests/support/published_*.py tests/support/mlx_lm_jobs.py", [MODELS]),
    ("tests/support/transformers_models.py tests/support/training_runs.py", [MODELS]),
    ("tests/support/with_asan.sh", [MEMORY]),
    ("tools/check_exports.py tools/includes.py", [INSTALL]),
    ("tools/build_dist.sh LICENSE", [WHEEL]),
    ("cmake/Install.cmake", [MACOS, INSTALL, WHEEL]),
    ("tools/cross_linux.cmake", [CROSS]),
    # The tests of models run code from these pages.
    ("README.md docs/*/*mlx.md docs/reference/models.md", [MODELS]),
    ("tests/*.py tests/fuzz/* tests/gpu/* tests/metal/* tools/*.py cmake/*.py", []),
    ("*.md docs/* mkdocs.yml benchmarks/* examples/*", []),
    (".github/* .clang-* .ci/*checkpoint .ci/cases", []),
]


def _checks_for_path(path: str) -> list[str]:
    for patterns, checks in RULES:
        if any(fnmatchcase(path, pattern) for pattern in patterns.split()):
            return checks
    return ALL


def _paths_from_git(command: str, *arguments: str) -> list[str]:
    output = subprocess.check_output(["git", command, "-z", *arguments], cwd=ROOT, text=True)
    return output.split("\0")[:-1]


def _last_passes() -> dict[str, str]:
    lines = CHECKPOINT.read_text().splitlines() if CHECKPOINT.exists() else []
    return {check: commit for check, _, commit in (line.partition(" ") for line in lines)}


@cache
def _checks_for_changes_since(commit: str) -> set[str]:
    try:
        flags = "--name-only", "--no-renames", "--relative"
        paths = _paths_from_git("diff", *flags, commit + "^{commit}", "--")
        paths += _paths_from_git("ls-files", "--others", "--exclude-standard")
    except (OSError, subprocess.CalledProcessError):
        return set(ALL)
    return {check for path in paths for check in _checks_for_path(path)}


def due_checks() -> list[str]:
    passes = _last_passes()
    return [check for check in ALL if check in _checks_for_changes_since(passes.get(check, ""))]


def record(check: str, commit: str) -> None:
    passes = _last_passes() | {check: commit}
    CHECKPOINT.write_text("".join(f"{name} {passes[name]}\n" for name in ALL if name in passes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="print them all")
    parser.add_argument("--passed", nargs=2, metavar=("CHECK", "COMMIT"), help="record a pass")
    options = parser.parse_args()
    if options.passed:
        record(*options.passed)
    else:
        print(*(ALL if options.all else due_checks()))
