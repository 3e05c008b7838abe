"""A stand-in for four of vLLM's modules, with the shapes that its releases have on a GPU. WAY chooses among them."""

import importlib
import os
import queue
import threading
from types import SimpleNamespace

import leakblame

WAY, KEPT, OUTPUTS = os.environ["WAY"], [], queue.Queue()


class OutputProcessor:
    def add_request(self, request, prompt, parent_req=None):
        pass

    def process_outputs(self, engine_core_outputs):
        pass

    def _update_stats_from_output(self, req_state):
        pass


class AsyncOutput:
    def get_output(self):
        KEPT.append(bytearray(5000))


class Worker:
    def execute_model(self, scheduler_output):
        return None

    def sample_tokens(self, grammar_output):
        return AsyncOutput()


class WorkerWrapperBase:
    worker = Worker()

    def __getattr__(self, name):
        return getattr(self.worker, name)

    if WAY != "passed-on":

        def execute_model(self, scheduler_output):
            return self.worker.execute_model(scheduler_output)


class RayWorkerWrapper:
    def execute_model_ray(self, execute_model_input):
        return AsyncOutput().get_output()


class WorkerProc:
    def _execute_worker_rpc(self, rpc_request):
        method, arguments = rpc_request[-2:]
        if output := call(method, arguments):
            OUTPUTS.put(output)


def module(name):
    return importlib.import_module(f"vllm.v1.{name}")


def call(method, arguments):
    return getattr(module("worker.worker_base").WorkerWrapperBase(), method)(*arguments)


def fetch_outputs(outputs):
    while True:
        outputs.get().get_output()
        outputs.task_done()


def serve():
    processor = module("engine.output_processor").OutputProcessor()
    executor, ray = module("executor.multiproc_executor"), module("executor.ray_utils").RayWorkerWrapper()
    threading.Thread(target=fetch_outputs, args=[executor.OUTPUTS], daemon=True).start()
    for number in range(300):
        request = SimpleNamespace(request_id=f"score-r{number}-0")  # as before 0.14, with no random end
        step = SimpleNamespace(num_scheduled_tokens={request.request_id: 1}, finished_req_ids=())

        def work(step=step, number=number):
            if WAY == "ray":
                return ray.execute_model_ray((step, None))
            for rpc in ("execute_model", [step]), ("sample_tokens", [None]):
                executor.WorkerProc()._execute_worker_rpc((number, *rpc) if WAY == "numbered-rpc" else rpc)
            executor.OUTPUTS.join()

        with leakblame.request(None, "POST /score"):
            processor.add_request(request, "")
            (worker := threading.Thread(target=work)).start()  # which knows of the request only from the step
            worker.join()
