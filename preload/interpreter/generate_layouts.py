"""Prints layouts.h from the headers of the given interpreters.

    python generate_layouts.py python3.9 python3.10 ... > layouts.h

The offsets are the same on x86-64 and AArch64. The shim checks them against the running interpreter
before it trusts them.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

INCLUDE_FOLDER = "import sysconfig; print(sysconfig.get_path('include'))"


def layout(python: str) -> str:
    include = subprocess.check_output([python, "-c", INCLUDE_FOLDER], text=True).strip()
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "probe")
        source = Path(__file__).with_name("print_layout.c")
        subprocess.check_call(["cc", f"-I{include}", f"-I{include}/internal", source, "-o", program])
        return subprocess.check_output([program], text=True)


if __name__ == "__main__":
    print("/* Written by generate_layouts.py. */\n/* clang-format off */")
    print(*(layout(python) for python in sys.argv[1:]), sep="", end="")
