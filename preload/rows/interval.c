/* Adapts the sampling interval, R, to the share of time that making rows takes. Tensors have their
 * own R, because a GPU turns over far more bytes than the heap does. */
#include "rows.h"

#define FINEST (16 << 10)
#define FIRST (64 << 10)
#define COARSEST(kind) ((kind) == LB_POOLED ? 256u << 20 : 2u << 20)
/* R doubles when sampling has taken more than this share of the time, and halves well below it. */
#define BUDGET_PERMILLE(kind) ((kind) == LB_POOLED ? 5 : 10)
/* R while memory rises above all that it was before, so that a peak of small blocks is measured
 * well. It costs little, as each page there is new and has to be faulted in. */
#define AT_A_RECORD(kind) ((kind) == LB_POOLED ? 1u << 20 : 64u << 10)
#define REVIEW_AFTER (20 * LB_MS)

LB_PER_FILE bool lb_sees_tensors;
static LB_PER_FILE struct sampler {
    uint64_t spent, since;
    uint32_t interval;
} samplers[2];

uint32_t lb_current_interval(enum lb_kind kind) {
    uint32_t adapted = LB_LOAD(samplers[kind == LB_POOLED].interval);
    uint32_t least = lb_control ? LB_MIN(LB_LOAD(lb_control->least_interval), COARSEST(kind)) : 0;
    /* A seeded run is to be repeatable, so its R must not follow the clock. */
    return lb_config.fixed_interval ?: LB_MAX(lb_config.seed ? FINEST : adapted ?: FIRST, least);
}

uint32_t lb_next_interval(enum lb_kind kind) {
    uint32_t interval = lb_current_interval(kind);
    bool is_finer = !lb_config.fixed_interval && lb_is_breaking_records(kind == LB_POOLED);
    return is_finer ? LB_MIN(interval, AT_A_RECORD(kind)) : interval;
}

void lb_charge_time(enum lb_kind kind, uint64_t began) {
    if (lb_next_interval(kind) < lb_current_interval(kind))
        return;
    struct sampler *sampler = &samplers[kind == LB_POOLED];
    uint64_t now = lb_now(), since = LB_LOAD(sampler->since);
    /* A thread that was descheduled in mid-sample did not spend that time on us. */
    uint64_t spent =
        __atomic_add_fetch(&sampler->spent, LB_MIN(now - began, 20000), __ATOMIC_RELAXED);
    if (now < since + REVIEW_AFTER ||
        !__atomic_compare_exchange_n(&sampler->since, &since, now, false, __ATOMIC_RELAXED,
                                     __ATOMIC_RELAXED))
        return;
    LB_STORE(sampler->spent, 0);
    uint64_t budget = (now - since) / 1000 * BUDGET_PERMILLE(kind);
    uint32_t interval = lb_current_interval(kind);
    if (spent > budget && interval < COARSEST(kind))
        interval *= 2;
    else if (since && spent * 5 < budget * 2 && interval > FINEST)
        interval /= 2;
    LB_STORE(sampler->interval, interval);
    LB_STORE(lb_header->interval, lb_current_interval(LB_HEAP));
}
