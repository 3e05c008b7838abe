/* Builds the tree of everything that has been reached. Whatever reaches a block first is its
 * parent.
 *
 * An object's references are exact: they come from its type's tp_traverse, as the collector's do.
 * Everything else is scanned for words that look like pointers, and that waits until no reference
 * is left to follow.
 *
 * A block's unused bytes, and an object's padding, hold stale pointers, which could make an
 * innocent block seem to be the holder. Two things make that unlikely. The search goes out from all
 * roots at once, and a real owner is nearer to most of what it owns than a stray pointer is. And
 * the pointers that are most often stale are followed last: those into the middle of a block, and
 * those in a container's table or a buffer's data. */
#include <stdlib.h>

#include "walk.h"

#define MOST_FOUND (1 << 25)
#define MOST_DOUBTFUL (1 << 21)
#define LEAST_ADDRESS (64 << 10)
#define ADDRESS_BITS 48
#define MOST_SLACK 32 /* the most bytes that an allocator adds to a block */
#define LARGE_BLOCK (64 << 10)
/* A limited cache is searched late only if it has this many items. One with fewer, like a cache
 * around a function that loads a model, is treated as an ordinary object. */
#define LEAST_ITEMS_PUT_OFF 8
enum { STRING_STATE = 32, COMPACT_ASCII = 3 << 5 };

struct lb_found *lb_found;
uint32_t lb_found_count, *lb_block_before;
struct lb_set lb_reached;
int lb_round;

/* How far through lb_found each of the three kinds of work has come. */
static uint32_t traversed, objects_scanned, blocks_scanned;
static uint32_t *put_off, put_off_count, next_put_off;
static struct doubtful {
    uintptr_t word;
    uint32_t parent;
} *doubtful;
static uint32_t doubtful_count;
static struct lb_set doubtful_owners;
static bool are_doubts_over;
static bool are_limited_containers_open;

/* Each round starts afresh, in the same memory. */
void lb_start_graph(void) {
    if (!lb_found) {
        lb_found = lb_scratch(MOST_FOUND * sizeof *lb_found);
        put_off = lb_scratch(MOST_FOUND * sizeof *put_off);
        lb_block_before = lb_scratch(MOST_FOUND * sizeof *lb_block_before);
        doubtful = lb_scratch(MOST_DOUBTFUL * sizeof *doubtful);
    }
    lb_set_clear(&lb_reached);
    traversed = objects_scanned = blocks_scanned = lb_found_count = 1;
    put_off_count = next_put_off = 0;
    are_limited_containers_open = false;
}

/* Takes back the entries from this one on. What they reached may be reached again, except for
 * roots, which are only ever added by hand. */
void lb_forget_from(uint32_t first) {
    for (uint32_t index = first; index < lb_found_count; index++, lb_progress++)
        if (lb_found[index].parent && lb_found[index].kind <= LB_FOUND_BLOCK)
            lb_set_remove(&lb_reached, lb_found[index].address);
    traversed = objects_scanned = blocks_scanned = lb_found_count = first;
}

/* Native blocks have no names, so whatever they point to becomes a child of the nearest ancestor
 * that has one. */
uint32_t lb_add_found(enum lb_found_kind kind, uintptr_t address, uint32_t parent) {
    if (lb_found_count == MOST_FOUND) {
        lb_note_incomplete();
        return 0;
    }
    const struct lb_found *above = &lb_found[parent];
    bool is_indirect = parent && (above->kind == LB_FOUND_BLOCK || above->depth == LB_DEEPEST);
    if (is_indirect)
        lb_block_before[lb_found_count] = parent;
    parent = is_indirect ? above->parent : parent;
    lb_found[lb_found_count] = (struct lb_found){.address = address,
                                                 .parent = parent,
                                                 .kind = kind,
                                                 .depth = lb_found[parent].depth + 1,
                                                 .roles = above->roles & LB_ROLE_DOUBTFUL,
                                                 .is_indirect = is_indirect};
    return lb_found_count++;
}

/* The address is checked, because the copy may have been made while an object was being changed and
 * had a dangling reference. */
