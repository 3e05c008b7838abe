/* mmap, munmap and mremap. */
#include <stdarg.h>

#include "holders/holders.h"
#include "lookup/lookup.h"
#include "rows/rows.h"
#include "wrap.h"

/* Looking up the next definition may allocate, and an allocator may be calling: so until the shim
 * has started, these go straight to the kernel. */
#define REAL(name, ...)                                                                            \
    (LB_LOAD(lb_config.recording) && lb_real.name                                                  \
         ? lb_real.name(__VA_ARGS__)                                                               \
         : (__typeof__(name(__VA_ARGS__)))syscall(SYS_##name, __VA_ARGS__))

LB_EXPORT void *mmap(void *hint, size_t length, int protection, int flags, int fd, off_t offset) {
    struct lb_row *row =
        flags & MAP_ANONYMOUS && length ? lb_begin_mapping(length, LB_CALLER) : NULL;
    void *address = REAL(mmap, hint, length, protection, flags, fd, offset);
    if (row || flags & MAP_FIXED)
        lb_finish_mapping(row, address, length);
    if (!row && flags & MAP_ANONYMOUS)
        lb_note_early_mapping(address, length, LB_CALLER);
    if ((flags & (MAP_SHARED | MAP_ANONYMOUS)) == MAP_SHARED && address != MAP_FAILED)
        lb_note_shared_mapping(fd);
    return address;
}

LB_EXPORT void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

LB_EXPORT int munmap(void *address, size_t length) {
    /* Rows go first, as with free. */
    if (length && !((uintptr_t)address & (lb_config.page - 1)))
        lb_finish_mapping(NULL, address, length);
    lb_note_early_mapping(address, length, NULL);
    int result = REAL(munmap, address, length);
    lb_after_unmapping();
    return result;
}

LB_EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...) {
    va_list more;
    va_start(more, flags);
    void *target = va_arg(more, void *);
    va_end(more);
    bool recorded = length && lb_lift_mapping(address, length);
    struct lb_row *row = recorded ? lb_begin_mapping(new_length, LB_CALLER) : NULL;
    void *moved = REAL(mremap, address, length, new_length, flags, target);
    lb_finish_mapping(row, moved, new_length);
    if (recorded && moved == MAP_FAILED)
        lb_finish_mapping(lb_begin_mapping(length, LB_CALLER), address, length);
    return moved;
}
