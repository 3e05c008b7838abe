/* Samples the small objects that CPython allocates from its own arenas, without calling malloc. */
#include "interpreter/interpreter.h"
#include "python.h"
#include "rows/rows.h"
#include "sampler/sampler.h"

enum { MEM_DOMAIN = 1, OBJECT_DOMAIN = 2 };

/* Larger requests are passed on to malloc, and are counted there. PYTHONMALLOC=mimalloc passes none
 * on. */
static size_t largest_small;
#define SERVES_ALL SIZE_MAX

/* mimalloc maps its own memory, so its arenas are known by the blocks that come from them. */
#define SAMPLED(size, call)                                                                        \
    ({                                                                                             \
        void *object_ = LB_ALLOCATE(LB_PYTHON, size, call);                                        \
        if (largest_small == SERVES_ALL)                                                           \
            lb_mark_arena(object_);                                                                \
        object_;                                                                                   \
    })

LB_INLINE bool due(size_t size) {
    return LB_LIKELY(size <= largest_small) && lb_due(size);
}

/* The original context is installed beside our functions, so they need not load it. */
#define HOOKS(domain)                                                                              \
    static struct lb_allocator domain;                                                             \
    static LB_COLD void *domain##_sampled(void *context, size_t size) {                            \
        return SAMPLED(size, domain.malloc(context, size));                                        \
    }                                                                                              \
    static void *domain##_malloc(void *context, size_t size) {                                     \
        return due(size) ? domain##_sampled(context, size) : domain.malloc(context, size);         \
    }                                                                                              \
    static void *domain##_calloc(void *context, size_t count, size_t size) {                       \
        return due(count * size) ? SAMPLED(count * size, domain.calloc(context, count, size))      \
                                 : domain.calloc(context, count, size);                            \
    }                                                                                              \
    static void *domain##_realloc(void *context, void *block, size_t size) {                       \
        return resize(&domain, context, block, size);                                              \
    }                                                                                              \
    static LB_COLD void domain##_recorded(void *context, void *block) {                            \
        lb_forget(block);                                                                          \
        domain.free(context, block);                                                               \
    }                                                                                              \
    static void domain##_free(void *context, void *block) {                                        \
        if (lb_maybe_recorded(block))                                                              \
            domain##_recorded(context, block);                                                     \
        else                                                                                       \
            domain.free(context, block);                                                           \
    }                                                                                              \
    static void domain##_install(int number) {                                                     \
        lb_python.PyMem_GetAllocator(number, &domain);                                             \
        struct lb_allocator ours = {domain.context, domain##_malloc, domain##_calloc,              \
                                    domain##_realloc, domain##_free};                              \
        lb_python.PyMem_SetAllocator(number, &ours);                                               \
    }

/* A large block that shrinks stays with malloc. If the countdown moved, malloc has counted it. */
LB_INLINE void *resize(struct lb_allocator *next, void *context, void *block, size_t size) {
    struct lb_row *old = lb_maybe_recorded(block) ? lb_detach(block) : NULL;
    int64_t before = lb_thread.countdown;
    void *resized = next->realloc(context, block, size);
    bool counted = lb_thread.countdown != before;
    if (old)
        lb_settle(old, resized ? NULL : block);
    if (resized && !counted && due(size))
        SAMPLED(size, resized);
    return resized;
}

HOOKS(memory)
HOOKS(objects)

static struct lb_arena_allocator arenas;

static void *allocate_arena(void *context, size_t size) {
    /* Small ones are frame stacks, which a deep call can make and free in a loop. */
    lb_thread.foreign_mmap = 1 + (size >= (256 << 10) ? LB_ARENA : LB_KINDS);
    void *arena = arenas.allocate(context, size);
    lb_thread.foreign_mmap = 0;
    return arena;
}

/* The limit depends on the build, on debug hooks and on PYTHONMALLOC, so it is measured. */
static bool goes_to_malloc(const struct lb_allocator *allocator, size_t size) {
    int64_t countdown = lb_thread.countdown, least = INT64_MAX;
    for (int trial = 0; trial < 3; trial++) { /* a new arena allocates too */
        lb_thread.countdown = INT64_MAX;
        void *block = allocator->malloc(allocator->context, size);
        least = LB_MIN(least, INT64_MAX - lb_thread.countdown);
        allocator->free(allocator->context, block);
    }
    lb_thread.countdown = countdown;
    return least >= (int64_t)size;
}

static bool hooked;

/* These two are called under the GIL. */
void lb_python_hook_allocators(void) {
    if (hooked)
        return;
    lb_python.PyMem_GetAllocator(OBJECT_DOMAIN, &objects);
    size_t size = 512;
    while (size && goes_to_malloc(&objects, size))
        size -= 8;
    if (!lb_python.layout || !size)
        return;
    largest_small = goes_to_malloc(&objects, 4096) ? size : SERVES_ALL;
    lb_python_find_recycled_types();
    memory_install(MEM_DOMAIN);
    objects_install(OBJECT_DOMAIN);
    lb_python.PyObject_GetArenaAllocator(&arenas);
    struct lb_arena_allocator ours = {arenas.context, allocate_arena, arenas.free};
    lb_python.PyObject_SetArenaAllocator(&ours);
    hooked = true;
}

/* Hooks that someone else has wrapped since must stay. */
void lb_python_unhook_allocators(void) {
    struct lb_allocator memory_now, objects_now;
    struct lb_arena_allocator arenas_now;
    lb_python.PyMem_GetAllocator(MEM_DOMAIN, &memory_now);
    lb_python.PyMem_GetAllocator(OBJECT_DOMAIN, &objects_now);
    lb_python.PyObject_GetArenaAllocator(&arenas_now);
    if (memory_now.malloc != memory_malloc || objects_now.malloc != objects_malloc ||
        arenas_now.allocate != allocate_arena)
        return;
    lb_python.PyMem_SetAllocator(MEM_DOMAIN, &memory);
    lb_python.PyMem_SetAllocator(OBJECT_DOMAIN, &objects);
    lb_python.PyObject_SetArenaAllocator(&arenas);
    hooked = false;
}
