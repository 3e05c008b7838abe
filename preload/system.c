/* The shim's way to the kernel, and its lock. */
#include <fcntl.h>
#include <linux/futex.h>
#include <time.h>

#include "shim.h"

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

enum { FREE, HELD, AWAITED };
static LB_PER_PROCESS uint32_t lock;

void lb_lock(void) {
    for (int spin = 0; spin < 200; spin++) {
        uint32_t expected = FREE;
        if (LB_LOAD(lock) == FREE &&
            __atomic_compare_exchange_n(&lock, &expected, HELD, false, __ATOMIC_ACQUIRE,
                                        __ATOMIC_RELAXED))
            return;
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    while (__atomic_exchange_n(&lock, AWAITED, __ATOMIC_ACQUIRE) != FREE)
        syscall(SYS_futex, &lock, FUTEX_WAIT_PRIVATE, AWAITED, NULL);
}

void lb_unlock(void) {
    if (__atomic_exchange_n(&lock, FREE, __ATOMIC_RELEASE) == AWAITED)
        syscall(SYS_futex, &lock, FUTEX_WAKE_PRIVATE, 1);
}

LB_PER_PROCESS int lb_users;

struct lb_visit lb_enter_open_file(void) {
    struct lb_visit visit = {errno, !lb_thread.busy && LB_ACQUIRE(lb_header)};
    if (LB_ATTACHED && visit.inside) {
        lb_count_users(1);
        visit.inside =
            __atomic_load_n(&lb_config.recording, __ATOMIC_SEQ_CST) && LB_ACQUIRE(lb_header);
        lb_count_users(visit.inside ? 0 : -1);
    }
    lb_thread.busy |= visit.inside;
    return visit;
}

/* A forked child gets its file here. After an attach it gets none until it is attached to itself.
 */
struct lb_visit lb_enter(void) {
    if (!LB_ATTACHED && !LB_ACQUIRE(lb_header) && !lb_thread.busy && LB_LOAD(lb_config.recording)) {
        int error = errno;
        lb_thread.busy = 1;
        lb_open_file();
        lb_thread.busy = 0;
        errno = error;
    }
    return lb_enter_open_file();
}

void lb_leave(struct lb_visit *visit) {
    if (visit->inside) {
        lb_thread.busy = 0;
        lb_count_users(-1);
    }
    errno = visit->error;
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
