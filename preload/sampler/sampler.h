/* Which allocations get a row. */
#pragma once
#include "holders/holders.h"
#include "rows/rows.h"

/* Subtracts an allocation from the countdown, and returns whether to take the slow path. One test
 * covers both a countdown that has run out and a size so large that it wraps around. */
LB_INLINE bool lb_due(size_t size) {
    uint64_t left = lb_thread.countdown = (uint64_t)lb_thread.countdown - size;
    return LB_UNLIKELY((int64_t)((left - 1) | size) < 0);
}
/* Call this before the real allocation, when lb_due returned true. It returns a pending row, or
 * NULL if the block is not sampled. */
struct lb_row *lb_sample(enum lb_kind kind, size_t size);

/* A row is normally written before the real call, so that an OOM kill during the call is recorded.
 * Small blocks do not cause such kills, so under --exact their rows are written afterwards, which
 * takes one visit instead of two. */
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
