"""graphs [COUNT [FIRST]]: whether letting go of the named holders frees the leak, in random object graphs."""

import shutil

from support.graph_oracle import try_graph


def main(scratch, count=300, first=0):
    trials = []
    for seed in range(int(first), int(first) + int(count)):
        trials.append(trial := try_graph(seed, scratch / "capture"))
        shutil.rmtree(scratch / "capture")
        if not trial.is_right or trial.findings != 1:
            print(f"  seed {seed}: {trial}", flush=True)
    right, single = sum(one.is_right for one in trials), sum(one.findings == 1 for one in trials)
    errors = sorted(abs(one.claimed / max(one.freed, 1) - 1) for one in trials)
    print(
        f"In {right} of {len(trials)}, 90% of the leak went and freed_bytes was within 15%. {single} were one finding."
    )
    print(f"The median error of freed_bytes is {errors[len(errors) // 2]:.1%}.")
