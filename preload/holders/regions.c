/* Reads the copy's address space from /proc/self/maps.
 *
 * Shared mappings and files, except programs and libraries, are unmapped so that the copy keeps no
 * segment alive and no file locked. Shared memory segments become targets, since the pointers that
 * led to them are still there. */
#include <fcntl.h>
#include <stdlib.h>

#include "walk.h"

#define MOST_REGIONS (1 << 20)
#define MOST_TEXT (256 << 20)
#define MOST_MAPPINGS (MOST_TEXT / 40) /* no line is shorter */
#define WINDOW_PAGES 1024

struct lb_region *lb_regions;
size_t lb_region_count;

long lb_search_ranges(const void *items, size_t count, size_t size, uintptr_t address) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (LB_AT(struct lb_range, items, middle * size).low <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low && address < LB_AT(struct lb_range, items, (low - 1) * size).high ? (long)low - 1
                                                                                 : -1;
}

/* Shellsort, because qsort may allocate. */
void lb_sort_ranges(void *items, size_t count, size_t size) {
    char moved[sizeof(struct lb_target)], *bytes = items;
    for (size_t gap = count / 2; gap; gap = gap == 2 ? 1 : gap * 5 / 11)
        for (size_t next = gap, at; next < count; next++, lb_progress++) {
            memcpy(moved, bytes + next * size, size);
            for (at = next; at >= gap; at -= gap) {
                if (LB_AT(uintptr_t, bytes, (at - gap) * size) <= LB_AT(uintptr_t, moved, 0))
                    break;
                memcpy(bytes + at * size, bytes + (at - gap) * size, size);
            }
            memcpy(bytes + at * size, moved, size);
        }
}

const struct lb_region *lb_region_at(uintptr_t address) {
    long at = lb_search_ranges(lb_regions, lb_region_count, sizeof *lb_regions, address);
    return at < 0 ? NULL : &lb_regions[at];
}

bool lb_can_read(uintptr_t address, size_t bytes) {
    const struct lb_region *region = lb_region_at(address);
    return region && (address + bytes <= region->range.high || lb_region_at(address + bytes - 1));
}

/* Callers skip pages that are not resident, because reading one would use memory or the disk. */
bool lb_is_resident(uintptr_t address) {
    static struct lb_range window;
    static unsigned char pages[WINDOW_PAGES];
    if (!lb_within(window, (void *)address)) {
        const struct lb_region *region = lb_region_at(address);
        if (!region)
            return false;
        window.low = address & -lb_config.page;
        window.high = LB_MIN(region->range.high, window.low + WINDOW_PAGES * lb_config.page);
        if (syscall(SYS_mincore, window.low, window.high - window.low, pages))
            memset(pages, 1, sizeof pages);
        lb_progress++;
    }
    return pages[(address - window.low) / lb_config.page] & 1;
}

static bool starts_with(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}

/* Adds a segment to the targets. If more are seen than fit, reservoir sampling gives each the same
 * chance. */
static void note_segment(struct lb_range range, uint64_t inode) {
    static size_t seen;
    size_t room = lb_job->segment_room, first = lb_job->target_count - LB_MIN(seen, room);
    size_t place = seen < room ? seen : lb_mix(seen, 0) % (seen + 1);
    lb_job->target_count += seen++ < room;
    if (place < room)
        lb_job->targets[first + place] = (struct lb_target){range, inode, LB_SHM};
}

static void add_region(struct lb_region region) {
    struct lb_region *last = &lb_regions[lb_region_count - !!lb_region_count];
    if (region.range.low >= region.range.high)
        return;
    if (last->range.high == region.range.low && last->is_writable == region.is_writable &&
        last->is_anonymous == region.is_anonymous && last->is_heap == region.is_heap)
        last->range.high = region.range.high;
    else if (lb_region_count < MOST_REGIONS)
        lb_regions[lb_region_count++] = region;
    else
        lb_note_incomplete();
}

/* Adds the region without our own mappings, which the kernel may have merged into it. Those hold
 * the targets' addresses, and would make every target seem held. */
static void add_without(struct lb_region region, const struct lb_range *own, int count) {
    if (!count)
        return add_region(region);
    struct lb_region below = region, above = region;
    below.range.high = LB_MIN(region.range.high, own->low);
    above.range.low = LB_MAX(region.range.low, own->high);
    add_without(below, own + 1, count - 1);
    add_without(above, own + 1, count - 1);
}

