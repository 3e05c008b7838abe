"""python intra_op.py torch|MODEL: real inference on two intra-op threads."""

import sys

import leakblame
import numpy

if sys.argv[1] == "torch":
    import torch

    torch.set_num_threads(2)
    image, weights = torch.ones(8, 16, 64, 64), torch.ones(16, 16, 3, 3)

    def infer():
        torch.nn.functional.conv2d(image, weights).sort()
else:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 2, False
    session = onnxruntime.InferenceSession(sys.argv[1], options)

    def infer():
        session.run(None, {one.name: numpy.ones((4, 64), numpy.int64) for one in session.get_inputs()})


for number in range(3):
    with leakblame.request(f"req-{number}", "infer"):
        infer()
