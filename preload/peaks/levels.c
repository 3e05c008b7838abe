/* This process's level in each pool of memory, which is the weight of its live rows.
 *
 * A peak is the moment before a fall. By then the blocks have been filled, so the kernel can say
 * how much of them is resident. If the tree's level is then among its highest, the time is marked
 * for all processes. Each notes its own figures at its next row, before its level has changed, and
 * from then on keeps the sums of the rows that were alive at the mark as they die. Those that never
 * die are in the table of live rows. So a peak costs no copy of that table, and survives a SIGKILL.
 */
#include "requests/requests.h"
#include "tree.h"

#define HOST_NAME 1
#define LEAST_TO_JOIN                                                                              \
    (8 * LB_MIB)           /* a small process needs no places, and never asks the recorder */
#define STEP (LB_MIB / 2)  /* the least change that is published */
#define LARGE (4 * LB_MIB) /* the least block that is checked for untouched pages */
#define FIRST_RECHECK (10 * LB_MS)
#define LAST_RECHECK (10 * LB_SECOND)
/* Each byte above the highest level so far lets this many be sampled finely, up to a limit. */
#define FINE_BYTES_EACH 4
#define MOST_FINE_BYTES(pool) ((pool) == pools ? 4 * LB_MIB : 64 * LB_MIB)

static LB_PER_FILE struct pool {
    int64_t level, published, highest;
    int64_t direct;   /* the part of a GPU's level that is no tensor */
    uint64_t tensors; /* PyTorch's own count */
    /* Bytes that have a row and are not resident, as last measured at `absent_level`. */
    int64_t absent, absent_level;
    int64_t in_doubt; /* more of them, which the last peak had */
    uint64_t absent_at, recheck_at, recheck_after;
    uint64_t name, joined, inherited;
    struct lb_sharer self;
    bool is_alone, is_serving;
    uint32_t changes_seen;
    uint64_t newest_mark;
    struct lb_chunk *places[LB_PEAK_PLACES];
} pools[LB_POOLS];
static LB_PER_FILE int64_t fine_bytes[2];
static LB_PER_FILE bool has_joined;

static struct pool *gpu(int device) {
    return device >= 0 && device < LB_POOLS - 1 ? &pools[1 + device] : NULL;
}

static struct pool *pool_of(const struct lb_row *row) {
    LB_NEEDS_LOCK();
    if (row->flags & (LB_ROW_PENDING | LB_ROW_FAILED))
        return NULL;
    if (row->kind <= LB_PINNED)
        return pools;
    bool is_direct = row->kind == LB_DEVICE && row->resident != LB_OF_A_CACHE;
    return is_direct || row->kind == LB_POOLED ? gpu(row->device) : NULL;
}

static struct lb_peak *peak_at(const struct pool *pool, int place) {
    return (struct lb_peak *)(pool->places[place] + 1);
}

static struct lb_peak measure(const struct pool *pool) {
    struct lb_peak figures = {.level = LB_MAX(pool->level, 0)};
    if (pool == pools)
        lb_read_resident(&figures);
    else
        figures.resident = pool->direct + LB_LOAD(pool->tensors);
    return figures;
}

static int64_t absent_from(const struct lb_peak *figures) {
    int64_t absent = figures->level - figures->resident - figures->shared;
    return figures->resident && absent > 0 ? absent : 0;
}

/* `figures` is NULL unless they have just been measured. */
static void follow_marks(struct pool *pool, const struct lb_peak *figures) {
    struct lb_tree_pool *tree = pool->self.tree;
    pool->changes_seen = LB_ACQUIRE(tree->changes);
    struct lb_peak measured;
    int64_t unfilled = 0;
    for (int place = 0; place < LB_PEAK_PLACES; place++) {
        struct lb_peak *peak = peak_at(pool, place);
        uint64_t time = LB_LOAD(tree->marks[place].time);
        if (time == peak->time || time < pool->joined)
            continue;
        if (!figures) {
            measured = measure(pool);
            figures = &measured;
            unfilled = absent_from(figures) - pool->absent;
        }
        /* The marker took our word for a block that is still being filled. With the mark lowered,
         * our own fall will replace it. */
        if (unfilled >= LARGE && place != LB_SHORTAGE) {
            lb_lower_mark(tree, place, unfilled);
            pool->recheck_at = time;
        }
        LB_PUBLISH(peak->time, 0);
        memset(peak + 1, 0, pool->places[place]->used - sizeof *peak);
        *peak = *figures;
        peak->height = LB_LOAD(tree->marks[place].height);
        peak->inherited = pool->inherited;
        peak->in_flight = lb_in_flight_at(time);
        peak->pool = pool - pools;
        peak->place = place;
        peak->is_alone = pool->is_alone;
        LB_PUBLISH(peak->time, time);
        pool->newest_mark = LB_MAX(pool->newest_mark, time);
    }
}

