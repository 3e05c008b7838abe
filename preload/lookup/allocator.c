/* Finds the allocator that the program would have used without the shim. */
#include <stdlib.h>

#include "lookup.h"

_Alignas(16) char lb_early_pool[];
static size_t early_used;

static void *first_malloc(size_t size);
static void *first_calloc(size_t count, size_t size);
static void first_free(void *block);
static void *first_realloc(void *block, size_t size);
struct lb_real lb_real = {
    .malloc = first_malloc, .calloc = first_calloc, .free = first_free, .realloc = first_realloc};

static void free_unless_early(void *block) {
    if (!lb_is_early(block))
        LB_NEXT(free)(block);
}

void lb_find_real_heap(void) {
    static bool begun;
    if (__atomic_exchange_n(&begun, true, __ATOMIC_RELAXED))
        return;
    void *found[] = {lb_next("malloc"), lb_next("calloc"), LB_NEXT(free), lb_next("realloc")};
    lb_real.free = early_used ? (void *)free_unless_early : found[2];
    lb_real.realloc = found[3];
    lb_real.calloc = found[1];
    lb_real.malloc = found[0];
}

static void *first_malloc(size_t size) {
    lb_find_real_heap();
    if (lb_real.malloc != first_malloc)
        return lb_real.malloc(size);
    size_t rounded = (size + 15) & ~15ul;
    size_t at = __atomic_fetch_add(&early_used, rounded, __ATOMIC_RELAXED);
    return size < sizeof lb_early_pool && at + rounded <= sizeof lb_early_pool ? lb_early_pool + at
                                                                               : NULL;
}

static void *first_calloc(size_t count, size_t size) {
    lb_find_real_heap();
    return lb_real.calloc != first_calloc ? lb_real.calloc(count, size)
                                          : first_malloc(count * size);
}

static void first_free(void *block) {
    lb_find_real_heap();
    if (lb_real.free != first_free)
        lb_real.free(block);
}

static void *first_realloc(void *block, size_t size) {
    lb_find_real_heap();
    return lb_real.realloc != first_realloc ? lb_real.realloc(block, size) : first_malloc(size);
}

void lb_find_real_mappings(void) {
    lb_real.mmap = lb_next("mmap");
    lb_real.munmap = lb_next("munmap");
    lb_real.mremap = lb_next("mremap");
}
