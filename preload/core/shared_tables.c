/* Memory that all of a server's processes share. The recorder made and sealed it, and it is not
 * part of the capture. A process maps it only once it has something to say there. */
#include "core.h"

#define MOST_TRIES 5

LB_PER_FILE struct lb_shared_tables *lb_shared_tables;
static LB_PER_FILE struct {
    uint64_t next_try;
    int tries;
} state;

void lb_open_shared_tables(void) {
    LB_WITHOUT_LOCK();
    uint64_t due = LB_LOAD(state.next_try);
    if (LB_LIKELY(due == UINT64_MAX) || lb_now() < due ||
        !__atomic_compare_exchange_n(&state.next_try, &due, UINT64_MAX, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED))
        return;
    struct lb_shared_tables *tables = lb_map_shared_tables();
    lb_lock();
    if (tables)
        lb_own_memory(lb_shared_tables = tables, sizeof *tables);
    else if (++state.tries < MOST_TRIES)
        LB_PUBLISH(state.next_try, lb_now() + (LB_SECOND << state.tries) / 2);
    lb_unlock();
}
