/* Which allocations get a row. */
#pragma once
#include "holders/holders.h"
#include "rows/rows.h"

/* The countdown has run out, or the size is so absurd that it has come round. One test does both.
 */
LB_INLINE bool lb_due(size_t size) {
    uint64_t left = lb_thread.countdown = (uint64_t)lb_thread.countdown - size;
    return LB_UNLIKELY((int64_t)((left - 1) | size) < 0);
}
/* Call when lb_due said so, before the real allocation. Gives a pending row, or NULL. */
struct lb_row *lb_sample(enum lb_kind kind, size_t size);

/* A row is pending during the call so that a kill in there is known. No kill comes from a small
 * block, and under --exact it pays to write the row afterwards, in one visit. */
LB_INLINE bool lb_is_sampled_afterwards(size_t size) {
    return lb_config.exact && size < 1024 && LB_ACQUIRE(lb_header) && !lb_walk_is_asked_for();
}
void lb_sample_afterwards(enum lb_kind kind, size_t size, const void *block);

#define LB_ALLOCATE(kind, size, call)                                                              \
    ({                                                                                             \
        bool afterwards_ = lb_is_sampled_afterwards(size);                                         \
        struct lb_row *row_ = afterwards_ ? NULL : lb_sample(kind, size);                          \
        void *block_ = call;                                                                       \
        if (afterwards_)                                                                           \
            lb_sample_afterwards(kind, size, block_);                                              \
        else if (row_)                                                                             \
            lb_settle(row_, block_);                                                               \
        block_;                                                                                    \
    })
