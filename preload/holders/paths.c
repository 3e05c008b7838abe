/* Copies the paths to the targets out of a search's tree, which the next round overwrites. */
#include "walk.h"

#define STEPS_FOR_A_TARGET 12
#define SPARE_STEPS 2048
#define TRITON_TYPES "c_python_backend_utils."

struct lb_trace *lb_traces;
size_t lb_trace_count;
struct lb_found *lb_paths;
uint32_t lb_path_count = 1, *lb_path_classes;

static uint32_t room_a_round, round_end;

/* A hash table from an index of lb_found, or from an address, to a number. */
static struct table {
    struct slot {
        uint64_t key;
        uint32_t value;
    } *slots;
    size_t size;
} copied, wanted;

static struct table new_table(size_t most) {
    return (struct table){lb_scratch((2 * most + 1) * sizeof(struct slot)), 2 * most + 1};
}

static struct slot *slot_for(struct table table, uint64_t key) {
    size_t at = lb_mix(key, 0) % table.size;
    while (table.slots[at].key && table.slots[at].key != key)
        at = (at + 1) % table.size;
    return &table.slots[at];
}

/* Each of these returns an index into lb_paths, or 0 if there is no room. */
static uint32_t add(struct lb_found step) {
    if (lb_path_count >= round_end)
        return 0;
    lb_paths[lb_path_count] = step;
    return lb_path_count++;
}

static uint32_t path_to(uint32_t index) {
    if (slot_for(copied, index)->key)
        return slot_for(copied, index)->value;
    struct lb_found step = lb_found[index];
    if (step.parent && !(step.parent = path_to(step.parent)))
        return 0;
    step.kind = step.kind == LB_FOUND_ON_CYCLE ? LB_FOUND_OBJECT : step.kind;
    uint32_t path = add(step);
    if (path && step.kind == LB_FOUND_BLOCK)
        lb_path_classes[path] = lb_classes_leading_to(index);
    if (path)
        *slot_for(copied, index) = (struct slot){index, path};
    return path;
}

static uint32_t path_under(enum lb_found_kind kind, const lb_object *object) {
    static uint32_t roots[LB_FOUND_INTERNED + 1];
    roots[kind] = roots[kind] ?: add((struct lb_found){.kind = kind});
    struct lb_found step = {.address = (uintptr_t)object,
                            .parent = roots[kind],
                            .kind = object ? LB_FOUND_OBJECT : LB_FOUND_BLOCK,
                            .is_indirect = true};
    return roots[kind] ? add(step) : 0;
}

static bool has_a_name(uint32_t index) {
    while (lb_found[index].parent)
        index = lb_found[index].parent;
    return index && lb_found[index].kind < LB_FOUND_GLOBAL;
}

static void keep_path(void *argument) {
    struct lb_trace *trace = argument;
    uint32_t index = slot_for(wanted, trace->address)->value, *end = &trace->ends[lb_round];
    struct lb_range block;
    const lb_object *object = lb_block_at(trace->address, &block) ? lb_object_in(block) : NULL;
    if (lb_round)
        *end = index ? path_to(index) : 0;
    /* Dead tuples are linked to each other, so the search gives them all to whatever has one stale
     * pointer. They go under a root of their own instead. */
    else if (lb_is_dead_tuple(lb_job->targets[trace - lb_traces].range))
        *end = path_under(LB_FOUND_FREE_LIST, NULL);
    /* One stale pointer to the table of interned strings would likewise give them all its name. */
    else if (object && lb_is_immortal_string(object) &&
             (!has_a_name(index) || lb_found[index].roles & LB_ROLE_DOUBTFUL))
        *end = path_under(LB_FOUND_INTERNED, object);
    else /* "lost" is a proof only if the search was complete */
        *end = index ? path_to(index) : path_under(LB_FOUND_LOST, object);
}

/* Keeps this round's path to each target that is wanted. */
void lb_keep_paths(void) {
    round_end = lb_path_count + room_a_round;
    memset(copied.slots, 0, copied.size * sizeof *copied.slots);
    memset(wanted.slots, 0, wanted.size * sizeof *wanted.slots);
    for (size_t i = 0; i < lb_trace_count; i++)
        if (lb_traces[i].is_wanted)
            slot_for(wanted, lb_traces[i].address)->key = lb_traces[i].address;
    for (uint32_t index = 1; index < lb_found_count; index++, lb_progress++) {
        struct slot *slot = slot_for(wanted, lb_found[index].address);
        if (slot->key && !slot->value && lb_found[index].kind <= LB_FOUND_BLOCK)
            slot->value = index;
    }
    for (size_t turn = 0; turn < lb_trace_count; turn++)
        if (lb_traces[lb_trace_in_turn(turn)].is_wanted)
            lb_try(keep_path, &lb_traces[lb_trace_in_turn(turn)]);
}

/* What is in use inside a Triton stub's region has no rows, but each part belongs to a request, a
 * response or a tensor of the stub's. A sample of those become targets, in the search's order. */
static void add_region_users(void *unused) {
    struct lb_target *users = lb_job->targets + lb_job->target_count;
    const struct lb_type *last = NULL;
    bool is_tritons = false;
    (void)unused;
    if (!lb_module_named("c_python_backend_utils"))
        return;
    for (uint32_t index = 1, seen = 0; index < lb_found_count; index++, lb_progress++) {
        const lb_object *object = lb_object_of(&lb_found[index]);
        if (object && lb_type_of(object) != last)
            is_tritons =
                !strncmp((last = lb_type_of(object))->name, TRITON_TYPES, strlen(TRITON_TYPES));
        if (!object || !is_tritons)
            continue;
        size_t place = seen < LB_MOST_REGION_USERS ? seen : lb_mix(seen, 0) % (seen + 1);
        lb_job->region_user_count += seen++ < LB_MOST_REGION_USERS;
        if (place < LB_MOST_REGION_USERS)
            users[place] =
                (struct lb_target){{(uintptr_t)object, (uintptr_t)object}, seen, LB_SHM_POOL};
    }
}

static void locate(void *argument) {
    struct lb_trace *trace = argument;
    struct lb_range block;
    if (lb_block_at(lb_job->targets[trace - lb_traces].range.low, &block))
        trace->address = (uintptr_t)lb_object_in(block) ?: block.low;
    trace->is_wanted = trace->address;
}

void lb_start_paths(void) {
    if (lb_job->has_python)
        lb_try(add_region_users, NULL);
    lb_trace_count = lb_job->target_count + lb_job->region_user_count;
    room_a_round = lb_trace_count * STEPS_FOR_A_TARGET + SPARE_STEPS;
    lb_traces = lb_scratch(lb_trace_count * sizeof *lb_traces);
    lb_paths = lb_scratch((1 + LB_MOST_ROUNDS * room_a_round) * sizeof *lb_paths);
    lb_path_classes = lb_scratch((1 + LB_MOST_ROUNDS * room_a_round) * sizeof *lb_path_classes);
    copied = new_table(room_a_round);
    wanted = new_table(lb_trace_count);
    for (size_t i = 0; i < lb_trace_count; i++)
        lb_try(locate, &lb_traces[i]);
    lb_start_answer();
    lb_keep_paths();
}
