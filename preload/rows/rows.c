/* The table of lifetimes: a row for each sampled allocation that is still live. */
#include "rows.h"
#include "interpreter/interpreter.h"
#include "requests/requests.h"
#include "stack/stack.h"

/* A counter for the low bits of each address, so that most frees end after one load. */
LB_PER_FILE uint8_t lb_filter[1 << LB_FILTER_BITS];

static LB_PER_FILE struct {
    struct lb_map by_address, garbage_stacks;
    struct lb_map stranded; /* dead rows that found no room in the log, from 1 */
    struct lb_row *unused, *unused_end, *recycled;
    size_t chunk_bytes;
    uint32_t last_id, count, chunk_count;
    const struct lb_chunk *chunks[4096];
} table;

/* A row that dies young is not logged, and leaves only its bytes in the header's totals. It must be
 * young both in time and in requests, so the report need only ignore the very end of the run on
 * either axis. */
#define YOUNG_SHARE 128
#define YOUNG_AT_MOST (2 * LB_SECOND)
/* Blocks of this size are logged even when they die young, because the ledger needs them. */
#define NEVER_FOLDED_BYTES (32 << 20)

static bool is_young(const struct lb_row *row, uint64_t now) {
    uint64_t age = now - row->born, stopping = LB_LOAD(lb_header->stopping);
    uint32_t requests = (uint32_t)lb_header->requests - row->requests_seen;
    return age < LB_MIN(YOUNG_AT_MOST, (now - lb_header->started) / YOUNG_SHARE) &&
           requests <= lb_header->requests / YOUNG_SHARE && row->born > stopping &&
           (row->size < NEVER_FOLDED_BYTES || row->kind == LB_POOLED);
}

static int64_t weight(const struct lb_row *row) {
    return (int64_t)((double)row->size * row->scale);
}

static void add_to_total(const struct lb_row *row, int sign) {
    if (row->kind <= LB_POOLED)
        lb_header->live[row->kind == LB_POOLED ? LB_TENSORS : row->kind] += sign * weight(row);
}

static void vacate(struct lb_row *row) {
    LB_PUBLISH(row->id, 0);
    row->address = (uintptr_t)table.recycled;
    table.recycled = row;
    table.count--;
}

static void log_a_stranded_row(void) {
    struct lb_row *row = (struct lb_row *)lb_map_get(&table.stranded, table.stranded.count);
    if (lb_append(LB_DEAD_ROWS, row, sizeof *row)) {
        lb_map_take(&table.stranded, table.stranded.count);
        vacate(row);
    }
}

static struct lb_row *empty_slot(void) {
    if (table.stranded.count)
        log_a_stranded_row();
    struct lb_row *row = table.recycled;
    if (row) {
        table.recycled = (struct lb_row *)row->address;
        return row;
    }
    if (table.unused == table.unused_end) {
        table.chunk_bytes = table.chunk_bytes ? LB_MIN(table.chunk_bytes * 2, 1 << 20) : 4096;
        struct lb_chunk *chunk = lb_add_chunk(LB_LIVE_ROWS, 4096, table.chunk_bytes);
        if (!chunk)
            return NULL;
        if (table.chunk_count < LB_COUNT(table.chunks)) {
            table.chunks[table.chunk_count] = chunk;
            LB_PUBLISH(table.chunk_count, table.chunk_count + 1);
        }
        table.unused = (struct lb_row *)(chunk + 1);
        table.unused_end = (struct lb_row *)((char *)chunk + chunk->bytes);
    }
    return table.unused++;
}

__attribute__((no_sanitize("thread"))) void
lb_each_live_row(void (*visit)(const struct lb_row *, void *), void *argument) {
    for (uint32_t i = 0; i < LB_ACQUIRE(table.chunk_count); i++) {
        const struct lb_row *row = (const void *)(table.chunks[i] + 1);
        for (size_t left = table.chunks[i]->bytes / sizeof *row - 1; left--; row++) {
            struct lb_row copy = *row;
            if (copy.id)
                visit(&copy, argument);
        }
    }
}

