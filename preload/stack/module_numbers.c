/* Gives each loaded file a number, and its path and build ID an entry in the capture. */
#include "lookup/lookup.h"
#include "stack.h"

static LB_PER_FILE struct lb_map numbers;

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
