/* Sorts the Python objects that no root leads to into garbage, and objects that leaked a reference.
 *
 * Garbage is proved as the collector proves it. An object is garbage if all its references come
 * from other unreached objects, and the same is true of every object that leads to it. */
#include "walk.h"

#define MOST_SUSPECTS (1 << 24)
#define LONGEST_CYCLE_SHOWN 12

struct suspect {
    lb_object *object;
    uint32_t unexplained; /* references that do not come from other suspects */
    uint32_t referrer;    /* one more than the index of a suspect that refers to it */
    bool is_kept, is_passed;
};

static struct suspect *suspects;
static bool takes_every_type; /* otherwise only the types that the collector tracks */
static uint32_t suspect_count, *slots, slot_count, *kept, kept_count;
/* What only garbage refers to and the collector does not track: bytes, arrays, tables, buffers. */
static void **owned;
static uint32_t owned_count;

static uint32_t *slot_for(const lb_object *object) {
    uint32_t at = lb_mix((uintptr_t)object, 0) % slot_count;
    while (slots[at] && suspects[slots[at] - 1].object != object)
        at = (at + 1) % slot_count;
    return &slots[at];
}

static struct suspect *suspect_for(const lb_object *object) {
    uint32_t number = lb_set_has(&lb_reached, (uintptr_t)object) ? 0 : *slot_for(object);
    return number ? &suspects[number - 1] : NULL;
}

static void consider(struct lb_range block) {
    for (size_t offset = 0; offset <= 48; offset += 16)
        if (block.low + offset < block.high && lb_set_has(&lb_reached, block.low + offset))
            return;
    lb_object *object = lb_object_in(block);
    if (object && !lb_set_has(&lb_reached, (uintptr_t)object) && suspect_count < MOST_SUSPECTS &&
        (takes_every_type || lb_type_of(object)->flags & LB_HAS_COLLECTOR))
        suspects[suspect_count++] =
            (struct suspect){.object = object, .unexplained = object->references};
}

static void gather(void *unused) {
    (void)unused;
    lb_each_block(consider);
}

static int explain_reference(lb_object *object, void *referrer) {
    struct suspect *suspect = suspect_for(object);
    if (suspect) {
        suspect->unexplained--;
        suspect->referrer = (uintptr_t)referrer;
    }
    lb_progress++;
    return 0;
}

static int keep(lb_object *object, void *unused) {
    struct suspect *suspect = suspect_for(object);
    (void)unused;
    if (suspect && !suspect->is_kept) {
        suspect->is_kept = true;
        kept[kept_count++] = suspect - suspects;
    }
    lb_progress++;
    return 0;
}

static bool set_aside(void *address) {
    bool is_new = owned_count < MOST_SUSPECTS && lb_set_add(&lb_reached, (uintptr_t)address);
    if (is_new)
        owned[owned_count++] = address;
    return is_new;
}

/* A list, dict, set or buffer is the only owner of its storage, and points to it from one of its
 * first fields. So is an array that says so. Any other object may share a block with native code.
 */
static void set_storage_aside(void *argument) {
    enum { FIRST_FIELDS = 48, ARRAY_FLAGS = 64, OWNS_DATA = 4 };
    lb_object *object = argument;
    const struct lb_type *type = lb_type_of(object);
    enum lb_shape shape = lb_shape_of(object);
    if (shape < LB_SHAPE_CONTAINER || shape > LB_SHAPE_SET || type->item_size ||
        type->flags & LB_IS_STR ||
        (shape == LB_SHAPE_ARRAY && !(LB_AT(int, object, ARRAY_FLAGS) & OWNS_DATA)))
        return;
    for (size_t at = sizeof *object; at < LB_MIN(type->basic_size, FIRST_FIELDS); at += 8) {
        struct lb_range block;
        uintptr_t word = LB_AT(uintptr_t, object, at);
        if (lb_leads_somewhere_new(word) && lb_block_at(word, &block) && word == block.low &&
            !lb_object_in(block))
            set_aside((void *)word);
    }
}

static int set_aside_if_owned(lb_object *object, void *unused) {
    (void)unused;
    if (!lb_set_has(&lb_reached, (uintptr_t)object) && lb_is_object(object) &&
        object->references == 1 && set_aside(object))
        set_storage_aside(object);
    lb_progress++;
    return 0;
}

struct traversal {
    lb_object *object;
    int (*visit)(lb_object *, void *);
    uintptr_t number; /* passed to `visit` */
};

static void run_traversal(void *argument) {
    const struct traversal *work = argument;
    const struct lb_type *type = lb_type_of(work->object);
    if (lb_is_collected(work->object))
        type->traverse(work->object, work->visit, (void *)work->number);
    else if (takes_every_type && !(type->flags & LB_IS_STR)) /* such as a view, with its base */
        for (size_t at = sizeof(lb_object); at + 8 <= type->basic_size; at += 8)
            work->visit(LB_AT(lb_object *, work->object, at), NULL);
}

static bool traverse(uint32_t suspect, int (*visit)(lb_object *, void *)) {
    return lb_try(run_traversal, &(struct traversal){suspects[suspect].object, visit, suspect + 1});
}

/* Finds the unreached objects, and counts the references among them. */
static void find_suspects(void) {
    suspects = suspects ?: lb_scratch(MOST_SUSPECTS * sizeof *suspects);
    kept = kept ?: lb_scratch(MOST_SUSPECTS * sizeof *kept);
    suspect_count = kept_count = 0;
    lb_try(gather, NULL);
    if (slots)
        syscall(SYS_munmap, slots, slot_count * sizeof *slots);
    slot_count = 2 * suspect_count + 1;
    slots = lb_scratch(slot_count * sizeof *slots);
    for (uint32_t i = 0; i < suspect_count; i++, lb_progress++)
        *slot_for(suspects[i].object) = i + 1;
    for (uint32_t i = 0; i < suspect_count && lb_has_time(); i++)
        traverse(i, explain_reference);
}

