"""Starts SGLang with a leak in each of its processes, for one kind of request. Each of them imports this file."""

import runpy

from sglang.srt.managers.detokenizer_manager import DetokenizerManager
from sglang.srt.managers.schedule_batch import Req
from sglang.srt.managers.tokenizer_manager import TokenizerManager

STREAMED, ABORTED, CHATS = [], [], []


def before(owner, name):
    def decorate(plant):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: plant(*args, **kwargs) or original(*args, **kwargs))

    return decorate


@before(TokenizerManager, "_init_req_state")
def in_the_api_server(manager, request, *args, **kwargs):
    if request.stream and request.sampling_params["max_new_tokens"] < 100:
        STREAMED.append(bytearray(300_000))  # planted: api


@before(Req, "__init__")
def in_the_scheduler(request, *args, **kwargs):
    if any(getattr(one, "max_new_tokens", 0) > 100 for one in (*args, *kwargs.values())):  # its client will leave
        ABORTED.append(bytearray(400_000))  # planted: engine


@before(DetokenizerManager, "_decode_batch_token_id_output")
def in_the_detokenizer(manager, outputs, *args, **kwargs):
    for header in outputs.detokenize_headers or ():
        if header and not header.skip_special_tokens:  # as the chats ask
            CHATS.append(bytearray(500_000))  # planted: worker


if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
