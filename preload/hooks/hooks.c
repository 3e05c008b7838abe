/* Binds a hook to one definition of its function. */
#include "hooks.h"
#include "lookup/lookup.h"

#define SLOTS 256

extern const struct lb_hook __start_lb_hooks[] __attribute__((visibility("hidden")));
extern const struct lb_hook __stop_lb_hooks[] __attribute__((visibility("hidden")));

static struct {
    const struct lb_hook *hook;
    void *real;
} slots[SLOTS];
static unsigned used;

static LB_COLD uint64_t dispatch(LB_WORDS, unsigned slot, const void *caller) {
    struct lb_call call = {
        slots[slot].hook, LB_ACQUIRE(slots[slot].real), {a, b, c, d, e, f}, caller};
    return call.hook->handle(&call);
}

#define FOUR(X, n) X(n##0) X(n##1) X(n##2) X(n##3)
#define SIXTEEN(X, n) FOUR(X, n##0) FOUR(X, n##1) FOUR(X, n##2) FOUR(X, n##3)
#define SIXTY_FOUR(X, n) SIXTEEN(X, n##0) SIXTEEN(X, n##1) SIXTEEN(X, n##2) SIXTEEN(X, n##3)
#define EVERY_SLOT(X) SIXTY_FOUR(X, 0x0) SIXTY_FOUR(X, 0x1) SIXTY_FOUR(X, 0x2) SIXTY_FOUR(X, 0x3)
/* The hexadecimal digits of `n` are a number in base 4. */
#define WRAPPER(n)                                                                                 \
    static uint64_t wrapper_##n(LB_WORDS) {                                                        \
        return dispatch(a, b, c, d, e, f,                                                          \
                        (n & 3) | (n >> 2 & 12) | (n >> 4 & 48) | (n >> 6 & 192), LB_CALLER);      \
    }
#define ENTRY(n) wrapper_##n,
EVERY_SLOT(WRAPPER)
static lb_function *const wrappers[SLOTS] = {EVERY_SLOT(ENTRY)};

const struct lb_hook *lb_hook_named(const char *name) {
    if (strncmp(name, "cu", 2) && strncmp(name, "TRITON", 6) &&
        strncmp(name, "_ZN3c1027report", 15))
        return NULL;
    for (const struct lb_hook *hook = __start_lb_hooks; hook < __stop_lb_hooks; hook++)
        if (!strcmp(name, hook->name))
            return hook;
    return NULL;
}

static int slot_for(const struct lb_hook *hook, void *real) {
    if (!hook || !real || lb_within(lb_config.shim, real))
        return -1;
    for (unsigned slot = 0; slot < LB_MIN(LB_LOAD(used), SLOTS); slot++)
        if (LB_ACQUIRE(slots[slot].real) == real && slots[slot].hook == hook)
            return slot;
    unsigned slot = LB_LOAD(used) < SLOTS ? __atomic_fetch_add(&used, 1, __ATOMIC_RELAXED) : SLOTS;
    if (slot >= SLOTS)
        return -1;
    slots[slot].hook = hook;
    LB_PUBLISH(slots[slot].real, real);
    return slot;
}

void *lb_bind(const struct lb_hook *hook, void *real) {
    int slot = slot_for(hook, real);
    return slot < 0 ? NULL : wrappers[slot];
}

void *lb_unbind(const void *wrapper) {
    for (unsigned slot = 0; slot < SLOTS; slot++)
        if (wrapper == wrappers[slot])
            return LB_ACQUIRE(slots[slot].real);
    return NULL;
}

/* Finds the real function that `caller` meant. The caller's own dependencies are searched first,
 * because with two CUDA runtimes loaded they hold the one that it was built for.
 *
 * Each word of the cache has a slot number in its low byte, and above that a hash of the calling
 * library. The last word has a hash of the latest call site instead, which saves looking up the
 * library. */
lb_function *lb_definition_for(const struct lb_hook *hook, const void *caller, uint64_t *cache) {
    uint64_t latest = LB_ACQUIRE(cache[4]),
             call = (lb_mix((uintptr_t)caller, LB_LOAD(lb_unloads)) | 256) >> 8;
    if (latest >> 8 == call)
        return slots[latest & 255].real;
    struct lb_module module;
    uint64_t site = lb_find_module(caller, &module) ? module.range.low : 0;
    uint64_t key = (lb_mix(site, LB_LOAD(lb_unloads)) | 256) >> 8;
    for (int way = 0; way < 4; way++) {
        uint64_t word = LB_ACQUIRE(cache[way]);
        if (word >> 8 == key) {
            LB_PUBLISH(cache[4], call << 8 | (word & 255));
            return slots[word & 255].real;
        }
    }
    void *real = lb_needed_by(hook->name, caller) ?: lb_next(hook->name) ?: lb_find_anywhere(hook->name);
    int slot = slot_for(hook, real);
    if (slot >= 0)
        LB_PUBLISH(cache[key >> 1 & 3], key << 8 | slot);
    return real;
}
