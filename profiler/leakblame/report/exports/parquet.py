"""The Python API's tables, each in a folder of its own, with `host` and `run` columns and one file per capture."""

import hashlib
import importlib.util
import time
from pathlib import Path

from ...analyze.analysis import Analysis
from ...errors import LeakblameError
from .. import tables


def write(analysis: Analysis, path: Path) -> None:
    if not importlib.util.find_spec("pyarrow"):
        raise LeakblameError("Parquet needs pyarrow. Run: pip install pyarrow")
    manifest = analysis.capture.manifest
    digest = hashlib.sha256(repr(manifest).encode()).hexdigest()[:8]
    run = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(manifest.started_at))}-{digest}"
    for name, build in tables.TABLES.items():
        # Plain strings, so that every file has the same types whatever it holds.
        table = build(analysis).drop(columns=tables.NESTED, errors="ignore").assign(host=manifest.host, run=run)
        texts = [column for column in table if table[column].dtype.kind == "O"]
        (path / name).mkdir(parents=True, exist_ok=True)
        table.astype(dict.fromkeys(texts, "string")).to_parquet(path / name / f"{run}.parquet", index=False)
