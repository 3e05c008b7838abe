/* Keeps a rolling capture's live rows within their limit.
 *
 * Two rows are merged into one, which stands for the bytes of both. Each is the survivor with a
 * chance in proportion to its weight, so the expected weight of every row, and so of every sum, is
 * unchanged. Light and old rows are merged first. */
#include <math.h>

#include "rows.h"

#define SLOTS_SEEN 32

static LB_PER_FILE struct lb_hand hand;

static double weight(const struct lb_row *row) {
    return (double)row->size * row->scale;
}

static void merge_a_pair(uint64_t now) {
    struct candidate {
        struct lb_row *row;
        double worth;
    } least = {NULL, INFINITY}, next = least;
    for (int seen = 0; seen < SLOTS_SEEN; seen++) {
        struct lb_row *row = lb_next_slot(&hand);
        if (row->born >= now || !lb_is_settled(row))
            continue;
        struct candidate this = {row, weight(row) / sqrt(now - row->born)};
        if (this.worth < least.worth) {
            next = least;
            least = this;
        } else if (this.worth < next.worth) {
            next = this;
        }
    }
    if (!next.row)
        return;
    double uniform = (lb_mix(now, (uintptr_t)least.row) >> 11) * 0x1p-53;
    if (uniform * (weight(least.row) + weight(next.row)) < weight(least.row))
        lb_merge_rows(least.row, next.row);
    else
        lb_merge_rows(next.row, least.row);
}

/* Before a row is added. A table that is over the limit, as when that was lowered, shrinks. */
void lb_thin_rows(uint32_t count, uint64_t now) {
    LB_NEEDS_LOCK();
    uint32_t most = LB_MAX(LB_LOAD(lb_control->most_rows), 2 * SLOTS_SEEN);
    if (count >= most)
        merge_a_pair(now);
    if (count > most)
        merge_a_pair(now);
}
