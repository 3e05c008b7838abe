/* Writes the paths that lead to the targets, as a tree of hops. capture/heap_walks.py reads it. */
#include "walk.h"

#define HOPS_FOR_A_TARGET 5
#define SPARE_HOPS 256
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
static struct lb_hop *hops;
static uint32_t hop_count = 1, hop_room, lost_root, free_list_root;
static struct slot *text_slots, *hop_slots, *target_slots;

static size_t room_for_texts(size_t targets) {
    return LEAST_TEXT_BYTES + targets * TEXT_BYTES_FOR_A_TARGET;
}

size_t lb_answer_bytes(size_t targets) {
    return sizeof(struct lb_walk_result) + targets * sizeof(struct lb_held) +
           room_for_texts(targets) +
           (targets * HOPS_FOR_A_TARGET + SPARE_HOPS) * sizeof(struct lb_hop);
}
_Static_assert((LB_MOST_TARGETS + LB_MOST_SEGMENTS) * HOPS_FOR_A_TARGET + SPARE_HOPS < SLOTS,
               "a table never fills");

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

static uint32_t add_hop(uint32_t parent, enum lb_shape shape) {
    if (hop_count == hop_room)
        return 0;
    hops[hop_count] = (struct lb_hop){
        .parent = parent, .link = LB_LINK_INDIRECT, .shape = shape, .items = -1, .limit = -1};
    return hop_count++;
}

struct description {
    const struct lb_found *found;
    struct lb_hop *hop;
};

static void describe(void *argument) {
    const struct description *work = argument;
    const struct lb_hop *parent = &hops[work->hop->parent];
    lb_describe_hop(work->found, work->hop, parent, &hops[parent->parent]);
}

/* Returns the hop for an entry of lb_found, adding it and its ancestors if need be. Returns 0 if
 * there is no room. */
static uint32_t hop_for(uint32_t index) {
    const struct lb_found *found = &lb_found[index];
    if (slot_for(hop_slots, index)->key)
        return slot_for(hop_slots, index)->value;
    uint32_t parent = found->parent ? hop_for(found->parent) : 0;
    uint32_t hop = found->parent && !parent ? 0 : add_hop(parent, LB_SHAPE_OTHER);
    if (hop) {
        has_lost_a_text = false;
        lb_try(describe, &(struct description){found, &hops[hop]});
        hop = has_lost_a_text ? 0 : hop;
        *slot_for(hop_slots, index) = (struct slot){index, hop};
    }
    return hop;
}

/* Replaces a target's address with the one under which it would appear in lb_found. */
static void locate(void *argument) {
    uintptr_t *address = argument;
    struct lb_range block;
    *address = lb_block_at(*address, &block) ? (uintptr_t)lb_object_in(block) ?: block.low : 0;
}

/* The target goes under the "lost" root. That is a proof only if the heap walk turns out to be
 * complete. */
static uint32_t hop_for_unreached(uintptr_t address) {
    struct lb_range block;
    lost_root = lost_root ?: add_hop(0, LB_SHAPE_LOST);
    uint32_t hop = lost_root ? add_hop(lost_root, LB_SHAPE_BLOCK) : 0;
    if (hop && lb_block_at(address, &block) && lb_object_in(block)) {
        hops[hop].shape = LB_SHAPE_OTHER;
        hops[hop].type = lb_keep_text(lb_type_of((lb_object *)address)->name);
    }
    return hop;
}

/* Dead tuples are linked to each other, so the search gives them all to whatever has one stale
 * pointer. They go under a root of their own instead. */
static uint32_t hop_for_dead_tuple(void) {
    free_list_root = free_list_root ?: add_hop(0, LB_SHAPE_FREE_LIST);
    return free_list_root ? add_hop(free_list_root, LB_SHAPE_BLOCK) : 0;
}

static uint32_t hop_for_target(const struct lb_target *target, uintptr_t address) {
    if (!address)
        return 0;
    if (lb_is_dead_tuple(target->range))
        return hop_for_dead_tuple();
    uint32_t index = slot_for(target_slots, address)->value;
    return index ? hop_for(index) : hop_for_unreached(address);
}

static void find_targets_in_graph(uintptr_t *addresses) {
    for (size_t i = 0; i < lb_job->target_count; i++) {
        addresses[i] = lb_job->targets[i].range.low;
        if (!lb_try(locate, &addresses[i]))
            addresses[i] = 0;
        slot_for(target_slots, addresses[i])->key = addresses[i];
    }
    for (uint32_t index = 1; index < lb_found_count; index++, lb_progress++) {
        struct slot *slot = slot_for(target_slots, lb_found[index].address);
        if (slot->key && lb_found[index].kind <= LB_FOUND_BLOCK)
            slot->value = index;
    }
}

void lb_write_answer(void) {
    struct lb_walk_result *answer = lb_job->answer;
    struct lb_held *held = (struct lb_held *)(answer + 1);
    size_t count = lb_job->target_count;
    uintptr_t *addresses = lb_scratch(count * sizeof *addresses);
    hop_room = count * HOPS_FOR_A_TARGET + SPARE_HOPS;
    hops = lb_scratch(hop_room * sizeof *hops);
    texts = lb_scratch(text_room = room_for_texts(count));
    text_slots = lb_scratch(3 * SLOTS * sizeof *text_slots);
    hop_slots = text_slots + SLOTS;
    target_slots = hop_slots + SLOTS;
    find_targets_in_graph(addresses);
    /* Go through the targets in a scattered order, by a prime stride larger than any count. If room
     * runs out, the targets that are left out are then spread evenly. */
    for (size_t turn = 0; turn < count; turn++) {
        size_t i = turn * 65537 % count;
        const struct lb_target *target = &lb_job->targets[i];
        uint32_t hop = hop_for_target(target, addresses[i]);
        if (hop)
            held[answer->held_count++] =
                (struct lb_held){target->range.low, target->key, hop, target->kind};
    }
    char *end = mempcpy(held + answer->held_count, hops, hop_count * sizeof *hops);
    memcpy(end, texts, text_bytes);
    answer->hop_count = hop_count;
    answer->text_bytes = text_bytes;
}
