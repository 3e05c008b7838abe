/* Declarations that this folder's files share. All but heap_walk.c and targets.c run only in the
 * copy of the process.
 *
 * In the copy, locks that other threads held are never released, so nothing may call malloc. Any
 * read may fault. */
#pragma once
#include "holders.h"
#include "interpreter/interpreter.h"

#define LB_MOST_TARGETS 8192
#define LB_MOST_FROM_START_UP 768 /* of those targets */
#define LB_MOST_REGION_USERS 256
#define LB_MOST_ROUNDS 4
#define LB_MOST_ORDERS 4
/* A longer path is a chain, such as a linked list, and only its start is worth reporting. */
#define LB_DEEPEST 48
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
    uint64_t serving_since; /* when the first request began, or 0 */
    bool has_python, is_our_child;
    pid_t copy; /* its PID, or a negative errno */
    size_t target_count, segment_room, pool_count;
    size_t region_user_count; /* these follow the sorted targets; see paths.c */
    struct lb_target targets[LB_MOST_TARGETS + LB_MOST_SEGMENTS + LB_MOST_REGION_USERS];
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
/* Whether the copy's memory and time allow more work that takes this long. */
bool lb_can_afford(uint64_t nanoseconds);
void lb_note_incomplete(void);

/* sets.c: sets of addresses, to the nearest 8 bytes */
struct lb_set {
    uint64_t **leaves;
};
bool lb_set_add(struct lb_set *set, uintptr_t address); /* false if it was already in the set */
bool lb_set_has(const struct lb_set *set, uintptr_t address);
void lb_set_remove(struct lb_set *set, uintptr_t address);
void lb_set_clear(struct lb_set *set);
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
void lb_sort_ranges(void *items, size_t count, size_t size); /* none larger than a target */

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
bool lb_is_immortal_string(const lb_object *object);
bool lb_is_module(const lb_object *object);
bool lb_is_collected(lb_object *object);
size_t lb_header_bytes(const struct lb_type *type);
enum lb_shape lb_shape_of(const lb_object *object);
int64_t lb_items_in(lb_object *object);
extern struct lb_set lb_cache_keys;
void lb_note_keys_of(lb_object *cache);
int64_t lb_limit_of(lb_object *object);           /* -1 unless it declares one */
int64_t lb_stated_limit_of(lb_object *object);    /* one that may not be enforced, or -1 */
intptr_t lb_tuple_length(const lb_object *tuple); /* 0 for anything else */
lb_object *lb_tuple_item(const lb_object *tuple, intptr_t index);
lb_object *lb_lookup(lb_object *dict, const char *key);
lb_object *lb_module_named(const char *name);
lb_object *lb_attributes_of(lb_object *object);
const void *lb_code_of_frame(const void *frame);
/* Gets the name and value of a frame's variable. Returns false once `index` is past the last. */
bool lb_variable(const void *frame, intptr_t index, lb_object **name, lb_object **value);

/* literals.c: what the program's code spells out, as opposed to its data */
extern struct lb_set lb_names_in_code, lb_literals;
void lb_note_code(const lb_object *code);
bool lb_is_record(lb_object *object);
bool lb_file_has(const void *code, const char *part);

