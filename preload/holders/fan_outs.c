/* Finds the holder on each of a round's paths, and cuts it.
 *
 * The holder is the outermost object at which the items fan out: one that has kept gaining children
 * with targets beneath them. An object whose children were all there early on is only on the way,
 * however much grows beneath those children. */
#include "walk.h"

#define LEAST_ITEMS 4
/* An object that is no container may have this many fields. More must be the items of a C type. */
#define MOST_FIELDS 32
/* A leak has half of its targets under the items that came in the later half. */
#define LEAST_LATE_PART 5
/* Where no request shows when start-up ended, a fan-out is cut only if it was filled over this part
 * of the time, or until its last such part. Cutting a table of models would hide what is in them.
 */
#define LONG_PART 8

struct lb_set lb_unscanned, lb_cut, lb_spared;

static struct node {
    uint64_t first, last; /* the births of the targets beneath it */
    uint32_t targets, seen, items, fields;
    uint32_t late; /* targets under the children that were first seen in the later half of them */
} *nodes;

static struct birth {
    struct lb_range time;
    uint32_t end;
} *births;
static size_t birth_count;
static struct lb_range all_births;

static bool has_a_birth(const struct lb_target *target) {
    return target->kind != LB_SHM && target->kind != LB_SHM_POOL;
}

static bool is_of_serving(const struct lb_target *target) {
    return !has_a_birth(target) || target->key >= lb_job->serving_since;
}

static void widen(struct lb_range *range, uint64_t value) {
    *range = (struct lb_range){LB_MIN(range->low, value), LB_MAX(range->high, value)};
}

/* Segments and the users of a region have only serial numbers, which are spread over the time. */
static void list_births(void) {
    struct lb_range keys[LB_SHM_POOL + 1];
    for (size_t kind = 0; kind < LB_COUNT(keys); kind++)
        keys[kind] = (struct lb_range){UINTPTR_MAX, 0};
    all_births = (struct lb_range){UINTPTR_MAX, 0};
    for (size_t i = 0; i < lb_trace_count; i++) {
        const struct lb_target *target = &lb_job->targets[i];
        if (is_of_serving(target))
            widen(has_a_birth(target) ? &all_births : &keys[target->kind], target->key);
    }
    if (!all_births.high)
        all_births = (struct lb_range){0, LB_SECOND};
    birth_count = 0;
    for (size_t i = 0; i < lb_trace_count; i++) {
        const struct lb_target *target = &lb_job->targets[i];
        uint64_t born = target->key;
        if (!lb_traces[i].ends[lb_round] || !is_of_serving(target))
            continue;
        if (!has_a_birth(target)) {
            struct lb_range own = keys[target->kind];
            born = all_births.low + (all_births.high - all_births.low) *
                                        ((double)(born - own.low) / (own.high - own.low + 1));
        }
        births[birth_count++] = (struct birth){{born, born}, lb_traces[i].ends[lb_round]};
    }
    lb_sort_ranges(births, birth_count, sizeof *births);
}

enum relation { NONE, ITEM, FIELD };

static enum relation relation_to_parent(const struct lb_found *step) {
    const struct lb_found *parent = &lb_paths[step->parent];
    lb_object *object = lb_object_of(parent);
    if (parent->kind == LB_FOUND_THREADS || parent->kind == LB_FOUND_ATEXIT)
        return ITEM;
    if (!step->parent || !object || !parent->parent) /* the last is a module's globals */
        return NONE;
    if (step->kind == LB_FOUND_BLOCK || step->is_indirect)
        return step->roles & LB_ROLE_DOUBTFUL && !lb_path_classes[step - lb_paths] ? NONE : ITEM;
    enum lb_shape shape = lb_shape_of(object);
    if (lb_is_record(object) || shape == LB_SHAPE_ARRAY)
        return NONE;
    return lb_items_in(object) >= 0 ? ITEM : FIELD;
}

static void count_births(void) {
    for (const struct birth *birth = births; birth < births + birth_count; birth++)
        for (uint32_t at = birth->end; at; at = lb_paths[at].parent, lb_progress++) {
            nodes[at].first = nodes[at].targets++ ? nodes[at].first : birth->time.low;
            nodes[at].last = birth->time.low;
        }
    for (const struct birth *birth = births; birth < births + birth_count; birth++)
        for (uint32_t at = birth->end; at; at = lb_paths[at].parent, lb_progress++) {
            struct node *parent = &nodes[lb_paths[at].parent];
            enum relation relation = nodes[at].seen++ ? NONE : relation_to_parent(&lb_paths[at]);
            parent->items += relation == ITEM;
            parent->fields += relation == FIELD;
            parent->late += relation && 2 * parent->seen >= parent->targets ? nodes[at].targets : 0;
        }
}

static bool fans_out_to(const struct lb_found *step) {
    const struct node *parent = &nodes[step->parent];
    uint64_t long_time = (all_births.high - all_births.low) / LONG_PART;
    bool is_of_start_up = !lb_job->serving_since && parent->last - parent->first < long_time &&
                          parent->last + long_time < all_births.high;
    if (parent->late * LEAST_LATE_PART < parent->targets || is_of_start_up)
        return false;
    enum relation relation = relation_to_parent(step);
    return relation == ITEM ? parent->items >= LEAST_ITEMS
                            : relation == FIELD && parent->fields > MOST_FIELDS;
}

/* Whether the child has been growing for as long as its parent, so that the holder is inside it. */
static bool grows_itself(const struct lb_found *step) {
    const struct node *own = &nodes[step - lb_paths], *parent = &nodes[step->parent];
    return own->targets >= LEAST_ITEMS &&
           2 * (own->last - own->first) > parent->last - parent->first &&
           own->targets * LB_MIN(parent->items + parent->fields, 16u) > 2 * parent->targets;
}

/* Cuts the outermost fan-out on the way to this step. Returns false if there is none. */
static bool cut_above(struct lb_found *step) {
    struct lb_found *parent = &lb_paths[step->parent];
    if (!step->parent)
        return step->kind > LB_FOUND_GLOBAL; /* nothing under such a root has a holder */
    if (cut_above(parent))
        return true;
    if (!fans_out_to(step))
        return false;
    if (grows_itself(step)) {
        lb_set_add(&lb_spared, step->address);
        return false;
    }
    step->roles |= LB_ROLE_ITEM;
    lb_set_add(&lb_unscanned, parent->address);
    /* An object whose items are all in its native part keeps its references. */
    if ((step->kind != LB_FOUND_BLOCK && !step->is_indirect) || step->depth == LB_DEEPEST)
        lb_set_add(&lb_cut, parent->address);
    return true;
}

void lb_cut_fan_outs(void) {
    nodes = lb_scratch(lb_path_count * sizeof *nodes);
    births = births ?: lb_scratch(lb_trace_count * sizeof *births);
    list_births();
    count_births();
    for (size_t i = 0; i < birth_count; i++, lb_progress++)
        cut_above(&lb_paths[births[i].end]);
    syscall(SYS_munmap, nodes, lb_path_count * sizeof *nodes);
}
