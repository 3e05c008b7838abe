/* A heap walk: a copy of this process finds what keeps each recorded block.
 * docs/methods/heap-walk.md has the method. */
#pragma once
#include "core/core.h"

enum lb_occasion { LB_IN_AN_ALLOCATION, LB_BETWEEN_CALLS, LB_AT_THE_END };

/* heap_walk.c. Do not call any of these inside a visit (between lb_enter and lb_leave). */
void lb_walk_when_safe(enum lb_occasion occasion);
LB_INLINE bool lb_walk_is_asked_for(void) {
    const struct lb_header *header = LB_ACQUIRE(lb_header);
    /* If the recorder cancels a heap walk just as it starts, `asked` ends up below `answered`. */
    return header && LB_UNLIKELY((int32_t)(LB_LOAD(header->walks.asked) -
                                           LB_LOAD(header->walks.answered)) > 0);
}
/* Call this only where the thread is not inside one of the allocator's own functions. */
LB_INLINE void lb_walk_if_asked(enum lb_occasion occasion) {
    if (lb_walk_is_asked_for())
        lb_walk_when_safe(occasion);
}
void lb_walk_at_the_end(void);
/* Reaps the copy, if it is this process's child. Returns true once there is no such child. */
bool lb_reap_copy(void);

/* Call lb_after_unmapping after an munmap. For a moment a new copy has the same mapping, which
 * keeps the file and its flock alive. The server expects those to be gone once it has closed and
 * unmapped the file, so we wait for the copy to unmap it too. */
extern uint64_t lb_copy_has_files_until;
void lb_await_copy_letting_go(void);
LB_INLINE void lb_after_unmapping(void) {
    if (LB_UNLIKELY(LB_LOAD(lb_copy_has_files_until)))
        lb_await_copy_letting_go();
}

/* targets.c */
void lb_count_shared_mapping(void);

/* The functions of the module gc that a heap walk calls. */
enum lb_collector_function {
    LB_GC_IS_ENABLED,
    LB_GC_THRESHOLDS,
    LB_GC_DISABLE,
    LB_GC_FREEZE_COUNT,
    LB_COLLECTOR_FUNCTIONS,
};

/* objects.c. Saves the objects that a heap walk needs, which a thread without the GIL could not get
 * from the interpreter. */
struct lb_object;
void lb_remember_interpreter(struct lb_object *modules, struct lb_object *const *functions);
