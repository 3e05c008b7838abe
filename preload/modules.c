/* Which loaded file an address belongs to, and that file's entry in the capture. */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>

#include "shim.h"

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
static LB_PER_FILE struct lb_map numbers;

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

static void read_build_id(const struct lb_module *module, char *hex, size_t capacity) {
    const ElfW(Ehdr) *elf = lb_elf_header(module);
    const ElfW(Phdr) *segments = elf ? (void *)((char *)elf + elf->e_phoff) : NULL;
    *hex = 0;
    if (!elf || !lb_readable((uintptr_t)segments) ||
        !lb_readable((uintptr_t)(segments + elf->e_phnum) - 1))
        return;
    for (int i = 0; i < elf->e_phnum; i++) {
        const char *at = (char *)(module->bias + segments[i].p_vaddr);
        const char *end = at + segments[i].p_memsz;
        if (segments[i].p_type != PT_NOTE || !lb_readable((uintptr_t)at) ||
            !lb_readable((uintptr_t)end - 1))
            continue;
        while (at + sizeof(ElfW(Nhdr)) <= end) {
            const ElfW(Nhdr) *note = (void *)at;
            const uint8_t *id = (uint8_t *)(note + 1) + ((note->n_namesz + 3ul) & ~3ul);
            at = (char *)id + ((note->n_descsz + 3ul) & ~3ul);
            if (note->n_type != NT_GNU_BUILD_ID || note->n_descsz * 2ul >= capacity || at > end)
                continue;
            for (size_t digit = 0; digit < note->n_descsz * 2; digit++)
                *hex++ = "0123456789abcdef"[id[digit / 2] >> (digit % 2 ? 0 : 4) & 15];
            *hex = 0;
            return;
        }
    }
}

uint64_t lb_module_number(const struct lb_module *module) {
    uint64_t key = lb_mix(lb_hash_text(module->path), module->bias) | 1;
    lb_lock();
    uint64_t number = lb_map_get(&numbers, key);
    if (!number && numbers.count < (1 << (63 - LB_OFFSET_BITS)) - 1 &&
        lb_map_put(&numbers, key, numbers.count + 1)) {
        static LB_PER_FILE char path[1500];
        char build_id[132];
        long length = *module->path && strchr(module->path, '/') && *module->path != '/'
                          ? syscall(SYS_getcwd, path, sizeof path / 2)
                          : 0;
        length = length < 0 ? 0 : length;
        if (length)
            path[length - 1] = '/';
        lb_copy_text(path + length, sizeof path - length,
                     *module->path ? module->path : lb_header->executable);
        read_build_id(module, build_id, sizeof build_id);
        number = numbers.count;
        lb_append_text(LB_TEXT_MODULE, number, 0, path, build_id);
    }
    lb_unlock();
    return number;
}
