/* Searches from each kind of root in turn. The first path to a block is the one reported, so the
 * roots that a programmer would recognise come first. */
#include <sys/auxv.h>

#include "walk.h"

/* A stack often still points at some link of a chain, and would seem to hold all the earlier ones.
 * So stacks are scanned after all that named roots lead to. Without Python, a thread's own
 * variables are likelier to be the owner, and named roots are first followed for only this many
 * pointers. */
#define HEAD_START 16
#define DEAD_STACK (256 << 10)

/* Pages of programs' and libraries' data, as the address / 512. */
static struct lb_set data_pages;

/* The loader's list is read without its lock, which another thread may hold. */
static const ElfW(Phdr) * segments_of(const struct link_map *map, size_t *count) {
    const ElfW(Ehdr) *elf = (void *)map->l_addr;
    if (map == _r_debug.r_map && *map->l_name == 0 && getauxval(AT_BASE)) {
        *count = getauxval(AT_PHNUM);
        return (void *)getauxval(AT_PHDR);
    }
    bool is_there = lb_can_read(map->l_addr, sizeof *elf) && !memcmp(elf, ELFMAG, SELFMAG);
    *count = is_there ? elf->e_phnum : 0;
    return is_there ? (void *)(map->l_addr + elf->e_phoff) : NULL;
}

static struct lb_range range_of(const struct link_map *map, const ElfW(Phdr) * segment) {
    uintptr_t low = map->l_addr + segment->p_vaddr;
    return (struct lb_range){low, segment->p_type == PT_LOAD ? low + segment->p_memsz : low};
}

bool lb_module_at(uintptr_t address, struct lb_module *module) {
    size_t count;
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next) {
        const ElfW(Phdr) *segments = segments_of(map, &count);
        for (size_t i = 0; i < count; i++)
            if (lb_within(range_of(map, &segments[i]), (void *)address)) {
                uintptr_t low = map->l_addr ?: (uintptr_t)segments & -lb_config.page;
                *module = (struct lb_module){{low, address}, map->l_addr, map->l_name, NULL};
                return true;
            }
    }
    return false;
}

static void reach_globals_in(struct lb_range data) {
    for (uintptr_t at = (data.low + 7) & ~7ul; at + 8 <= data.high && lb_has_time(); at += 8)
        if (!lb_is_resident(at))
            at |= 4096 - 8;
        else if (lb_leads_somewhere_new(*(uintptr_t *)at))
            lb_scan((struct lb_range){at, at + 8}, lb_add_found(LB_FOUND_GLOBAL, at, 0));
}

/* Whether a module's globals make meaningful holders. Three do not: the loader leads to every
 * thread's own variables, an allocator to every block, and the interpreter to many objects that it
 * does not own. */
static bool names_what_it_keeps(const struct link_map *map) {
    struct lb_module interpreter;
    if (lb_job->has_python && lb_module_at((uintptr_t)lb_python.PyDict_Next, &interpreter) &&
        interpreter.bias == map->l_addr)
        return false;
    bool is_other_allocator = lb_job->usable_size && lb_within(lb_config.allocator, map->l_ld);
    return map->l_addr != _r_debug.r_ldbase && !is_other_allocator;
}

static void reach_globals_of(void *argument) {
    const struct link_map *map = argument;
    bool has_names = names_what_it_keeps(map);
    size_t count;
    const ElfW(Phdr) *segments = segments_of(map, &count);
    for (size_t i = 0; i < count; i++) {
        struct lb_range data = range_of(map, &segments[i]);
        if (!(segments[i].p_flags & PF_W) || lb_within(lb_config.shim, (void *)data.low))
            continue;
        for (uintptr_t page = data.low & -4096ul; page < data.high; page += 4096)
            lb_set_add(&data_pages, page / 512);
        if (has_names)
            reach_globals_in(data);
    }
}

static void reach_globals(void *unused) {
    (void)unused;
    for (struct link_map *map = _r_debug.r_map; map; map = map->l_next)
        lb_try(reach_globals_of, map);
}

struct unnamed {
    const struct lb_region *region;
    uint32_t root;
    bool is_last_resort;
};

/* Scans memory that has no name. The first pass takes the stacks and threads' own variables. The
 * last resort takes every library's data, and the heaps that could not be parsed, including their
 * free blocks. */
static void reach_unnamed_in(void *argument) {
    const struct unnamed *work = argument;
    struct lb_range range = work->region->range;
    for (uintptr_t page = range.low; page < range.high && lb_has_time(); page += 4096) {
        if (lb_is_in_known_heap(page) || lb_within(lb_config.shim, (void *)page) ||
            !lb_is_resident(page))
            continue;
        bool is_last_resort = !work->region->is_anonymous || work->region->is_heap ||
                              lb_is_in_other_heap(page) || lb_set_has(&data_pages, page / 512);
        /* The dead stack just below our frame holds addresses that we handled, so it is a last
         * resort. */
        uintptr_t end = page + 4096, frame = lb_job->frame;
        uintptr_t in_use = frame - page < DEAD_STACK ? LB_MIN(frame, end) : page;
        uintptr_t border = is_last_resort ? end : in_use;
        lb_scan(work->is_last_resort ? (struct lb_range){page, border}
                                     : (struct lb_range){border, end},
                work->root);
    }
}

static void reach_unnamed(bool is_last_resort) {
    struct unnamed work = {lb_regions, lb_add_found(LB_FOUND_UNNAMED, 0, 0), is_last_resort};
    for (; work.region < lb_regions + lb_region_count; work.region++)
        if (work.region->is_writable && !lb_try(reach_unnamed_in, &work))
            lb_note_incomplete();
    lb_follow_everything();
}

static void ask_arrow(void *unused) {
    lb_object *module = lb_module_named("pyarrow.lib");
    (void)unused;
    if (module)
        lb_ask_arrow(lb_python.PyModule_GetDict(module));
}

static void quiet_collector(void *unused) {
    (void)unused;
    lb_quiet_collector();
}

void lb_walk(void) {
    lb_start_graph();
    if (lb_job->has_python && lb_try(quiet_collector, NULL)) {
        lb_reach_from_python();
        lb_set_garbage_aside();
        lb_reach_temporaries();
    } else if (lb_job->has_python) {
        lb_note_incomplete();
    }
    lb_try(reach_globals, NULL);
    for (int pointers = 0; pointers < HEAD_START; pointers++)
        lb_follow_blocks_once();
    if (lb_job->has_python)
        lb_follow_everything();
    reach_unnamed(false);
    lb_follow_doubtful_pointers();
    reach_unnamed(true);
    if (lb_job->has_python) {
        lb_reach_garbage();
        lb_reach_lost_objects();
        lb_try(ask_arrow, NULL);
    }
}
