/* Finds the definitions that the shim's own symbols hide, leaving no trace in errno or dlerror. */
#include <dlfcn.h>

#include "lookup.h"

uint64_t lb_unloads;

lb_dlsym_function *lb_next_dlsym(void) {
    static lb_dlsym_function *next;
    if (!LB_LOAD(next)) {
#ifdef __x86_64__
        LB_STORE(next, dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"));
#else
        LB_STORE(next, dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17"));
#endif
    }
    return LB_LOAD(next);
}

/* Hides our own failed call from the program's dlerror, by making one that succeeds. Calling
 * dlerror would translate the message, and so unlock the locale if our caller is newlocale's
 * malloc. */
void lb_clear_loader_error(void) {
    lb_next_dlsym()(RTLD_DEFAULT, "malloc");
}

/* Never a tail call: dlsym takes its return address to say where RTLD_NEXT starts. */
LB_COLD void *lb_real_dlsym(void *handle, const char *name) {
    LB_WITHOUT_LOCK();
    uint8_t busy = lb_thread.busy;
    int error = errno;
    lb_thread.busy = 1;
    void *found = lb_next_dlsym()(handle, name);
    if (!found)
        lb_clear_loader_error();
    lb_thread.busy = busy;
    errno = error;
    return found;
}

static void *find_through(const char *path, const char *name) {
    void *handle = *path ? LB_NEXT(dlopen)(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = handle ? lb_real_dlsym(handle, name) : NULL;
    if (handle)
        LB_NEXT(dlclose)(handle);
    return lb_within(lb_config.shim, found) ? NULL : found;
}

/* An executable that takes a function's address has a stub of that name, which is no definition. */
void *lb_first_definition(const char *name) {
    Dl_info info;
    const ElfW(Sym) *symbol = NULL;
    struct link_map *map = _r_debug.r_map;
    void *found = lb_real_dlsym(map, name);
    /* Only one that is not PIE, and so has no bias, has such stubs. */
    if (map->l_addr || !dladdr1(found, &info, (void **)&symbol, RTLD_DL_SYMENT) || !symbol ||
        symbol->st_shndx != SHN_UNDEF)
        return found;
    for (map = map->l_next; LB_ATTACHED && map; map = map->l_next)
        if (dladdr(found = find_through(map->l_name, name), &info) && info.dli_fname == map->l_name)
            return found;
    return NULL;
}

/* An attached shim is in no lookup order, so what the program calls is the first definition. */
void *lb_next(const char *name) {
    void *first = LB_ATTACHED ? lb_first_definition(name) : NULL;
    return first ?: lb_real_dlsym(RTLD_NEXT, name);
}

/* RTLD_NEXT misses libraries that were loaded locally; the caller's own dependencies have them. */
void *lb_needed_by(const char *name, const void *caller) {
    struct lb_module module;
    return lb_find_module(caller, &module) ? find_through(module.path, name) : NULL;
}

void *lb_next_from(const char *name, const void *caller) {
    return lb_next(name) ?: lb_needed_by(name, caller);
}

struct search {
    int skip;
    char path[1024];
};

static int copy_path(struct dl_phdr_info *info, size_t size, void *argument) {
    struct search *search = argument;
    if (!size || search->skip--)
        return 0;
    lb_copy_text(search->path, sizeof search->path, info->dlpi_name);
    return 1;
}

/* A handle on the loaded library of that number, to be closed, or NULL. False past the last.
 * Opening it waits until it has been relocated, and keeps it from being unloaded. */
bool lb_open_library(int number, void **handle) {
    struct search search = {.skip = number};
    if (lb_each_module(copy_path, &search) != LB_FOUND)
        return false;
    *handle = LB_NEXT(dlopen)(*search.path ? search.path : NULL, RTLD_LAZY | RTLD_NOLOAD);
    if (!*handle)
        lb_clear_loader_error();
    return true;
}

void *lb_find_anywhere(const char *name) {
    void *found = NULL, *handle;
    for (int number = 0; !found && lb_open_library(number, &handle); number++) {
        found = handle ? lb_real_dlsym(handle, name) : NULL;
        found = lb_within(lb_config.shim, found) ? NULL : found;
        if (handle)
            LB_NEXT(dlclose)(handle);
    }
    return found;
}
