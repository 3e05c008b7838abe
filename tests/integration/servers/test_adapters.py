"""Each adapter, on the real package."""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from leakblame.capture.format.layout import Flag
from support import environments
from support.harness import Report, build, functions, line_of, python, target, wait_for
from support.traffic import ask, connect, free_port, is_up, numbered, send, serving

JSON = {"Content-Type": "application/json"}


def check(folder, label, guilty=None, attribution="direct"):
    report = Report(folder)
    (leak,) = [one for one in report.all("leak") if one["site"]["file"].endswith("frameworks.py")]
    assert leak == report.json["findings"][0]
    assert (leak["label"], leak["attribution"]) == (label, attribution)
    assert leak["site"]["line"] == line_of("frameworks.py", "framework")
    assert len(leak["requests"]) >= 20
    if guilty:
        assert len(guilty & set(leak["requests"])) >= 20
        assert attribution == "batch" or set(leak["requests"]) <= guilty
    assert not report.warns("adapter")
    return report


@pytest.mark.needs("aiohttp", "fastapi", "tornado", "uvicorn")
@pytest.mark.parametrize("name", ["aiohttp", "starlette", "tornado"])
def test_http_frameworks(tmp_path, name):
    port, (requests, guilty) = free_port(), numbered(1500, "/work", "/health")
    with serving(python("frameworks.py", name, port), port, folder=tmp_path):
        assert {response.status for response in send(port, requests, clients=16)} == {200}
    report = check(tmp_path, "GET /work/{id}", guilty)
    assert report.one("leak") and report.json["runs"][0]["requests"] == {
        "GET /work/{id}": 1000,
        "GET /health/{id}": 500,
    }


@pytest.mark.needs("grpcio")
@pytest.mark.parametrize("method", ["Unary", "Stream"])
@pytest.mark.parametrize("name", ["grpc", "grpc_aio"])
def test_grpc(tmp_path, name, method):
    import grpc

    port = free_port()

    def call(number):
        arguments = {"request": b"0" if number % 10 else b"1", "metadata": [("x-request-id", f"req-{number}")]}
        if method == "Stream":
            return list(channel.unary_stream("/Model/Stream")(**arguments))
        return channel.unary_unary("/Model/Unary").future(**arguments).code()

    with serving(python("frameworks.py", name, port), port, folder=tmp_path):
        channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        with channel, ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(call, range(1500)))
    assert answers[:2] == ([[b"first"]] * 2 if method == "Stream" else [grpc.StatusCode.INTERNAL, grpc.StatusCode.OK])
    leak = check(tmp_path, f"/Model/{method}", {f"req-{number}" for number in range(0, 1500, 10)}).one("leak")
    assert leak["outcome"] == ("error" if method == "Unary" else None)


def posts(path, wrap=int, count=1200):
    return [
        ("POST", path, json.dumps({"leak": wrap(int(number % 9 == 0))}), JSON | {"X-Request-ID": f"req-{number}"})
        for number in range(count)
    ]


def every_ninth(count=1200):
    return {f"req-{number}" for number in range(0, count, 9)}


@pytest.mark.parametrize("release", ["litserve", pytest.param("litserve-oldest", marks=pytest.mark.heavy)])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_litserve(tmp_path, batch_size, release):
    port = free_port()
    command = python("litserve_app.py", port, batch_size, interpreter=environments.server(release))
    with serving(command, port, folder=tmp_path, ready="/health", stderr=-3):
        assert {response.status for response in send(port, posts("/predict"), clients=8)} == {200}
    report = check(tmp_path, "Model", every_ninth(), "direct" if batch_size == 1 else "batch")
    report.assert_none("worker-died")
    assert report.json["runs"][0]["requests"]["POST /predict"] == 1200 == report.one("leak")["requests_seen"]


def inferences(count=1200):
    """In the open inference protocol, to two models. The ID is in the body."""

    def inference(number):
        tensor = {"name": "x", "shape": [1, 1], "datatype": "INT32", "data": [int(number % 9 == 0)]}
        body = json.dumps({"id": f"req-{number}", "inputs": [tensor]})
        return "POST", f"/v2/models/{'other' if number % 9 == 1 else 'iris'}/infer", body, JSON

    return [inference(number) for number in range(count)]


@pytest.mark.heavy
def test_kserve(tmp_path):
    port = free_port()
    command = python("frameworks.py", "kserve", port, interpreter=environments.server("kserve"))
    with serving(command, port, folder=tmp_path, ready="/v2/health/ready", stderr=-3):
        assert {response.status for response in send(port, inferences(), clients=8)} == {200}
    check(tmp_path, "POST /v2/models/iris/infer", every_ninth()).one("leak")