/* Marks garbage as reached, so that a stale pointer cannot make it seem held. */
void lb_set_garbage_aside(void) {
    bool is_proved = true;
    find_suspects();
    for (uint32_t i = 0; i < suspect_count; i++)
        if (suspects[i].unexplained)
            keep(suspects[i].object, NULL);
    for (uint32_t next = 0; next < kept_count && lb_has_time(); next++)
        is_proved &= traverse(kept[next], keep);
    if (!is_proved || !lb_has_time())
        suspect_count = 0;
    for (uint32_t i = 0; i < suspect_count; i++, lb_progress++)
        if (!suspects[i].is_kept)
            lb_set_add(&lb_reached, (uintptr_t)suspects[i].object);
    owned = lb_scratch(MOST_SUSPECTS * sizeof *owned);
    for (uint32_t i = 0; i < suspect_count && lb_has_time(); i++)
        if (!suspects[i].is_kept) {
            lb_try(set_storage_aside, suspects[i].object);
            traverse(i, set_aside_if_owned);
        }
}

/* Goes from referrer to referrer until one comes up again, which is on the cycle that keeps the
 * suspect. Returns NULL if that cycle has been found before. */
static struct suspect *cycle_above(struct suspect *suspect) {
    struct suspect *at = suspect;
    for (; !at->is_passed && at->referrer; at = &suspects[at->referrer - 1], lb_progress++)
        at->is_passed = true;
    return at->referrer && !lb_set_has(&lb_reached, (uintptr_t)at->object) ? at : NULL;
}

/* A path names an object's attributes only if it comes to their dict from that object. So this goes
 * back along the cycle to something that is no dict, if it has any such. */
static struct suspect *before_any_dict(struct suspect *start) {
    struct suspect *at = start;
    while (lb_is_a(at->object, LB_IS_DICT) && ++lb_progress)
        if ((at = &suspects[at->referrer - 1]) == start)
            break;
    return at;
}

/* Adds a path that goes once round the cycle. Whatever the cycle keeps is then put beneath it. */
static void reach_cycle(struct suspect *start, uint32_t parent) {
    struct suspect *shown[LONGEST_CYCLE_SHOWN], *at = start;
    size_t length = 0;
    do /* backwards, so of a long cycle the part after `start` is left */
        shown[length++ % LONGEST_CYCLE_SHOWN] = at = &suspects[at->referrer - 1];
    while (at != start && ++lb_progress);
    for (size_t back = 1; back <= LB_MIN(length, LONGEST_CYCLE_SHOWN); back++)
        parent =
            lb_add_found(LB_FOUND_ON_CYCLE,
                         (uintptr_t)shown[(length - back) % LONGEST_CYCLE_SHOWN]->object, parent);
    uint32_t again = lb_reach_object(start->object, parent);
    if (again)
        lb_found[again].roles |= LB_ROLE_CLOSES_CYCLE;
}

void lb_reach_garbage(void) {
    uint32_t root = lb_add_found(LB_FOUND_GARBAGE, 0, 0);
    for (uint32_t i = 0; i < suspect_count; i++, lb_progress++)
        if (!suspects[i].is_kept)
            lb_set_remove(&lb_reached, (uintptr_t)suspects[i].object);
    for (uint32_t i = 0; i < owned_count; i++, lb_progress++)
        lb_set_remove(&lb_reached, (uintptr_t)owned[i]);
    for (uint32_t i = 0; i < suspect_count && lb_has_time(); i++) {
        struct suspect *start = suspects[i].is_kept ? NULL : cycle_above(&suspects[i]);
        if (start) {
            reach_cycle(before_any_dict(start), root);
            lb_follow_references();
        }
    }
    for (uint32_t i = 0; i < suspect_count; i++, lb_progress++)
        if (!suspects[i].is_kept)
            lb_reach_object(suspects[i].object, root);
    lb_follow_everything();
}

/* Only objects with an unexplained reference become roots. They are the cause of the leak, and
 * whatever they refer to is only kept by them. */
void lb_reach_lost_objects(void) {
    uint32_t root = lb_add_found(LB_FOUND_LOST, 0, 0);
    takes_every_type = true;
    find_suspects();
    for (uint32_t i = 0; i < suspect_count; i++, lb_progress++)
        if (suspects[i].unexplained)
            lb_reach_object(suspects[i].object, root);
    lb_follow_everything();
}

/* After a round in which holders were cut, reaches the objects that something still refers to,
 * other than those holders and each other. The `excused` may be owned by their item's native part.
 */
void lb_reach_natively_kept(const struct lb_set *excused) {
    uint32_t root = lb_add_found(LB_FOUND_UNNAMED, 0, 0);
    find_suspects();
    for (uint32_t i = 1; i < root; i++, lb_progress++)
        if (lb_object_of(&lb_found[i]) && lb_set_has(&lb_unscanned, lb_found[i].address))
            lb_try(run_traversal,
                   &(struct traversal){lb_object_of(&lb_found[i]), explain_reference, 0});
    for (uint32_t i = 0; i < suspect_count; i++, lb_progress++)
        if ((int32_t)suspects[i].unexplained > 0 &&
            !lb_set_has(excused, (uintptr_t)suspects[i].object))
            lb_reach_object(suspects[i].object, root);
    lb_follow_everything();
}