static void follow_tree(struct pool *pool) {
    if (LB_UNLIKELY(!pool->is_serving && lb_header->first_request)) {
        pool->highest = pool->level;
        pool->is_serving = true;
    }
    if (pool->self.tree && LB_UNLIKELY(pool->changes_seen != LB_ACQUIRE(pool->self.tree->changes)))
        follow_marks(pool, NULL);
}

/* A process that cannot reach the shared tables keeps its own peaks, until it can. */
static void choose_tree(struct pool *pool) {
    struct lb_tree_pool *tree = lb_find_tree_pool(pool->name);
    if (!tree && pool->self.tree)
        return;
    pool->is_alone = !tree;
    pool->joined = lb_now();
    pool->self = (struct lb_sharer){tree ?: lb_private_memory(sizeof *tree), getpid(), 0};
    if (pool->self.tree)
        pool->changes_seen = LB_ACQUIRE(pool->self.tree->changes);
}

static void publish(struct pool *pool) {
    pool->published = pool->level;
    if (pool->level < pool->absent_level) { /* what was freed may be what was absent */
        pool->absent = LB_MAX(pool->absent - (pool->absent_level - pool->level), 0);
        pool->absent_level = pool->level;
    }
    if (pool->is_alone && lb_shared_tables)
        choose_tree(pool);
    if (!pool->self.tree)
        return;
    if (lb_header->first_request)
        lb_note_serving();
    lb_share_level(&pool->self, pool->level - pool->absent);
}

static bool add_places(struct pool *pool, size_t bytes) {
    for (int place = 0; place < LB_PEAK_PLACES; place++) {
        if (!pool->places[place] && !(pool->places[place] = lb_add_chunk(LB_PEAKS, bytes, bytes)))
            return false;
        LB_PUBLISH(pool->places[place]->used, bytes - sizeof(struct lb_chunk));
    }
    return true;
}

static void join(struct pool *pool, uint64_t name) {
    if (LB_LOAD(lb_config.is_sandboxed))
        return;
    lb_open_shared_tables();
    if (LB_LIKELY(LB_LOAD(pool->name)))
        return;
    size_t bytes = lb_is_rolling() ? 4096 : 8192;
    size_t in_all = LB_PEAK_PLACES * LB_MAX(bytes, lb_config.page);
    lb_make_room(in_all);
    lb_lock();
    if (!pool->name && lb_has_spare(in_all) && add_places(pool, bytes)) {
        LB_STORE(pool->name, name);
        LB_STORE(has_joined, true);
        struct lb_peak figures = measure(pool);
        pool->inherited = figures.resident - LB_MIN(figures.level, figures.resident);
        choose_tree(pool);
        publish(pool);
    }
    lb_unlock();
}

void lb_expect_block(size_t bytes) {
    if (bytes >= LEAST_TO_JOIN || LB_LOAD(pools->level) + (int64_t)bytes >= LEAST_TO_JOIN)
        join(pools, HOST_NAME);
}

void lb_expect_gpu(int device, uint64_t name) {
    if (gpu(device))
        join(gpu(device), name | 2);
}

void lb_note_tensor_bytes(int device, uint64_t in_use) {
    if (gpu(device))
        LB_STORE(gpu(device)->tensors, in_use);
}

bool lb_is_breaking_records(bool on_a_gpu) {
    return LB_LOAD(fine_bytes[on_a_gpu]) > 0;
}

void lb_correct_level(const struct lb_row *row, int64_t bytes) {
    struct pool *pool = pool_of(row);
    if (!pool)
        return;
    LB_STORE(pool->level, pool->level + bytes);
    pool->direct += row->kind == LB_DEVICE ? bytes : 0;
    lb_change_own_level(row, pool - pools, bytes);
}

/* A reservation that is never touched would make every fall look like a new peak, to be checked
 * with the kernel. So it is measured before a rise: after such a false alarm, and while there is
 * one, less often the longer it stays the same. */
static void recheck_absent(struct pool *pool, uint64_t now) {
    struct lb_peak figures = measure(pool);
    int64_t absent = absent_from(&figures);
    bool is_steady = LB_MAX(absent - pool->absent, pool->absent - absent) < LARGE;
    uint64_t pause = is_steady ? LB_MIN(2 * pool->recheck_after, LAST_RECHECK) : 0;
    pool->recheck_after = LB_MAX(pause, FIRST_RECHECK);
    pool->recheck_at = absent ? now + pool->recheck_after : 0;
    pool->absent = absent;
    pool->absent_level = pool->level;
    pool->absent_at = now;
    pool->in_doubt = 0;
}