@pytest.mark.heavy
@pytest.mark.parametrize(("workers", "batch_size"), [(0, 0), (2, 0), (1, 4)])
def test_mlserver(tmp_path, workers, batch_size):
    port = free_port()
    ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
    settings = {"host": "127.0.0.1", "debug": False, "parallel_workers": workers, **ports}
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    for name in ("iris", "other"):
        model = {"name": name, "implementation": "mlserver_model.Model", "max_batch_size": batch_size}
        (tmp_path / name).mkdir()
        (tmp_path / name / "model-settings.json").write_text(json.dumps(model | {"max_batch_time": 0.02}))
    command = [environments.server("mlserver").with_name("mlserver"), "start", tmp_path]
    options = {"env": {"PYTHONPATH": target("frameworks.py").parent}, "cwd": tmp_path, "stderr": -3}
    with serving(command, port, folder=tmp_path / "c", ready="/v2/models/iris/ready", **options):
        wait_for(lambda: is_up(port, "/v2/models/other/ready"))
        assert {response.status for response in send(port, inferences(), clients=8)} == {200}
    label = "POST /v2/models/iris/infer"
    report = check(tmp_path / "c", label, every_ninth(), "batch" if batch_size else "direct")
    assert report.json["runs"][0]["requests"][label] == 1066 == report.one("leak")["requests_seen"]


@pytest.mark.heavy
def test_gradio(tmp_path):
    port, path = free_port(), "/gradio_api/call/work"

    def call(number):
        body, headers = json.dumps({"data": [str(int(number % 9 == 0))]}), JSON | {"X-Request-ID": f"req-{number}"}
        with connect(port) as connection:
            event = json.loads(ask(connection, "POST", path, body, headers).body)["event_id"]
            ask(connection, "GET", f"{path}/{event}")

    command = python("frameworks.py", "gradio", port, interpreter=environments.server("gradio"))
    with serving(command, port, folder=tmp_path, ready="/config", stderr=-3), ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(1200)))
    assert check(tmp_path, "/work", every_ninth()).json["findings"][0]["outcome"] == "error"


@pytest.mark.heavy
@pytest.mark.parametrize("api", ["single", "batched"])
def test_bentoml(tmp_path, api):
    port, tool = free_port(), environments.server("bentoml").with_name("bentoml")
    command = [tool, "serve", "bentoml_app:Model", "--host", "127.0.0.1", "--port", port]
    with serving(command, port, folder=tmp_path / "c", ready="/readyz", env={"BENTOML_HOME": tmp_path}):
        responses = send(port, posts(f"/{api}", int if api == "single" else lambda leak: [leak], 6000), clients=8)
    guilty = {response.getheader("X-BentoML-Request-ID") for response in responses[::9]}
    check(tmp_path / "c", f"POST /{api}", guilty, "direct" if api == "single" else "batch").one("leak")


@pytest.mark.needs("allocators")
@pytest.mark.heavy
@pytest.mark.parametrize("release", ["ray", "ray-oldest"])
@pytest.mark.parametrize("deployment", ["single", "batched"])
def test_ray_serve(tmp_path, deployment, release):
    port, (requests, guilty) = free_port(), numbered(1500, f"/{deployment}", f"/{deployment}")
    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path
        command = python("ray_app.py", port, short, interpreter=environments.server(release))
        with serving(command, port, folder=tmp_path, ready="/single"):
            assert {response.status for response in send(port, requests, clients=8)} == {200}
    report = check(tmp_path, deployment.title(), guilty, "direct" if deployment == "single" else "batch")
    assert {"jemalloc" in one.allocator for one in report.capture.processes if one.name == "raylet"} == {True}


def test_captured_values_are_whole_words_and_a_signal_in_a_callback_reaches_the_server(record):
    seen = json.loads(record(python("inside_checks.py")).done.stdout)
    assert seen == ["/items/{id}/v2", "/u/{id}/p/{id}", "/users/{id}/profile", None, "interrupted"]


def test_a_pool_threads_leak_is_inferred(record):
    kernel = build("pool_kernel.c", "-shared", "-fPIC", "-fopenmp")
    leak = record(python("pool_threads.py", kernel), "--exact").one("leak")
    assert (leak["label"], leak["attribution"]) == ("predict", "inferred")
    assert leak["bytes_per_request"] == pytest.approx(20_000, rel=0.02)
    assert all(int(id.removeprefix("req-")) % 3 for id in leak["requests"])
    assert "compute._omp_fn.0" in functions(leak)


@pytest.mark.needs("onnx", "onnxruntime")
@pytest.mark.parametrize("runtime", ["torch", "onnxruntime"])
def test_real_intra_op_threads_get_the_request_in_flight(record, runtime):
    interpreter = environments.server("torchserve") if runtime == "torch" else sys.executable
    report = record(python("intra_op.py", runtime, interpreter=interpreter))
    lifetimes, rows = report.analysis.lifetimes, report.capture.rows
    on_pool = rows[rows["flags"] & Flag.GUESSED != 0]
    assert len(on_pool) and (on_pool["request"] >= 0).all()
    assert all(lifetimes._in_pool_thread(stack) for stack in on_pool["stack"].tolist())
    report.assert_none("leak")
