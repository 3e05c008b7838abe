/* Finds the targets that several of the cut holders keep. A round cannot, as it cuts them all.
 *
 * The holders are opened one by one, and a target belongs to the first that reaches it. That is
 * done in several orders, so that a target's own holder cannot come first each time. Only what the
 * last round left unreached is searched. */
#include "walk.h"

#define MOST_HOLDERS 256

static struct holder {
    struct lb_range targets; /* `low` counts those that it is known to keep; it is sorted by that */
    const struct lb_found *step;
    uint32_t end; /* its deepest path to a target, which stands for it in the answer */
} holders[MOST_HOLDERS];
_Static_assert(sizeof(struct holder) <= sizeof(struct lb_target), "it can be sorted");
static size_t holder_count, newly_shared;

static const struct lb_found *holder_on(uint32_t end) {
    while (end && !(lb_paths[end].roles & LB_ROLE_ITEM))
        end = lb_paths[end].parent;
    return end ? &lb_paths[lb_paths[end].parent] : NULL;
}

static void note_holder(uint32_t end) {
    const struct lb_found *step = holder_on(end);
    size_t at = 0;
    while (step && at < holder_count && holders[at].step->address != step->address)
        at++;
    if (!step || at == MOST_HOLDERS)
        return;
    holder_count += at == holder_count;
    holders[at].targets.low++;
    if (lb_paths[end].depth > lb_paths[holders[at].end].depth)
        holders[at] = (struct holder){holders[at].targets, step, end};
}

static void open_holder(const struct lb_found *step) {
    bool was_cut = lb_set_has(&lb_cut, step->address);
    lb_set_remove(&lb_cut, step->address);
    lb_set_remove(&lb_unscanned, step->address);
    if (lb_object_of(step)) {
        lb_set_add(&lb_reached, step->address);
        lb_add_found(LB_FOUND_OBJECT, step->address, 0);
    } else {
        lb_reach_threads_and_exit_handlers();
    }
    lb_follow_everything();
    lb_set_add(&lb_unscanned, step->address);
    if (was_cut)
        lb_set_add(&lb_cut, step->address);
}

static void add_holder(struct lb_trace *trace, struct holder *holder) {
    for (uint32_t *end = trace->ends; end < trace->ends + LB_COUNT(trace->ends); end++) {
        const struct lb_found *known = holder_on(*end);
        if (known && known->address == holder->step->address)
            return;
        if (!*end) {
            *end = holder->end;
            holder->targets.low++;
            newly_shared++;
            return;
        }
    }
}

static void open_in_order(bool is_reversed, const bool *is_unreached) {
    uint32_t first = lb_found_count;
    for (size_t i = 0; i < lb_trace_count; i++)
        lb_traces[i].is_wanted = is_unreached[i] && !lb_set_has(&lb_reached, lb_traces[i].address);
    for (size_t turn = 0; turn < holder_count && lb_has_time(); turn++) {
        struct holder *holder = &holders[is_reversed ? holder_count - 1 - turn : turn];
        open_holder(holder->step);
        for (struct lb_trace *trace = lb_traces; trace < lb_traces + lb_trace_count; trace++)
            if (trace->is_wanted && lb_set_has(&lb_reached, trace->address)) {
                add_holder(trace, holder);
                trace->is_wanted = false;
            }
    }
    lb_forget_from(first);
}

void lb_find_shared_targets(const bool *is_unreached) {
    for (size_t i = 0; i < lb_trace_count; i++, lb_progress++)
        for (size_t round = 0; round < LB_MOST_ROUNDS; round++)
            note_holder(lb_traces[i].ends[round]);
    /* The smallest holders go first, then the largest. While that finds more, the smallest again.
     */
    for (int order = 0; holder_count > 1 && order < LB_MOST_ORDERS && (order < 2 || newly_shared);
         order++) {
        newly_shared *= order == 1;
        if (order != 1)
            lb_sort_ranges(holders, holder_count, sizeof *holders);
        open_in_order(order == 1, is_unreached);
    }
}
