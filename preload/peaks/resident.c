/* Asks the kernel what is resident. This takes some microseconds, so it is done only for a peak
 * that would be kept. It reads /proc, since systemd's usual seccomp filter does not allow mincore.
 */
#include <fcntl.h>
#include <stdio.h>

#include "tree.h"

#define PAGES_TRIED 32

void lb_read_resident(struct lb_peak *figures) {
    LB_NEEDS_LOCK();
    static LB_PER_FILE char status[4096];
    if (LB_LOAD(lb_config.is_sandboxed))
        return;
    lb_read_file("/proc/thread-self/status", status, sizeof status);
    if (lb_has_own_filter(status))
        LB_STORE(lb_config.is_sandboxed, true);
    figures->resident =
        (lb_status_figure(status, "\nRssAnon:") + lb_status_figure(status, "\nVmSwap:")) << 10;
    figures->shared = lb_status_figure(status, "\nRssShmem:") << 10;
}

/* It is 0 where the page map may not be read, as after a change of user. */
int64_t lb_untouched_bytes(uint64_t address, int64_t bytes) {
    const uint64_t PRESENT_OR_SWAPPED = 3ull << 62;
    if (LB_LOAD(lb_config.is_sandboxed))
        return 0;
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    int absent = 0;
    for (int i = 0; i < PAGES_TRIED; i++) {
        uint64_t entry, page = (address + bytes / PAGES_TRIED / 2 * (2 * i + 1)) / lb_config.page;
        absent += syscall(SYS_pread64, fd, &entry, sizeof entry, page * sizeof entry) > 0 &&
                  !(entry & PRESENT_OR_SWAPPED);
    }
    syscall(SYS_close, fd);
    return bytes / PAGES_TRIED * absent;
}

bool lb_has_memory(uint32_t pid) {
    char path[32], sizes[8];
    if (LB_LOAD(lb_config.is_sandboxed))
        return true;
    snprintf(path, sizeof path, "/proc/%u/statm", pid);
    errno = 0;
    return lb_read_file(path, sizes, sizeof sizes) ? *sizes != '0' : errno != ENOENT;
}
