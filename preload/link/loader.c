/* Wraps the loader's functions, so that a program that looks a function up by hand, as in
 * ctypes.CDLL("libc.so.6").free, still gets our wrapper. A missed free would be a false leak. */
#include <dlfcn.h>

#include "hooks/hooks.h"
#include "interpreter/interpreter.h"
#include "link.h"
#include "lookup/lookup.h"
#include "wrap/tail_call.h"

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
static void *wrapper_for(const char *name, void *definition) {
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
    return wrapper_for(name, unresolved ? lb_real_dlsym(handle, name) : bound);
}

static void *substituting_dlsym(void *handle, const char *name) {
    void *found = lb_next_dlsym()(handle, name);
    return wrapper_for(name, found) ?: found;
}

static bool deep_binding;

/* Called by the stubs below, which then jump to the function returned. A call in its place would
 * make the shim the caller, and change where RTLD_NEXT starts or whose RUNPATH is searched. */
__attribute__((used)) static void *choose_dlsym(void *handle, const char *name) {
    if (handle == RTLD_NEXT || handle == RTLD_DEFAULT || lb_thread.busy ||
        !LB_LOAD(lb_config.recording) || (LB_ATTACHED && !LB_ACQUIRE(lb_header)))
        return lb_next_dlsym();
    lb_python_find(handle);
    if (__atomic_exchange_n(&deep_binding, false, __ATOMIC_RELAXED))
        lb_patch_imports(handle, mend_deep_binding);
#if LB_ATTACHED
    lb_patch_new_libraries();
#endif
    return is_substituted(name) || lb_hook_named(name) ? substituting_dlsym : lb_next_dlsym();
}

/* A library loaded with RTLD_DEEPBIND binds to libc's free, not ours. The dlsym that follows its
 * loading is a safe moment to mend that. */
__attribute__((used)) static void *choose_dlopen(const char *path, int flags) {
    if (path && flags & RTLD_DEEPBIND && !LB_ATTACHED)
        LB_STORE(deep_binding, true);
    return LB_NEXT(dlopen);
}

LB_TAIL_CALLER("dlsym");
LB_TAIL_CALLER("dlopen");

LB_EXPORT int dlclose(void *handle) {
    int result = LB_NEXT(dlclose)(handle);
    __atomic_add_fetch(&lb_unloads, 1, __ATOMIC_RELAXED);
    return result;
}
