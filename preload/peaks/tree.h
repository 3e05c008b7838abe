/* Declarations that this layer's files share. All need the lock. */
#pragma once
#include "peaks.h"

#define LB_MIB (1ll << 20)
#define LB_SHORTAGE (LB_PEAK_PLACES - 1)

/* tree.c */
#define LB_MOST_SHARERS 256
struct lb_tree_pool {
    uint64_t name;
    uint32_t changes; /* it rises whenever a mark has changed */
    struct lb_mark {
        uint64_t time;
        int64_t height; /* 0 if the place may be taken */
    } marks[LB_PEAK_PLACES];
    uint32_t newest, of_start_up; /* places, from 1 */
    bool is_serving;
    uint64_t locked_at, swept_at;
    int64_t floor, valley; /* the lowest level in this phase, and since the newest mark */
    uint32_t sharer_count;
    uint64_t sharers[LB_MOST_SHARERS]; /* a PID, and in the lower half its level */
};
struct lb_sharer {
    struct lb_tree_pool *tree;
    uint32_t pid, place;
};
struct lb_tree_pool *lb_find_tree_pool(uint64_t name); /* NULL if there is none to be had */
void lb_share_level(struct lb_sharer *self, int64_t level);
void lb_stop_sharing(struct lb_sharer *self);
int64_t lb_level_of_others(const struct lb_sharer *self);
/* Whether the levels of processes that have died were found, and taken out. */
bool lb_sweep(struct lb_sharer *self, uint64_t now);
void lb_note_serving(void);
int lb_place_for(struct lb_tree_pool *tree, int64_t height); /* -1 if it is no new peak */
void lb_mark(struct lb_tree_pool *tree, int place, int64_t height, uint64_t now);
void lb_lower_mark(struct lb_tree_pool *tree, int place, int64_t bytes);

/* parts.c */
void lb_add_to_peak(struct lb_chunk *chunk, const struct lb_row *row, int64_t bytes, uint64_t now);

/* resident.c. The first fills in the kernel's figures, or leaves them at 0. */
void lb_read_resident(struct lb_peak *figures);
int64_t lb_untouched_bytes(uint64_t address, int64_t bytes);
bool lb_has_memory(uint32_t pid);
