/* The levels of all the server's processes, and the times of the highest separate peaks of their
 * sum.
 *
 * Any process of the server can write anything here, so whatever is read is checked before it is
 * used as an index, and no process is ever waited for. At worst, a race keeps a lower peak than it
 * should. The figures that are reported come from each process's own file. */
#include "tree.h"

#define UNIT_BITS 16
/* Two peaks are separate if the valley between them is this deep, and also this share of the lower
 * one's height above the floor. Otherwise the shoulders of one peak would take every place. */
#define LEAST_VALLEY (4 * LB_MIB)
#define VALLEY_SHARE 8
/* A peak must be this much higher than the one that it replaces, so a steady load soon marks none.
 */
#define LEAST_GAIN LB_MIB
#define GAIN_SHARE 64
#define SWEEP_EVERY (20 * LB_MS)
#define LONGEST_LOCK (100 * LB_MS) /* after which its holder is taken to have been killed */

struct tree {
    bool is_serving;
    struct lb_tree_pool pools[LB_POOLS];
};
_Static_assert(sizeof(struct tree) <= sizeof lb_shared_tables->peaks, "table layout");

#define SWAP(place, expected, value)                                                               \
    __atomic_compare_exchange_n(&(place), &(expected), value, false, __ATOMIC_ACQ_REL,             \
                                __ATOMIC_RELAXED)

static struct tree *shared(void) {
    LB_NEEDS_LOCK();
    return lb_shared_tables ? (struct tree *)lb_shared_tables->peaks : NULL;
}

struct lb_tree_pool *lb_find_tree_pool(uint64_t name) {
    for (int i = 0; shared() && i < LB_POOLS; i++) {
        uint64_t found = 0;
        if (SWAP(shared()->pools[i].name, found, name) || found == name)
            return &shared()->pools[i];
    }
    return NULL;
}

static uint32_t sharer_count(const struct lb_tree_pool *tree) {
    uint32_t count = LB_LOAD(tree->sharer_count);
    return LB_MIN(count, LB_MOST_SHARERS);
}

/* An earlier program of this process may have left its place. With no place to be had, the process
 * still adds the others' levels to its own. */
static bool find_place(struct lb_sharer *self) {
    struct lb_tree_pool *tree = self->tree;
    for (self->place = 0; self->place < LB_MOST_SHARERS; self->place++)
        if (LB_LOAD(tree->sharers[self->place]) >> 32 == self->pid)
            return true;
    for (self->place = 0; self->place < LB_MOST_SHARERS; self->place++) {
        uint64_t none = 0;
        if (!SWAP(tree->sharers[self->place], none, (uint64_t)self->pid << 32))
            continue;
        for (uint32_t count = 0; count <= self->place;)
            if (SWAP(tree->sharer_count, count, self->place + 1))
                break;
        return true;
    }
    return false;
}

static bool has_place(const struct lb_sharer *self) {
    return self->place < LB_MOST_SHARERS &&
           LB_LOAD(self->tree->sharers[self->place]) >> 32 == self->pid;
}

int64_t lb_level_of_others(const struct lb_sharer *self) {
    int64_t sum = 0;
    for (uint32_t i = 0, count = sharer_count(self->tree); i < count; i++) {
        uint64_t sharer = LB_LOAD(self->tree->sharers[i]);
        sum += sharer >> 32 == self->pid ? 0 : (uint32_t)sharer;
    }
    return sum << UNIT_BITS;
}

static void note_level(struct lb_tree_pool *tree, int64_t level) {
    if (level < LB_LOAD(tree->valley))
        LB_STORE(tree->valley, level);
    if (level < LB_LOAD(tree->floor))
        LB_STORE(tree->floor, level);
}

void lb_share_level(struct lb_sharer *self, int64_t level) {
    uint32_t units = LB_MIN(LB_MAX(level, 0) >> UNIT_BITS, UINT32_MAX);
    if (has_place(self) || (self->place < LB_MOST_SHARERS && find_place(self)))
        LB_STORE(self->tree->sharers[self->place], (uint64_t)self->pid << 32 | units);
    note_level(self->tree, level + lb_level_of_others(self));
}

void lb_stop_sharing(struct lb_sharer *self) {
    if (has_place(self))
        LB_STORE(self->tree->sharers[self->place], 0);
    self->place = LB_MOST_SHARERS;
    note_level(self->tree, lb_level_of_others(self));
}

