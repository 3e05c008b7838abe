/* jemalloc's own entry points.
 *
 * Libraries such as BoringSSL call these through weak references when they exist, and with the shim
 * loaded they always exist. So if there is no jemalloc to pass a call on to, the malloc family
 * handles it. */
#include <malloc.h>
#include <stdlib.h>

#include "lookup/lookup.h"
#include "rows/rows.h"
#include "wrap.h"

#define ALIGNMENT(flags) ((size_t)1 << ((flags) & 0x3f))
#define ZERO 0x40

#define JEMALLOC(name)                                                                             \
    ({                                                                                             \
        static void *next_;                                                                        \
        static const void *absent_for_;                                                            \
        if (LB_UNLIKELY(!LB_LOAD(next_)) && LB_LOAD(absent_for_) != LB_CALLER) {                   \
            void *found_ = lb_next_from(#name, LB_CALLER);                                         \
            if (found_)                                                                            \
                LB_STORE(next_, found_);                                                           \
            else                                                                                   \
                LB_STORE(absent_for_, LB_CALLER);                                                  \
        }                                                                                          \
        (__typeof__(&name))LB_LOAD(next_);                                                         \
    })

static void *plain_mallocx(size_t size, int flags) {
    void *block = memalign(ALIGNMENT(flags) < 16 ? 16 : ALIGNMENT(flags), size);
    return block && flags & ZERO ? memset(block, 0, malloc_usable_size(block)) : block;
}

LB_EXPORT void *mallocx(size_t size, int flags) {
    __auto_type next = JEMALLOC(mallocx);
    return next ? LB_HEAP_CALL(size, next(size, flags)) : plain_mallocx(size, flags);
}

LB_EXPORT void *rallocx(void *block, size_t size, int flags) {
    __auto_type next = JEMALLOC(rallocx);
    if (next)
        return LB_RESIZE_CALL(block, size, next(block, size, flags));
    void *moved = plain_mallocx(size, flags);
    if (moved) {
        memcpy(moved, block, LB_MIN(size, malloc_usable_size(block)));
        free(block);
    }
    return moved;
}

LB_EXPORT size_t xallocx(void *block, size_t size, size_t extra, int flags) {
    __auto_type next = JEMALLOC(xallocx);
    if (!next)
        return malloc_usable_size(block);
    size_t reached = next(block, size, extra, flags);
    if (reached >= size) {
        if (lb_maybe_recorded(block))
            lb_forget(block);
        LB_HEAP_CALL(LB_MIN(reached, size + extra), block);
    }
    return reached;
}

LB_EXPORT void dallocx(void *block, int flags) {
    __auto_type next = JEMALLOC(dallocx);
    if (lb_maybe_recorded(block))
        lb_forget(block);
    if (next)
        next(block, flags);
    else
        free(block);
}

LB_EXPORT void sdallocx(void *block, size_t size, int flags) {
    __auto_type next = JEMALLOC(sdallocx);
    if (lb_maybe_recorded(block))
        lb_forget(block);
    if (next)
        next(block, size, flags);
    else
        free(block);
}
