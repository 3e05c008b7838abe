"""Builds the STAND-INS for CUDA's and PyTorch's libraries."""

from support.harness import build

SHARED = ("-shared", "-fPIC")


def driver():
    flags = "-Wl,-Bsymbolic,-z,nodelete,-soname,libcuda.so.1"
    return build("stand_in_driver.c", *SHARED, flags, name="libcuda.so.1")


def nvml():
    return build("stand_in_nvml.c", *SHARED, name="libnvidia-ml.so.1")


def torch_cache():
    core = build("stand_in_c10.c", *SHARED, name="libc10.so")
    return build("stand_in_c10_cuda.c", *SHARED, core, driver(), name="libc10_cuda.so")


def with_driver():
    return {"LD_LIBRARY_PATH": driver().parent}
