/* Writes the paths that lead to the targets, as a tree of hops. capture/heap_walks.py reads it. */
#include "walk.h"

#define HOPS_FOR_A_TARGET 6
#define SPARE_HOPS 1024
#define LEAST_TEXT_BYTES (64 << 10)
#define TEXT_BYTES_FOR_A_TARGET 48
#define SLOTS (1 << 17)

struct slot {
    uint64_t key;
    uint32_t value;
};

static char *texts;
static uint32_t text_bytes = 1, text_room, text_count; /* 0 is the empty text */
static bool has_lost_a_text;
static struct slot *text_slots;
static struct lb_hop *hops;
static uint32_t hop_count = 1, hop_room, *hop_of_path;

static size_t room_for_texts(size_t targets) {
    return LEAST_TEXT_BYTES + targets * TEXT_BYTES_FOR_A_TARGET;
}

static size_t room_for_hops(size_t targets) {
    return targets * HOPS_FOR_A_TARGET + SPARE_HOPS;
}

static size_t room_for_held(size_t targets) {
    return 3 * (targets + LB_MOST_REGION_USERS);
}

size_t lb_answer_bytes(size_t targets) {
    return sizeof(struct lb_walk_result) + room_for_held(targets) * sizeof(struct lb_held) +
           room_for_texts(targets) + room_for_hops(targets) * sizeof(struct lb_hop);
}

void lb_start_answer(void) {
    texts = lb_scratch(text_room = room_for_texts(lb_job->target_count));
    text_slots = lb_scratch(SLOTS * sizeof *text_slots);
}

static struct slot *slot_for(struct slot *slots, uint64_t key) {
    size_t at = lb_mix(key, 0) % SLOTS;
    while (slots[at].key && slots[at].key != key)
        at = (at + 1) % SLOTS;
    return &slots[at];
}

size_t lb_text_room(void) {
    return text_room - text_bytes;
}

uint32_t lb_keep_text(const char *text) {
    size_t bytes = strlen(text) + 1;
    struct slot *slot = slot_for(text_slots, lb_hash_text(text));
    if (!slot->key && text_bytes + bytes <= text_room && text_count++ < SLOTS / 2) {
        *slot = (struct slot){lb_hash_text(text), text_bytes};
        memcpy(texts + text_bytes, text, bytes);
        text_bytes += bytes;
    }
    has_lost_a_text |= !slot->key;
    return slot->value;
}

struct description {
    const struct lb_found *path;
    struct lb_hop *hop;
};

static void describe(void *argument) {
    const struct description *work = argument;
    const struct lb_hop *parent = &hops[work->hop->parent];
    lb_describe_hop(work->path, work->hop, parent, &hops[parent->parent]);
}

/* Returns the hop for an entry of lb_paths, adding it and its ancestors if need be. Returns 0 if
 * there is no room. */
static uint32_t hop_for(uint32_t index) {
    const struct lb_found *path = &lb_paths[index];
    if (!index || hop_of_path[index])
        return hop_of_path[index];
    uint32_t parent = hop_for(path->parent), hop = hop_count;
    if ((path->parent && !parent) || hop_count == hop_room)
        return 0;
    hops[hop_count++] = (struct lb_hop){
        .parent = parent, .link = LB_LINK_INDIRECT, .roles = path->roles, .items = -1, .limit = -1};
    has_lost_a_text = false;
    lb_try(describe, &(struct description){path, &hops[hop]});
    return hop_of_path[index] = has_lost_a_text ? 0 : hop;
}

/* Adds all of a target's paths, and returns their count. If one does not fit, none is added. */
static int add_paths(size_t i, struct lb_held *held) {
    const struct lb_target *target = &lb_job->targets[i];
    const struct lb_trace *trace = &lb_traces[i];
    int round = 0;
    for (; round < (int)LB_COUNT(trace->ends) && trace->ends[round]; round++) {
        held[round] = (struct lb_held){target->range.low, target->key, hop_for(trace->ends[round]),
                                       target->kind,      round,       trace->fate};
        if (!held[round].hop)
            return 0;
    }
    return round;
}

/* Naming comes after the last search, as it creates dicts and takes references. */
void lb_write_answer(void) {
    struct lb_walk_result *answer = lb_job->answer;
    struct lb_held *held = (struct lb_held *)(answer + 1);
    size_t held_room = room_for_held(lb_job->target_count) - LB_COUNT(lb_traces->ends);
    hop_room = room_for_hops(lb_job->target_count);
    hops = lb_scratch(hop_room * sizeof *hops);
    hop_of_path = lb_scratch(lb_path_count * sizeof *hop_of_path);
    for (size_t turn = 0; turn < lb_trace_count && answer->held_count <= held_room; turn++)
        answer->held_count += add_paths(lb_trace_in_turn(turn), held + answer->held_count);
    char *end = mempcpy(held + answer->held_count, hops, hop_count * sizeof *hops);
    memcpy(end, texts, text_bytes);
    answer->hop_count = hop_count;
    answer->text_bytes = text_bytes;
}
