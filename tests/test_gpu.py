"""On a real GPU, with nvcc, PyTorch and CuPy installed: `pytest -m gpu`."""

import pytest
from harness import MIB, build, python

pytestmark = pytest.mark.gpu


def assert_planted(report, kind, each, requests):
    leak = report.one("leak", kind=kind)
    assert (leak["label"], leak["bytes"]) == ("embed", pytest.approx(requests / 4 * each, rel=0.01))
    assert leak["requests"] and all(int(id.removeprefix("req-")) % 4 == 0 for id in leak["requests"])


@pytest.mark.parametrize("runtime", ["static", "shared"])
def test_cuda_c(record, runtime):
    report = record([build("cuda/requests.cu", f"--cudart={runtime}")])
    assert_planted(report, "pinned", MIB, 200)
    assert_planted(report, "device", 2 * MIB, 200)


@pytest.mark.parametrize("kind", ["pinned", "device"])
@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_frameworks(record, framework, kind):
    assert_planted(record(python("cuda/frameworks.py", f"{framework}_{kind}")), kind, MIB, 1000)


def test_pytorchs_profiler_still_records_kernels(record):
    assert int(record(python("cuda/frameworks.py", "profiler")).done.stdout) > 0
