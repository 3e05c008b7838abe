"""accuracy [FIRST_SEED [COUNT]]: seeded servers with no flags. Tune on seeds under 100,000, and judge on others."""

import json
import shutil
from concurrent.futures import ProcessPoolExecutor

from harness import line_of, python, record


def trial(scratch, seed):
    report = record(scratch / str(seed), python("bench/seeded.py", seed), env={"LEAKBLAME_SEED": seed + 1})
    planted, leaks = json.loads(report.done.stdout), report.all("leak")
    wanted = [(planted["label"], line_of("bench/seeded.py", "seeded"))] * bool(planted["bytes"])
    right = [(leak["label"], leak["site"] and leak["site"]["line"]) for leak in leaks[:1]] == wanted
    if not right:
        print(seed, planted, *repr(report).splitlines()[:3], sep="\n    ", flush=True)
    shutil.rmtree(report.folder)
    return bool(wanted), right


def main(scratch, first=100_000, count=600):
    seeds = range(int(first), int(first) + int(count))
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(trial, [scratch] * len(seeds), seeds))
    leaky, healthy = ([right for leaks, right in results if leaks == wanted] for wanted in (True, False))
    print(f"Leaks ranked first with the right line and label: {sum(leaky)} of {len(leaky)}")
    print(f"Healthy runs called a leak: {healthy.count(False)} of {len(healthy)}")
