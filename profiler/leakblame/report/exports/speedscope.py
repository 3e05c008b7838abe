"""speedscope's own format: one profile of everything that survived, and one of each verdict."""

import json
from pathlib import Path

from ...analyze.analysis import Analysis
from ...analyze.tables import blame
from ...analyze.views import profile
from ...capture.stacks import Frame


def write(analysis: Analysis, path: Path) -> None:
    samples = profile.merged(profile.samples(analysis), "stack", "group")
    frames: dict[Frame, int] = {}
    stacks = [
        [frames.setdefault(frame, len(frames)) for frame in blame.shown(analysis.capture.stacks.path(stack))]
        for stack in samples["stack"].tolist()
    ]
    profiles = []
    for number, name in [(-1, "all that survived"), *enumerate(profile.GROUPS)]:
        chosen = [at for at, group in enumerate(samples["group"].tolist()) if number in (-1, group)]
        weights = [round(size) for size in samples["bytes"][chosen].tolist()]
        if chosen or number < 0:
            fields = {"type": "sampled", "name": name, "unit": "bytes", "startValue": 0, "endValue": sum(weights)}
            profiles.append(fields | {"samples": [stacks[at] for at in chosen], "weights": weights})
    described = [{"name": f.function, "file": f.file} | ({"line": f.line} if f.line else {}) for f in frames]
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": str(analysis.capture.path),
        "exporter": "leakblame",
        "shared": {"frames": described},
        "profiles": profiles,
    }
    path.write_text(json.dumps(document))
