"""suites [cpython|numpy]: their own tests, bare and under `run`. Prints those that fail only under it."""

import subprocess
import sys
import xml.etree.ElementTree as ElementTree

from support.harness import run_command

CPYTHON = """threading thread subprocess fork1 multiprocessing_fork multiprocessing_spawn asyncio mmap ctypes signal gc
tracemalloc"""
SUITES = {
    "cpython": lambda xml: [
        "/usr/bin/python3",  # Debian's, as other builds come without some of the tests
        "-m",
        "test",
        "-j4",
        "--timeout=900",
        f"--junit-xml={xml}",
        *(f"test_{name}" for name in CPYTHON.split()),
    ],
    "numpy": lambda xml: [
        sys.executable,
        "-m",
        "pytest",
        "-n2",
        "-m",
        "not slow",
        f"--junit-xml={xml}",
        "--pyargs",
        "numpy._core",
    ],
}


def outcomes(command, xml):
    subprocess.run(
        command, cwd=xml.parent, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    return {
        f"{case.get('classname', '')} {case.get('name')}".strip(): case.find("failure") is None
        and case.find("error") is None
        for case in ElementTree.parse(xml).iter("testcase")
    }


def main(scratch, *names):
    for name in names or SUITES:
        bare = outcomes(SUITES[name](scratch / "bare.xml"), scratch / "bare.xml")
        ours = outcomes(run_command(scratch / name, SUITES[name](scratch / "ours.xml")), scratch / "ours.xml")
        new = [test for test, passed in bare.items() if passed and not ours.get(test)]
        print(
            f"{name}: {len(bare):,} tests, of which {list(bare.values()).count(False)} fail bare "
            f"and {len(new)} only under leakblame",
            *new,
            sep="\n  ",
        )