/* graph.c: the tree of everything that has been reached, in breadth-first order */
enum lb_found_kind {
    LB_FOUND_OBJECT,
    LB_FOUND_BLOCK,
    LB_FOUND_ON_CYCLE, /* an object that is only shown here, and is searched further down */
    LB_FOUND_FRAME,
    LB_FOUND_STACK,   /* the address is a thread's state */
    LB_FOUND_THREADS, /* this and the following kinds are roots. The address is a lb_threads. */
    LB_FOUND_ATEXIT,  /* the address is that of the number of callbacks */
    LB_FOUND_GLOBAL,  /* the address is a word in a library's data */
    LB_FOUND_UNNAMED,
    LB_FOUND_GARBAGE,
    LB_FOUND_LOST,
    LB_FOUND_FREE_LIST,
    LB_FOUND_INTERNED,
};
struct lb_found {
    uintptr_t address;
    uint32_t parent; /* 0 for a root */
    uint8_t kind, depth, roles;
    bool is_indirect : 1; /* some links between it and its parent are left out */
    bool is_scanned : 1;  /* its parent does not report it as a reference */
    bool is_table : 1;    /* a block with a container's items or a buffer's data */
    bool is_under_cut : 1;
};
extern struct lb_found *lb_found;
/* lb_block_before gives, for an entry that is indirect, the entry that really pointed to it. */
extern uint32_t lb_found_count, *lb_block_before;
extern struct lb_set lb_reached;
/* 0 in the first search. Later ones follow only what cannot be a stale pointer to an object. */
extern int lb_round;
LB_INLINE lb_object *lb_object_of(const struct lb_found *found) {
    return found->kind == LB_FOUND_OBJECT ? (lb_object *)found->address : NULL;
}
void lb_start_graph(void);
void lb_forget_from(uint32_t first);
uint32_t lb_add_found(enum lb_found_kind kind, uintptr_t address, uint32_t parent);
uint32_t lb_reach_object(lb_object *object, uint32_t parent); /* 0 unless it is new */
/* For a reference that the parent does not report itself. */
void lb_reach_indirectly(lb_object *object, uint32_t parent);
bool lb_leads_somewhere_new(uintptr_t word);
void lb_scan(struct lb_range range, uint32_t parent);
void lb_follow_references(void);
void lb_follow_objects(void);
void lb_follow_references_of(uint32_t index);
void lb_follow_blocks_once(void);
void lb_follow_everything(void);
void lb_open_limited_containers(void);
void lb_follow_doubtful_pointers(void);

/* weak_keys.c */
extern struct lb_set lb_keeps_its_keys;
extern bool lb_are_weak_mappings_closed; /* while this is set, they are put off */
bool lb_put_off_if_weakly_keyed(uint32_t index);
void lb_open_weak_mappings(void);

/* python_roots.c */
struct lb_threads {
    const void *code;
    int64_t count;
};
void lb_reach_from_python(void);
void lb_reach_threads_and_exit_handlers(void);
void lb_reach_temporaries(void);

/* roots.c */
void lb_walk(void);
bool lb_module_at(uintptr_t address, struct lb_module *module);

/* unreached.c */
void lb_set_garbage_aside(void);
void lb_reach_garbage(void);
void lb_reach_lost_objects(void);
void lb_reach_natively_kept(const struct lb_set *excused);

/* paths.c: the paths to the targets, which outlast the search that found them */
struct lb_trace {
    uintptr_t address; /* the target's, as lb_found has it; 0 if it is no block */
    /* Its path in each round, as an index into lb_paths, or 0. sharing.c adds more. */
    uint32_t ends[LB_MOST_ROUNDS + LB_MOST_ORDERS];
    uint8_t fate;
    bool is_wanted; /* whether lb_keep_paths is to look for it */
};
extern struct lb_trace *lb_traces;
extern size_t lb_trace_count;
extern struct lb_found *lb_paths;
extern uint32_t lb_path_count, *lb_path_classes;
void lb_start_paths(void);
void lb_keep_paths(void);
/* The targets in a scattered order, by a prime stride larger than any count. If room runs out, the
 * targets that are left out are then spread evenly. */
LB_INLINE size_t lb_trace_in_turn(size_t turn) {
    return turn * 65537 % lb_trace_count;
}

/* fan_outs.c */
extern struct lb_set lb_unscanned, lb_cut, lb_spared;
void lb_cut_fan_outs(void);
/* Whether a search may go from a holder that has been cut to this child. */
LB_INLINE bool lb_may_follow(uintptr_t parent, uintptr_t child) {
    return !lb_round || !lb_set_has(&lb_cut, parent) || lb_set_has(&lb_spared, child);
}

/* sharing.c. `is_unreached` says, for each target, that cutting its holders left it so. */
void lb_find_shared_targets(const bool *is_unreached);

/* proof.c */
void lb_prove_holders(uint64_t nanoseconds_a_search);

/* names.c */
void lb_describe_hop(const struct lb_found *path, struct lb_hop *hop, const struct lb_hop *parent,
                     const struct lb_hop *grandparent);

/* classes.c */
uint32_t lb_classes_leading_to(uint32_t index);

/* answer.c */
size_t lb_answer_bytes(size_t targets);
void lb_start_answer(void);
size_t lb_text_room(void);
uint32_t lb_keep_text(const char *text);
void lb_write_answer(void);
