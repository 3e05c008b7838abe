/* Questions for the CUDA driver. None of them creates a context, or is forbidden while a graph is
 * being captured. */
#include <dlfcn.h>

#include "cuda.h"
#include "lookup/lookup.h"
#include "peaks/peaks.h"

/* Asks the driver, if it has been loaded. Nonzero is an error. */
#define DRIVER(name, ...)                                                                          \
    ({                                                                                             \
        static int (*found_)(uint64_t, void *, void *);                                            \
        if (!LB_LOAD(found_))                                                                      \
            LB_STORE(found_, in_driver(name));                                                     \
        LB_LOAD(found_) ? LB_LOAD(found_)(__VA_ARGS__) : -1;                                       \
    })
#define AS_WORD(number) ((void *)(intptr_t)(number))

static void *in_driver(const char *name) {
    void *driver = LB_NEXT(dlopen)("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!driver)
        lb_clear_loader_error();
    return driver ? lb_real_dlsym(driver, name) : NULL;
}

uint64_t lb_cuda_context(void) {
    uint64_t context = 0;
    return DRIVER("cuCtxGetCurrent", (uintptr_t)&context, NULL, NULL) ? 0 : context;
}

int lb_cuda_device(void) {
    int device = 0;
    return DRIVER("cuCtxGetDevice", (uintptr_t)&device, NULL, NULL) ? 0 : device;
}

bool lb_cuda_is_active(int device) {
    int flags, active = 0;
    return !DRIVER("cuDevicePrimaryCtxGetState", device, &flags, &active) && active;
}

/* Retaining one that is not active would create it. */
uint64_t lb_cuda_primary_context(int device) {
    uint64_t context = 0;
    if (!lb_cuda_is_active(device) ||
        DRIVER("cuDevicePrimaryCtxRetain", (uintptr_t)&context, AS_WORD(device), NULL))
        return 0;
    DRIVER("cuDevicePrimaryCtxRelease_v2", device, NULL, NULL);
    return context;
}

static void log_event(enum lb_event_type type, int device, uint64_t b, uint64_t c) {
    lb_lock();
    lb_append_event(type, device, b, c, 0, 0);
    lb_unlock();
}

/* Each process numbers its GPUs in its own way, so they go by their UUIDs. */
void lb_note_gpu(int device) {
    static LB_PER_FILE bool is_noted[256];
    uint64_t uuid[2] = {device}, bytes;
    if (LB_LOAD(is_noted[device & 255]))
        return;
    LB_STORE(is_noted[device & 255], true);
    if (!DRIVER("cuDeviceGetUuid_v2", (uintptr_t)uuid, AS_WORD(device), NULL))
        log_event(LB_EVENT_GPU, device, uuid[0], uuid[1]);
    lb_expect_gpu(device, lb_mix(uuid[0], uuid[1]));
    if (!DRIVER("cuDeviceTotalMem_v2", (uintptr_t)&bytes, AS_WORD(device), NULL))
        log_event(LB_EVENT_GPU_ROOM, device, -1, bytes);
}

/* It is told only of the thread's current device. */
void lb_note_gpu_room(int device) {
    uint64_t free, bytes;
    lb_note_gpu(device);
    if (lb_cuda_device() == device && !DRIVER("cuMemGetInfo_v2", (uintptr_t)&free, &bytes, NULL))
        log_event(LB_EVENT_GPU_ROOM, device, free, bytes);
}
