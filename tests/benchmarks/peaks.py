"""peaks [COUNT]: seeded peaks of 64 to 512 MiB in many shapes, with default flags, beside memray's high-water mark.

A case is right if the right request is first, and both its bytes and the peak's height above the start of serving are
within 10% of what was planted. The seed chooses the case; the shim's sampling is left to adapt, as in production.
"""

import random
import subprocess
import sys
from collections import defaultdict

from support.harness import MIB, python, record

from .measures import row, spread

IN_ONE_PROCESS = "block", "small", "growing", "mapping", "beside_others"
SHAPES = (*IN_ONE_PROCESS, "small", "child", "killed", "untouched")


def by_memray(folder, shape, size):
    """Its high-water mark, above that of the same program with no peak."""
    import memray

    marks = []
    for name in (shape, "start_up"):
        _, *program = python("spiking.py", name, size if name == shape else 0)
        command = [sys.executable, "-m", "memray", "run", "-q", "-f", "-o", folder / "memray.bin", *program]
        subprocess.run([*map(str, command)], check=True)
        marks.append(memray.FileReader(folder / "memray.bin").metadata.peak_memory)
    return marks[0] - marks[1]


def main(scratch, count=100):
    right, ratios = 0, defaultdict(lambda: defaultdict(list))
    for seed in range(int(count)):
        chance = random.Random(seed)
        shape, size = chance.choice(SHAPES), round(64 * 8 ** chance.random()) * MIB
        report = record(scratch / str(seed), python("spiking.py", shape, size)).json
        peak, whole = report["peaks"][0], size * (19 / 16 if shape == "beside_others" else 1)
        first = peak["requests"][0] if peak["requests"] else {"id": None, "bytes": 0}
        found = {
            "request": first["bytes"] / size,
            "peak": (peak["bytes"] - report["runs"][0]["rise"]["start_bytes"]) / whole,
        }
        is_right = first["id"] == "HUGE" and all(abs(ratio - 1) <= 0.1 for ratio in found.values())
        right += is_right
        if not is_right:
            print(f"seed {seed}, {shape} of {size // MIB} MiB: {first['id']} is first, {found}", flush=True)
        if shape in IN_ONE_PROCESS:
            found["memray"] = by_memray(scratch, shape, size) / whole
        for name, ratio in found.items():
            ratios[shape][name].append(ratio)
    row("Measured over planted", "the request", "the peak", "memray's mark")
    for shape, found in ratios.items():
        row(f"{shape} ({len(found['peak'])})", *map(spread, found.values()))
    print(f"{right} of {count} are right.")
