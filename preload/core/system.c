/* The shim's way to the kernel. */
#include <fcntl.h>
#include <time.h>

#include "core.h"

__thread struct lb_thread lb_thread;
_Static_assert(sizeof lb_thread < 64, "initial-exec TLS is scarce");

uint64_t lb_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * LB_SECOND + now.tv_nsec;
}

/* What a detach must give back. */
static LB_PER_FILE struct {
    struct lb_range ranges[LB_ATTACHED ? 8192 : 1];
    size_t count;
} owned;

/* Takes what mmap returned. Gives it back, kept from forked children, or NULL. */
void *lb_own_memory(void *memory, size_t bytes) {
    if (memory == MAP_FAILED)
        return NULL;
    syscall(SYS_madvise, memory, bytes, MADV_DONTFORK);
    if (LB_ATTACHED && owned.count < LB_COUNT(owned.ranges))
        owned.ranges[owned.count++] =
            (struct lb_range){(uintptr_t)memory, (uintptr_t)memory + bytes};
    return memory;
}

/* Zeroed memory that a forked child does not inherit. */
void *lb_private_memory(size_t bytes) {
    return lb_own_memory((void *)syscall(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                         bytes);
}

void lb_release_memory(void *memory, size_t bytes) {
    for (size_t i = owned.count; i--;)
        if (owned.ranges[i].low == (uintptr_t)memory)
            owned.ranges[i] = owned.ranges[--owned.count];
    if (memory)
        syscall(SYS_munmap, memory, bytes);
}

/* All but the header, which is read outside any visit. */
void lb_release_all_memory(void) {
    for (size_t i = 0; i < owned.count; i++)
        if (!lb_within(owned.ranges[i], lb_header))
            syscall(SYS_munmap, owned.ranges[i].low, owned.ranges[i].high - owned.ranges[i].low);
    owned.count = 0;
}

size_t lb_read_file(const char *path, char *buffer, size_t capacity) {
    long length = 0, fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        length = syscall(SYS_read, fd, buffer, capacity - 1);
        syscall(SYS_close, fd);
    }
    length = length < 0 ? 0 : length;
    buffer[length] = 0;
    return length;
}

/* The kernel reads the mask before it rejects the nonsense `how`, so the error tells them apart. */
bool lb_readable(uintptr_t address) {
    return address >= 4096 &&
           (syscall(SYS_rt_sigprocmask, -1, address & ~7ul, NULL, 8) == 0 || errno != EFAULT);
}

void lb_copy_text(char *to, size_t capacity, const char *from) {
    size_t length = from ? strnlen(from, capacity - 1) : 0;
    if (length)
        memcpy(to, from, length);
    memset(to + length, 0, capacity - length);
}

uint64_t lb_hash_text(const char *text) {
    uint64_t hash = 0xcbf29ce484222325;
    while (*text)
        hash = (hash ^ (uint8_t)*text++) * 0x100000001b3;
    return hash | 1ull << 63;
}
