/* Finds the interpreter, and has it call `boot` once it is ready.
 *
 * Nothing is hooked to learn when that is: allocations check, and the first that finds it
 * initialized queues a pending call. This reaches static, embedded and isolated (-I, -S)
 * interpreters alike, and comes after the pre-initialization that would erase an allocator hook. */
#include <dlfcn.h>
#include <stdlib.h>

#include "interpreter.h"
#include "lookup/lookup.h"

/* A program may link libpython and never start it. After this many checks, only samples check.
 */
#define EAGER_CHECKS 2000000

struct lb_python lb_python;

static const struct lb_layout layouts[] = {
#include "layouts.h"
};

static bool find_api(void *handle) {
    bool complete = true;
#define X(result, name, parameters) complete &= !!(lb_python.name = lb_real_dlsym(handle, #name));
    LB_PYTHON_API(X)
#undef X
#define X(name) complete &= !!(lb_python.name = lb_real_dlsym(handle, #name));
    LB_PYTHON_OBJECTS(X)
#undef X
    lb_python.is_finalizing =
        lb_real_dlsym(handle, "Py_IsFinalizing") ?: lb_real_dlsym(handle, "_Py_IsFinalizing");
    return complete && lb_python.is_finalizing;
}

void lb_python_note_unknown(bool unknown) {
    lb_config.python = lb_python.version;
    lb_config.unknown_python = unknown;
    struct lb_header *header = LB_ACQUIRE(lb_header);
    if (header) {
        header->python = lb_python.version;
        header->notices |= unknown ? LB_NOTICE_UNKNOWN_PYTHON : 0;
    }
}

void lb_python_find(void *handle) {
    static bool found;
    void *symbol = LB_LOAD(found) ? NULL : lb_real_dlsym(handle, "Py_IsInitialized");
    if (!symbol || __atomic_exchange_n(&found, true, __ATOMIC_RELAXED))
        return;
    /* We keep pointers into it, so a library that was loaded by hand must never be unloaded. */
    struct lb_module module;
    if (handle && lb_find_module(symbol, &module))
        handle = *module.path ? LB_NEXT(dlopen)(module.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    /* The program's own scope comes first: if it has a copy of None, that copy is the one in use.
     */
    if (handle && lb_real_dlsym(_r_debug.r_map, "Py_IsInitialized") == symbol)
        handle = _r_debug.r_map;
    lb_python.handle = handle;
    bool complete = find_api(handle);
    if (complete) {
        char *minor;
        lb_python.version = strtoul(lb_python.Py_GetVersion(), &minor, 10) << 8;
        lb_python.version |= strtoul(minor + 1, &minor, 10);
        lb_python.patch_release = strtoul(minor + 1, NULL, 10);
    }
    bool free_threaded = lb_real_dlsym(handle, "_Py_DecRefShared");
    for (size_t i = 0; i < LB_COUNT(layouts) && !free_threaded; i++)
        if (layouts[i].version == lb_python.version)
            lb_python.layout = &layouts[i];
    lb_python_note_unknown(!lb_python.layout);
    if (complete && lb_python.version >= layouts[0].version)
        LB_PUBLISH(lb_python.phase, LB_PYTHON_STARTING);
    lb_thread.deferred += lb_thread.countdown;
    lb_thread.countdown = 0;
}

/* True while every allocation should call this again. */
bool lb_python_poll(void) {
    static unsigned checks;
    int starting = LB_PYTHON_STARTING;
    if (LB_ATTACHED || LB_LIKELY(LB_ACQUIRE(lb_python.phase) != starting))
        return false;
    if (!lb_python.boot || !lb_python.Py_IsInitialized())
        return LB_LOAD(checks) < EAGER_CHECKS && __atomic_add_fetch(&checks, 1, __ATOMIC_RELAXED);
    if (__atomic_compare_exchange_n(&lb_python.phase, &starting, LB_PYTHON_BOOTED, false,
                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED) &&
        lb_python.Py_AddPendingCall(lb_python.boot, NULL))
        LB_STORE(lb_python.phase, LB_PYTHON_STARTING);
    return false;
}
