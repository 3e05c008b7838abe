/* Works out which request a thread is working for in a stretch: its time between two calls on
 * connections.
 *
 * A thread that serves a single connection works for that connection's request. An event loop
 * switches between requests unseen, so each of its stretches is recorded as a step. The step's
 * members are the requests of the call before it and of the write after it. Unless both calls are
 * on the same connection, that is only a guess. */
#include "http.h"
#include "requests/requests.h"

static __thread __attribute__((tls_model("initial-exec"))) struct {
    uint64_t step;
    int fd;
    bool is_event_loop;
} stretch;

void lb_note_event_loop(void) {
    stretch.is_event_loop = true;
}

static void add_all(const struct lb_served *served) {
    for (uint32_t i = 0; i < served->count; i++)
        lb_add_member(stretch.step, served->handles[i]);
}

void lb_end_stretch(int fd, const struct lb_served *answered) {
    add_all(answered);
    lb_close_step(stretch.step, fd < 0 || fd != stretch.fd);
    stretch.step = 0;
    lb_drop_provisional_request();
}

/* `fd` is -1 unless the connection has a request that is still to be answered. */
void lb_begin_stretch(int fd, const struct lb_served *served) {
    if (lb_thread.request) /* the server has marked a request itself */
        return;
    lb_thread.is_provisional = true;
    stretch.fd = fd;
    if (!stretch.is_event_loop && served->count <= 1) {
        lb_thread.request = served->count ? served->handles[0] : 0;
    } else if (served->count || lb_requests_in_flight()) {
        lb_thread.request = stretch.step = lb_open_step();
        add_all(served);
    }
}
