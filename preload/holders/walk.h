/* Declarations that this folder's files share. All but heap_walk.c and targets.c run only in the
 * copy of the process.
 *
 * In the copy, locks that other threads held are never released, so nothing may call malloc. Any
 * read may fault. */
#pragma once
#include "holders.h"
#include "interpreter/interpreter.h"

#define LB_MOST_TARGETS 8192
#define LB_MOST_SEGMENTS 8192
#define LB_MOST_POOLS 4096

/* targets.c. The targets are the blocks whose holders a heap walk is to find. */
struct lb_target {
    struct lb_range range;
    uint64_t key; /* as in struct lb_held */
    uint8_t kind;
};

struct lb_job {
    struct lb_range scratch; /* the mapping that holds this struct and the copy's stack */
    struct lb_walk_result *answer;
    struct lb_header *header; /* needed because lb_header is zeroed in the copy */
    size_t answer_bytes;
    uintptr_t frame; /* the copied thread's stack frame; the stack below it is not in use */
    uint64_t allowance;
    bool has_python, is_our_child;
    pid_t copy; /* its PID, or a negative errno */
    size_t target_count, segment_room, pool_count;
    struct lb_target targets[LB_MOST_TARGETS + LB_MOST_SEGMENTS];
    struct lb_range pools[LB_MOST_POOLS]; /* what jemalloc and its like have mapped */
    size_t (*usable_size)(const void *);
};
bool lb_choose_targets(struct lb_job *job);

/* copy.c */
extern struct lb_job *lb_job;
/* Work must keep increasing this, or it is taken to hang and is abandoned. */
extern volatile uint64_t lb_progress;
_Noreturn void lb_run_copy(struct lb_job *job);
void *lb_scratch(size_t bytes);                    /* zeroed; takes no memory until touched */
bool lb_try(void (*work)(void *), void *argument); /* false if it crashed or hung */
bool lb_has_time(void);
void lb_note_incomplete(void);

/* sets.c: sets of addresses, to the nearest 8 bytes */
struct lb_set {
    uint64_t **leaves;
};
bool lb_set_add(struct lb_set *set, uintptr_t address); /* false if it was already in the set */
bool lb_set_has(const struct lb_set *set, uintptr_t address);
uintptr_t lb_set_at_or_below(const struct lb_set *set, uintptr_t address, size_t reach);

/* regions.c: the address space */
struct lb_region {
    struct lb_range range;
    bool is_writable, is_anonymous, is_heap;
};
extern struct lb_region *lb_regions;
extern size_t lb_region_count;
void lb_read_regions(void);
const struct lb_region *lb_region_at(uintptr_t address);
bool lb_can_read(uintptr_t address, size_t bytes);
bool lb_is_resident(uintptr_t address);
/* Returns the index of the item whose range holds the address, or -1. `items` are `count` sorted
 * structures of `size` bytes, each of which begins with a struct lb_range. */
long lb_search_ranges(const void *items, size_t count, size_t size, uintptr_t address);

/* blocks.c: the bounds of what the allocators have handed out */
void lb_find_blocks(void);
bool lb_block_at(uintptr_t address, struct lb_range *block);
bool lb_is_in_known_heap(uintptr_t page);
bool lb_is_in_other_heap(uintptr_t page); /* also true in a target that is in no heap */
void lb_each_block(void (*visit)(struct lb_range));

/* objects.c */
struct lb_type {
    lb_object object;
    intptr_t size;
    const char *name;
    size_t basic_size, item_size;
    void *slots[15];
    unsigned long flags;
    const char *documentation;
    int (*traverse)(lb_object *, int (*)(lb_object *, void *), void *);
    void *more_slots[6];
    const struct lb_member *members;
    const struct lb_getter *getters;
    const struct lb_type *base;
    lb_object *dict;
    void *last_slots[7];
    int (*is_collected)(lb_object *);
};
_Static_assert(offsetof(struct lb_type, is_collected) == 328, "PyTypeObject's layout");

