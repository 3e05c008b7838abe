/* Hooks the three ways in which a program finds CUDA's functions: the loader, dlsym and
 * cuGetProcAddress. The CUDA runtime, which is usually static, uses the last for everything. */
#include <stdio.h>

#include "cuda.h"
#include "hooks/hooks.h"

enum { NOT_INITIALIZED = 3, FIRST_WITH_64_BIT_SIZES = 3020 };

static uint64_t record(struct lb_call *call) {
    struct lb_cuda_visit visit = lb_cuda_before(call->hook->detail, call->arguments);
    uint64_t result = lb_pass_on(call);
    lb_cuda_after(visit, call->hook->detail, call->arguments, (int)result);
    return result;
}

/* It is asked for base names. Wrappers pass all arguments on, so any version of one will do. */
static uint64_t substitute(struct lb_call *call) {
    uint64_t result = lb_pass_on(call);
    const char *name = (char *)call->arguments[0];
    void **found = (void **)call->arguments[1];
    char suffixed[64];
    if ((int)result || !name || !found)
        return result;
    snprintf(suffixed, sizeof suffixed, "%s_v2", name);
    /* The runtime asks for each name by the version that last changed it, which may be very old. */
    bool is_wide = (int)call->arguments[2] >= FIRST_WITH_64_BIT_SIZES;
    const struct lb_hook *hook = lb_hook_named(name) ?: is_wide ? lb_hook_named(suffixed) : NULL;
    *found = lb_bind(hook, *found) ?: *found;
    return result;
}

#define RECORDED(name, action, ...)                                                                \
    LB_EXPORTED_HOOK(name, record, LB_CUDA_##action, NOT_INITIALIZED)
LB_CUDA_DRIVER(RECORDED)
LB_CUDA_RUNTIME(RECORDED)
LB_EXPORTED_HOOK(cuGetProcAddress, substitute, 0, NOT_INITIALIZED)
LB_EXPORTED_HOOK(cuGetProcAddress_v2, substitute, 0, NOT_INITIALIZED)
