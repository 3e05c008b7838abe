"""field [CASE...]: real libraries at their faulty and fixed releases, with default flags. The printed report is scored.

A case is right if its first finding leads to the cause, no other is a leak, the fixed release gets no leak, and nine
tenths of a rise over 32 MiB are explained. The fix for a peak must also take a quarter off it. Naming a case more than
once repeats it. A wrong report is printed.
"""

import json
import re

from support.harness import cli, run_command

from .field_cases import CASES
from .field_runs import run

_TITLED = re.compile(r"^(?!INCOMPLETE)([A-Z][A-Z -]+?)  (.*(?:\n    .*)*)", re.MULTILINE)
_UNEXPLAINED = re.compile(r"\((\d+)%\) is unexplained")
_UNUSABLE_ADVICE = re.compile(r"(adds to|items from|Empty or replace|Give|values of) \S*(\._|::|\.<[A-Za-z]+>)")


def findings(printed):
    """The title and text of each finding, in the printed order."""
    bounded = printed.partition("Not leaks:\n")[2].partition("\n\n")[0].splitlines()
    return _TITLED.findall(printed) + [("BOUNDED", line) for line in bounded]


def _rise(printed):
    size = re.search(r"^Memory rose ([\d.]+) ([KMG])iB", printed, re.MULTILINE)
    return float(size[1]) * 1024 ** " KMG".index(size[2]) if size else 0


def faults(case, printed):
    (title, text), *others = findings(printed) or [("nothing", "")]
    if not re.match(case.verdict, title):
        yield f"it begins with {title}"
    if missing := [pattern for pattern in case.says if not re.search(pattern, text)]:
        yield f"the first finding lacks {' and '.join(missing)}"
    if _UNUSABLE_ADVICE.search(text):
        yield "the advice is to change a library's private data"
    if (share := _UNEXPLAINED.search(printed)) and int(share[1]) > 10 and _rise(printed) > 32 << 20:
        yield f"{share[1]}% of the rise is unexplained"
    if leaks := sum(title == "LEAK" for title, _ in others):
        yield f"{leaks} more leaks"


def printed_report(name, is_fixed, folder):
    run(name, is_fixed, folder, lambda command: run_command(folder / "capture", command))
    return cli("report", folder / "capture").stdout


def _peak(folder):
    """The bytes of a run's highest peak, or 0 if the report has none."""
    peaks = json.loads(cli("report", "--json", folder / "capture").stdout)["peaks"]
    return peaks[0]["bytes"] if peaks else 0


def main(scratch, *names):
    names, right = names or list(CASES), 0
    for number, name in enumerate(names):
        folders = {one: scratch / f"{number}-{name}-{one:d}" for one in (False, True)}
        faulty, fixed = (printed_report(name, one, folder) for one, folder in folders.items())
        wrong = list(faults(CASES[name], faulty))
        shown = [faulty] * bool(wrong)
        if any(title == "LEAK" for title, _ in findings(fixed)):
            wrong, shown = [*wrong, "a leak once it is fixed"], [*shown, fixed]
        if CASES[name].verdict == "PEAK":
            before, after = map(_peak, folders.values())
            if after > before * 3 / 4:
                wrong, shown = [*wrong, f"a peak of {after >> 20} MiB once fixed, from {before >> 20}"], [faulty, fixed]
        right += not wrong
        print(f"{name:28} {'; '.join(wrong) or 'right'}", flush=True)
        for printed in shown:
            print(re.sub(r"(?m)^", "    | ", printed.rstrip()), flush=True)
    print(f"{right} of {len(names)} are right.")