struct lb_row *lb_next_slot(struct lb_hand *hand) {
    LB_NEEDS_LOCK();
    if (++hand->slot >= table.chunks[hand->chunk]->bytes / sizeof(struct lb_row))
        *hand = (struct lb_hand){(hand->chunk + 1) % table.chunk_count, 1};
    return (struct lb_row *)table.chunks[hand->chunk] + hand->slot;
}

bool lb_is_settled(const struct lb_row *row) {
    LB_NEEDS_LOCK();
    return row->id && row->address && lb_map_get(&table.by_address, row->address) == (uintptr_t)row;
}

inline __attribute__((always_inline)) struct lb_row *lb_copy_row(const struct lb_row *model,
                                                                 uint64_t address, uint64_t size) {
    LB_NEEDS_LOCK();
    struct lb_row *row = lb_header->gap_since ? NULL : empty_slot();
    if (!row) {
        lb_note_missed((double)size * model->scale);
        return NULL;
    }
    uint8_t flags = model->flags;
    uint64_t request = model->request ? lb_request_hold(model->request, &flags) : 0;
    /* Field by field: copying a model that has just been written stalls the processor. */
    *row = (struct lb_row){.stack = model->stack,
                           .address = address,
                           .size = size,
                           .born = model->born,
                           .died = model->died,
                           .request = request,
                           .scale = model->scale,
                           .requests_seen = model->requests_seen,
                           .thread = model->thread,
                           .kind = model->kind,
                           .flags = flags,
                           .resident = model->resident,
                           .device = model->device};
    table.last_id += table.last_id == UINT32_MAX ? 2 : 1;
    LB_PUBLISH(row->id, table.last_id);
    table.count++;
    add_to_total(row, 1);
    return row;
}

void lb_resize_row(struct lb_row *row, uint64_t size) {
    LB_NEEDS_LOCK();
    add_to_total(row, -1);
    row->size = size;
    add_to_total(row, 1);
}

void lb_confirm_row(struct lb_row *row, bool has_failed) {
    row->flags = (row->flags & ~LB_ROW_PENDING) | (has_failed ? LB_ROW_FAILED : 0);
    lb_raise_level(row, weight(row));
}

static void take_off_the_level(struct lb_row *row) {
    if (lb_python_collecting())
        row->flags |= LB_ROW_COLLECTED;
    lb_lower_level(row, row->address, weight(row));
}

static void end_row_off_the_level(struct lb_row *row) {
    lb_publish_level(row);
    /* Reading the exact time is slow, and it matters only for a row that is kept. */
    bool may_go = !(row->flags & LB_ROW_FAILED);
    uint64_t died = lb_soon();
    bool kept = !may_go || !is_young(row, died);
    if (kept) {
        died = lb_now();
        kept = !may_go || !is_young(row, died);
    }
    row->died = kept ? died : 0;
    add_to_total(row, -1);
    if (row->flags & LB_ROW_COLLECTED) {
        if (row->stack && !lb_map_get(&table.garbage_stacks, row->stack) &&
            lb_map_put(&table.garbage_stacks, row->stack, 1))
            lb_append_event(LB_EVENT_GARBAGE, 0, 0, 0, row->stack, 0);
    }
    if (row->request)
        lb_request_release(row->request, kept);
    /* With no room in the log the row stays here, marked dead: a lost free is a false leak. */
    if (kept && !lb_append(LB_DEAD_ROWS, row, sizeof *row))
        lb_map_put(&table.stranded, table.stranded.count + 1, (uintptr_t)row);
    else
        vacate(row);
}

void lb_end_row(struct lb_row *row) {
    LB_NEEDS_LOCK();
    take_off_the_level(row);
    end_row_off_the_level(row);
}

/* A counter that has reached its maximum stays there, as its true count is no longer known. */
static void count_in_filter(const void *address, int change) {
    uint8_t *cell = lb_filter_cell(address);
    if (*cell != UINT8_MAX)
        LB_STORE(*cell, *cell + change);
}

