"""Every patch point, against the source of every release that the docs name or the last 18 months have brought.

The real adapter is installed on an outline of the release, so this shows that it fits, and not how the server behaves.
"""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from support import releases
from support.harness import ROOT, Report, environment, python, shim_alone

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1800)]
EIGHTEEN_MONTHS = timedelta(days=548)
# For each package: its name in the docs, and what must be patched in every release.
PACKAGES = {
    "vllm": (
        "vLLM",
        "OutputProcessor.add_request OutputProcessor.process_outputs OutputProcessor._update_stats_from_output "
        "EngineCore.add_request EngineCore.abort_requests EngineCoreProc._process_engine_step Scheduler.schedule "
        "Scheduler.update_from_output Scheduler._free_request WorkerWrapperBase.execute_model "
        "WorkerWrapperBase.sample_tokens",
    ),
    "sglang": (
        "SGLang",
        "TokenizerManager._send_one_request TokenizerManager._handle_batch_output Scheduler.run_batch "
        "Scheduler.process_batch_result TypeBasedDispatcher.__call__",
    ),
    "ray": (
        "Ray Serve",
        "Replica._wrap_(request|user_method_call) _SingleRequest.__init__ _BatchQueue._assign_func_results "
        "_BatchQueue._consume_func_generator",
    ),
}


def documented_range(name):
    table = (ROOT / "docs/requests.md").read_text()
    ends = re.search(rf"{name}(?:\]\(\S+\))? ([\d.]+)–([\d.]+)", table).groups()
    return [tuple(map(int, end.split("."))) for end in ends]


@pytest.mark.needs("aiohttp", "fsspec")
@pytest.mark.parametrize("package", PACKAGES)
def test_the_adapter_fits_every_release(tmp_path, package):
    (name, required), published = PACKAGES[package], releases.published(package)
    bootstrap = (ROOT / "profiler/leakblame/inside/bootstrap.py").read_text()
    modules = re.findall(rf'^    "({package}\.[\w.]+)":', bootstrap, re.MULTILINE)
    oldest, newest = documented_range(name)
    recent = [version for version, (date, _) in published.items() if date > datetime.now() - EIGHTEEN_MONTHS]

    def faults(version):
        release = f"{package}-{'.'.join(map(str, version))}"
        path = releases.outline(release, published[version][1], modules)
        env = environment(shim_alone(tmp_path / release, 0) | {"PYTHONPATH": path})
        patched = subprocess.check_output(python("patched.py", *modules), env=env, text=True).split()
        missing = [one for one in required.split() if not any(re.fullmatch(one, found) for found in patched)]
        warnings = [one for one in Report(tmp_path / release).json["warnings"] if "adapter" in one]
        return [f"{release}: {fault}" for fault in (warnings or missing)]

    with ThreadPoolExecutor(4) as pool:
        found = pool.map(faults, [version for version in published if version >= min(oldest, *recent)])
        assert not (found := [fault for some in found for fault in some]), "\n".join(found)
    assert oldest <= min(recent) and newest == max(recent)[:2], f"the docs must cover {min(recent)} to {max(recent)}"
