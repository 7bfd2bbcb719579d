"""Runs clang-tidy on the source files that have changed since the whole tree last passed.

That commit is recorded in .ci/tidy-checkpoint, so "changed" means the same in a fresh clone as in a
working copy, however many commits arrive at once. A source file has changed if it, a header that it
reads, or .clang-tidy has. Without a checkpoint that git knows, every file has.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from includes import FOLDERS, ROOT, cpp_files, read_by

CHECKPOINT = ROOT / ".ci" / "tidy-checkpoint"
GCC_FLAGS = "-fschedule-insns -fsched-pressure"  # Clang refuses them.
CONFIG = ROOT / ".clang-tidy"


def git(*arguments: str) -> list[str]:
    """The lines that a git command prints."""
    command = ["git", "-c", "core.quotePath=false", *arguments]
    output = subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL)
    return output.splitlines()


def changed_sources() -> list[Path]:
    """The source files for which the checkpoint does not vouch."""
    sources = [path for path in cpp_files() if path.suffix == ".cpp"]
    try:
        names = git("diff", "--name-only", "--relative", CHECKPOINT.read_text().strip(), "--")
        names += git("ls-files", "--others", "--exclude-standard")
    except (OSError, subprocess.CalledProcessError):
        return sources
    changed = {ROOT / name for name in names}
    return [source for source in sources if CONFIG in changed or read_by(source) & changed]


def write_database(build: Path) -> Path:
    """Keeps one compile command a file: a kernel has one for each instruction set."""
    commands = json.loads((build / "compile_commands.json").read_text().replace(GCC_FLAGS, ""))
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    last_of_each = {command["file"]: command for command in commands}
    (folder / "compile_commands.json").write_text(json.dumps(list(last_of_each.values())))
    return folder


def passes(source: Path, database: Path) -> bool:
    """Checks one file, and prints what is wrong with it."""
    program = Path(sys.executable).parent / "clang-tidy"
    command = [str(program), "--quiet", "-p", str(database), str(source)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder that holds compile_commands.json")
    parser.add_argument("--checkpoint", action="store_true", help="record HEAD if all files pass")
    options = parser.parse_args()
    if options.checkpoint and git("status", "--porcelain", "--", str(CONFIG), *FOLDERS):
        sys.exit("A checkpoint is a commit: commit the C++ changes first.")

    database = write_database(options.build)
    # A Mac builds no emulator, and some other machines build no Metal backend.
    commands = json.loads((database / "compile_commands.json").read_text())
    compiled = {Path(command["file"]).resolve() for command in commands}
    sources = [source for source in changed_sources() if source in compiled]
    print(f"clang-tidy: {len(sources)} files have changed since the checkpoint", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(lambda source: passes(source, database), sources)).count(False)
    if failures:
        sys.exit(f"clang-tidy: {failures} files failed")
    if options.checkpoint:
        CHECKPOINT.write_text(git("rev-parse", "HEAD")[0] + "\n")
    elif len(sources) > 10:
        print("To keep this quick, commit, run `make tidy-checkpoint`, and commit its result.")


if __name__ == "__main__":
    main()
