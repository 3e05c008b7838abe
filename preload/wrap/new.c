/* C++'s operator new and delete, under their mangled names.
 *
 * Normally a call is just passed on to the next definition: libstdc++'s calls malloc, where we see
 * it, and a program's own replacement must stay in charge. jemalloc, tcmalloc and mimalloc define
 * versions that bypass the malloc symbol, so for them we call malloc and free, which use the same
 * heap. We do that too when there is no next definition, because libstdc++ was loaded locally. No
 * lock or row is held while bad_alloc passes through. */
#include <malloc.h>
#include <stdlib.h>

#include "lookup/lookup.h"
#include "start/start.h"
#include "wrap.h"

enum { UNDECIDED, PASS_ON, USE_MALLOC };
static int route;

/* Decided once: a block must go back the way it came, whatever is loaded in between. */
static LB_COLD int decide_route(void) {
    struct lb_module module;
    lb_start();
    void *next = lb_next("_Znwm");
    bool in_allocator =
        next && lb_find_module(next, &module) && lb_within(module.range, lb_next("malloc"));
    int undecided = UNDECIDED;
    __atomic_compare_exchange_n(&route, &undecided, next && !in_allocator ? PASS_ON : USE_MALLOC,
                                false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return LB_LOAD(route);
}

LB_INLINE bool passes_on(void) {
    return (LB_LOAD(route) ?: decide_route()) == PASS_ON;
}

/* When malloc fails, the real operator knows how to run the new-handler and throw. */
#define NEW(name, parameters, arguments, allocate)                                                 \
    LB_EXPORT void *name parameters {                                                              \
        if (passes_on() && LB_NEXT(name))                                                          \
            return LB_NEXT(name) arguments;                                                        \
        void *block = allocate;                                                                    \
        if (LB_LIKELY(block))                                                                      \
            return block;                                                                          \
        __typeof__(&name) real = lb_next_from(#name, LB_CALLER);                                   \
        if (!real)                                                                                 \
            abort();                                                                               \
        return real arguments;                                                                     \
    }

#define DELETE(name, parameters, arguments)                                                        \
    LB_EXPORT void name parameters {                                                               \
        if (passes_on() && LB_NEXT(name))                                                          \
            LB_NEXT(name) arguments;                                                               \
        else                                                                                       \
            free(block);                                                                           \
    }

#define OPERATORS(new, delete)                                                                     \
    NEW(new##m, (size_t size), (size), malloc(size ?: 1))                                          \
    NEW(new##mRKSt9nothrow_t, (size_t size, void *tag), (size, tag), malloc(size ?: 1))            \
    NEW(new##mSt11align_val_t, (size_t size, size_t align), (size, align),                         \
        memalign(align, size ?: 1))                                                                \
    NEW(new##mSt11align_val_tRKSt9nothrow_t, (size_t size, size_t align, void *tag),               \
        (size, align, tag), memalign(align, size ?: 1))                                            \
    DELETE(delete##Pv, (void *block), (block))                                                     \
    DELETE(delete##Pvm, (void *block, size_t size), (block, size))                                 \
    DELETE(delete##PvRKSt9nothrow_t, (void *block, void *tag), (block, tag))                       \
    DELETE(delete##PvSt11align_val_t, (void *block, size_t align), (block, align))                 \
    DELETE(delete##PvmSt11align_val_t, (void *block, size_t size, size_t align),                   \
           (block, size, align))                                                                   \
    DELETE(delete##PvSt11align_val_tRKSt9nothrow_t, (void *block, size_t align, void *tag),        \
           (block, align, tag))

OPERATORS(_Znw, _Zdl)
OPERATORS(_Zna, _Zda)
