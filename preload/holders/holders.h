/* A heap walk: a copy of this process finds what keeps each recorded block. docs/holders.md has the
 * method. */
#pragma once
#include "core/core.h"

/* heap_walk.c. None of these may be called in a visit. */
void lb_walk_when_safe(void);
LB_INLINE bool lb_walk_is_asked_for(void) {
    const struct lb_header *header = LB_ACQUIRE(lb_header);
    /* An order that is taken back while it is being carried out leaves `asked` behind. */
    return header && LB_UNLIKELY((int32_t)(LB_LOAD(header->walks.asked) -
                                           LB_LOAD(header->walks.answered)) > 0);
}
/* Call it wherever this thread is in none of the allocator's own functions. */
LB_INLINE void lb_walk_if_asked(void) {
    if (lb_walk_is_asked_for())
        lb_walk_when_safe();
}
void lb_walk_at_the_end(void);
/* For where the copy is this process's child. True once there is none. */
bool lb_reap_copy(void);

/* After an munmap. A new copy has the same mapping for a moment, and with it the file and its
 * flock, which the server expects to be gone once it has closed the file. */
extern uint64_t lb_copy_has_files_until;
void lb_await_copy_letting_go(void);
LB_INLINE void lb_after_unmapping(void) {
    if (LB_UNLIKELY(LB_LOAD(lb_copy_has_files_until)))
        lb_await_copy_letting_go();
}

/* targets.c */
void lb_count_shared_mapping(void);

/* objects.c: what the interpreter has no function to give a thread without the GIL */
struct lb_object;
void lb_remember_interpreter(struct lb_object *modules, struct lb_object *collector_is_enabled,
                             struct lb_object *thresholds, struct lb_object *disable_collector);
