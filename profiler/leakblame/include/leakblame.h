/* Marks requests in a C or C++ server.
 *
 * There is nothing to link (before glibc 2.34, add -ldl). When the process is not being recorded,
 * the calls do nothing.
 *
 *     leakblame_request_begin("req-17", "POST /embed");
 *     if (serve() != 0)
 *         leakblame_request_fail();
 *     leakblame_request_end();
 */
#ifndef LEAKBLAME_H
#define LEAKBLAME_H
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

/* Looked up by name because a weak reference is always null in an executable that is not PIE. */
static inline int leakblame_find_(void **cache, const char *name, void *function) {
    void *found = __atomic_load_n(cache, __ATOMIC_RELAXED);
    if (!found) {
        found = dlsym((void *)0, name);
        found = found ? found : (void *)cache;
        __atomic_store_n(cache, found, __ATOMIC_RELAXED);
    }
    memcpy(function, &found, sizeof found);
    return found != (void *)cache;
}

/* What this thread allocates from now on belongs to the request. Both strings are copied. */
static inline void leakblame_request_begin(const char *id, const char *label) {
    static void *cache;
    void (*function)(const char *, const char *);
    if (leakblame_find_(&cache, "leakblame_request_begin", &function))
        function(id, label);
}

/* Gives this thread's request the outcome "error". */
static inline void leakblame_request_fail(void) {
    static void *cache;
    void (*function)(void);
    if (leakblame_find_(&cache, "leakblame_request_fail", &function))
        function();
}

/* Gives it the outcome "aborted": the client went away, or the work was cancelled. */
static inline void leakblame_request_abort(void) {
    static void *cache;
    void (*function)(void);
    if (leakblame_find_(&cache, "leakblame_request_abort", &function))
        function();
}

static inline void leakblame_request_end(void) {
    static void *cache;
    void (*function)(void);
    if (leakblame_find_(&cache, "leakblame_request_end", &function))
        function();
}

/* What this thread allocates from now on is one step of work that these requests share. They may
 * have begun in any thread or process of the server. Pass the result to leakblame_batch_end. */
static inline uint64_t leakblame_batch_begin(const char *const *ids, size_t count) {
    static void *cache;
    uint64_t (*function)(const char *const *, size_t);
    return leakblame_find_(&cache, "leakblame_batch_begin", &function) ? function(ids, count) : 0;
}

static inline void leakblame_batch_end(uint64_t begun) {
    static void *cache;
    void (*function)(uint64_t);
    if (leakblame_find_(&cache, "leakblame_batch_end", &function))
        function(begun);
}

#endif
