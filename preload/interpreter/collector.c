/* Watches Python's cycle collector, to tell garbage that awaits it from a leak.
 *
 * A gc.callbacks entry would cost every young collection. Its state is read in place instead. Where
 * that lies varies between patch releases, so it is found by its pointer to gc.garbage. */
#include <pthread.h>

#include "interpreter.h"

#define SEARCHED_BYTES (16 << 10)
#define RACY __attribute__((no_sanitize("thread")))

static const char *state; /* the address of that pointer */
static intptr_t full_collections;
static bool finalizing;
static pthread_t finalizer;

RACY static intptr_t count_full_collections(const char *at) {
    const struct lb_layout *layout = lb_python.layout;
    if (!layout->gc_statistics)
        return *(const intptr_t *)(at - layout->gc_full_count);
    const char *ring = *(const char **)(at - layout->gc_statistics) + layout->ring_start;
    intptr_t highest = 0;
    for (int i = 0; i < layout->ring_length; i++)
        highest = LB_MAX(highest, *(const intptr_t *)(ring + i * layout->ring_step));
    return highest;
}

RACY static bool is_collecting(void) {
    return *(const int *)(state - lb_python.layout->gc_collecting);
}

static bool statistics_are_readable(const char *at) {
    const struct lb_layout *layout = lb_python.layout;
    uintptr_t ring = *(const uintptr_t *)(at - layout->gc_statistics) + layout->ring_start;
    return !layout->gc_statistics ||
           (lb_readable(ring) && lb_readable(ring + (layout->ring_length - 1) * layout->ring_step));
}

void lb_python_find_collector(const lb_object *garbage, uint64_t full_so_far) {
    const char *interpreter = lb_python.PyInterpreterState_Main();
    for (const char *at = interpreter + 64; at < interpreter + SEARCHED_BYTES; at += 8) {
        if ((uintptr_t)at % 4096 == 0 && !lb_readable((uintptr_t)at))
            return;
        if (*(const lb_object **)at == garbage && statistics_are_readable(at) &&
            count_full_collections(at) == (intptr_t)full_so_far) {
            full_collections = full_so_far;
            LB_PUBLISH(state, at);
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
        full_collections = count_full_collections(state);
        finalizer = pthread_self();
        finalizing = true;
        if (will_run && lb_header)
            lb_append_event(LB_EVENT_FULL_COLLECTION, 0, 0, 0, 0, 0);
    }
    state = will_run ? state : NULL;
    lb_unlock();
    lb_thread.busy--;
}

RACY bool lb_python_collecting(void) {
    LB_NEEDS_LOCK();
    if (!LB_ACQUIRE(state))
        return false;
    if (!finalizing)
        return !lb_python.is_finalizing() && is_collecting();
    if (!pthread_equal(pthread_self(), finalizer))
        return false;
    if (!lb_python.PyInterpreterState_Main() || count_full_collections(state) != full_collections)
        state = NULL;
    return state && is_collecting();
}

/* 3.14.0 to 3.14.4 go through the old objects in increments, and count no automatic collection as
 * full. A round of increments does what a full collection would have done when the round began. Its
 * end shows in the two spaces changing roles or, in a frozen heap, in a return to marking. */
RACY static void observe_increments(void) {
    enum { MARKING = 0 };
    const struct rest {
        const lb_object *garbage, *callbacks;
        intptr_t heap_size, work_to_do;
        int visited_space, phase;
    } *now = (const void *)state;
    static LB_PER_FILE struct {
        int visited_space, phase;
        uint64_t time, round_began; /* the round began no earlier than this */
    } last;
    bool round_ended = now->visited_space != last.visited_space ||
                       (now->phase == MARKING && last.phase != MARKING);
    if (last.time && round_ended) {
        struct lb_event event = {.time = last.round_began, .type = LB_EVENT_FULL_COLLECTION};
        if (event.time)
            lb_append(LB_EVENTS, &event, sizeof event);
        last.round_began = last.time;
    }
    last.visited_space = now->visited_space;
    last.phase = now->phase;
    last.time = lb_now();
}

RACY void lb_python_observe(void) {
    LB_NEEDS_LOCK();
    if (!LB_ACQUIRE(state) || finalizing)
        return;
    if (count_full_collections(state) != full_collections) {
        full_collections = count_full_collections(state);
        lb_append_event(LB_EVENT_FULL_COLLECTION, 0, 0, 0, 0, 0);
    }
    if (lb_python.version == 0x030e && lb_python.patch_release <= 4)
        observe_increments();
}
