/* The most that each request or step holds at once. When it ends, that is counted in a histogram by
 * label and size. A request with no sample and no large body is left out, and the reader finds how
 * many those are from the label's total. */
#include "tables.h"

#define PER_CHUNK 63
#define LEAST_BODY 1024
#define LEAST_FALL (1 << 20)
/* Beyond these numbers of cells, sizes are no longer told apart, and then labels. */
#define MOST_BY_SIZE 512
#define MOST_BY_LABEL 2048

static LB_PER_FILE struct {
    struct lb_map cells;
    struct lb_chunk *chunk;
} table;

void lb_change_own_level(const struct lb_row *row, int pool, int64_t bytes) {
    struct lb_slot *slot = lb_slot_of(row->request);
    if (!slot || slot->record->outcome != LB_IN_FLIGHT)
        return;
    struct lb_use *use = &slot->uses[pool > 0];
    if (bytes < 0 && use->level + bytes <= use->highest - LEAST_FALL)
        use->has_fallen = true;
    use->level += bytes;
    /* A row of weight w that was sampled with chance p adds w * w * (1 - p). */
    use->variance += (float)bytes * (bytes < 0 ? -bytes : bytes) * (1 - 1 / row->scale);
    if (bytes > 0 && use->level > use->highest) {
        if (use->has_fallen)
            use->earlier_highest = use->highest;
        use->has_fallen = false;
        use->highest = use->level;
        use->highest_at = LB_MAX(use->highest_at, row->born);
        use->variance_at_highest = use->variance;
        use->pool = pool;
    }
}

void lb_discount_untouched(const struct lb_row *row, int64_t bytes) {
    struct lb_slot *slot = lb_slot_of(row->request);
    if (slot && row->born <= slot->uses[0].highest_at)
        slot->uses[0].highest =
            LB_MAX(slot->uses[0].highest - bytes, slot->uses[0].earlier_highest);
}

/* There are 2 ** `bits` bands for each doubling. */
static uint64_t band(uint64_t value, int bits) {
    if (!value)
        return 0;
    int zeros = __builtin_clzll(value);
    return (uint64_t)(64 - zeros) << bits | value << zeros << 1 >> 1 >> (63 - bits);
}

static struct lb_request_peak *add_cell(uint64_t key, struct lb_request_peak model) {
    if (!table.chunk || table.chunk->used == PER_CHUNK * sizeof model) {
        size_t bytes = sizeof(struct lb_chunk) + PER_CHUNK * sizeof model;
        if (!(table.chunk = lb_add_chunk(LB_REQUEST_PEAKS, bytes, bytes)))
            return NULL;
    }
    struct lb_request_peak *cell = (void *)((char *)(table.chunk + 1) + table.chunk->used);
    if (!lb_map_put(&table.cells, key, (uintptr_t)cell))
        return NULL;
    *cell = model;
    LB_PUBLISH(table.chunk->used, table.chunk->used + sizeof model);
    return cell;
}

static struct lb_request_peak *cell_for(struct lb_request_peak model, uint64_t bytes,
                                        uint64_t size) {
    for (;;) {
        uint64_t key = 1ull << 63 | (uint64_t)model.label << 32 | band(bytes, 3) << 16 |
                       (model.has_one_size ? band(size, 0) : 0) << 8 | model.pool << 1 |
                       model.is_step;
        struct lb_request_peak *cell = (void *)lb_map_get(&table.cells, key);
        if (cell)
            return cell;
        if (model.has_one_size && table.cells.count >= MOST_BY_SIZE)
            model.has_one_size = false;
        else if (model.label && table.cells.count >= MOST_BY_LABEL)
            model.label = 0;
        else
            return add_cell(key, model);
    }
}

void lb_count_own_peaks(const struct lb_slot *slot, uint32_t label, uint64_t size) {
    LB_NEEDS_LOCK();
    bool is_step = slot->record->flags & LB_IS_STEP;
    for (const struct lb_use *use = slot->uses; use < slot->uses + 2; use++) {
        /* Steps are not counted by label elsewhere, so none is left out here. */
        if (!use->highest && (use != slot->uses || (size < LEAST_BODY && !is_step)))
            continue;
        struct lb_request_peak model = {
            .label = label, .pool = use->pool, .is_step = is_step, .has_one_size = size > 0};
        struct lb_request_peak *cell = cell_for(model, use->highest, size);
        if (!cell)
            continue;
        cell->bytes += use->highest;
        cell->size += size;
        cell->nanoseconds += slot->record->ended - slot->record->began;
        cell->dispersion += LB_MAX(use->variance_at_highest, 0) / LB_MAX(use->highest, 1);
        cell->left += LB_MAX(use->level, 0);
        cell->most_bytes = LB_MAX(cell->most_bytes, use->highest);
        cell->most_size = LB_MAX(cell->most_size, size);
        cell->count++;
    }
}
