"""Assembles a compiler and an SDK for macOS, for `make check-macos`.

    python tools/macos/make_sdk.py FOLDER METAL_CPP_DIR

Clang, libc++ and Apple's C library come from the ziglang package. It has no frameworks, so their
headers are the emulator's stand-ins, and they export what metal-cpp says that they do.
"""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ZIG = Path(sysconfig.get_path("platlib")) / "ziglang"

# How libc++ is configured. With Apple's annotations, it is an error to use what macOS 14 lacks.
LIBCXX_SETTINGS = {
    "ABI_NAMESPACE": "__1",
    "ABI_VERSION": "1",
    "ASSERTION_SEMANTIC_DEFAULT": "_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
    "HARDENING_MODE": "_LIBCPP_HARDENING_MODE_NONE",
    "HAS_FILESYSTEM": "1",
    "HAS_LOCALIZATION": "1",
    "HAS_MONOTONIC_CLOCK": "1",
    "HAS_RANDOM_DEVICE": "1",
    "HAS_THREADS": "1",
    "HAS_UNICODE": "1",
    "HAS_VENDOR_AVAILABILITY_ANNOTATIONS": "1",
    "HAS_WIDE_CHARACTERS": "1",
}

# Foundation exports these too, on behalf of libobjc and Core Foundation.
OBJC_RUNTIME = [
    "__CFConstantStringClassReference",
    "objc_getProtocol",
    "objc_lookUpClass",
    "objc_msgSend",
    "sel_registerName",
]


def write_compiler(sdk: Path) -> None:
    """`zig clang` is Clang's own driver, whereas `zig c++` rewrites the options."""
    command = [str(ZIG / "zig"), "clang", "--driver-mode=g++", "-resource-dir", str(ZIG / "lib")]
    (sdk / "clang++").write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    (sdk / "clang++").chmod(0o755)


def copy_headers(sdk: Path) -> None:
    include = sdk / "usr/include"
    shutil.copytree(ZIG / "lib/libc/include/any-darwin-any", include)
    shutil.copytree(ROOT / "tests/metal/sdk/frameworks", include, dirs_exist_ok=True)
    for library in "libcxx", "libcxxabi":
        shutil.copytree(ZIG / "lib" / library / "include", include / "c++/v1", dirs_exist_ok=True)
    settings = "".join(f"#define _LIBCPP_{key} {value}\n" for key, value in LIBCXX_SETTINGS.items())
    config = include / "c++/v1/__config"
    config.write_text(settings + config.read_text("utf-8"), "utf-8")


def copy_python_headers(sdk: Path) -> None:
    include = Path(sysconfig.get_path("include"))
    shutil.copytree(include, sdk / "python")
    # Debian's pyconfig.h only includes the architecture's, and only on Linux.
    for config in include.parent.glob(
        f"{sysconfig.get_config_var('MULTIARCH')}/{include.name}/*.h"
    ):
        shutil.copy(config, sdk / "python")


def copy_libraries(sdk: Path) -> None:
    """zig builds its libraries when it first links, and names them in the command that it logs."""
    (sdk / "usr/lib").mkdir()
    # The linker refuses a stub that names an architecture newer than itself.
    stub = (ZIG / "lib/libc/darwin/libSystem.tbd").read_text("utf-8")
    (sdk / "usr/lib/libSystem.tbd").write_text(stub.replace("arm64e.x1-", "arm64e-"), "utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "empty.cpp").write_text("int main() {}\n")
        command = [str(ZIG / "zig"), "c++", "-target", "aarch64-macos.14.0", "-v", "empty.cpp"]
        command.append("-fno-sanitize=undefined")  # It would build that library too.
        log = subprocess.check_output(command, cwd=scratch, stderr=subprocess.STDOUT, text=True)
        for archive in set(re.findall(r"\S+/lib(?:c\+\+|c\+\+abi|compiler_rt)\.a\b", log)):
            shutil.copy(Path(scratch, archive), sdk / "usr/lib")


def declared_in(folder: Path, prefix: str) -> list[str]:
    """The functions and constants that a folder of metal-cpp takes from its framework."""
    code = "".join(header.read_text("utf-8") for header in folder.glob("*.hpp"))
    functions = re.findall(r'^extern "C" [^(;]*?(\w+)\(', code, re.MULTILINE)
    constants = re.findall(r"_PRIVATE_DEF_(?:CONST|STR)\([^,]+, (\w+)\);", code)
    return functions + [prefix + name for name in constants]


def write_framework(sdk: Path, name: str, symbols: Iterable[str]) -> None:
    """A text-based stub, which is all that Apple's SDK has of a framework's code."""
    path = f"System/Library/Frameworks/{name}.framework/{name}"
    (sdk / path).parent.mkdir(parents=True)
    (sdk / f"{path}.tbd").write_text(
        "--- !tapi-tbd\ntbd-version: 4\ntargets: [arm64-macos]\n"
        f"install-name: /{path}\nexports:\n  - targets: [arm64-macos]\n"
        f"    symbols: [{', '.join('_' + symbol for symbol in sorted(set(symbols)))}]\n...\n"
    )


def main() -> None:
    sdk, metal_cpp = map(Path, sys.argv[1:])
    shutil.rmtree(sdk, ignore_errors=True)
    copy_headers(sdk)
    copy_python_headers(sdk)
    copy_libraries(sdk)
    write_framework(sdk, "Foundation", OBJC_RUNTIME + declared_in(metal_cpp / "Foundation", "NS"))
    write_framework(sdk, "Metal", declared_in(metal_cpp / "Metal", "MTL"))
    write_compiler(sdk)  # Last, because make takes it for the whole.


if __name__ == "__main__":
    main()