/* A process that was killed could not take its level out. */
bool lb_sweep(struct lb_sharer *self, uint64_t now) {
    struct lb_tree_pool *tree = self->tree;
    if (now - LB_LOAD(tree->swept_at) < SWEEP_EVERY)
        return false;
    LB_STORE(tree->swept_at, now);
    bool has_swept = false;
    for (uint32_t i = 0, count = sharer_count(tree); i < count; i++) {
        uint64_t sharer = LB_LOAD(tree->sharers[i]);
        if (sharer && sharer >> 32 != self->pid && !lb_has_memory(sharer >> 32))
            has_swept |= SWAP(tree->sharers[i], sharer, 0);
    }
    return has_swept;
}

void lb_note_serving(void) {
    if (shared() && !LB_LOAD(shared()->is_serving))
        LB_STORE(shared()->is_serving, true);
}

/* Start-up's highest peak keeps its place for good, and the others give theirs up. */
static void end_start_up(struct lb_tree_pool *tree) {
    if (LB_LOAD(tree->is_serving) ||
        !(lb_header->first_request || (shared() && LB_LOAD(shared()->is_serving))) ||
        __atomic_exchange_n(&tree->is_serving, true, __ATOMIC_ACQ_REL))
        return;
    int highest = 0;
    for (int place = 1; place < LB_SHORTAGE; place++)
        if (LB_LOAD(tree->marks[place].height) > LB_LOAD(tree->marks[highest].height))
            highest = place;
    LB_STORE(tree->of_start_up, highest + 1);
    for (int place = 0; place < LB_PEAK_PLACES; place++)
        if (place != highest)
            LB_STORE(tree->marks[place].height, 0);
    LB_STORE(tree->newest, 0);
    LB_STORE(tree->floor, LB_LOAD(tree->valley));
}

static int lowest_place(const struct lb_tree_pool *tree) {
    int lowest = -1;
    for (int place = 0; place < LB_SHORTAGE; place++)
        if ((uint32_t)place + 1 != LB_LOAD(tree->of_start_up) &&
            (lowest < 0 ||
             LB_LOAD(tree->marks[place].height) < LB_LOAD(tree->marks[lowest].height)))
            lowest = place;
    return lowest < 0 ? 0 : lowest;
}

int lb_place_for(struct lb_tree_pool *tree, int64_t height) {
    end_start_up(tree);
    uint32_t newest = LB_LOAD(tree->newest) - 1;
    bool has_newest = newest < LB_SHORTAGE;
    double floor = LB_LOAD(tree->floor), lower = height;
    if (has_newest)
        lower = LB_MIN(lower, LB_LOAD(tree->marks[newest].height));
    bool is_separate =
        lower - LB_LOAD(tree->valley) >= LB_MAX(LEAST_VALLEY, (lower - floor) / VALLEY_SHARE);
    if (!is_separate && !has_newest)
        return -1;
    int place = is_separate ? lowest_place(tree) : (int)newest;
    double gain = LB_MAX(LEAST_GAIN, (height - floor) / GAIN_SHARE);
    return height - gain >= LB_LOAD(tree->marks[place].height) ? place : -1;
}

/* If another process is making a mark, it is of the same moment. */
void lb_mark(struct lb_tree_pool *tree, int place, int64_t height, uint64_t now) {
    uint64_t locked_at = LB_LOAD(tree->locked_at);
    if ((locked_at && (locked_at > now ? locked_at - now : now - locked_at) < LONGEST_LOCK) ||
        !SWAP(tree->locked_at, locked_at, now))
        return;
    LB_STORE(tree->marks[place].height, height);
    LB_STORE(tree->marks[place].time, now);
    if (place != LB_SHORTAGE) {
        LB_STORE(tree->newest, place + 1);
        LB_STORE(tree->valley, height);
    }
    __atomic_add_fetch(&tree->changes, 1, __ATOMIC_RELEASE);
    LB_PUBLISH(tree->locked_at, 0);
}

/* It stays above 0, or its place would be free. */
void lb_lower_mark(struct lb_tree_pool *tree, int place, int64_t bytes) {
    int64_t height = LB_LOAD(tree->marks[place].height);
    if (height > bytes)
        SWAP(tree->marks[place].height, height, height - bytes);
}