uint32_t lb_reach_object(lb_object *object, uint32_t parent) {
    bool is_new = !lb_set_has(&lb_reached, (uintptr_t)object) && lb_is_object(object) &&
                  lb_set_add(&lb_reached, (uintptr_t)object);
    return is_new ? lb_add_found(LB_FOUND_OBJECT, (uintptr_t)object, parent) : 0;
}

void lb_reach_indirectly(lb_object *object, uint32_t parent) {
    uint32_t index = lb_reach_object(object, parent);
    if (index)
        lb_found[index].is_scanned = true;
}

/* Finds the object or block that this word points to. Returns false if there is none, or if it has
 * been reached already. */
static bool find_new(uintptr_t word, struct lb_found *found, bool *is_to_its_start) {
    struct lb_range block;
    if (word < LEAST_ADDRESS || word >> ADDRESS_BITS || lb_set_has(&lb_reached, word) ||
        !lb_block_at(word, &block) || lb_set_has(&lb_reached, block.low))
        return false;
    uintptr_t object = (uintptr_t)lb_object_in(block);
    found->kind = object ? LB_FOUND_OBJECT : LB_FOUND_BLOCK;
    found->address = object ?: block.low;
    /* A pointer may skip an array's count, or a large block's padding for alignment. */
    *is_to_its_start = word - found->address <= (block.high - block.low < LARGE_BLOCK ? 16 : 4096);
    /* Ignore pointers to the collector's links before an object, as those join every object to
     * every other. */
    return word >= object && !lb_set_has(&lb_reached, found->address);
}

bool lb_leads_somewhere_new(uintptr_t word) {
    return find_new(word, &(struct lb_found){0}, &(bool){0});
}

/* Returns false if the pointer is to be followed now. Later rounds follow such a pointer only from
 * where one was the only way to a block in the first. */
static bool wait_until_the_end(uintptr_t word, uint32_t parent) {
    if (lb_round)
        return !lb_set_has(&doubtful_owners, lb_found[parent].address);
    if (are_doubts_over || doubtful_count == MOST_DOUBTFUL)
        return false;
    doubtful[doubtful_count++] = (struct doubtful){word, parent};
    return true;
}

/* Whether the object's own blocks hold only references that it reports itself, or data. */
static bool has_only_tables(const struct lb_found *found) {
    enum lb_shape shape = lb_object_of(found) ? lb_shape_of(lb_object_of(found)) : LB_SHAPE_OTHER;
    return found->is_table || (shape >= LB_SHAPE_CONTAINER && shape <= LB_SHAPE_DEQUE);
}

static void add_scanned(struct lb_found found, uint32_t parent, bool is_doubtful) {
    /* A native table may point at objects that it does not own, as pybind11's of its instances
     * does. So later rounds go by reference counts instead. */
    if (lb_round && found.kind == LB_FOUND_OBJECT && lb_found[parent].kind == LB_FOUND_BLOCK)
        return;
    uint32_t index = lb_set_add(&lb_reached, found.address)
                         ? lb_add_found(found.kind, found.address, parent)
                         : 0;
    if (!index)
        return;
    lb_found[index].is_scanned = true;
    lb_found[index].is_table =
        found.kind == LB_FOUND_BLOCK && !is_doubtful && has_only_tables(&lb_found[parent]);
    if (is_doubtful) {
        lb_found[index].roles |= LB_ROLE_DOUBTFUL;
        lb_set_add(&doubtful_owners, lb_found[parent].address);
    }
}

/* A global is trusted even if it points into the middle of a block, as a hash table's may. */
static void reach_word(uintptr_t word, uint32_t parent) {
    struct lb_found found;
    bool is_to_its_start;
    if (!find_new(word, &found, &is_to_its_start))
        return;
    bool is_believed = is_to_its_start || lb_found[parent].kind == LB_FOUND_GLOBAL;
    if (is_believed || !wait_until_the_end(word, parent))
        add_scanned(found, parent, !is_believed);
}

/* Used for the data after an object's fields, such as the contents of a bytes or a cffi array.
 * Pointers there are followed last. */
static void reach_word_at_the_end(uintptr_t word, uint32_t parent) {
    struct lb_found found;
    if (find_new(word, &found, &(bool){0}) && !wait_until_the_end(word, parent))
        add_scanned(found, parent, true);
}

