/* Enters and leaves the shim's slow path. The time between the two is called a visit. */
#include "core.h"

LB_PER_PROCESS int lb_users;

struct lb_visit lb_enter_open_file(void) {
    struct lb_visit visit = {errno, !lb_thread.busy && LB_ACQUIRE(lb_header)};
    if (LB_ATTACHED && visit.inside) {
        lb_count_users(1);
        visit.inside =
            __atomic_load_n(&lb_config.recording, __ATOMIC_SEQ_CST) && LB_ACQUIRE(lb_header);
        lb_count_users(visit.inside ? 0 : -1);
    }
    lb_thread.busy |= visit.inside;
    if (visit.inside)
        lb_make_room(0);
    return visit;
}

/* A forked child opens its own file here. The child of an attached process gets no file until the
 * recorder attaches to it too. */
struct lb_visit lb_enter(void) {
    if (!LB_ATTACHED && !LB_ACQUIRE(lb_header) && !lb_thread.busy && LB_LOAD(lb_config.recording)) {
        int error = errno;
        lb_thread.busy = 1;
        lb_open_file();
        lb_thread.busy = 0;
        errno = error;
    }
    return lb_enter_open_file();
}

void lb_leave(struct lb_visit *visit) {
    if (visit->inside) {
        lb_thread.busy = 0;
        lb_count_users(-1);
    }
    errno = visit->error;
}