struct lb_array {
    lb_object object;
    void *data;
    int axes;
    const intptr_t *lengths, *strides;
    lb_object *base;
};

enum {
    LB_HEAP_TYPE = 1 << 9,
    LB_HAS_COLLECTOR = 1 << 14,
    LB_IS_INT = 1 << 24,
    LB_IS_TUPLE = 1 << 26,
    LB_IS_STR = 1 << 28,
    LB_IS_DICT = 1 << 29,
};
#define LB_AT(type, object, offset) (*(type *)((char *)(object) + (offset)))
LB_INLINE const struct lb_type *lb_type_of(const lb_object *object) {
    return (const struct lb_type *)object->type;
}
extern lb_object *lb_modules;
void lb_quiet_collector(void);
void lb_ask_arrow(void *globals);
bool lb_is_object(const void *address);
bool lb_is_a(const void *address, unsigned long flag);
lb_object *lb_object_in(struct lb_range block);
bool lb_is_dead_tuple(struct lb_range block);
bool lb_is_collected(lb_object *object);
size_t lb_header_bytes(const struct lb_type *type);
enum lb_shape lb_shape_of(const lb_object *object);
int64_t lb_items_in(lb_object *object);
extern struct lb_set lb_cache_keys;
void lb_note_keys_of(lb_object *cache);
int64_t lb_limit_of(lb_object *object);           /* -1 unless it declares one */
intptr_t lb_tuple_length(const lb_object *tuple); /* 0 for anything else */
lb_object *lb_tuple_item(const lb_object *tuple, intptr_t index);
lb_object *lb_lookup(lb_object *dict, const char *key);
lb_object *lb_attributes_of(lb_object *object);
const void *lb_code_of_frame(const void *frame);
/* Gets the name and value of a frame's variable. Returns false once `index` is past the last. */
bool lb_variable(const void *frame, intptr_t index, lb_object **name, lb_object **value);

/* graph.c: the tree of everything that has been reached, in breadth-first order */
enum lb_found_kind {
    LB_FOUND_OBJECT,
    LB_FOUND_BLOCK,
    LB_FOUND_FRAME,  /* this and the following kinds are roots */
    LB_FOUND_GLOBAL, /* the address is a word in a library's data */
    LB_FOUND_UNNAMED,
    LB_FOUND_GARBAGE,
    LB_FOUND_LOST,
};
struct lb_found {
    uintptr_t address;
    uint32_t parent; /* 0 for a root */
    uint8_t kind, depth;
    bool is_indirect; /* some links between it and its parent are left out */
};
extern struct lb_found *lb_found;
/* lb_block_before gives, for an entry that is indirect, the entry that really pointed to it. */
extern uint32_t lb_found_count, *lb_block_before;
extern struct lb_set lb_reached, lb_names_in_code;
void lb_start_graph(void);
uint32_t lb_add_found(enum lb_found_kind kind, uintptr_t address, uint32_t parent);
void lb_reach_object(lb_object *object, uint32_t parent);
bool lb_leads_somewhere_new(uintptr_t word);
void lb_scan(struct lb_range range, uint32_t parent);
void lb_follow_references(void);
void lb_follow_blocks_once(void);
void lb_follow_everything(void);
void lb_open_limited_containers(void);
void lb_follow_doubtful_pointers(void);

/* roots.c */
void lb_walk(void);
bool lb_module_at(uintptr_t address, struct lb_module *module);

/* unreached.c */
void lb_set_garbage_aside(void);
void lb_reach_garbage(void);
void lb_reach_lost_objects(void);

/* names.c */
void lb_describe_hop(const struct lb_found *found, struct lb_hop *hop, const struct lb_hop *parent,
                     const struct lb_hop *grandparent);

/* classes.c */
uint32_t lb_classes_leading_to(uint32_t index);

/* answer.c */
size_t lb_answer_bytes(size_t targets);
size_t lb_text_room(void);
uint32_t lb_keep_text(const char *text);
void lb_write_answer(void);
