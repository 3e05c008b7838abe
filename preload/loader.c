/* The dynamic loader: finding next definitions, and staying in the path of calls that look a
 * function up by hand, such as ctypes.CDLL("libc.so.6").free. A missed free is a false leak. */
#include <dlfcn.h>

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

/* Never a tail call: dlsym takes its return address to say where RTLD_NEXT starts. */
LB_COLD void *lb_real_dlsym(void *handle, const char *name) {
    uint8_t busy = lb_thread.busy;
    int error = errno;
    lb_thread.busy = 1;
    void *found = next_dlsym()(handle, name);
    if (!found)
        dlerror();
    lb_thread.busy = busy;
    errno = error;
    return found;
}

void *lb_next(const char *name) {
    return lb_real_dlsym(RTLD_NEXT, name);
}

/* RTLD_NEXT misses libraries that were loaded locally; the caller's own dependencies have them. */
void *lb_next_from(const char *name, const void *caller) {
    struct lb_module module;
    void *found = lb_next(name);
    if (found || !lb_find_module(caller, &module) || !*module.path)
        return found;
    void *handle = LB_NEXT(dlopen)(module.path, RTLD_LAZY | RTLD_NOLOAD);
    if (handle) {
        found = lb_real_dlsym(handle, name);
        LB_NEXT(dlclose)(handle);
    }
    return lb_within(lb_config.shim, found) ? NULL : found;
}

static const char *const substituted[] = {
    "malloc",         "calloc",        "realloc",  "reallocarray", "free",    "valloc",
    "posix_memalign", "aligned_alloc", "memalign", "mmap",         "mmap64",  "munmap",
    "mremap",         "mallocx",       "rallocx",  "xallocx",      "dallocx", "sdallocx",
};

bool lb_is_substituted(const char *name) {
    for (size_t i = 0; i < LB_COUNT(substituted); i++)
        if (!strcmp(name, substituted[i]))
            return true;
    return false;
}

/* Our wrapper, if `definition` is the very function that it passes on to. Otherwise NULL. */
void *lb_wrapper_for(const char *name, const void *definition) {
    if (!definition || !lb_is_substituted(name) || definition != lb_next(name))
        return NULL;
    void *first = lb_real_dlsym(RTLD_DEFAULT, name);
    return lb_within(lb_config.shim, first) ? first : NULL;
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
        !LB_LOAD(lb_config.recording))
        return next_dlsym();
    lb_python_find(handle);
    if (__atomic_exchange_n(&deep_binding, false, __ATOMIC_RELAXED))
        lb_patch_imports(handle);
    return lb_is_substituted(name) ? substituting_dlsym : next_dlsym();
}

/* A library loaded with RTLD_DEEPBIND binds to libc's free, not ours. The dlsym that follows its
 * loading is a safe moment to mend that. */
__attribute__((used)) static void *choose_dlopen(const char *path, int flags) {
    if (path && flags & RTLD_DEEPBIND)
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

LB_EXPORT int dlclose(void *handle) {
    int result = LB_NEXT(dlclose)(handle);
    lb_flush_unwind_cache();
    return result;
}
