/* The malloc family, passed on to whichever allocator the program would have used. */
#include <malloc.h>
#include <stdlib.h>

#include "heap.h"

/* Looking up the real functions can itself allocate. Those few blocks come from here, for good. */
static _Alignas(16) char early_pool[16 << 10];
static size_t early_used;

static bool is_early(const void *block) {
    return (uintptr_t)block - (uintptr_t)early_pool < sizeof early_pool;
}

static void *first_malloc(size_t size);
static void *first_calloc(size_t count, size_t size);
static void first_free(void *block);
static void *first_realloc(void *block, size_t size);
static void *(*real_malloc)(size_t) = first_malloc;
static void *(*real_calloc)(size_t, size_t) = first_calloc;
static void (*real_free)(void *) = first_free;
static void *(*real_realloc)(void *, size_t) = first_realloc;

static void free_unless_early(void *block) {
    if (!is_early(block))
        LB_NEXT(free)(block);
}

void lb_heap_start(void) {
    static bool begun;
    if (__atomic_exchange_n(&begun, true, __ATOMIC_RELAXED))
        return;
    void *found[] = {lb_next("malloc"), lb_next("calloc"), LB_NEXT(free), lb_next("realloc")};
    real_free = early_used ? free_unless_early : found[2];
    real_realloc = found[3];
    real_calloc = found[1];
    real_malloc = found[0];
}

static void *first_malloc(size_t size) {
    lb_heap_start();
    if (real_malloc != first_malloc)
        return real_malloc(size);
    size_t rounded = (size + 15) & ~15ul;
    size_t at = __atomic_fetch_add(&early_used, rounded, __ATOMIC_RELAXED);
    return size < sizeof early_pool && at + rounded <= sizeof early_pool ? early_pool + at : NULL;
}

static void *first_calloc(size_t count, size_t size) {
    lb_heap_start();
    return real_calloc != first_calloc ? real_calloc(count, size) : first_malloc(count * size);
}

static void first_free(void *block) {
    lb_heap_start();
    if (real_free != first_free)
        real_free(block);
}

static void *first_realloc(void *block, size_t size) {
    lb_heap_start();
    return real_realloc != first_realloc ? real_realloc(block, size) : first_malloc(size);
}

static LB_COLD void *sampled_malloc(size_t size) {
    return LB_ALLOCATE(LB_HEAP, size, real_malloc(size));
}

LB_EXPORT void *malloc(size_t size) {
    return lb_due(size) ? sampled_malloc(size) : real_malloc(size);
}

/* Forget the row first: once the real free returns, another thread may be handed this address. */
static LB_COLD void recorded_free(void *block) {
    lb_forget(block);
    real_free(block);
}

LB_EXPORT void free(void *block) {
    if (lb_maybe_recorded(block))
        recorded_free(block);
    else
        real_free(block);
}

LB_EXPORT void *calloc(size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        return real_calloc(count, size);
    return LB_HEAP_CALL(bytes, real_calloc(count, size));
}

LB_EXPORT void *realloc(void *block, size_t size) {
    if (LB_UNLIKELY(is_early(block))) {
        void *moved = malloc(size);
        size_t available = early_pool + sizeof early_pool - (char *)block;
        return moved ? memcpy(moved, block, LB_MIN(size, available)) : NULL;
    }
    return LB_RESIZE_CALL(block, size, real_realloc(block, size));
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
