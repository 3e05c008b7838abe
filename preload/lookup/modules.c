/* Which loaded file an address belongs to. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>

#include "lookup.h"

/* glibc 2.35's _dl_find_object takes no lock. Its result, declared here to build on older ones. */
struct found_object {
    unsigned long long flags;
    void *low, *high;
    struct link_map *map;
    void *unwind_table;
    unsigned long long reserved[8];
};
static int (*find_object)(const void *, struct found_object *);

/* Older ones offer only dl_iterate_phdr, whose lock a forked child would inherit held. So fork
 * waits for our calls of it to end, and none begins meanwhile. */
static LB_PER_PROCESS int walkers, forks;

static void before_fork(void) {
    __atomic_add_fetch(&forks, 1, __ATOMIC_SEQ_CST);
    while (!lb_thread.busy && __atomic_load_n(&walkers, __ATOMIC_SEQ_CST))
        sched_yield();
}

static void after_fork(void) {
    __atomic_sub_fetch(&forks, 1, __ATOMIC_SEQ_CST);
}

/* `visit` returns 1 to stop the search, which then counts as found. */
enum lb_search lb_each_module(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument) {
    LB_WITHOUT_LOCK();
    __atomic_add_fetch(&walkers, 1, __ATOMIC_SEQ_CST);
    enum lb_search result = LB_PUT_OFF;
    if (!__atomic_load_n(&forks, __ATOMIC_SEQ_CST))
        result = dl_iterate_phdr(visit, argument) ? LB_FOUND : LB_NOT_FOUND;
    __atomic_sub_fetch(&walkers, 1, __ATOMIC_SEQ_CST);
    return result;
}

static int match_module(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct lb_module *wanted = argument;
    struct lb_module module = {{UINTPTR_MAX, 0}, info->dlpi_addr, info->dlpi_name, NULL};
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        uintptr_t low = module.bias + segment->p_vaddr;
        if (segment->p_type == PT_GNU_EH_FRAME)
            module.unwind_table = (const uint8_t *)low;
        if (segment->p_type == PT_LOAD)
            module.range = (struct lb_range){LB_MIN(module.range.low, low), low + segment->p_memsz};
    }
    if (!module.range.high || !lb_within(module.range, (void *)wanted->range.low))
        return 0;
    *wanted = module;
    return 1;
}

/* Where the program's segments lie apart, as Node's do, _dl_find_object gives the range of one
 * alone. */
static struct lb_range whole_program;

void lb_modules_start(void) {
#ifndef LB_AS_BEFORE_GLIBC_2_35 /* for a test */
    find_object = lb_next("_dl_find_object");
#endif
    if (!find_object || LB_ATTACHED)
        pthread_atfork(before_fork, after_fork, NULL);
    struct lb_module program = {.range.low = (uintptr_t)_r_debug.r_map->l_ld};
    if (lb_each_module(match_module, &program) == LB_FOUND)
        whole_program = program.range;
}

enum lb_search lb_search_modules(const void *address, struct lb_module *module) {
    LB_WITHOUT_LOCK();
    struct found_object found;
    if (!find_object) {
        module->range.low = (uintptr_t)address;
        return lb_each_module(match_module, module);
    }
    if (find_object(address, &found))
        return LB_NOT_FOUND;
    *module = (struct lb_module){{(uintptr_t)found.low, (uintptr_t)found.high},
                                 found.map->l_addr,
                                 found.map->l_name,
                                 found.unwind_table};
    if (!*module->path && whole_program.high)
        module->range = whole_program;
    return LB_FOUND;
}

/* The ELF header of a module, if it is mapped where one is expected. */
const void *lb_elf_header(const struct lb_module *module) {
    uintptr_t start = module->bias ?: module->range.low;
    return lb_readable(start) && !memcmp((void *)start, ELFMAG, SELFMAG) ? (void *)start : NULL;
}

/* The contents of one of its ELF notes, or NULL. */
const uint8_t *lb_find_note(const struct lb_module *module, const char *owner, uint32_t type,
                            size_t *length) {
    const ElfW(Ehdr) *elf = lb_elf_header(module);
    const ElfW(Phdr) *segments = elf ? (void *)((char *)elf + elf->e_phoff) : NULL;
    if (!elf || !lb_readable((uintptr_t)segments) ||
        !lb_readable((uintptr_t)(segments + elf->e_phnum) - 1))
        return NULL;
    for (int i = 0; i < elf->e_phnum; i++) {
        const char *at = (char *)(module->bias + segments[i].p_vaddr);
        const char *end = at + segments[i].p_memsz;
        if (segments[i].p_type != PT_NOTE || !lb_readable((uintptr_t)at) ||
            !lb_readable((uintptr_t)end - 1))
            continue;
        while (at + sizeof(ElfW(Nhdr)) <= end) {
            const ElfW(Nhdr) *note = (void *)at;
            const uint8_t *contents = (uint8_t *)(note + 1) + ((note->n_namesz + 3ul) & ~3ul);
            at = (char *)contents + ((note->n_descsz + 3ul) & ~3ul);
            if (at <= end && note->n_type == type && note->n_namesz > strlen(owner) &&
                !memcmp(note + 1, owner, strlen(owner) + 1)) {
                *length = note->n_descsz;
                return contents;
            }
        }
    }
    return NULL;
}