static struct lb_row *take(const void *address) {
    struct lb_row *row = (struct lb_row *)lb_map_take(&table.by_address, (uintptr_t)address);
    if (row)
        count_in_filter(address, -1);
    return row;
}

void lb_merge_rows(struct lb_row *kept, struct lb_row *dropped) {
    LB_NEEDS_LOCK();
    add_to_total(kept, -1);
    add_to_total(dropped, -1);
    int64_t before = weight(kept);
    kept->scale += (double)dropped->size * dropped->scale / kept->size;
    lb_correct_level(dropped, -weight(dropped));
    lb_correct_level(kept, weight(kept) - before);
    add_to_total(kept, 1);
    take((void *)dropped->address);
    lb_request_release(dropped->request, false);
    vacate(dropped);
}

static void index_row(struct lb_row *row, const void *address) {
    /* If the address is still in the index, we missed the free of its last block. */
    struct lb_row *stale = lb_maybe_recorded(address) ? take(address) : NULL;
    if (stale)
        lb_end_row(stale);
    if (!lb_map_put(&table.by_address, (uintptr_t)address, (uintptr_t)row)) {
        lb_header->dropped++;
        end_row_off_the_level(row);
        return;
    }
    count_in_filter(address, 1);
    row->address = (uintptr_t)address;
    if (row->kind == LB_PYTHON && row->flags & LB_ROW_PENDING)
        lb_python_grade_later(row);
    lb_confirm_row(row, false);
}

struct lb_row *lb_add_row(enum lb_kind kind, size_t size, float scale, const void *address) {
    struct lb_row model = {.born = lb_now(), .scale = scale, .kind = kind, .flags = LB_ROW_PENDING};
    model.thread = (uintptr_t)&lb_thread >> 8;
    if (kind <= LB_PINNED)
        lb_expect_block(size);
    struct lb_origin origin = lb_lock_at_origin();
    model.stack = origin.stack;
    model.request = origin.request;
    if (!origin.request && !origin.in_python)
        model.request = lb_request_guess(model.born, &model.flags);
    model.requests_seen = lb_header->requests;
    if (lb_is_rolling())
        lb_thin_rows(table.count - table.stranded.count, model.born);
    struct lb_row *row = lb_copy_row(&model, 0, LB_MIN(size, 1ull << 56));
    if (row && kind < LB_KINDS)
        lb_header->allocated[kind] += weight(row);
    if (row && address) {
        index_row(row, address);
        row = NULL;
    }
    lb_unlock();
    lb_count_users(!!row);
    if (!lb_config.fixed_interval)
        lb_charge_time(kind, model.born);
    return row;
}

/* A free never opens the file. */
LB_INLINE struct lb_visit lock_tables(void) {
    struct lb_visit visit = lb_enter_open_file();
    if (visit.inside)
        lb_lock();
    return visit;
}

LB_INLINE void unlock_tables(struct lb_visit *visit) {
    if (visit->inside)
        lb_unlock();
    lb_leave(visit);
}

struct lb_row *lb_detach(const void *address) {
    __attribute__((cleanup(unlock_tables))) struct lb_visit visit = lock_tables();
    struct lb_row *row = visit.inside && address ? take(address) : NULL;
    if (row && row->kind == LB_PYTHON)
        lb_python_grade_now(); /* while its block can still be read */
    if (row)
        take_off_the_level(row);
    lb_count_users(!!row);
    return row;
}

void lb_settle(struct lb_row *row, const void *address) {
    __attribute__((cleanup(unlock_tables))) struct lb_visit visit = lock_tables();
    lb_count_users(-1);
    if (!visit.inside)
        return;
    if (address) {
        index_row(row, address);
        return;
    }
    if (row->flags & LB_ROW_PENDING)
        lb_confirm_row(row, true);
    end_row_off_the_level(row);
}

void lb_forget(const void *address) {
    if (!address)
        return;
    __attribute__((cleanup(unlock_tables))) struct lb_visit visit = lock_tables();
    struct lb_row *row = visit.inside ? take(address) : NULL;
    if (row)
        lb_end_row(row);
}
