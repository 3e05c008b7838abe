/* The functions of libc and of allocators that the shim stands in front of. */
#pragma once
#include "lookup/lookup.h"
#include "sampler/sampler.h"

/* The two shapes that every wrapper of an allocator's entry point has. */
#define LB_HEAP_CALL(size, call) (lb_due(size) ? LB_ALLOCATE(LB_HEAP, size, call) : (call))

/* The old row leaves the index before the call, and returns to it if the call fails. A resize to
 * nothing gives NULL and has freed the block. */
#define LB_RESIZE_CALL(block, size, call)                                                          \
    ({                                                                                             \
        struct lb_row *old_ = lb_maybe_recorded(block) ? lb_detach(block) : NULL;                  \
        void *resized_ = LB_HEAP_CALL(size, call);                                                 \
        if (LB_UNLIKELY(old_))                                                                     \
            lb_settle(old_, resized_ || !(size) ? NULL : block);                                   \
        resized_;                                                                                  \
    })

/* handles.c: returns `fd`, which may be -1 */
extern void (*lb_descriptor_observer)(int fd, bool was_accepted); /* for --mark-http */
int lb_note_descriptor(int fd);

/* segments.c */
void lb_note_shared_mapping(int fd);

/* programs.c: by a path, by a name in PATH, or by an open file */
bool lb_takes_shim(const char *path);
bool lb_command_takes_shim(const char *name);
bool lb_descriptor_takes_shim(int fd);

/* For a list of functions whose next definitions a constructor looks up. */
#define LB_DECLARE_EARLY(name) static __typeof__(&name) next_##name;
#define LB_FIND_EARLY(name) next_##name = LB_NEXT(name);
#define LB_EARLY(name) (next_##name ?: LB_NEXT(name))
