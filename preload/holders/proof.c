/* Proves the holders by cutting them and searching again. What is no longer reached is what letting
 * go would free. What is still reached has another holder, which is cut in its turn. */
#include "walk.h"

/* Another search costs nearly as much as the first, and fewer targets would prove little. */
#define LEAST_WORTH_A_ROUND 8

/* Objects that were reached from a cut holder by other means than a reported reference. */
static struct lb_set excused;

static void cut(void *unused) {
    (void)unused;
    lb_cut_fan_outs();
    for (struct lb_found *found = lb_found + 1; found < lb_found + lb_found_count;
         found++, lb_progress++) {
        const struct lb_found *parent = &lb_found[found->parent];
        found->is_under_cut = parent->is_under_cut || lb_set_has(&lb_unscanned, parent->address);
        if (found->is_under_cut && found->is_scanned && found->kind == LB_FOUND_OBJECT)
            lb_set_add(&excused, found->address);
    }
}

/* Decides a target's fate from its newest path, or else leaves it wanted for another round. */
static void decide(struct lb_trace *trace) {
    bool is_shared = false, is_exact = true;
    const struct lb_found *step = &lb_paths[trace->ends[lb_round]];
    for (; step->parent; step = &lb_paths[step->parent]) {
        is_shared |=
            step->is_indirect || (lb_object_of(step) && lb_object_of(step)->references != 1);
        is_exact &= !step->is_indirect;
        if (step->roles & LB_ROLE_ITEM) {
            trace->is_wanted = is_shared || lb_round || step->kind == LB_FOUND_STACK;
            trace->fate = trace->is_wanted ? LB_FATE_UNKNOWN : LB_FATE_FREED;
            return;
        }
    }
    trace->is_wanted = false;
    /* A lone pointer in native memory is too likely to be stale to count as a second holder. */
    trace->fate = !lb_round ? LB_FATE_UNKNOWN : is_exact ? LB_FATE_KEPT : LB_FATE_FREED;
    if (trace->fate == LB_FATE_FREED)
        trace->ends[lb_round] = 0;
}

static size_t decide_all(void) {
    size_t undecided = 0;
    for (struct lb_trace *trace = lb_traces; trace < lb_traces + lb_trace_count; trace++) {
        if (trace->is_wanted && trace->ends[lb_round])
            decide(trace);
        else
            trace->is_wanted = false;
        undecided += trace->is_wanted;
    }
    return undecided;
}

static bool is_reached(const struct lb_trace *trace) {
    return lb_set_has(&lb_reached, trace->address);
}

void lb_prove_holders(uint64_t nanoseconds_a_search) {
    bool *is_unreached = lb_scratch(lb_trace_count);
    while (lb_try(cut, NULL) && decide_all() >= LEAST_WORTH_A_ROUND &&
           lb_round + 1 < LB_MOST_ROUNDS && lb_can_afford(2 * nanoseconds_a_search)) {
        lb_round++;
        lb_start_graph();
        lb_reach_from_python();
        lb_follow_everything();
        if (!lb_has_time())
            return;
        for (size_t i = 0; i < lb_trace_count; i++)
            is_unreached[i] |= lb_traces[i].is_wanted && !is_reached(&lb_traces[i]);
        lb_keep_paths();
    }
    if (!lb_round)
        return;
    lb_find_shared_targets(is_unreached);
    lb_reach_natively_kept(&excused);
    for (size_t i = 0; i < lb_trace_count && lb_has_time(); i++)
        if (is_unreached[i])
            lb_traces[i].fate = is_reached(&lb_traces[i]) ? LB_FATE_KEPT_NATIVELY : LB_FATE_FREED;
}
