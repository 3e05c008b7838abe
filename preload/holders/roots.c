/* Searches from each kind of root in turn. The first path to a block is the one reported, so the
 * roots that a programmer would recognise come first. */
#include <sys/auxv.h>

#include "walk.h"

#define MOST_THREADS 16384
/* Named roots are followed for this many pointers before stacks are scanned. A stack often still
 * points at the last few links that were added to a chain, and would seem to be their holder. */
#define HEAD_START 16
#define DEAD_STACK (256 << 10)

/* Pages of programs' and libraries' data, as the address / 512. */
static struct lb_set data_pages;

/* Libraries' modules are searched before the script, so that a shared object is named where it was
 * defined. The runtime's modules come last: their lists of threads, tasks and handlers lead to most
 * things, by paths that say little. */
enum turn { LIBRARY, SCRIPT, RUNTIME };

static enum turn turn_of(const lb_object *name) {
    static const char *const runtime[] = {"sys",        "_asyncio",  "asyncio", "threading",
                                          "_thread",    "signal",    "_signal", "atexit",
                                          "concurrent", "_leakblame"};
    char package[24] = "";
    if (lb_is_a(name, LB_IS_STR))
        lb_python_encode(name, package, sizeof package);
    package[strcspn(package, ".")] = 0;
    for (size_t i = 0; i < LB_COUNT(runtime); i++)
        if (!strcmp(package, runtime[i]))
            return RUNTIME;
    return !strcmp(package, "__main__") || !strcmp(package, "__mp_main__") ? SCRIPT : LIBRARY;
}

/* Adds the modules whose turn it is as roots. The others are only marked as reached, so that no
 * path goes through them. */
static void reach_modules(void *wanted) {
    static struct lb_set added;
    lb_object *name, *module;
    for (intptr_t at = 0; lb_python.PyDict_Next(lb_modules, &at, &name, &module);) {
        if (module->type != lb_python.PyModule_Type)
            continue;
        uintptr_t globals = (uintptr_t)lb_python.PyModule_GetDict(module);
        if (turn_of(name) == (uintptr_t)wanted && lb_set_add(&added, globals))
            lb_add_found(LB_FOUND_OBJECT, globals, 0);
        lb_set_add(&lb_reached, globals);
    }
}

/* Frames are searched from the outermost, so that an object is named by the variable that lives
 * longest, and not by a parameter that it was passed to. */
static void reach_frames(void *thread) {
    struct lb_python_frame frames[LB_MAX_PYTHON];
    lb_object *name, *value;
    for (int at = lb_python_walk(thread, frames, NULL, 0); at--;) {
        uint32_t frame = lb_add_found(LB_FOUND_FRAME, (uintptr_t)frames[at].object, 0);
        lb_reach_object((lb_object *)lb_code_of_frame(frames[at].object), frame);
        for (intptr_t i = 0; lb_variable(frames[at].object, i, &name, &value); i++)
            lb_reach_object(value, frame);
        lb_follow_references();
    }
}

/* Searches the threads' frames, starting with the oldest thread. */
static void reach_threads(void *unused) {
    void **threads = lb_scratch(MOST_THREADS * sizeof *threads);
    void *thread = lb_python.PyInterpreterState_ThreadHead(lb_python.PyInterpreterState_Main());
    size_t count = 0;
    (void)unused;
    for (; thread && count < MOST_THREADS; thread = lb_python.PyThreadState_Next(thread))
        threads[count++] = thread;
    while (count)
        lb_try(reach_frames, threads[--count]);
}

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
    lb_object *name, *module;
    char text[32];
    (void)unused;
    for (intptr_t at = 0; lb_python.PyDict_Next(lb_modules, &at, &name, &module);)
        if (module->type == lb_python.PyModule_Type && lb_is_a(name, LB_IS_STR)) {
            lb_python_encode(name, text, sizeof text);
            if (!strcmp(text, "pyarrow.lib"))
                lb_ask_arrow(lb_python.PyModule_GetDict(module));
        }
}

static void quiet_collector(void *unused) {
    (void)unused;
    lb_quiet_collector();
}

static void reach_from_python(void) {
    if (!lb_try(quiet_collector, NULL))
        return lb_note_incomplete();
    lb_try(reach_modules, (void *)LIBRARY);
    lb_try(reach_modules, (void *)SCRIPT);
    lb_follow_references();
    lb_try(reach_threads, NULL);
    lb_try(reach_modules, (void *)RUNTIME);
    lb_open_limited_containers();
    lb_set_garbage_aside();
}

void lb_walk(void) {
    lb_start_graph();
    if (lb_job->has_python)
        reach_from_python();
    lb_try(reach_globals, NULL);
    for (int pointers = 0; pointers < HEAD_START; pointers++)
        lb_follow_blocks_once();
    reach_unnamed(false);
    lb_follow_doubtful_pointers();
    reach_unnamed(true);
    if (lb_job->has_python) {
        lb_reach_garbage();
        lb_reach_lost_objects();
        lb_try(ask_arrow, NULL);
    }
}