void lb_raise_level(const struct lb_row *row, int64_t bytes) {
    struct pool *pool = pool_of(row);
    if (!pool)
        return;
    follow_tree(pool);
    bool is_a_step = pool->level + bytes - pool->published >= STEP;
    if (is_a_step && pool == pools && pool->recheck_at && row->born >= pool->recheck_at)
        recheck_absent(pool, row->born);
    lb_correct_level(row, bytes);
    int64_t *fine = &fine_bytes[pool != pools], new_bytes = LB_MAX(pool->level - pool->highest, 0);
    if (*fine > 0 || new_bytes)
        LB_STORE(*fine, LB_MIN(LB_MAX(*fine - bytes + FINE_BYTES_EACH * new_bytes, 0),
                               MOST_FINE_BYTES(pool)));
    pool->highest += new_bytes;
    if (is_a_step)
        publish(pool);
}

/* If it `may_be_filled`, what was last found absent is not trusted: filling a block makes no row.
 */
static void consider_peak(struct pool *pool, bool may_be_filled) {
    struct lb_tree_pool *tree = pool->self.tree;
    int64_t others = lb_level_of_others(&pool->self);
    if (LB_LIKELY(lb_place_for(tree, others + pool->level - (may_be_filled ? 0 : pool->absent)) <
                  0))
        return;
    struct lb_peak figures = measure(pool);
    int64_t absent = absent_from(&figures), own = pool->level - absent;
    uint64_t now = lb_now();
    if (lb_sweep(&pool->self, now)) {
        /* One has been killed. This is the soonest that what the others hold can be noted. */
        if (pool == pools)
            lb_mark(tree, LB_SHORTAGE, others + own, now);
        others = lb_level_of_others(&pool->self);
    }
    int place = lb_place_for(tree, others + own);
    if (place >= 0)
        lb_mark(tree, place, others + own, now);
    follow_marks(pool, &figures);
    pool->in_doubt = absent - pool->absent;
    pool->absent = LB_MIN(pool->absent, absent);
    if (place < 0 && pool->in_doubt > 0)
        pool->recheck_at = now;
}

void lb_lower_level(const struct lb_row *row, uint64_t address, int64_t bytes) {
    struct pool *pool = pool_of(row);
    if (!pool)
        return;
    follow_tree(pool);
    if (pool->self.tree && pool->published - (pool->level - bytes) >= STEP)
        consider_peak(pool, bytes >= LARGE && row->born <= pool->absent_at);
    /* What is freed during exit stays in the log, even through compaction. */
    bool was_at_a_peak = row->born <= pool->newest_mark && !LB_LOAD(lb_header->stopping);
    int64_t untouched = 0;
    if (row->kind <= LB_MMAP && row->size >= LARGE && (was_at_a_peak || pool->in_doubt >= LARGE)) {
        untouched = lb_untouched_bytes(address, bytes / row->scale) * (double)row->scale;
        pool->in_doubt -= untouched;
        lb_discount_untouched(row, untouched);
    }
    uint64_t now = was_at_a_peak ? lb_now() : 0;
    for (int place = 0; was_at_a_peak && bytes > untouched && place < LB_PEAK_PLACES; place++)
        if (row->born <= peak_at(pool, place)->time)
            lb_add_to_peak(pool->places[place], row, bytes - untouched, now);
    lb_correct_level(row, -bytes);
}

void lb_publish_level(const struct lb_row *row) {
    struct pool *pool = pool_of(row);
    if (pool && pool->published - pool->level >= STEP)
        publish(pool);
}

/* The report is about a GPU's first failure, and a server may go on to have thousands. */
void lb_mark_shortage(int device) {
    LB_NEEDS_LOCK();
    struct pool *pool = gpu(device);
    struct lb_tree_pool *tree = pool ? pool->self.tree : NULL;
    if (!tree)
        return;
    consider_peak(pool, false);
    if (!LB_LOAD(tree->marks[LB_SHORTAGE].height))
        lb_mark(tree, LB_SHORTAGE, lb_level_of_others(&pool->self) + pool->level + 1, lb_now());
    follow_marks(pool, NULL);
}

void lb_leave_peaks(bool may_return) {
    if (!LB_LOAD(has_joined) || !lb_is_own_file())
        return;
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    if (!visit.inside)
        return;
    lb_lock();
    for (struct pool *pool = pools; pool < pools + LB_POOLS; pool++) {
        if (!pool->self.tree)
            continue;
        follow_tree(pool);
        consider_peak(pool, true);
        if (may_return) {
            lb_share_level(&pool->self, pool->published = 0);
            continue;
        }
        lb_stop_sharing(&pool->self);
        pool->self.tree = NULL;
        pool->is_alone = false;
    }
    lb_unlock();
}
