/* Chooses the rows whose holders a heap walk is to find. This runs in the server, because the copy
 * does not inherit the file's pages.
 *
 * Rows from one stack usually have the same holder, so only a sample is taken from a stack with
 * many. If there are still too many, the stacks that hold least are left out. Rows from before the
 * first request are chosen apart, and fewer of them, as only their largest holders are wanted. Rows
 * are read without the lock. That is harmless, as no verdict rests on a row that changes meanwhile.
 */
#include "rows/rows.h"
#include "walk.h"

#define CELLS (1 << 18)

struct stack_total {
    uint32_t rows;
    float bytes;
};

/* The choice among the rows of start-up, or among the later ones. */
struct choice {
    struct stack_total *totals; /* by the stack's number */
    uint32_t cells_used, quota, least_quota, room;
    float least_bytes;
};

struct choices {
    struct lb_job *job;
    struct choice of_start_up, of_serving;
};

static LB_PER_FILE uint64_t shared_mappings;

void lb_count_shared_mapping(void) {
    __atomic_add_fetch(&shared_mappings, 1, __ATOMIC_RELAXED);
}

/* Returns the choice that the row is in, or NULL if it is of no interest. */
static struct choice *choice_for(const struct lb_row *row, struct choices *choices) {
    if ((row->kind > LB_DEVICE && row->kind != LB_POOLED) || row->flags & LB_ROW_PENDING ||
        row->died)
        return NULL;
    return row->born < choices->job->serving_since ? &choices->of_start_up : &choices->of_serving;
}

static struct lb_range range_of(const struct lb_row *row) {
    return (struct lb_range){row->address, row->address + row->size};
}

static void count_row(const struct lb_row *row, void *choices) {
    struct lb_job *job = ((struct choices *)choices)->job;
    struct choice *choice = choice_for(row, choices);
    if (row->kind == LB_ALLOCATOR && !row->died && job->pool_count < LB_MOST_POOLS)
        job->pools[job->pool_count++] = range_of(row);
    if (!choice)
        return;
    uint32_t cell = row->stack % CELLS;
    choice->totals[cell].rows++;
    choice->totals[cell].bytes += row->size * row->scale;
    choice->cells_used = LB_MAX(choice->cells_used, cell + 1);
}

static size_t expected_targets(const struct choice *choice) {
    size_t count = 0;
    for (uint32_t cell = 0; cell < choice->cells_used; cell++)
        if (choice->totals[cell].bytes >= choice->least_bytes)
            count += LB_MIN(choice->totals[cell].rows, choice->quota);
    return count;
}

static void narrow(struct choice *choice) {
    while (expected_targets(choice) > choice->room * 9 / 10) {
        choice->quota = LB_MAX(choice->quota * 3 / 4, choice->least_quota);
        choice->least_bytes = LB_MAX(choice->least_bytes * 2, 1024);
    }
}

/* A row with a large part of its stack's bytes is always taken, as no other can stand for it. */
static void take_row(const struct lb_row *row, void *choices) {
    struct lb_job *job = ((struct choices *)choices)->job;
    struct choice *choice = choice_for(row, choices);
    const struct stack_total *total = choice ? &choice->totals[row->stack % CELLS] : NULL;
    if (!total || total->bytes < choice->least_bytes || !choice->room)
        return;
    if (lb_mix(row->id, 0) % (total->rows ?: 1) < choice->quota ||
        row->size * row->scale * choice->quota > 2 * total->bytes) {
        job->targets[job->target_count++] = (struct lb_target){range_of(row), row->born, row->kind};
        choice->room--;
    }
}

bool lb_choose_targets(struct lb_job *job) {
    size_t bytes = 2 * CELLS * sizeof(struct stack_total);
    struct stack_total *totals = (void *)syscall(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (totals == MAP_FAILED)
        return false;
    struct choices choices = {
        job,
        {totals, .quota = 128, .least_quota = 16, .room = LB_MOST_FROM_START_UP, .least_bytes = 1},
        {totals + CELLS, .quota = 1024, .least_quota = 32,
         .room = LB_MOST_TARGETS - LB_MOST_FROM_START_UP, .least_bytes = 1}};
    job->serving_since = LB_LOAD(lb_header->first_request);
    lb_each_live_row(count_row, &choices);
    narrow(&choices.of_start_up);
    narrow(&choices.of_serving);
    lb_each_live_row(take_row, &choices);
    syscall(SYS_munmap, totals, bytes);
    job->segment_room = LB_MIN(LB_LOAD(shared_mappings), LB_MOST_SEGMENTS);
    job->usable_size = lb_real.usable_size;
    return true;
}
