"""The real Triton and TorchServe, each from an environment of its own that lacks leakblame."""

import contextlib
import json
import os
import shutil
import subprocess

from support import environments, needs
from support.harness import run_command, started, target, wait_for
from support.traffic import free_port, is_up

_TENSORS = """backend: "python"
input [{name: "ORDER" data_type: TYPE_STRING dims: [1]}, {name: "DATA" data_type: TYPE_UINT8 dims: [-1]}]
output [{name: "PID" data_type: TYPE_INT32 dims: [%d] %s}]
instance_group [{count: %d kind: KIND_CPU}]
"""
_SETTINGS = {
    "batched": "max_batch_size: 4 dynamic_batching {max_queue_delay_microseconds: 50000}",
    "decoupled": "model_transaction_policy {decoupled: true}",
}


def triton(folder, port, *models):
    """Its command and environment."""
    python = environments.server("triton")
    home = next(python.parents[1].glob("lib/*/site-packages/pytriton/tritonserver"))
    backend = folder / "backends/python"
    backend.mkdir(parents=True)
    for file in [*(home / "backends/python").iterdir(), home / "python_backend_stubs/3.11/triton_python_backend_stub"]:
        if not (backend / file.name).exists():
            (backend / file.name).symlink_to(file)
    for name in models:
        (folder / "models" / name / "1").mkdir(parents=True)
        shutil.copy2(target("triton/model.py"), folder / "models" / name / "1")
        config = _TENSORS % (
            1 if name == "batched" else -1,
            "reshape {shape: []}" * (name == "batched"),
            3 if name == "trio" else 1,
        )
        (folder / "models" / name / "config.pbtxt").write_text(config + _SETTINGS.get(name, ""))
    libraries = subprocess.check_output(
        [python, "-c", "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))"], text=True
    )
    command = [
        *(home / "bin/tritonserver", f"--model-repository={folder}/models", f"--backend-directory={backend.parent}"),
        *("--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"),
        *("--exit-timeout-secs=8", "--disable-auto-complete-config"),
    ]
    return command, {"PATH": f"{python.parent}:{os.environ['PATH']}", "LD_LIBRARY_PATH": libraries.strip()}


def inference(model, id, order, size=16):
    """The arguments of traffic.ask, in Triton's binary form."""
    if model == "decoupled":
        return "POST", f"/v2/models/{model}/generate_stream", json.dumps({"id": id, "ORDER": order, "DATA": [1]})
    batch = [1] * (model == "batched")
    inputs = [
        {"name": "ORDER", "datatype": "BYTES", "shape": [*batch, 1], "data": [order]},
        {"name": "DATA", "datatype": "UINT8", "shape": [*batch, size], "parameters": {"binary_data_size": size}},
    ]
    header = json.dumps({"id": id, "inputs": inputs}).encode()
    body = header + id.encode().ljust(size)[:size]
    return "POST", f"/v2/models/{model}/infer", body, {"Inference-Header-Content-Length": str(len(header))}


@contextlib.contextmanager
def torchserve(folder, capture=None, batch_size=1, foreground=False, options=()):
    """Yields the inference port and the process that was started."""
    needs.install("javac")
    tools, ports = environments.server("torchserve").parent, [free_port() for _ in range(5)]
    (folder / "store").mkdir(parents=True)
    archive = ["--model-name", "demo", "--version", "1", "--handler", target("handler.py"), "--export-path", "store"]
    subprocess.run([tools / "torch-model-archiver", *archive], cwd=folder, check=True, stderr=subprocess.DEVNULL)
    model = {"marName": "demo.mar", "minWorkers": 1, "maxWorkers": 1, "batchSize": batch_size, "maxBatchDelay": 5}
    settings = [
        *(
            f"{name}_address=http://127.0.0.1:{port}"
            for name, port in zip(("inference", "management", "metrics"), ports, strict=False)
        ),
        *(
            f"grpc_{name}_address=127.0.0.1\ngrpc_{name}_port={port}"
            for name, port in zip(("inference", "management"), ports[3:], strict=True)
        ),
        f"models={json.dumps({'demo': {'1': model}})}",
    ]
    (folder / "config.properties").write_text("\n".join(settings))
    env = {"PATH": f"{tools}:{os.environ['PATH']}", "TMPDIR": folder, "TEMP": folder, "OMP_NUM_THREADS": 1}
    command = [tools / "torchserve", "--start", "--ncs", "--disable-token-auth", "--model-store", "store"]
    command += ["--models", "demo.mar", "--ts-config", "config.properties", *["--foreground"] * foreground]
    with started(
        run_command(capture, command, *options) if capture else command, env, cwd=folder, stdout=-3, stderr=-3
    ) as server:
        wait_for(lambda: is_up(ports[0], "/ping"), 120)
        yield ports[0], server
        with started([tools / "torchserve", "--stop"], env, cwd=folder, stdout=-3) as stopper:
            stopper.wait(60)
        server.wait(60)
