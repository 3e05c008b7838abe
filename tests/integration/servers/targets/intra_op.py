"""python intra_op.py torch|onnxruntime: sorts two long rows, one on each intra-op thread.

Each thread takes a large buffer for it. Smaller ones that are freed as soon would leave no row.
"""

import sys

import leakblame
import numpy

rows = numpy.zeros((2, 9_000_000), numpy.float32)
if sys.argv[1] == "torch":
    import torch

    torch.set_num_threads(2)

    def infer():
        torch.from_numpy(rows).topk(1_000_000)
else:
    import onnx.parser
    import onnxruntime

    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        top (float[2, n] rows) => (float[2, k] values, int64[2, k] places) <int64[1] count = {2000000}> {
            values, places = TopK(rows, count)
        }"""
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def infer():
        session.run(None, {"rows": rows})


for number in range(3):
    with leakblame.request(f"req-{number}", "infer"):
        infer()
