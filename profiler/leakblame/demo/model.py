"""A small embedding network with random weights, so that the demo needs no download."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, WIDTH = 16384, 256


def load() -> onnxruntime.InferenceSession:
    random = np.random.default_rng(0)
    shapes = {"table": (VOCABULARY, WIDTH), "dense": (WIDTH, WIDTH)}
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "tokens"], ["words"]),
            helper.make_node("MatMul", ["words", "dense"], ["mixed"]),
            helper.make_node("Tanh", ["mixed"], ["active"]),
            helper.make_node("ReduceMean", ["active"], ["embedding"], axes=[1], keepdims=0),
        ],
        "embedder",
        [helper.make_tensor_value_info("tokens", TensorProto.INT64, [1, None])],
        [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, [1, WIDTH])],
        [
            numpy_helper.from_array(random.standard_normal(shape, np.float32) / 16, name)
            for name, shape in shapes.items()
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
