/* CUDA's memory calls, grouped by what they do. test_cuda_headers.py checks these against the
 * toolkit's headers. */
#pragma once
#include "hooks/hooks.h"

#define LB_CUDA_OUT_OF_MEMORY 2

enum lb_cuda_action {
    LB_CUDA_HOST,     /* (void **out, size, ...) */
    LB_CUDA_REGISTER, /* (void *given, size, ...) */
    LB_CUDA_DEVICE,   /* (pointer *out, size, ...) */
    LB_CUDA_ASYNC,    /* the same, from a pool, which no context owns */
    LB_CUDA_PITCHED,  /* (pointer *out, size_t *pitch, width, height, ...) */
    LB_CUDA_CREATE,   /* (handle *out, size, const properties *, ...) */
    LB_CUDA_STREAM,   /* (object *out, ...), as are the next two */
    LB_CUDA_EVENT,
    LB_CUDA_GRAPH,
    LB_CUDA_FREE,    /* (pointer or object, ...) */
    LB_CUDA_RELEASE, /* (handle) */
    LB_CUDA_RETAIN,  /* (handle *out, address) */
    LB_CUDA_MAP,     /* (address, size, offset, handle, ...) */
    LB_CUDA_UNMAP,   /* (address, size) */
    LB_CUDA_DESTROY, /* (context) */
    LB_CUDA_RESET,   /* (device): ends its primary context */
    LB_CUDA_LET_GO,  /* (device): ends it if this was its last user */
    LB_CUDA_RESET_CURRENT,
};

/* The driver's functions, each with its CUPTI callback ID. The older names without `_v2` take
 * 32-bit sizes, and are not hooked. */
#define LB_CUDA_DRIVER(X)                                                                          \
    X(cuMemHostAlloc, HOST, 39)                                                                    \
    X(cuMemAllocHost_v2, HOST, 294)                                                                \
    X(cuMemHostRegister_v2, REGISTER, 379)                                                         \
    X(cuMemAlloc_v2, DEVICE, 243)                                                                  \
    X(cuMemAllocManaged, DEVICE, 371)                                                              \
    X(cuMemAllocPitch_v2, PITCHED, 244)                                                            \
    X(cuMemAllocAsync, ASYNC, 598)                                                                 \
    X(cuMemAllocAsync_ptsz, ASYNC, 599)                                                            \
    X(cuMemAllocFromPoolAsync, ASYNC, 611)                                                         \
    X(cuMemAllocFromPoolAsync_ptsz, ASYNC, 612)                                                    \
    X(cuMemCreate, CREATE, 549)                                                                    \
    X(cuMemFreeHost, FREE, 38)                                                                     \
    X(cuMemHostUnregister, FREE, 302)                                                              \
    X(cuMemFree_v2, FREE, 245)                                                                     \
    X(cuMemFreeAsync, FREE, 600)                                                                   \
    X(cuMemFreeAsync_ptsz, FREE, 601)                                                              \
    X(cuMemRelease, RELEASE, 550)                                                                  \
    X(cuMemRetainAllocationHandle, RETAIN, 565)                                                    \
    X(cuMemMap, MAP, 551)                                                                          \
    X(cuMemUnmap, UNMAP, 552)                                                                      \
    X(cuStreamCreate, STREAM, 124)                                                                 \
    X(cuStreamCreateWithPriority, STREAM, 367)                                                     \
    X(cuStreamDestroy_v2, FREE, 326)                                                               \
    X(cuEventCreate, EVENT, 118)                                                                   \
    X(cuEventDestroy_v2, FREE, 325)                                                                \
    X(cuGraphInstantiateWithFlags, GRAPH, 643)                                                     \
    X(cuGraphInstantiateWithParams, GRAPH, 656)                                                    \
    X(cuGraphInstantiateWithParams_ptsz, GRAPH, 657)                                               \
    X(cuGraphExecDestroy, FREE, 516)                                                               \
    X(cuCtxDestroy_v2, DESTROY, 322)                                                               \
    X(cuDevicePrimaryCtxReset, RESET, 389)                                                         \
    X(cuDevicePrimaryCtxReset_v2, RESET, 545)                                                      \
    X(cuDevicePrimaryCtxRelease, LET_GO, 387)                                                      \
    X(cuDevicePrimaryCtxRelease_v2, LET_GO, 544)

/* The shared runtime's functions are hooked too, because a call may fail before it reaches the
 * driver, and because after an attach the runtime is all that can be seen. */
#define LB_CUDA_RUNTIME(X)                                                                         \
    X(cudaHostAlloc, HOST)                                                                         \
    X(cudaMallocHost, HOST)                                                                        \
    X(cudaHostRegister, REGISTER)                                                                  \
    X(cudaMalloc, DEVICE)                                                                          \
    X(cudaMallocManaged, DEVICE)                                                                   \
    X(cudaMallocPitch, PITCHED)                                                                    \
    X(cudaMallocAsync, ASYNC)                                                                      \
    X(cudaMallocAsync_ptsz, ASYNC)                                                                 \
    X(cudaMallocFromPoolAsync, ASYNC)                                                              \
    X(cudaMallocFromPoolAsync_ptsz, ASYNC)                                                         \
    X(cudaFreeHost, FREE)                                                                          \
    X(cudaHostUnregister, FREE)                                                                    \
    X(cudaFree, FREE)                                                                              \
    X(cudaFreeAsync, FREE)                                                                         \
    X(cudaFreeAsync_ptsz, FREE)                                                                    \
    X(cudaDeviceReset, RESET_CURRENT)

/* driver.c: questions for the driver. If it is not loaded, they return 0. */
uint64_t lb_cuda_context(void);
int lb_cuda_device(void);
bool lb_cuda_is_active(int device);
uint64_t lb_cuda_primary_context(int device);
/* These log a device's UUID and size (once for each device) and its free memory. Call them in a
 * visit, without the lock. */
void lb_note_gpu(int device);
void lb_note_gpu_room(int device);

/* handles.c. cuMemCreate's memory lasts while it has a handle or a mapping. All need the lock. */
#define LB_CUDA_HANDLE (1ull << 63) /* keeps handles apart from addresses */
void lb_hold_handle(uint64_t handle);
void lb_map_handle(uint64_t address, uint64_t size, uint64_t handle);
/* These call `end` for each handle that has no use left. */
void lb_let_go_of_handle(uint64_t handle, void (*end)(uint64_t key));
void lb_unmap_handles(uint64_t address, uint64_t size, void (*end)(uint64_t key));

/* memory.c. A struct lb_cuda_visit carries state from before a call to after it: either a row or a
 * context, depending on the action. */
LB_INLINE bool lb_cuda_carries_a_row(enum lb_cuda_action action) {
    return action <= LB_CUDA_FREE;
}
struct lb_cuda_visit {
    bool outermost;
    struct lb_row *row;
    uint64_t context;
};
struct lb_cuda_visit lb_cuda_before(enum lb_cuda_action action, const uint64_t *arguments);
void lb_cuda_after(struct lb_cuda_visit visit, enum lb_cuda_action action,
                   const uint64_t *arguments, int error);