struct mapping {
    struct lb_range range;
    const char *access, *path;
    uint64_t inode;
};

/* LOW-HIGH ACCESS OFFSET DEVICE INODE PATH */
static struct mapping parse(char *line) {
    struct mapping mapping;
    mapping.range.low = strtoull(line, &line, 16);
    mapping.range.high = strtoull(line + 1, &line, 16);
    mapping.access = line + 1;
    line = strchr(strchr(line + strlen(" rwxp "), ' ') + 1, ' ');
    mapping.inode = strtoull(line, &line, 10);
    mapping.path = line + strspn(line, " ");
    return mapping;
}

/* Replaces a mapping with an inaccessible one, so that our own tables cannot be placed at its
 * address. */
static void let_go_of(struct lb_range range) {
    syscall(SYS_mmap, range.low, range.high - range.low, PROT_NONE,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

/* Whether the mapping belongs to a program or library. Such a file's mappings lie together, and one
 * of them is executable unless the file has only data. */
static bool is_of_a_module(const struct mapping *all, size_t count, size_t at) {
    enum { FARTHEST = 12 };
    for (size_t near = at - LB_MIN(at, FARTHEST); near < LB_MIN(count, at + FARTHEST); near++)
        if (all[near].inode == all[at].inode && all[near].access[2] == 'x')
            return true;
    const char *ending = strstr(all[at].path, ".so");
    return ending && (!ending[3] || ending[3] == '.' || ending[3] == ' ');
}

/* Whether the path is one that the kernel shows for private anonymous memory. */
static bool only_seems_a_file(const char *path) {
    return starts_with(path, "/dev/zero") || starts_with(path, "/anon_hugepage");
}

static void read_mappings(const struct mapping *all, size_t count, struct lb_range text) {
    struct lb_range own[] = {text, lb_job->scratch}, header = {0};
    for (size_t at = 0; at < count; at++) {
        const struct mapping *one = &all[at];
        const char *path = one->path;
        bool is_shared = one->access[3] == 's';
        if (is_shared && lb_within(one->range, lb_job->header)) {
            header = one->range;
        } else if (is_shared && !lb_within(one->range, lb_job->answer)) {
            if (starts_with(path, "/dev/shm/") || starts_with(path, "/memfd:") ||
                starts_with(path, "/SYSV"))
                note_segment(one->range, one->inode);
            let_go_of(one->range);
        } else if (is_shared || starts_with(path, "[v")) {
            continue;
        } else if (one->inode && !only_seems_a_file(path) && !is_of_a_module(all, count, at)) {
            let_go_of(one->range);
        } else if (one->access[0] == 'r') {
            bool is_heap = !strcmp(path, "[heap]");
            add_without((struct lb_region){one->range, one->access[1] == 'w', !one->inode, is_heap},
                        own, LB_COUNT(own));
        }
    }
    LB_PUBLISH(lb_job->header->walks.copy_has_files, 0);
    let_go_of(header);
}

/* A swapped-out page is skipped as not resident, but may hold a pointer. So any swap makes the heap
 * walk incomplete. */
static void check_swap(void) {
    char status[4096];
    lb_read_file("/proc/self/status", status, sizeof status);
    const char *swap = strstr(status, "VmSwap:");
    if (swap && strtoull(swap + strlen("VmSwap:"), NULL, 10))
        lb_note_incomplete();
}

void lb_read_regions(void) {
    char *text = lb_scratch(MOST_TEXT), *end = text;
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY), length;
    while ((length = syscall(SYS_read, fd, end, text + MOST_TEXT - 1 - end)) > 0)
        end += length;
    syscall(SYS_close, fd);
    lb_regions = lb_scratch(MOST_REGIONS * sizeof *lb_regions);
    struct mapping *mappings = lb_scratch(MOST_MAPPINGS * sizeof *mappings);
    size_t count = 0;
    for (char *line = text; (end = strchr(line, '\n')); line = end + 1) {
        *end = 0;
        mappings[count++] = parse(line);
    }
    read_mappings(mappings, count, (struct lb_range){(uintptr_t)text, (uintptr_t)text + MOST_TEXT});
    syscall(SYS_munmap, mappings, MOST_MAPPINGS * sizeof *mappings);
    syscall(SYS_munmap, text, MOST_TEXT);
    if (!lb_region_count)
        lb_note_incomplete();
    check_swap();
}