/* The parts of a deque's or an OrderedDict's table are linked, and are all of one size. */
static void reach_word_in_table(uintptr_t word, uint32_t table) {
    struct lb_range own, other;
    if (!lb_leads_somewhere_new(word))
        return;
    bool is_next_part = lb_block_at(word, &other) && word == other.low && !lb_object_in(other) &&
                        lb_block_at(lb_found[table].address, &own) &&
                        labs((long)(own.high - own.low - (other.high - other.low))) < MOST_SLACK;
    (is_next_part ? reach_word : reach_word_at_the_end)(word, table);
}

LB_INLINE void scan(struct lb_range range, uint32_t parent, void (*reach)(uintptr_t, uint32_t)) {
    bool is_large = range.high - range.low >= LARGE_BLOCK;
    for (uintptr_t at = (range.low + 7) & ~7ul; at + 8 <= range.high && lb_has_time();) {
        uintptr_t end = LB_MIN(range.high, (at | 4095) + 1);
        bool is_there = !is_large || lb_is_resident(at);
        for (; is_there && at + 8 <= end; at += 8)
            reach(*(uintptr_t *)at, parent);
        at = end;
        lb_progress++;
    }
}

void lb_scan(struct lb_range range, uint32_t parent) {
    scan(range, parent, reach_word);
}

static int visit_reference(lb_object *object, void *parent) {
    if (lb_may_follow(lb_found[(uintptr_t)parent].address, (uintptr_t)object))
        lb_reach_object(object, (uintptr_t)parent);
    lb_progress++;
    return 0;
}

void lb_follow_references_of(uint32_t index) {
    lb_object *object = (lb_object *)lb_found[index].address;
    lb_type_of(object)->traverse(object, visit_reference, (void *)(uintptr_t)index);
}

static void traverse(void *index) {
    lb_object *object = (lb_object *)lb_found[(uintptr_t)index].address;
    /* A code object may keep a dead frame for reuse, whose references are stale. */
    if (!lb_is_collected(object) || (!object->references && lb_shape_of(object) == LB_SHAPE_FRAME))
        return;
    lb_note_keys_of(object);
    /* Search a container with a limit late, so that it is the holder only of what nothing else
     * keeps. */
    if (!are_limited_containers_open && lb_limit_of(object) >= 0 &&
        lb_items_in(object) >= LEAST_ITEMS_PUT_OFF)
        put_off[put_off_count++] = (uintptr_t)index;
    else if (!lb_put_off_if_weakly_keyed((uintptr_t)index))
        lb_follow_references_of((uintptr_t)index);
}

/* ctypes, CuPy and others keep addresses in Python ints. PyTorch keeps weak references that way
 * too, so these are followed last. */
static void scan_integer(lb_object *object, uint32_t index) {
    struct lb_range block;
    uintptr_t address = lb_python.PyLong_AsUnsignedLongLongMask(object);
    if (address >= LEAST_ADDRESS && !(address % 16) && lb_block_at(address, &block) &&
        !lb_object_in(block))
        reach_word_at_the_end(address, index);
}

/* Scans an object's fields for pointers. That finds its buffers and tables, and the references of a
 * type that has no tp_traverse. */
