/* Sums the rows that were alive at a peak as they die, by stack and request, in a table of fixed
 * size.
 *
 * Where the table is crowded, the lightest part loses its request and joins the others of its
 * stack, and after that it loses its stack. So the total stays right, and nothing gets another's
 * bytes. A peak's own blocks die first, while the table is still empty. */
#include "requests/requests.h"
#include "tree.h"

#define WAYS 12
#define WITHOUT_STACK 16 /* the first parts, one for each combination of flags */
#define NAMES_NO_REQUEST (LB_PART_OF_SEVERAL | LB_PART_OF_ENDED)

static bool is_alike(const struct lb_peak_part *a, const struct lb_peak_part *b) {
    return a->stack == b->stack && a->flags == b->flags &&
           (a->flags & NAMES_NO_REQUEST || a->request == b->request);
}

static void merge(struct lb_peak_part *into, const struct lb_peak_part *part) {
    if (!into->bytes) {
        *into = *part;
        return;
    }
    float share = (float)part->bytes / (into->bytes += part->bytes);
    into->age += (part->age - into->age) * share;
    into->life_left += (part->life_left - into->life_left) * share;
    if (part->life_left > into->life_left && into->life_left > 0)
        into->spread = 100 * (1 - into->life_left / part->life_left);
    into->rows = LB_MIN(into->rows + part->rows, UINT16_MAX);
}

/* Returns false if something found no room, and leaves that in `part`. */
static bool put(struct lb_peak_part *parts, size_t count, struct lb_peak_part *part) {
    uint64_t request = part->flags & NAMES_NO_REQUEST ? 0 : part->request;
    size_t first = lb_mix((uint64_t)part->stack << 8 | part->flags, request) % (count - WAYS + 1);
    struct lb_peak_part *lightest = part;
    for (struct lb_peak_part *at = parts + first; at < parts + first + WAYS; at++) {
        if (!at->bytes || is_alike(at, part)) {
            merge(at, part);
            return true;
        }
        lightest = at->bytes < lightest->bytes ? at : lightest;
    }
    struct lb_peak_part displaced = *lightest;
    *lightest = *part;
    *part = displaced;
    return false;
}

static void forget_request(struct lb_peak_part *part) {
    if (part->request && !(part->flags & NAMES_NO_REQUEST))
        part->flags |= LB_PART_OF_SEVERAL;
}

void lb_add_to_peak(struct lb_chunk *chunk, const struct lb_row *row, int64_t bytes, uint64_t now) {
    const struct lb_peak *peak = (void *)(chunk + 1);
    struct lb_peak_part *parts = (void *)(peak + 1);
    size_t count = (chunk->used - sizeof *peak) / sizeof *parts - WITHOUT_STACK;
    struct lb_peak_part part = {.request = row->request,
                                .bytes = bytes,
                                .stack = row->stack,
                                .age = (peak->time - row->born) * 1e-9f,
                                .life_left = (int64_t)(now - peak->time) * 1e-9f,
                                .rows = 1};
    part.flags = (part.age > part.life_left ? LB_PART_OLD : 0) |
                 (row->flags & LB_ROW_COLLECTED ? LB_PART_COLLECTED : 0);
    if (row->request && lb_had_ended(row->request, peak->time))
        part.flags |= LB_PART_OF_ENDED;
    else if ((row->flags & (LB_ROW_GUESSED | LB_ROW_ALONE)) == LB_ROW_GUESSED)
        forget_request(&part);
    lb_request_for_event(row->request);
    if (put(parts + WITHOUT_STACK, count, &part))
        return;
    forget_request(&part);
    if (put(parts + WITHOUT_STACK, count, &part))
        return;
    forget_request(&part);
    part.stack = 0;
    merge(&parts[part.flags % WITHOUT_STACK], &part);
}
