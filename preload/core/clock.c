/* The capture's clock is the host's. A time namespace, such as that of a container restored from a
 * checkpoint, adds offsets to the clock, and they are subtracted here. leakblame/linux/clock.py
 * does the same. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "core.h"

static int64_t monotonic_offset, boot_offset;

uint64_t lb_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * LB_SECOND + now.tv_nsec - monotonic_offset;
}

uint64_t lb_soon(void) {
    enum { LONGEST_TICK = 10 * LB_MS };
    struct timespec last_tick;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &last_tick);
    return last_tick.tv_sec * LB_SECOND + last_tick.tv_nsec + LONGEST_TICK - monotonic_offset;
}

static int64_t offset_of(const char *offsets, const char *clock) {
    char *at = strstr(offsets, clock);
    int64_t seconds = at ? strtoll(at + strlen(clock), &at, 10) : 0;
    return at ? seconds * (int64_t)LB_SECOND + strtoll(at, NULL, 10) : 0;
}

static bool children_share_our_clock(void) {
    char own[32] = "", childrens[32] = "";
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/ns/time", own, sizeof own - 1);
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/ns/time_for_children", childrens,
            sizeof childrens - 1);
    return !strcmp(own, childrens);
}

/* A process's timens_offsets file gives the offsets of its children's namespace. If that is not our
 * own namespace, the parent's file has ours. */
void lb_find_clock_offsets(void) {
    char path[48] = "/proc/self/timens_offsets", offsets[128];
    if (!children_share_our_clock())
        snprintf(path, sizeof path, "/proc/%d/timens_offsets", getppid());
    if (lb_read_file(path, offsets, sizeof offsets)) {
        monotonic_offset = offset_of(offsets, "monotonic");
        boot_offset = offset_of(offsets, "boottime");
    }
}

uint64_t lb_start_ticks(void) {
    enum { TICK = 10 * LB_MS };
    char stat[1024];
    lb_read_file("/proc/self/stat", stat, sizeof stat);
    const char *field = strrchr(stat, ')');
    for (int number = 2; field && number < 22; number++)
        field = strchr(field + 1, ' ');
    int64_t ticks = boot_offset / TICK - (boot_offset % TICK < 0);
    return field ? strtoull(field, NULL, 10) - ticks : 0;
}
