/* The functions behind the public header, leakblame.h. Each thread has one request or one step at a
 * time. */
#include "requests.h"

LB_EXPORT void leakblame_request_end(void) {
    lb_drop_provisional_request();
    if (lb_thread.request)
        lb_request_end(lb_thread.request, NULL, lb_thread.outcome ?: LB_OK);
    lb_thread.request = 0;
    lb_thread.outcome = 0;
}

LB_EXPORT void leakblame_request_begin(const char *id, const char *label) {
    leakblame_request_end();
    lb_thread.request = lb_request_begin(id, label);
}

LB_EXPORT void leakblame_request_fail(void) {
    lb_thread.outcome = lb_thread.outcome ?: LB_ERROR;
}

LB_EXPORT void leakblame_request_abort(void) {
    lb_thread.outcome = LB_ABORTED;
}

/* Returns what the thread was serving before, for leakblame_batch_end to restore. */
LB_EXPORT uint64_t leakblame_batch_begin(const char *const *ids, size_t count) {
    lb_drop_provisional_request();
    uint64_t outer = lb_thread.request, step = lb_step_begin(count);
    for (size_t i = 0; step && i < count; i++)
        lb_step_add(step, lb_request_named(ids[i]));
    lb_thread.request = step;
    return outer;
}

LB_EXPORT void leakblame_batch_end(uint64_t outer) {
    lb_step_end(lb_thread.request);
    lb_end_absent_remote_requests();
    lb_thread.request = outer;
}
