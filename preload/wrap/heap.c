/* The malloc family, passed on to whichever allocator the program would have used. */
#include <malloc.h>
#include <stdlib.h>

#include "lookup/lookup.h"
#include "rows/rows.h"
#include "sampler/sampler.h"
#include "wrap.h"

static LB_COLD void *sampled_malloc(size_t size) {
    return LB_ALLOCATE(LB_HEAP, size, lb_real.malloc(size));
}

LB_EXPORT void *malloc(size_t size) {
    return lb_due(size) ? sampled_malloc(size) : lb_real.malloc(size);
}

/* Forget the row first: once the real free returns, another thread may be handed this address. */
static LB_COLD void recorded_free(void *block) {
    lb_forget(block);
    lb_real.free(block);
}

LB_EXPORT void free(void *block) {
    if (lb_maybe_recorded(block))
        recorded_free(block);
    else
        lb_real.free(block);
}

LB_EXPORT void *calloc(size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        return lb_real.calloc(count, size);
    return LB_HEAP_CALL(bytes, lb_real.calloc(count, size));
}

LB_EXPORT void *realloc(void *block, size_t size) {
    if (LB_UNLIKELY(lb_is_early(block))) {
        void *moved = malloc(size);
        size_t available = lb_early_pool + sizeof lb_early_pool - (char *)block;
        return moved ? memcpy(moved, block, LB_MIN(size, available)) : NULL;
    }
    return LB_RESIZE_CALL(block, size, lb_real.realloc(block, size));
}

LB_EXPORT void *reallocarray(void *block, size_t count, size_t size) {
    size_t bytes;
    if (!__builtin_mul_overflow(count, size, &bytes))
        return realloc(block, bytes);
    errno = ENOMEM;
    return NULL;
}

LB_EXPORT int posix_memalign(void **block, size_t alignment, size_t size) {
    int error;
    LB_HEAP_CALL(size, (error = LB_NEXT(posix_memalign)(block, alignment, size)) ? NULL : *block);
    return error;
}

LB_EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    return LB_HEAP_CALL(size, LB_NEXT(aligned_alloc)(alignment, size));
}

LB_EXPORT void *memalign(size_t alignment, size_t size) {
    return LB_HEAP_CALL(size, LB_NEXT(memalign)(alignment, size));
}

LB_EXPORT void *valloc(size_t size) {
    return LB_HEAP_CALL(size, LB_NEXT(valloc)(size));
}

LB_EXPORT void *pvalloc(size_t size) {
    return LB_HEAP_CALL(size, LB_NEXT(pvalloc)(size));
}

/* C23's frees. The size is a hint, which every allocator can do without. */
LB_EXPORT void free_sized(void *block, size_t size) {
    (void)size;
    free(block);
}

LB_EXPORT void free_aligned_sized(void *block, size_t alignment, size_t size) {
    (void)alignment, (void)size;
    free(block);
}
