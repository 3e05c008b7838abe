/* A STAND-IN for libnvidia-ml.so.1. The file $STAND_IN_NVML holds one process's PID and bytes. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int nvmlInitWithFlags(void) {
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 1;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
    *device = &device;
    return index;
}

int nvmlDeviceGetMemoryInfo(void *device, uint64_t *total_free_used) {
    total_free_used[0] = 80ul << 30;
    total_free_used[2] = 3ul << 30;
    return !device;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count,
                                            uint64_t *pid_and_bytes) {
    enum { INSUFFICIENT_SIZE = 7, UNKNOWN = 999 };
    *count = 1;
    if (!device || !pid_and_bytes)
        return INSUFFICIENT_SIZE;
    FILE *file = fopen(getenv("STAND_IN_NVML"), "r");
    int read = file ? fscanf(file, "%lu %lu", pid_and_bytes, pid_and_bytes + 1) : 0;
    if (file)
        fclose(file);
    return read == 2 ? 0 : UNKNOWN;
}
