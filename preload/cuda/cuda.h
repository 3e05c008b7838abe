/* CUDA's memory calls, by what they do. tests/test_cuda_headers.py holds these against the toolkit.
 */
#pragma once
#include "hooks/hooks.h"

enum lb_cuda_action {
    LB_CUDA_HOST,     /* (void **out, size, ...) */
    LB_CUDA_REGISTER, /* (void *given, size, ...) */
    LB_CUDA_DEVICE,   /* (pointer *out, size, ...) */
    LB_CUDA_ASYNC,    /* the same, from a pool, which no context owns */
    LB_CUDA_PITCHED,  /* (pointer *out, size_t *pitch, width, height, ...) */
    LB_CUDA_CREATE,   /* (handle *out, size, const properties *, ...) */
    LB_CUDA_FREE,     /* (pointer, ...) */
    LB_CUDA_RELEASE,  /* (handle) */
    LB_CUDA_DESTROY,  /* (context) */
    LB_CUDA_RESET,    /* (device): ends its primary context */
    LB_CUDA_LET_GO,   /* (device): ends it if this was its last user */
    LB_CUDA_RESET_CURRENT,
};

/* Each with its CUPTI callback ID. The names without a suffix take 32-bit sizes, and are left
 * alone. */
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
    X(cuCtxDestroy_v2, DESTROY, 322)                                                               \
    X(cuDevicePrimaryCtxReset, RESET, 389)                                                         \
    X(cuDevicePrimaryCtxReset_v2, RESET, 545)                                                      \
    X(cuDevicePrimaryCtxRelease, LET_GO, 387)                                                      \
    X(cuDevicePrimaryCtxRelease_v2, LET_GO, 544)

/* A call into the shared runtime may fail before it reaches the driver. After an attach, the
 * runtime is all that can be seen. */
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

/* What is carried from before a call to after it. */
struct lb_cuda_visit {
    bool outermost;
    struct lb_row *row;
    uint64_t context;
};
struct lb_cuda_visit lb_cuda_before(enum lb_cuda_action action, const uint64_t *arguments);
void lb_cuda_after(struct lb_cuda_visit visit, enum lb_cuda_action action,
                   const uint64_t *arguments, int error);
