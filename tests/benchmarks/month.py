"""month [RUNS]: thirty simulated days under --rolling 32M, with no leak, and with a slow and a late one."""

import shutil

from support.harness import LEAKBLAME, MIB, Report, line_of
from support.month import A_MEBIBYTE_AN_HOUR, simulate

from .measures import measured, row, spread

LATE = 4000


def main(scratch, runs=10):
    planted = {line_of("month.c", "slow"): A_MEBIBYTE_AN_HOUR, line_of("month.c", "late"): LATE}
    ratios, false, undecided, most, costs = {line: [] for line in planted}, 0, 0, 0, []
    for seed in range(1, 2 * int(runs) + 1):
        leaks = planted if seed % 2 else {}
        most = max(most, *simulate(folder := scratch / "capture", 30, *leaks.values(), seed=seed))
        report = Report(folder)
        undecided += len(report.all("undecided"))
        for leak in report.all("leak"):
            if (line := leak["site"]["line"]) in leaks:
                ratios[line].append(leak["bytes_per_request"] / planted[line])
            else:
                false += 1
        costs.append(measured([*LEAKBLAME, "report", folder]))
        shutil.rmtree(folder)
    for name, found in zip(("1 MiB an hour", "began ten minutes ago"), ratios.values(), strict=True):
        row(name, f"found in {len(found)} of {runs}", f"rate {spread(found)}" if found else "")
    row(f"in {2 * int(runs)} runs", f"{false} false leaks", f"{undecided} undecided")
    row("disk, at most", f"{most / MIB:.1f} MiB")
    row("report", spread([took for took, _ in costs], " s", 1), spread([peak / MIB for _, peak in costs], " MiB", 0))
