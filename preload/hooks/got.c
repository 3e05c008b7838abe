/* Points a library's imports at our wrappers, where the loader bound them directly to the real
 * functions. */
#include <dlfcn.h>
#include <link.h>

#include "hooks.h"
#include "lookup/lookup.h"

#ifdef __x86_64__
enum { CALL_SLOT = R_X86_64_JUMP_SLOT, DATA_SLOT = R_X86_64_GLOB_DAT };
#else
enum { CALL_SLOT = R_AARCH64_JUMP_SLOT, DATA_SLOT = R_AARCH64_GLOB_DAT };
#endif

/* The pages that the loader made read-only once it had filled them in. */
static struct lb_range sealed_pages(const struct lb_module *module) {
    const ElfW(Ehdr) *elf = lb_elf_header(module);
    if (!elf)
        return (struct lb_range){0, UINTPTR_MAX};
    const ElfW(Phdr) *segments = (void *)((char *)elf + elf->e_phoff);
    for (int i = 0; i < elf->e_phnum; i++) {
        uintptr_t low = module->bias + segments[i].p_vaddr;
        if (segments[i].p_type == PT_GNU_RELRO)
            return (struct lb_range){low & -lb_config.page,
                                     (low + segments[i].p_memsz) & -lb_config.page};
    }
    return (struct lb_range){0, 0};
}

static void write_slot(void **slot, void *value, struct lb_range sealed) {
    void *page = (void *)((uintptr_t)slot & -lb_config.page);
    bool is_sealed = lb_within(sealed, slot);
    lb_thread.busy++;
    lb_lock(); /* or another thread might seal the page again in between */
    if (!is_sealed || (sealed.low && !mprotect(page, lb_config.page, PROT_READ | PROT_WRITE))) {
        LB_STORE(*slot, value);
        if (is_sealed)
            mprotect(page, lb_config.page, PROT_READ);
    }
    lb_unlock();
    lb_thread.busy--;
}

void lb_patch_imports(void *handle, lb_import_rule *rule) {
    struct link_map *map;
    struct lb_module module;
    if (dlinfo(handle, RTLD_DI_LINKMAP, &map) || !lb_find_module(map->l_ld, &module) ||
        lb_within(lb_config.shim, map->l_ld))
        return;
    uintptr_t tags[DT_JMPREL + 1] = {0};
    for (const ElfW(Dyn) *entry = map->l_ld; entry && entry->d_tag; entry++)
        if (entry->d_tag > 0 && entry->d_tag <= DT_JMPREL)
            tags[entry->d_tag] = entry->d_un.d_val;
    /* The loader has made these absolute, except in read-only tables such as the vDSO's. */
    if (tags[DT_SYMTAB] < map->l_addr)
        return;
    const ElfW(Sym) *symbols = (void *)tags[DT_SYMTAB];
    struct lb_range sealed = sealed_pages(&module);
    const int tables[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
    for (size_t t = 0; t < LB_COUNT(tables); t++) {
        const ElfW(Rela) *relocations = (void *)tags[tables[t][0]];
        for (size_t i = 0; i < tags[tables[t][1]] / sizeof *relocations; i++) {
            int type = ELF64_R_TYPE(relocations[i].r_info);
            if (type != CALL_SLOT && type != DATA_SLOT)
                continue;
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
            void **slot = (void **)(map->l_addr + relocations[i].r_offset), *bound = LB_LOAD(*slot);
            /* Until lazy binding fills it in, a slot points into its own library's PLT. */
            bool unresolved = type == CALL_SLOT && lb_within(module.range, bound) &&
                              (uintptr_t)bound != map->l_addr + symbol->st_value;
            void *wanted =
                rule(handle, (char *)tags[DT_STRTAB] + symbol->st_name, bound, unresolved);
            if (wanted && wanted != bound)
                write_slot(slot, wanted, sealed);
        }
    }
}
