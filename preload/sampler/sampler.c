/* Which allocations get a row.
 *
 * Each thread counts bytes down from an exponential draw with mean R, so an allocation of s bytes
 * is sampled with chance p = 1 - exp(-s / R), whatever came before it. Its row stands for s / p
 * bytes, which makes every sum of rows unbiased. The row uses the R that drew it, so R may change.
 * Allocations of ALWAYS bytes or more are all recorded, with p = 1. */
#include <math.h>

#include "holders/holders.h"
#include "interpreter/interpreter.h"
#include "rows/rows.h"
#include "sampler.h"
#include "start/start.h"

#define ALWAYS (1 << 20)

static LB_PER_FILE uint64_t threads;

static uint64_t draw_distance(void) {
    struct lb_thread *thread = &lb_thread;
    thread->interval = lb_next_interval(LB_HEAP);
    thread->random += 0x9e3779b97f4a7c15;
    double uniform = ((lb_mix(thread->random, 0) >> 11) + 1) * 0x1p-53;
    return (uint64_t)(-log(uniform) * thread->interval) + 1;
}

/* The countdown covers only part of the distance, so that a large allocation always ends it. While
 * an interpreter is starting it covers none, and every allocation gets to look at it. */
static void set_distance(uint64_t distance) {
    lb_thread.countdown = lb_python_poll() ? 0 : LB_MIN(distance, ALWAYS);
    lb_thread.deferred = distance - lb_thread.countdown;
}

/* Returns 1 / p if this allocation is sampled, else 0. */
static float decide(size_t size) {
    struct lb_thread *thread = &lb_thread;
    if (lb_config.exact) {
        set_distance(0);
        return 1;
    }
    uint64_t distance = thread->deferred + (uint64_t)thread->countdown + size;
    if (!thread->interval) {
        uint64_t number = __atomic_add_fetch(&threads, 1, __ATOMIC_RELAXED);
        thread->random = lb_mix(lb_config.seed ?: lb_now() ^ (uint64_t)getpid() << 40, number);
        distance = draw_distance();
        LB_STORE(lb_header->interval, lb_current_interval(LB_HEAP));
    }
    if (size >= ALWAYS || size < distance) {
        set_distance(size >= ALWAYS ? distance : distance - size);
        return size >= ALWAYS;
    }
    float scale = -1 / expm1(-(double)size / thread->interval);
    set_distance(draw_distance());
    return scale;
}

/* Without a block yet, it gives a pending row. */
LB_INLINE struct lb_row *sample(enum lb_kind kind, size_t size, const void *block) {
    if (lb_thread.busy) {
        lb_thread.countdown += size;
        return NULL;
    }
    if (!LB_LOAD(lb_config.recording))
        lb_start();
    if (!block)
        lb_walk_if_asked(LB_IN_AN_ALLOCATION);
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter();
    if (!visit.inside) {
        lb_thread.countdown = ALWAYS;
        lb_thread.interval = 0;
        return NULL;
    }
    float scale = decide(size);
    return scale > 0 && size ? lb_add_row(kind, size, scale, block) : NULL;
}

struct lb_row *lb_sample(enum lb_kind kind, size_t size) {
    return sample(kind, size, NULL);
}

void lb_sample_afterwards(enum lb_kind kind, size_t size, const void *block) {
    struct lb_row *refused = sample(kind, size, block);
    if (refused)
        lb_settle(refused, NULL);
}
