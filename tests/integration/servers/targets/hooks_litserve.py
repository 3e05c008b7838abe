"""python hooks_litserve.py PORT: see hooks.py."""

import sys

import litserve
from hooks import SEEN, note
from litserve.loops import SingleLoop


class Loop(SingleLoop):
    def put_response(self, *args, **kwargs):
        note("loop", method=super().put_response, call=self.__call__, attributes=sorted(vars(self)))
        return super().put_response(*args, **kwargs)


class Callback(litserve.Callback):
    def on_before_predict(self, lit_api):
        note("on_before_predict", api=lit_api, predict=lit_api.predict, attributes=sorted(vars(lit_api)))


class Model(litserve.LitAPI):
    def predict(self, request):
        return SEEN


if __name__ == "__main__":
    server = litserve.LitServer(Model(loop=Loop()), accelerator="cpu", callbacks=[Callback()])
    server.run(host="127.0.0.1", port=int(sys.argv[1]), generate_client_file=False, log_level="warning")
