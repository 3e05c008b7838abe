/* The shim's own mappings. A forked child inherits none of them, and a detach unmaps them all. */
#include "core.h"

static LB_PER_FILE struct {
    struct lb_range ranges[LB_ATTACHED ? 8192 : 1];
    size_t count;
} owned;

static void *map(size_t bytes, int protection, int flags, int fd, uint64_t offset) {
    void *memory = (void *)syscall(SYS_mmap, NULL, bytes, protection, flags, fd, offset);
    if (memory == MAP_FAILED)
        return NULL;
    syscall(SYS_madvise, memory, bytes, MADV_DONTFORK);
    return memory;
}

void *lb_map_shared(int fd, uint64_t offset, size_t bytes, int protection) {
    LB_WITHOUT_LOCK();
    return map(bytes, protection, MAP_SHARED, fd, offset);
}

/* Adds the mapping to those that lb_release_all_memory unmaps. */
void lb_own_memory(void *memory, size_t bytes) {
    LB_NEEDS_LOCK();
    if (LB_ATTACHED && owned.count < LB_COUNT(owned.ranges))
        owned.ranges[owned.count++] =
            (struct lb_range){(uintptr_t)memory, (uintptr_t)memory + bytes};
}

void lb_release_memory(void *memory, size_t bytes) {
    LB_NEEDS_LOCK();
    for (size_t i = owned.count; i--;)
        if (owned.ranges[i].low == (uintptr_t)memory)
            owned.ranges[i] = owned.ranges[--owned.count];
    syscall(SYS_munmap, memory, bytes);
}

/* The memory is zeroed. */
void *lb_private_memory(size_t bytes) {
    void *memory = map(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory) {
        lb_own_memory(memory, bytes);
        lb_header->live[LB_OWN] += bytes;
    }
    return memory;
}

void lb_release_private_memory(void *memory, size_t bytes) {
    if (memory) {
        lb_release_memory(memory, bytes);
        lb_header->live[LB_OWN] -= bytes;
    }
}

/* Call this once no thread is inside the shim. The header stays mapped, because it is read outside
 * visits. */
void lb_release_all_memory(void) {
    for (size_t i = 0; i < owned.count; i++)
        syscall(SYS_munmap, owned.ranges[i].low, owned.ranges[i].high - owned.ranges[i].low);
    owned.count = 0;
}
