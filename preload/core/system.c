/* Small helpers over raw system calls, which are safe to use inside malloc. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

#include "core.h"

__thread struct lb_thread lb_thread;
_Static_assert(sizeof lb_thread < 64, "initial-exec TLS is scarce");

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

unsigned long lb_status_figure(const char *status, const char *name) {
    const char *line = strstr(status, name);
    return line ? strtoul(line + strlen(name), NULL, 10) : 0;
}

/* Before Linux 5.9 the kernel tells only whether there is any. */
bool lb_has_own_filter(const char *status) {
    unsigned long filters = lb_status_figure(status, "Seccomp_filters:");
    return (filters ?: !!lb_status_figure(status, "Seccomp:")) > lb_config.usual_filters;
}

uint64_t lb_hash_text(const char *text) {
    uint64_t hash = 0xcbf29ce484222325;
    while (*text)
        hash = (hash ^ (uint8_t)*text++) * 0x100000001b3;
    return hash | 1ull << 63;
}

bool lb_start_thread(void *(*body)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    bool started = !pthread_create(&thread, &attributes, body, argument);
    pthread_attr_destroy(&attributes);
    return started;
}
