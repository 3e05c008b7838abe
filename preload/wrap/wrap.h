/* The functions of libc and of allocators that the shim stands in front of. */
#pragma once
#include "lookup/lookup.h"
#include "sampler/sampler.h"

/* Every wrapper of an allocator's function is built on this macro or on LB_RESIZE_CALL. */
#define LB_HEAP_CALL(size, call) (lb_due(size) ? LB_ALLOCATE(LB_HEAP, size, call) : (call))

/* The old row leaves the index before the call, and is put back if the call fails. A resize to 0
 * bytes returns NULL too, but has freed the block. */
#define LB_RESIZE_CALL(block, size, call)                                                          \
    ({                                                                                             \
        struct lb_row *old_ = lb_maybe_recorded(block) ? lb_detach(block) : NULL;                  \
        void *resized_ = LB_HEAP_CALL(size, call);                                                 \
        if (LB_UNLIKELY(old_))                                                                     \
            lb_settle(old_, resized_ || !(size) ? NULL : block);                                   \
        resized_;                                                                                  \
    })

/* handles.c. lb_note_descriptor returns `fd` unchanged, and accepts -1. */
extern void (*lb_descriptor_observer)(int fd, bool was_accepted); /* for --mark-http */
int lb_note_descriptor(int fd);
bool lb_may_be_in_a_handler(void);

/* leftovers.c */
void lb_note_child(bool may_block_signals);
void lb_note_created_file(int fd);

/* segments.c */
void lb_note_shared_mapping(int fd);

/* programs.c: whether a program can take the shim, given its path, a name in PATH or a
 * descriptor. */
bool lb_takes_shim(const char *path);
bool lb_command_takes_shim(const char *name);
bool lb_descriptor_takes_shim(int fd);

/* For a list of functions whose next definitions a constructor looks up. */
#define LB_DECLARE_EARLY(name) static __typeof__(&name) next_##name;
#define LB_FIND_EARLY(name) next_##name = LB_NEXT(name);
#define LB_EARLY(name) (next_##name ?: LB_NEXT(name))
