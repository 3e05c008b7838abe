/* The rows: one for each recorded block, mapping or rise of a pool. */
#pragma once
#include "peaks/peaks.h"

/* rows.c */
#define LB_FILTER_BITS 18
extern uint8_t lb_filter[1 << LB_FILTER_BITS];
/* The address is not hashed, so that neighbouring blocks share a line of the processor's cache. */
LB_INLINE uint8_t *lb_filter_cell(const void *address) {
    return &lb_filter[(uintptr_t)address >> 4 & ((1 << LB_FILTER_BITS) - 1)];
}
LB_INLINE bool lb_maybe_recorded(const void *address) {
    return LB_UNLIKELY(LB_LOAD(*lb_filter_cell(address)));
}
/* The caller holds a row from lb_detach or lb_begin_row, and must release it with lb_settle, or
 * else with lb_count_users(-1). */
/* Takes a row out of the index, so that its address may be reused, but does not yet end it. */
struct lb_row *lb_detach(const void *address);
/* Gives a detached or pending row its address. An address of NULL ends the row. */
void lb_settle(struct lb_row *row, const void *address);
void lb_forget(const void *address);
/* Adds a row. With an address, the row is settled at once and NULL is returned. Without one, the
 * row is returned as pending. */
struct lb_row *lb_add_row(enum lb_kind kind, size_t size, float scale, const void *address);
LB_INLINE struct lb_row *lb_begin_row(enum lb_kind kind, size_t size, float scale) {
    return lb_add_row(kind, size, scale, NULL);
}
/* This does not take the lock, so a row may change while it is read. */
void lb_each_live_row(void (*visit)(const struct lb_row *, void *), void *argument);
/* These need the lock. Copying and resizing a row leave the level of its pool as it is. */
struct lb_row *lb_copy_row(const struct lb_row *model, uint64_t address, uint64_t size);
void lb_resize_row(struct lb_row *row, uint64_t size);
void lb_confirm_row(struct lb_row *row, bool has_failed); /* its real call has returned */
void lb_end_row(struct lb_row *row);
/* A cursor that cycles through all the rows' slots. There must be at least one slot. */
struct lb_hand {
    uint32_t chunk, slot;
};
struct lb_row *lb_next_slot(struct lb_hand *hand);
bool lb_is_settled(const struct lb_row *row); /* live, and held by no thread */
void lb_merge_rows(struct lb_row *kept, struct lb_row *dropped);

/* thinning.c; it needs the lock */
void lb_thin_rows(uint32_t count, uint64_t now);

/* interval.c */
extern bool lb_sees_tensors; /* whether the tensors in PyTorch's cache are being recorded */
uint32_t lb_current_interval(enum lb_kind kind);
uint32_t lb_next_interval(enum lb_kind kind); /* for the next draw; it may be finer */
void lb_charge_time(enum lb_kind kind, uint64_t began);

/* gauges.c; it needs the lock */
void lb_gauge(const struct lb_row *model, uint64_t level);

/* mappings.c */
struct lb_row *lb_begin_mapping(size_t length, const void *caller);
void lb_finish_mapping(struct lb_row *row, void *address, size_t length);
void lb_mark_arena(const void *object);
bool lb_lift_mapping(void *address, size_t length);
void lb_note_early_mapping(void *address, size_t length, const void *caller);
void lb_replay_early_mappings(void);
