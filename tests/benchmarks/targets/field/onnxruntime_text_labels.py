"""Reproduces microsoft/onnxruntime#22271."""

import time

import onnxruntime
from onnx import TensorProto, helper

onnxruntime.disable_telemetry_events()


def build_session():
    node = helper.make_node(
        "LabelEncoder", ["text"], ["label"], domain="ai.onnx.ml", keys_strings=["refund", "order"], values_int64s=[1, 2]
    )
    text = helper.make_tensor_value_info("text", TensorProto.STRING, [None])
    label = helper.make_tensor_value_info("label", TensorProto.INT64, [None])
    graph = helper.make_graph([node], "router", [text], [label])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


def fetch_tickets(page):
    return [f"ticket {page}-{number}: " + "my parcel has not arrived yet. " * 10 for number in range(200)]


def classify(session, tickets):
    return session.run(["label"], {"text": tickets})[0]


def main():
    session = build_session()
    unmatched = 0
    for page in range(1500):
        labels = classify(session, fetch_tickets(page))
        unmatched += int((labels < 0).sum())
        time.sleep(0.006)
    print(unmatched)


main()