static void scan_object(lb_object *object, uint32_t index) {
    const struct lb_type *type = lb_type_of(object);
    struct lb_range block, body = {(uintptr_t)(object + 1), (uintptr_t)object + type->basic_size};
    enum lb_shape shape = lb_shape_of(object);
    if (lb_round && lb_set_has(&lb_unscanned, (uintptr_t)object))
        return;
    if (object->type == lb_python.PyCode_Type && !lb_round)
        lb_note_code(object);
    if (object->type == lb_python.PyLong_Type)
        return scan_integer(object, index);
    /* Until 3.11, a frame has fields that it never sets. It owns no block. */
    if (shape == LB_SHAPE_WEAK || shape == LB_SHAPE_FRAME ||
        (shape == LB_SHAPE_CLASS && !lb_is_collected(object)))
        return;
    if (type->flags & LB_IS_STR &&
        (LB_AT(uint8_t, object, STRING_STATE) & COMPACT_ASCII) == COMPACT_ASCII)
        return; /* its characters lie where another str's fields would */
    if (lb_is_in_known_heap((uintptr_t)object) && lb_block_at((uintptr_t)object, &block)) {
        body.high = LB_MIN(body.high, block.high);
        if (block.high - body.high >= MOST_SLACK && !(type->flags & (LB_IS_STR | LB_HAS_COLLECTOR)))
            scan((struct lb_range){body.high, block.high}, index, reach_word_at_the_end);
    }
    /* Skip a numpy view's data pointer, because the data belongs to its base. */
    const struct lb_array *array = (void *)object;
    if (shape == LB_SHAPE_ARRAY && array->base && lb_shape_of(array->base) == LB_SHAPE_ARRAY)
        body.low = (uintptr_t)&array->axes;
    if (lb_header_bytes(type) > 16)
        lb_scan((struct lb_range){(uintptr_t)object - 32, (uintptr_t)object - 16}, index);
    lb_scan(body, index);
}

static bool is_put_off(uint32_t index) {
    while (next_put_off < put_off_count && put_off[next_put_off] < index)
        next_put_off++;
    return next_put_off < put_off_count && put_off[next_put_off] == index;
}

static void scan_found(void *argument) {
    uint32_t index = (uintptr_t)argument;
    const struct lb_found *found = &lb_found[index];
    struct lb_range block;
    if (found->kind == LB_FOUND_OBJECT)
        scan_object((lb_object *)found->address, index);
    /* Some blocks cannot be read: GPU memory, and segments that the copy has unmapped. */
    else if (!lb_block_at(found->address, &block) ||
             !(lb_is_in_known_heap(block.low) || lb_can_read(block.low, block.high - block.low)))
        return;
    else if (!found->is_table)
        lb_scan(block, index);
    else if (!lb_round || lb_set_has(&doubtful_owners, block.low))
        scan(block, index, reach_word_in_table);
}

static void work_on(void (*work)(void *), uint32_t index) {
    if (!lb_try(work, (void *)(uintptr_t)index))
        lb_note_incomplete();
}

void lb_follow_references(void) {
    for (; traversed < lb_found_count && lb_has_time(); traversed++)
        if (lb_found[traversed].kind == LB_FOUND_OBJECT)
            work_on(traverse, traversed);
}

void lb_follow_objects(void) {
    lb_follow_references();
    for (; objects_scanned < lb_found_count && lb_has_time(); objects_scanned++) {
        if (lb_found[objects_scanned].kind == LB_FOUND_OBJECT && !is_put_off(objects_scanned))
            work_on(scan_found, objects_scanned);
        lb_follow_references();
    }
}

/* Extends the search by one pointer from every native block found so far. */
void lb_follow_blocks_once(void) {
    lb_follow_objects();
    for (uint32_t end = lb_found_count; blocks_scanned < end && lb_has_time(); blocks_scanned++) {
        if (lb_found[blocks_scanned].kind == LB_FOUND_BLOCK)
            work_on(scan_found, blocks_scanned);
        lb_follow_objects();
    }
}

void lb_follow_everything(void) {
    do
        lb_follow_blocks_once();
    while (blocks_scanned < lb_found_count && lb_has_time());
}

/* Searches the containers with a limit. This comes after all other objects' fields, such as a
 * view's base, and before native blocks, which may hold stale pointers. */
void lb_open_limited_containers(void) {
    lb_follow_objects();
    are_limited_containers_open = true;
    for (uint32_t i = 0; i < put_off_count; i++)
        work_on(traverse, put_off[i]);
    lb_follow_references();
    for (uint32_t i = 0; i < put_off_count; i++)
        work_on(scan_found, put_off[i]);
    lb_follow_objects();
}

static void reach_doubtful(void *argument) {
    const struct doubtful *pointer = argument;
    reach_word_at_the_end(pointer->word, pointer->parent);
}

void lb_follow_doubtful_pointers(void) {
    are_doubts_over = true;
    for (uint32_t i = 0; i < doubtful_count && lb_has_time(); i++)
        if (!lb_try(reach_doubtful, &doubtful[i]))
            lb_note_incomplete();
    lb_follow_everything();
}
