"""A vLLM plugin that plants a leak in each of its processes, for one kind of request."""

import functools

STREAMED, ABORTED, CHATS = [], [], []


def before(owner, name):
    def decorate(plant):
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(*args, **kwargs):
            plant(*args, **kwargs)
            return original(*args, **kwargs)

        setattr(owner, name, method)

    return decorate


@functools.cache
def register():
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.engine.output_processor import RequestState
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    @before(RequestState, "make_request_output")
    def in_the_api_server(state, new_token_ids, pooling_output, finish_reason, *args, **kwargs):
        if str(finish_reason) == "length" and state.output_kind.name == "DELTA":
            STREAMED.append(bytearray(300_000))  # planted: api

    @before(Scheduler, "_free_request")
    def in_the_engine(scheduler, request, *args, **kwargs):
        if request.status.name == "FINISHED_ABORTED":
            ABORTED.append(bytearray(400_000))  # planted: engine

    @before(WorkerWrapperBase, "execute_model")
    def in_the_worker(worker, scheduled):
        for request in scheduled.scheduled_new_reqs:
            if request.req_id.startswith("chatcmpl"):
                CHATS.append(bytearray(500_000))  # planted: worker
