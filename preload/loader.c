/* The dynamic loader: finding next definitions, and staying in the path of calls that look a
 * function up by hand, such as ctypes.CDLL("libc.so.6").free. A missed free is a false leak. */
#include <dlfcn.h>

#include "hooks.h"
#include "python/python.h"
#include "shim.h"

typedef void *dlsym_function(void *, const char *);

static dlsym_function *next_dlsym(void) {
    static dlsym_function *next;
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
    next_dlsym()(RTLD_DEFAULT, "malloc");
}

/* Never a tail call: dlsym takes its return address to say where RTLD_NEXT starts. */
LB_COLD void *lb_real_dlsym(void *handle, const char *name) {
    uint8_t busy = lb_thread.busy;
    int error = errno;
    lb_thread.busy = 1;
    void *found = next_dlsym()(handle, name);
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
    if (!lb_each_module(copy_path, &search))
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

static const char *const substituted[] = {
    "malloc",         "calloc",        "realloc",  "reallocarray", "free",    "valloc",
    "posix_memalign", "aligned_alloc", "memalign", "mmap",         "mmap64",  "munmap",
    "mremap",         "mallocx",       "rallocx",  "xallocx",      "dallocx", "sdallocx",
};

static bool is_substituted(const char *name) {
    for (size_t i = 0; i < LB_COUNT(substituted); i++)
        if (!strcmp(name, substituted[i]))
            return true;
    return false;
}

/* Our wrapper for this very definition, or NULL. */
void *lb_wrapper_for(const char *name, void *definition) {
    if (!definition || !is_substituted(name))
        return lb_bind(lb_hook_named(name), definition);
    /* With -Bsymbolic the search starts here. */
    void *ours = lb_real_dlsym(RTLD_DEFAULT, name);
    return definition == lb_next(name) && !lb_config.own_malloc && lb_within(lb_config.shim, ours)
               ? ours
               : NULL;
}

static void *mend_deep_binding(void *handle, const char *name, void *bound, bool unresolved) {
    if (!is_substituted(name) && !lb_hook_named(name))
        return NULL;
    return lb_wrapper_for(name, unresolved ? lb_real_dlsym(handle, name) : bound);
}

static void *substituting_dlsym(void *handle, const char *name) {
    void *found = next_dlsym()(handle, name);
    return lb_wrapper_for(name, found) ?: found;
}

static bool deep_binding;

/* Called by the stubs below, which then jump to the function returned. A call in its place would
 * make the shim the caller, and change where RTLD_NEXT starts or whose RUNPATH is searched. */
__attribute__((used)) static void *choose_dlsym(void *handle, const char *name) {
    if (handle == RTLD_NEXT || handle == RTLD_DEFAULT || lb_thread.busy ||
        !LB_LOAD(lb_config.recording) || (LB_ATTACHED && !LB_ACQUIRE(lb_header)))
        return next_dlsym();
    lb_python_find(handle);
    if (__atomic_exchange_n(&deep_binding, false, __ATOMIC_RELAXED))
        lb_patch_imports(handle, mend_deep_binding);
#if LB_ATTACHED
    lb_patch_new_libraries();
#endif
    return is_substituted(name) || lb_hook_named(name) ? substituting_dlsym : next_dlsym();
}

/* A library loaded with RTLD_DEEPBIND binds to libc's free, not ours. The dlsym that follows its
 * loading is a safe moment to mend that. */
__attribute__((used)) static void *choose_dlopen(const char *path, int flags) {
    if (path && flags & RTLD_DEEPBIND && !LB_ATTACHED)
        LB_STORE(deep_binding, true);
    return LB_NEXT(dlopen);
}

#ifdef __x86_64__
#define JUMP_TO_CHOSEN(name)                                                                       \
    "endbr64; push %rdi; .cfi_adjust_cfa_offset 8; push %rsi; .cfi_adjust_cfa_offset 8\n"          \
    "push %rax; .cfi_adjust_cfa_offset 8; call choose_" name "\n"                                  \
    "pop %rsi; pop %rsi; pop %rdi; .cfi_adjust_cfa_offset -24; jmp *%rax\n"
#else
#define JUMP_TO_CHOSEN(name)                                                                       \
    "stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset 29, -32; .cfi_offset 30, -24\n" \
    "stp x0, x1, [sp, 16]; bl choose_" name "; mov x16, x0; ldp x0, x1, [sp, 16]\n"                \
    "ldp x29, x30, [sp], 32; .cfi_def_cfa_offset 0; br x16\n"
#endif
#define STUB(name)                                                                                 \
    __asm__(".pushsection .text; .balign 16; .globl " name "; .type " name ", %function\n" name    \
            ": .cfi_startproc\n" JUMP_TO_CHOSEN(name) ".cfi_endproc; .size " name ", .-" name      \
                                                      "; .popsection")

STUB("dlsym");
STUB("dlopen");

uint64_t lb_unloads;

LB_EXPORT int dlclose(void *handle) {
    int result = LB_NEXT(dlclose)(handle);
    __atomic_add_fetch(&lb_unloads, 1, __ATOMIC_RELAXED);
    return result;
}
