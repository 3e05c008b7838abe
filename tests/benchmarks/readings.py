"""readings FOLDER [CASE...]: writes what leakblame and memray print for each `field` case, for a reader to judge.

The files are numbered, and key.txt beside the two folders says which is which. memray runs with native frames and
Python's objects, and its reader gets the largest stacks at the high-water mark and at the end.
"""

import subprocess
import sys
from pathlib import Path

from support import environments
from support.harness import target

from .field import printed_report
from .field_cases import CASES
from .field_runs import interpreter, run


def _memray(case):
    """The start of a command that runs the case's Python with memray beside its packages."""
    python = interpreter(case, False)
    with environments.building(f"memray-{case.python}") as folder:
        if folder:
            subprocess.run([python, "-m", "pip", "install", "-q", "--target", folder, "memray"], check=True)
    return [python, target("with_memray.py"), environments.CACHE / f"memray-{case.python}"]


def memrays_report(name, folder):
    start = _memray(CASES[name])
    run(name, False, folder, lambda command: [*start, *command[1:]])
    return subprocess.run(start, cwd=folder, check=True, capture_output=True, text=True).stdout


def main(scratch, destination, *names):
    writers = {"leakblame": lambda name, folder: printed_report(name, False, folder), "memray": memrays_report}
    key = [f"{number:02} {name}" for number, name in enumerate(names or CASES, 1)]
    for tool, write in writers.items():
        Path(destination, tool).mkdir(parents=True, exist_ok=True)
        for number, name in map(str.split, key):
            folder = scratch / tool / number
            Path(destination, tool, f"{number}.txt").write_text(write(name, folder).replace(f"{folder}/", ""))
            print(tool, name, file=sys.stderr)
    Path(destination, "key.txt").write_text("\n".join(key))
