"""accuracy [FIRST_SEED [COUNT]]: drawn servers, run for real with no flags. Tune on seeds under 100,000."""

import shutil
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from support import simulator
from support.harness import line_of, python, record
from support.targets import generator


def trial(scratch, seed):
    report, leak = (
        record(scratch / str(seed), python("replay.py", seed)),
        generator.draw(seed).leak,
    )
    leaks, undecided = report.all("leak"), report.all("undecided")
    if not leak:
        outcome = "healthy, called a leak" if leaks else "healthy, undecided" if undecided else "healthy, all-clear"
    elif leaks and leaks[0]["site"]["line"] == line_of("replay.py", leak.line):
        has_labels = set(leaks[0]["labels"]) == set(map(simulator.label_name, leak.labels))
        outcome = f"leak, ranked first with the right line and {'labels' if has_labels else 'other labels'}"
    elif leaks or undecided:
        outcome = "leak, another line ranked first" if leaks else "leak, undecided"
    else:
        is_over = leak.blocks.size.sum() > report.json["runs"][0]["smallest_leak_bytes"]
        outcome = f"leak, all-clear that quotes a {'smaller' if is_over else 'larger'} size"
    if not outcome.endswith(("line and labels", "healthy, all-clear")):
        print(f"{seed}: {outcome}", *repr(report).splitlines()[:2], sep="\n    ", flush=True)
    shutil.rmtree(report.folder)
    return outcome


def main(scratch, first=1_000_000, count=600):
    seeds = range(int(first), int(first) + int(count))
    with ProcessPoolExecutor() as pool:
        outcomes = Counter(pool.map(trial, [scratch] * len(seeds), seeds))
    for outcome, number in sorted(outcomes.items()):
        print(f"{number:5} {outcome}")
