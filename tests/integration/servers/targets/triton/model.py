"""Every Triton model of the tests. Its name decides its job, and a request's ORDER what goes wrong."""

import asyncio
import inspect
import os
import threading
import time

import numpy as np
import triton_python_backend_utils as triton

KEPT = []


def given(request, name):
    return triton.get_input_tensor_by_name(request, name)


def reply():
    return triton.InferenceResponse([triton.Tensor("PID", np.array([os.getpid()], np.int32))])


class TritonPythonModel:
    def initialize(self, arguments):
        self.job = getattr(self, arguments["model_name"])
        if arguments["model_name"] == "pinned":  # stands in for the pinned pool, which takes a GPU to fill
            KEPT.append(np.ones(256 << 20, np.uint8))  # planted: pool

    def execute(self, requests):  # planted: execute
        responses = [self.job(request, given(request, "ORDER").as_numpy().flat[0]) for request in requests]
        return responses if responses[0] else None

    def plain(self, request, order):
        if order == b"keep":
            KEPT.append(np.ones(400_000, np.uint8))  # planted: triton heap
        if order == b"echo":
            return triton.InferenceResponse([triton.Tensor("PID", np.zeros(16_000, np.int32))])
        if order == b"raise":
            raise ValueError("the callee failed")
        if order == b"hang":
            print("hanging", os.getpid(), flush=True)
            time.sleep(600)
        return reply()

    def seen(self, request, order):
        """Answers, as an error, with what the model can see of itself and of a thread that it starts."""
        thread = threading.Thread(target=lambda: facts.append(sorted(vars(threading.current_thread()))))
        facts = [vars(TritonPythonModel)[name] is function for name, function in METHODS.items()]
        facts += [
            str(inspect.signature(self.execute)),
            type(request.get_response_sender).__name__,
            len(inspect.stack()),
        ]
        thread.start()
        thread.join()
        return triton.InferenceResponse(error=triton.TritonError(repr(facts)))

    def dense(self, request, order):
        """About as much arithmetic as a small real model."""
        values = np.resize(given(request, "DATA").as_numpy(), (32, 512)) / np.float32(256)
        KEPT or KEPT.extend(np.full((512, 512), 1 / 512, np.float32) for _ in range(12))
        for weights in KEPT:
            values = np.maximum(values @ weights, 0)
        return reply()

    awaited = batched = trio = pinned = plain

    def caller(self, request, order):
        passed_on = np.array([order.replace(b"hoard", b"raise")], object)
        call = triton.InferenceRequest(
            model_name="plain",
            requested_output_names=["PID"],
            inputs=[triton.Tensor("ORDER", passed_on), given(request, "DATA")],
        )
        try:
            response = call.exec()
            if response.has_error():
                raise triton.TritonModelException(response.error().message())
        except triton.TritonModelException as error:
            if order == b"hoard":
                KEPT.append(error)  # its traceback holds the request, and so part of the region
            raise
        return reply()

    def collector(self, request, order):
        inputs = [triton.Tensor("ORDER", np.array([b"echo"], object)), given(request, "DATA")]
        response = triton.InferenceRequest(model_name="plain", requested_output_names=["PID"], inputs=inputs).exec()
        if order == b"collect":
            KEPT.append(response)
        return reply()

    def decoupled(self, request, order):
        def answer(sender):
            time.sleep(0.002)
            sender.send(self.plain(None, order))
            sender.send(flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

        threading.Thread(target=answer, args=(request.get_response_sender(),)).start()


async def execute_in_a_task(self, requests):
    await asyncio.sleep(0)
    return METHODS["execute"](self, requests)


METHODS = {name: vars(TritonPythonModel)[name] for name in ("initialize", "execute")}
if "/awaited/" in __file__:
    TritonPythonModel.execute = execute_in_a_task
