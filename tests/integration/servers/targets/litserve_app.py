"""python litserve_app.py PORT BATCH_SIZE"""

import sys

import litserve
from frameworks import keep


class Model(litserve.LitAPI):
    def setup(self, device):
        pass

    def decode_request(self, request):
        return request["leak"]

    def predict(self, leak):
        return [keep(one) for one in leak] if isinstance(leak, list) else keep(leak)


if __name__ == "__main__":
    model = Model(max_batch_size=int(sys.argv[2]), batch_timeout=0.1)  # so that batches fill on a busy machine
    server = litserve.LitServer(model, accelerator="cpu")
    server.run(host="127.0.0.1", port=int(sys.argv[1]), generate_client_file=False, log_level="warning")
