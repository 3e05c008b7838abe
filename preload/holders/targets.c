/* Chooses the rows whose holders a heap walk is to find. This runs in the server, because the copy
 * does not inherit the file's pages.
 *
 * Rows from one stack usually have the same holder, so only a sample is taken from a stack with
 * many. If there are still too many, the stacks that hold least are left out. Rows are read without
 * the lock. That is harmless, as no verdict rests on a row that changes meanwhile. */
#include "rows/rows.h"
#include "walk.h"

#define MOST_FOR_A_STACK 1024
#define LEAST_FOR_A_STACK 32
#define CELLS (1 << 18)

struct stack_total {
    uint32_t rows;
    float bytes;
};

struct choice {
    struct lb_job *job;
    struct stack_total *totals; /* by the stack's number */
    uint32_t cells_used, quota;
    float least_bytes;
    uint64_t since;
};

static LB_PER_FILE uint64_t shared_mappings;

void lb_count_shared_mapping(void) {
    __atomic_add_fetch(&shared_mappings, 1, __ATOMIC_RELAXED);
}

static bool is_of_interest(const struct lb_row *row, uint64_t since) {
    return (row->kind <= LB_DEVICE || row->kind == LB_POOLED) && !(row->flags & LB_ROW_PENDING) &&
           !row->died && row->born >= since;
}

static struct lb_range range_of(const struct lb_row *row) {
    return (struct lb_range){row->address, row->address + row->size};
}

static void count_row(const struct lb_row *row, void *argument) {
    struct choice *choice = argument;
    struct lb_job *job = choice->job;
    if (row->kind == LB_ALLOCATOR && !row->died && job->pool_count < LB_MOST_POOLS)
        job->pools[job->pool_count++] = range_of(row);
    if (!is_of_interest(row, choice->since))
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

static void take_row(const struct lb_row *row, void *argument) {
    struct choice *choice = argument;
    struct lb_job *job = choice->job;
    const struct stack_total *total = &choice->totals[row->stack % CELLS];
    if (is_of_interest(row, choice->since) && total->bytes >= choice->least_bytes &&
        lb_mix(row->id, 0) % (total->rows ?: 1) < choice->quota &&
        job->target_count < LB_MOST_TARGETS)
        job->targets[job->target_count++] = (struct lb_target){range_of(row), row->born, row->kind};
}

bool lb_choose_targets(struct lb_job *job) {
    size_t bytes = CELLS * sizeof(struct stack_total);
    struct choice choice = {.job = job,
                            .quota = MOST_FOR_A_STACK,
                            .least_bytes = 1,
                            .since = LB_LOAD(lb_header->first_request)};
    choice.totals = (void *)syscall(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (choice.totals == MAP_FAILED)
        return false;
    lb_each_live_row(count_row, &choice);
    while (expected_targets(&choice) > LB_MOST_TARGETS * 9 / 10) {
        choice.quota = LB_MAX(choice.quota * 3 / 4, LEAST_FOR_A_STACK);
        choice.least_bytes = LB_MAX(choice.least_bytes * 2, 1024);
    }
    lb_each_live_row(take_row, &choice);
    syscall(SYS_munmap, choice.totals, bytes);
    job->segment_room = LB_MIN(LB_LOAD(shared_mappings), LB_MOST_SEGMENTS);
    job->usable_size = lb_real.usable_size;
    return true;
}
