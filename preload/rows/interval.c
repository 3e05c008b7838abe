/* The mean distance between samples, R, which follows the time that making rows takes. */
#include "rows.h"

#define FINEST (16 << 10)
#define COARSEST (2 << 20)
#define FIRST (64 << 10)
/* R doubles when sampling has taken more than this share of the time, and halves well below it. */
#define BUDGET_PERMILLE 10
#define REVIEW_AFTER (20 * LB_MS)

static LB_PER_FILE struct {
    uint64_t spent, since;
    uint32_t interval;
} sampler;

uint32_t lb_current_interval(void) {
    uint32_t adapted = LB_LOAD(sampler.interval);
    uint32_t least = lb_control ? LB_MIN(LB_LOAD(lb_control->least_interval), COARSEST) : 0;
    return lb_config.fixed_interval ?: LB_MAX(adapted ?: FIRST, least);
}

void lb_charge_time(uint64_t began) {
    uint64_t now = lb_now(), since = LB_LOAD(sampler.since);
    /* A thread that was descheduled in mid-sample did not spend that time on us. */
    uint64_t spent =
        __atomic_add_fetch(&sampler.spent, LB_MIN(now - began, 20000), __ATOMIC_RELAXED);
    if (now < since + REVIEW_AFTER ||
        !__atomic_compare_exchange_n(&sampler.since, &since, now, false, __ATOMIC_RELAXED,
                                     __ATOMIC_RELAXED))
        return;
    LB_STORE(sampler.spent, 0);
    uint64_t budget = (now - since) / 1000 * BUDGET_PERMILLE;
    uint32_t interval = lb_current_interval();
    if (spent > budget && interval < COARSEST)
        interval *= 2;
    else if (since && spent * 5 < budget * 2 && interval > FINEST)
        interval /= 2;
    LB_STORE(sampler.interval, interval);
    LB_STORE(lb_header->interval, lb_current_interval());
}
