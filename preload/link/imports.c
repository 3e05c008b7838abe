/* Points every loaded library's imports at the shim, and back again. */
#include <dlfcn.h>

#include "hooks/hooks.h"
#include "link.h"
#include "lookup/lookup.h"

#define MOST_EXPORTS 256

static struct export {
    const char *name;
    void *ours, *next;
}
exports[MOST_EXPORTS];
static size_t export_count;
static bool has_initial[256];
static LB_PER_PROCESS bool patched;
static LB_PER_PROCESS uint64_t loads_seen;

/* Whatever the shim would interpose if it were preloaded: its own table of symbols. */
void lb_learn_exports(void) {
    struct lb_module shim;
    uintptr_t tags[DT_SYMTAB + 1] = {0};
    for (const ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++)
        if (entry->d_tag > 0 && entry->d_tag <= DT_SYMTAB)
            tags[entry->d_tag] = entry->d_un.d_val;
    /* An executable frees directly to a malloc of its own, and those frees would be missed. */
    if (!lb_find_module(lb_learn_exports, &shim) || lb_config.own_malloc)
        return;
    const ElfW(Sym) *symbols = (void *)tags[DT_SYMTAB];
    for (uint32_t i = 0; i < ((uint32_t *)tags[DT_HASH])[1] && export_count < MOST_EXPORTS; i++) {
        const char *name = (char *)tags[DT_STRTAB] + symbols[i].st_name;
        bool is_ours =
            symbols[i].st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC;
        void *next = is_ours && !lb_hook_named(name) ? lb_first_definition(name) : NULL;
        if (next) {
            exports[export_count++] =
                (struct export){name, (void *)(shim.bias + symbols[i].st_value), next};
            has_initial[(uint8_t)*name] = true;
        }
    }
}

static const struct export *export_named(const char *name) {
    for (size_t i = 0; has_initial[(uint8_t)*name] && i < export_count; i++)
        if (name[1] == exports[i].name[1] && !strcmp(name, exports[i].name))
            return &exports[i];
    return NULL;
}

static void *divert(void *handle, const char *name, void *bound, bool unresolved) {
    const struct lb_hook *hook = lb_hook_named(name);
    if (hook)
        return lb_bind(hook, unresolved ? lb_real_dlsym(handle, name) : bound);
    const struct export *export = export_named(name);
    return export && (unresolved || bound == export->next) ? export->ours : NULL;
}

static void *restore(void *handle, const char *name, void *bound, bool unresolved) {
    (void)handle, (void)unresolved;
    if (!lb_within(lb_config.shim, bound))
        return NULL;
    const struct export *export = export_named(name);
    return export ? export->next : lb_unbind(bound);
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads) {
    *(uint64_t *)loads = size ? info->dlpi_adds : 0;
    return 1;
}

/* Returns false if a fork cut the pass over the libraries short. */
static bool apply(lb_import_rule *rule) {
    void *handle;
    uint64_t loads;
    lb_thread.busy++;
    for (int number = 0; lb_open_library(number, &handle); number++) {
        if (handle) {
            lb_patch_imports(handle, rule);
            LB_NEXT(dlclose)(handle);
        }
    }
    bool whole = lb_each_module(count_loads, &loads) == LB_FOUND;
    lb_thread.busy--;
    return whole;
}

void lb_patch_libraries(void) {
    LB_STORE(patched, true);
    LB_STORE(loads_seen, 0);
    lb_patch_new_libraries();
}

void lb_patch_new_libraries(void) {
    uint64_t loads;
    if (LB_LOAD(patched) && lb_each_module(count_loads, &loads) == LB_FOUND &&
        __atomic_exchange_n(&loads_seen, loads, __ATOMIC_RELAXED) != loads && !apply(divert))
        LB_STORE(loads_seen, 0);
}

void lb_restore_libraries(void) {
    LB_STORE(patched, false);
    while (!apply(restore))
        usleep(1000);
}
