"""Checks that Python has every symbol that a Mach-O extension leaves to be looked up as it loads.

    python tools/macos/check_lookups.py LLVM_NM EXTENSION

The linker cannot, since it is told to allow any such symbol. The extension must have been compiled
with the headers of the Python that runs this.
"""

import ctypes
import re
import subprocess
import sys


def faults(listing: str) -> list[str]:
    """What is wrong with an extension, given the output of `nm -m`."""
    names = re.findall(r" _(\S+) \(dynamically looked up\)", listing)
    if not names:
        return ["the extension takes nothing from the Python that loads it"]
    # This process has the C library too, which on a Mac is another.
    return [
        f"undefined symbol: {name}"
        for name in names
        if not (name.startswith(("Py", "_Py")) and hasattr(ctypes.pythonapi, name))
    ]


if __name__ == "__main__":
    nm, extension = sys.argv[1:]
    sys.exit("\n".join(faults(subprocess.check_output([nm, "-m", extension], text=True))) or None)
