/* A STAND-IN for libcuda.so.1, and for CUPTI's callbacks from it. It proves nothing about a GPU.
 * Like the real driver, it maps memory of its own for each allocation. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { OUT_OF_MEMORY = 2, NOT_SUPPORTED = 801, HEADER = 4096 };

static _Alignas(8) char contexts[2][8], *current = contexts[0];
static int primary_users = 1;

/* Tests set these: the GPU's size, what others have of it, and an error for the next call. */
size_t stand_in_total = 1ul << 40, stand_in_used;
int stand_in_error;

static int refusal(void) {
    return __atomic_exchange_n(&stand_in_error, 0, __ATOMIC_RELAXED);
}

static int take(void **out, size_t size) {
    int error = refusal();
    if (error || size > stand_in_total - stand_in_used)
        return error ?: OUT_OF_MEMORY;
    __atomic_add_fetch(&stand_in_used, size, __ATOMIC_RELAXED);
    size_t *start =
        mmap(NULL, size + HEADER, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *start = size + HEADER;
    *out = (char *)start + HEADER;
    return 0;
}

static int give_back(char *block) {
    int error = refusal();
    if (error)
        return error;
    size_t bytes = *(size_t *)(block - HEADER);
    __atomic_sub_fetch(&stand_in_used, bytes - HEADER, __ATOMIC_RELAXED);
    return munmap(block - HEADER, bytes);
}

static void (*callback)(void *, int, uint32_t, void *);

int cuptiSubscribe(void **subscriber, void *function, void *data) {
    (void)data;
    *subscriber = &callback;
    return callback ? 39 : !(callback = function);
}

int cuptiEnableCallback(void) {
    return 0;
}

int cuptiUnsubscribe(void) {
    callback = NULL;
    return 0;
}

int cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    int result = 0;
    uint64_t arguments[] = {(uintptr_t)out, size, flags}, carried;
    void *data[] = {0, "cuMemHostAlloc", arguments, &result, NULL, current, 0, &carried};
    void (*told)(void *, int, uint32_t, void *) = callback;
    if (told)
        told(NULL, 1, 39, data);
    result = take(out, size);
    data[0] = (void *)1;
    if (told)
        told(NULL, 1, 39, data);
    return result;
}

#define TAKES(name)                                                                                \
    int name(void **out, size_t size) {                                                            \
        return take(out, size);                                                                    \
    }
#define GIVES_BACK(name)                                                                           \
    int name(void *block) {                                                                        \
        return give_back(block);                                                                   \
    }
#define DOES(name, parameters, ...)                                                                \
    int name parameters {                                                                          \
        __VA_ARGS__;                                                                               \
        return 0;                                                                                  \
    }
TAKES(cuMemAllocHost_v2)
TAKES(cuMemAlloc_v2)
TAKES(cuMemAllocManaged)
TAKES(cuMemAllocAsync)
TAKES(cuMemAllocAsync_ptsz)
TAKES(cuMemAllocFromPoolAsync)
TAKES(cuMemAllocFromPoolAsync_ptsz)
TAKES(cuMemCreate)
GIVES_BACK(cuMemFreeHost)
GIVES_BACK(cuMemFree_v2)
GIVES_BACK(cuMemFreeAsync)
GIVES_BACK(cuMemFreeAsync_ptsz)
DOES(cuMemRelease, (void))
DOES(cuMemMap, (void))
DOES(cuMemUnmap, (void))
DOES(cuMemRetainAllocationHandle, (void **handle, void *address), *handle = address)
DOES(cuMemGetInfo_v2, (size_t *free, size_t *total),
     *free = (*total = stand_in_total) - stand_in_used)
DOES(cuDeviceTotalMem_v2, (size_t *total), *total = stand_in_total)
DOES(cuDeviceGetUuid_v2, (char *uuid, int device), memset(uuid, 0xa0 + device, 16))

static uintptr_t objects = 1 << 20;
#define MAKES(name) DOES(name, (uintptr_t *out), *out = objects += 16)
MAKES(cuStreamCreate)
MAKES(cuEventCreate)
MAKES(cuGraphInstantiateWithFlags)
DOES(cuStreamDestroy_v2, (void))
DOES(cuEventDestroy_v2, (void))
DOES(cuGraphExecDestroy, (void))
DOES(cuMemAllocPitch_v2, (void **out, size_t *pitch, size_t width, size_t height),
     take(out, (*pitch = (width + 511) / 512 * 512) * height))
DOES(cuMemHostRegister_v2, (void))
DOES(cuMemHostUnregister, (void))
DOES(cuInit, (void))
DOES(cuDriverGetVersion, (int *version), *version = 99000)
DOES(cuCtxGetCurrent, (void **context), *context = current)
DOES(cuCtxGetDevice, (int *device), *device = current == contexts[1])
DOES(cuCtxCreate_v2, (void **context), *context = current = contexts[1])
DOES(cuCtxDestroy_v2, (void), current = contexts[0])
DOES(cuDevicePrimaryCtxRetain, (void **context), *context = contexts[0], primary_users++)
DOES(cuDevicePrimaryCtxRelease_v2, (void), primary_users--)
DOES(cuDevicePrimaryCtxReset_v2, (void), primary_users = 0)
DOES(cuDevicePrimaryCtxGetState, (int device, int *flags, int *active), *flags = 0,
     *active = !device && primary_users)

static int unsupported(void) {
    return NOT_SUPPORTED;
}

/* Where callers have had entry points put. */
static struct {
    char name[64];
    void **at;
} handed[2000];
static int handed_count;

void stand_in_print_handed(void) {
    Dl_info owner;
    for (int i = 0; i < handed_count; i++)
        if (dladdr(*handed[i].at, &owner))
            printf("%s %s\n", handed[i].name, basename(owner.dli_fname));
}

int cuGetProcAddress(const char *name, void **out, int version, uint64_t flags) {
    enum { PER_THREAD_STREAM = 2 };
    void *(*find)(void *, const char *) = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5");
    int is_first = !strcmp(name, "cuGetProcAddress") && version < 12000;
    const char *suffixes[] = {flags & PER_THREAD_STREAM ? "_ptsz" : "?", is_first ? "" : "_v2", ""};
    *out = NULL;
    for (int i = 0; i < 3 && !*out; i++) {
        char whole[128];
        snprintf(whole, sizeof whole, "%s%s", name, suffixes[i]);
        *out = find(RTLD_DEFAULT, whole); /* with -Bsymbolic, this starts here */
    }
    *out = *out ?: (void *)unsupported;
    if (handed_count < 2000) {
        snprintf(handed[handed_count].name, sizeof handed->name, "%s", name);
        handed[handed_count++].at = out;
    }
    return 0;
}

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status) {
    if (status)
        *status = 0;
    return cuGetProcAddress(name, out, version, flags);
}
