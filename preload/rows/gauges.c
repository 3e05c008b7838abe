/* Rows for a pool whose blocks cannot be seen, and of which only the total in use can be read.
 *
 * A rise in the total adds a row, and a fall shrinks or ends the newest rows. The rows that survive
 * are then the rises that the total never fell below again. */
#include "requests/requests.h"
#include "rows.h"

#define MOST_GAUGES 32

static LB_PER_FILE struct gauge {
    uint64_t key, level;
    struct lb_map rows; /* by their place, from 1 at the bottom */
} gauges[MOST_GAUGES];

static void lower(struct gauge *gauge, uint64_t fall) {
    while (fall && gauge->rows.count) {
        struct lb_row *row = (void *)lb_map_get(&gauge->rows, gauge->rows.count);
        if (row->size > fall) {
            /* Much of the rise was temporary, so what is left may be another request's. */
            if (fall > row->size / 8) {
                lb_request_release(row->request, false);
                row->request = 0;
            }
            lb_resize_row(row, row->size - fall);
            return;
        }
        fall -= row->size;
        lb_map_take(&gauge->rows, gauge->rows.count);
        lb_end_row(row);
    }
}

/* `model` gives the kind, address, stack and request. The first reading is only the baseline. */
void lb_gauge(const struct lb_row *model, uint64_t level) {
    LB_NEEDS_LOCK();
    uint64_t key = lb_mix(model->kind, model->address) | 1;
    struct gauge *gauge = gauges;
    while (gauge->key && gauge->key != key)
        if (++gauge == gauges + MOST_GAUGES)
            return;
    if (gauge->key && level > gauge->level) {
        struct lb_row rise = *model;
        rise.born = lb_now();
        rise.scale = 1;
        rise.requests_seen = lb_header->requests;
        rise.device = model->kind == LB_TENSORS ? model->address : 0;
        struct lb_row *row = lb_copy_row(&rise, model->address, level - gauge->level);
        /* Do not flag it as inferred: a pool is always measured after its request has ended. */
        if (row)
            row->flags = 0;
        if (row && !lb_map_put(&gauge->rows, gauge->rows.count + 1, (uintptr_t)row))
            lb_end_row(row);
    } else if (gauge->key) {
        lower(gauge, gauge->level - level);
    }
    gauge->key = key;
    gauge->level = level;
}
