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
 * waits for our walks to end, and none begins meanwhile. */
static LB_PER_PROCESS int walkers, forks;

static void before_fork(void) {
    __atomic_add_fetch(&forks, 1, __ATOMIC_SEQ_CST);
    while (!lb_thread.busy && __atomic_load_n(&walkers, __ATOMIC_SEQ_CST))
        sched_yield();
}

static void after_fork(void) {
    __atomic_sub_fetch(&forks, 1, __ATOMIC_SEQ_CST);
}

void lb_modules_start(void) {
    find_object = lb_next("_dl_find_object");
    if (!find_object || LB_ATTACHED)
        pthread_atfork(before_fork, after_fork, NULL);
}

int lb_each_module(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument) {
    LB_WITHOUT_LOCK();
    __atomic_add_fetch(&walkers, 1, __ATOMIC_SEQ_CST);
    int result = __atomic_load_n(&forks, __ATOMIC_SEQ_CST) ? 0 : dl_iterate_phdr(visit, argument);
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

bool lb_find_module(const void *address, struct lb_module *module) {
    LB_WITHOUT_LOCK();
    if (find_object) {
        struct found_object found;
        if (find_object(address, &found))
            return false;
        *module = (struct lb_module){{(uintptr_t)found.low, (uintptr_t)found.high},
                                     found.map->l_addr,
                                     found.map->l_name,
                                     found.unwind_table};
        return true;
    }
    module->range.low = (uintptr_t)address;
    return lb_each_module(match_module, module);
}

/* The ELF header of a module, if it is mapped where one is expected. */
const void *lb_elf_header(const struct lb_module *module) {
    uintptr_t start = module->bias ?: module->range.low;
    return lb_readable(start) && !memcmp((void *)start, ELFMAG, SELFMAG) ? (void *)start : NULL;
}
