/* Which allocations get a row. */
#pragma once
#include "rows/rows.h"

LB_INLINE bool lb_due(size_t size) {
    return LB_UNLIKELY(__builtin_sub_overflow(lb_thread.countdown, size, &lb_thread.countdown) |
                       (lb_thread.countdown <= 0));
}
/* Call when lb_due said so, before the real allocation. Gives a pending row, or NULL. */
struct lb_row *lb_sample(enum lb_kind kind, size_t size);

#define LB_ALLOCATE(kind, size, call)                                                              \
    ({                                                                                             \
        struct lb_row *row_ = lb_sample(kind, size);                                               \
        void *block_ = call;                                                                       \
        if (row_)                                                                                  \
            lb_settle(row_, block_);                                                               \
        block_;                                                                                    \
    })
