import torch


def is_initialized():
    return torch._C.reserved > 0


def device_count():
    assert is_initialized(), "this would have initialized CUDA"
    return 2
