"""Unpacks metal-cpp, Apple's C++ headers for Metal, into the folder that the argument names.

Apple's mlx-metal wheel holds an unchanged copy, so a package index is all that this needs.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZipFile

WHEEL = "mlx-metal==0.32.5"
SHA256 = "c662c3543b9c5da2cbe121269cdf099d14447a48dac2d4d3e96965df3629c787"
OPTIONS = ["--quiet", "--no-deps", "--only-binary=:all:", "--platform=macosx_14_0_arm64"]
INSIDE = "mlx/include/metal_cpp/"

target = Path(sys.argv[1])
print(f"Fetching metal-cpp into {target}.", flush=True)
target.parent.mkdir(parents=True, exist_ok=True)
with tempfile.TemporaryDirectory(dir=target.parent) as folder:
    requirement = Path(folder, "requirement.txt")
    requirement.write_text(f"{WHEEL} --hash=sha256:{SHA256}\n")
    download = [sys.executable, "-m", "pip", "download", *OPTIONS, "--dest", folder]
    subprocess.run([*download, "--requirement", str(requirement)], check=True)
    with ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(INSIDE)])
    shutil.move(Path(folder) / INSIDE, target)
