"""gates [RUNS [SAMPLE]]: how often `diff` and `check --baseline` see a change between runs of one real server with a
small leak, and how often the leak's 95% bounds hold its true rate. 21 runs give 210 pairs, and each is compared both
ways."""

import itertools
import subprocess
from pathlib import Path

from leakblame.analyze.compare import diff, gate, known
from support import environments
from support.harness import Report, environment, run_command
from support.traffic import free_port

_SERVER = Path(__file__).with_name("targets") / "small_leak.py"
_PACKAGES = "opentelemetry-instrumentation-fastapi==0.59b0 opentelemetry-sdk==1.38.0 fastapi==0.135.1 uvicorn==0.52.4"


def _sees_a_change(before, after):
    changes = {one.change for one in diff.differences(before, after)} - {"same", "undecided"}
    return bool(changes) or gate.check(after, None, known.in_baseline(after, before)).status == 1


def main(scratch, runs=21, sample=None):
    command = [environments.with_packages(_PACKAGES.split(), "3.11"), _SERVER]
    truth = float(subprocess.check_output([*command, "measure"], env=environment()))
    analyses, rates, options = [], [], ["--sample", sample] if sample else []
    for number in range(int(runs)):
        if not (folder := scratch / str(number)).exists():
            subprocess.run(run_command(folder, [*command, str(free_port())], *options), env=environment(), timeout=300)
        analyses.append(Report(folder).analysis)
        leaks = [one for one in analyses[-1].findings if one.verdict == "leak"]
        rates += [one.rate.per_request for one in leaks[:1]]
    pairs = list(itertools.combinations(analyses, 2))
    changed = sum(_sees_a_change(one, other) or _sees_a_change(other, one) for one, other in pairs)
    print(f"A change was seen in {changed} of {len(pairs)} pairs. {len(rates)} of {runs} runs found the leak.")
    mean, holding = sum(rate.value for rate in rates) / len(rates), sum(one.low <= truth <= one.high for one in rates)
    print(f"{holding} bounds hold the true {truth:.0f} B. The mean is {mean:.0f} B.")
