/* A STAND-IN for libnvidia-ml.so.1. The file $STAND_IN_NVML holds one process's PID and bytes. It
 * has three GPUs: it refuses the first, the second is a stranger's, and the third is the driver's
 * 0. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int nvmlInitWithFlags(void) {
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 3;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
    enum { NO_PERMISSION = 4 };
    *device = (void *)(uintptr_t)index;
    return index ? 0 : NO_PERMISSION;
}

int nvmlDeviceGetUUID(uintptr_t device, char *uuid) {
    strcpy(uuid, device == 2 ? "GPU-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0" : "GPU-other");
    return 0;
}

int nvmlDeviceGetMemoryInfo(uintptr_t device, uint64_t *total_free_used) {
    total_free_used[0] = 80ul << 30;
    total_free_used[2] = device == 2 ? 3ul << 30 : 0;
    return !device;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t device, unsigned *count,
                                            uint64_t *pid_and_bytes) {
    enum { INSUFFICIENT_SIZE = 7, UNKNOWN = 999 };
    *count = device == 2;
    if (!*count)
        return 0;
    if (!pid_and_bytes)
        return INSUFFICIENT_SIZE;
    FILE *file = fopen(getenv("STAND_IN_NVML"), "r");
    int read = file ? fscanf(file, "%lu %lu", pid_and_bytes, pid_and_bytes + 1) : 0;
    if (file)
        fclose(file);
    return read == 2 ? 0 : UNKNOWN;
}
