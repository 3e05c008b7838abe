/* A STAND-IN for PyTorch's libc10.so: the two functions by which its profiler hears of memory. */
long stand_in_told;

void _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE(void) {
    __atomic_add_fetch(&stand_in_told, 1, __ATOMIC_RELAXED);
}

void _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE(void) {
}
