/* Watches Python's cycle collector, to tell garbage that awaits it from a leak.
 *
 * A gc.callbacks entry would cost every young collection. Its state is read in place instead. Where
 * that lies varies between patch releases, but it always ends with the pointer to gc.garbage. */
#include <pthread.h>

#include "interpreter.h"

#define SEARCHED_BYTES (16 << 10)

struct state {
    intptr_t full_collections, collected, uncollectable;
    int collecting;
    const lb_object *garbage;
};

static const struct state *state;
static intptr_t full_collections;
static bool finalizing;
static pthread_t finalizer;

void lb_python_find_collector(const lb_object *garbage, uint64_t full_so_far) {
    const char *interpreter = lb_python.PyInterpreterState_Main();
    for (size_t offset = 0; offset < SEARCHED_BYTES; offset += 8) {
        const struct state *candidate = (void *)(interpreter + offset);
        uintptr_t last = (uintptr_t)&candidate->garbage;
        if ((!offset || last % 4096 == 0) && !lb_readable(last))
            return;
        if (candidate->garbage == garbage && candidate->full_collections == (intptr_t)full_so_far) {
            full_collections = full_so_far;
            LB_PUBLISH(state, candidate);
            return;
        }
    }
}

/* Finalization first collects while the globals stand: what that frees was garbage all along. Its
 * later collections free the globals, and prove nothing. */
void lb_python_last_collection(bool will_run) {
    lb_thread.busy++;
    lb_lock();
    if (state && !finalizing) {
        full_collections = state->full_collections;
        finalizer = pthread_self();
        finalizing = true;
        if (will_run && lb_header)
            lb_append_event(LB_EVENT_FULL_COLLECTION, 0, 0, 0, 0, 0);
    }
    state = will_run ? state : NULL;
    lb_unlock();
    lb_thread.busy--;
}

__attribute__((no_sanitize("thread"))) bool lb_python_collecting(void) {
    LB_NEEDS_LOCK();
    if (!LB_ACQUIRE(state))
        return false;
    if (!finalizing)
        return !lb_python.is_finalizing() && state->collecting;
    if (!pthread_equal(pthread_self(), finalizer))
        return false;
    if (!lb_python.PyInterpreterState_Main() || state->full_collections != full_collections)
        state = NULL;
    return state && state->collecting;
}

__attribute__((no_sanitize("thread"))) void lb_python_observe(void) {
    LB_NEEDS_LOCK();
    if (LB_ACQUIRE(state) && !finalizing && state->full_collections != full_collections) {
        full_collections = state->full_collections;
        lb_append_event(LB_EVENT_FULL_COLLECTION, 0, 0, 0, 0, 0);
    }
}
