/* Hooks on other libraries' functions: CUDA's, PyTorch's and Triton's.
 *
 * All of these take at most six integers or pointers and return one, so a single shape of wrapper
 * serves them. A process may hold several definitions of one name, such as two CUDA runtimes, and
 * each gets a wrapper of its own. */
#pragma once
#include "lookup/lookup.h"

#define LB_WORDS uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f
typedef uint64_t lb_function(LB_WORDS);

struct lb_call {
    const struct lb_hook *hook;
    lb_function *real;
    uint64_t arguments[6];
    const void *caller;
};

struct lb_hook {
    const char *name;
    uint64_t (*handle)(struct lb_call *call);
    int detail;
};

LB_INLINE uint64_t lb_pass_on(const struct lb_call *call) {
    const uint64_t *word = call->arguments;
    return call->real(word[0], word[1], word[2], word[3], word[4], word[5]);
}

const struct lb_hook *lb_hook_named(const char *name);
/* Returns a wrapper that passes calls of `real` to the hook. Returns NULL if either argument is
 * NULL, or if all wrappers are in use. */
void *lb_bind(const struct lb_hook *hook, void *real);
/* Returns the `real` function behind a wrapper from lb_bind, or NULL for any other address. */
void *lb_unbind(const void *wrapper);
lb_function *lb_definition_for(const struct lb_hook *hook, const void *caller, uint64_t *cache);

/* Defines a hook that is reached only through dlsym, an import table or cuGetProcAddress. */
#define LB_HOOK(name, handle, detail)                                                              \
    static const struct lb_hook hook_##name                                                        \
        __attribute__((used, section("lb_hooks"), aligned(8))) = {#name, handle, detail};

/* Defines a hook that is also exported, so that the loader binds callers to it. If the function has
 * no real definition, it returns `absent`. */
#define LB_EXPORTED_HOOK(name, handle, detail, absent)                                             \
    LB_HOOK(name, handle, detail)                                                                  \
    LB_EXPORT uint64_t name(LB_WORDS) {                                                            \
        static uint64_t cache[5];                                                                  \
        struct lb_call call = {&hook_##name, NULL, {a, b, c, d, e, f}, LB_CALLER};                 \
        call.real = lb_definition_for(call.hook, call.caller, cache);                              \
        return call.real ? handle(&call) : (uint64_t)(absent);                                     \
    }

/* got.c. A rule returns the address that an import's slot should hold, or NULL to leave it. */
typedef void *lb_import_rule(void *handle, const char *name, void *bound, bool unresolved);
void lb_patch_imports(void *handle, lb_import_rule *rule);
