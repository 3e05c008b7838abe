/* Sorts the Python objects that no root leads to into garbage, and objects that leaked a reference.
 *
 * Garbage is proved as the collector proves it. An object is garbage if all its references come
 * from other unreached objects, and the same is true of every object that leads to it. */
#include "walk.h"

#define MOST_SUSPECTS (1 << 24)

struct suspect {
    lb_object *object;
    uint32_t unexplained; /* references that do not come from other suspects */
    bool is_kept;
};

static struct suspect *suspects;
static bool takes_every_type; /* otherwise only the types that the collector tracks */
static uint32_t suspect_count, *slots, slot_count, *kept, kept_count;
/* Objects that only garbage refers to, and that the collector does not track: bytes, arrays. */
static lb_object **owned;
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
        suspects[suspect_count++] = (struct suspect){object, object->references, false};
}

static void gather(void *unused) {
    (void)unused;
    lb_each_block(consider);
}

static int explain_reference(lb_object *object, void *unused) {
    struct suspect *suspect = suspect_for(object);
    (void)unused;
    if (suspect)
        suspect->unexplained--;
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

static int set_aside_if_owned(lb_object *object, void *unused) {
    (void)unused;
    if (owned_count < MOST_SUSPECTS && !lb_set_has(&lb_reached, (uintptr_t)object) &&
        lb_is_object(object) && object->references == 1 &&
        lb_set_add(&lb_reached, (uintptr_t)object))
        owned[owned_count++] = object;
    lb_progress++;
    return 0;
}

struct traversal {
    lb_object *object;
    int (*visit)(lb_object *, void *);
};

static void run_traversal(void *argument) {
    const struct traversal *work = argument;
    const struct lb_type *type = lb_type_of(work->object);
    if (lb_is_collected(work->object))
        type->traverse(work->object, work->visit, NULL);
    else if (takes_every_type && !(type->flags & LB_IS_STR)) /* such as a view, with its base */
        for (size_t at = sizeof(lb_object); at + 8 <= type->basic_size; at += 8)
            work->visit(LB_AT(lb_object *, work->object, at), NULL);
}

static bool traverse(uint32_t suspect, int (*visit)(lb_object *, void *)) {
    return lb_try(run_traversal, &(struct traversal){suspects[suspect].object, visit});
}

/* Finds the unreached objects, and counts the references among them. */
static void find_suspects(void) {
    suspects = suspects ?: lb_scratch(MOST_SUSPECTS * sizeof *suspects);
    kept = kept ?: lb_scratch(MOST_SUSPECTS * sizeof *kept);
    suspect_count = kept_count = 0;
    lb_try(gather, NULL);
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
        if (!suspects[i].is_kept)
            traverse(i, set_aside_if_owned);
}

void lb_reach_garbage(void) {
    uint32_t root = lb_add_found(LB_FOUND_GARBAGE, 0, 0);
    for (uint32_t i = 0; i < suspect_count; i++, lb_progress++)
        if (!suspects[i].is_kept)
            lb_add_found(LB_FOUND_OBJECT, (uintptr_t)suspects[i].object, root);
    for (uint32_t i = 0; i < owned_count; i++, lb_progress++)
        lb_add_found(LB_FOUND_OBJECT, (uintptr_t)owned[i], root);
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
