/* A STAND-IN for libcudart, over the stand-in driver: enough for PyTorch's caching allocator. The
 * test adds every other function that it imports, as one that does nothing. */
#include <stddef.h>

int cuMemAlloc_v2(void **, size_t), cuMemFree_v2(void *), cuMemGetInfo_v2(size_t *, size_t *);

int cudaMalloc(void **out, size_t size) {
    return cuMemAlloc_v2(out, size);
}

int cudaFree(void *block) {
    return cuMemFree_v2(block);
}

int cudaMemGetInfo(size_t *free, size_t *total) {
    return cuMemGetInfo_v2(free, total);
}

int cudaGetDeviceCount(int *count) {
    *count = 1;
    return 0;
}

int cudaGetDevice(int *device) {
    return *device = 0;
}

int cudaStreamIsCapturing(void *stream, int *status) {
    (void)stream;
    return *status = 0;
}

static int do_nothing(void) {
    return 0;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **out, int version, long flags,
                                     int *status) {
    (void)name, (void)version, (void)flags;
    *out = do_nothing;
    return *status = 0;
}
