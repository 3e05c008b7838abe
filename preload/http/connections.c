/* Pairs each connection's requests with its replies, which come in the same order. */
#include <pthread.h>
#include <stdio.h>

#include "http.h"
#include "requests/requests.h"

#define PER_TABLE 64
#define MOST_DESCRIPTORS (1 << 20)
#define WAITING_PER_TABLE 256
#define MOST_WAITING 32768
#define SWITCHING_PROTOCOLS 101

struct waiting {
    struct waiting *next;
    uint64_t handle;
    char label[LB_ROUTE_BYTES];
};

struct connection {
    bool is_followed;
    uint16_t status; /* of the reply that is being written */
    struct waiting *oldest, *newest;
    struct lb_http_parser requests, replies;
};

static LB_PER_FILE struct {
    struct connection *tables[MOST_DESCRIPTORS / PER_TABLE];
    struct waiting *spare;
    uint32_t waiting_made;
    uint64_t begun;
    bool has_warned, is_marked_otherwise;
} state;

static __thread __attribute__((tls_model("initial-exec"))) struct {
    bool has_served;
    /* A client has left. What the server does about that is the request's work too. */
    int left_fd;
    uint64_t left_request;
} thread;

static const struct lb_served nobody;

static struct connection *followed(int fd) {
    struct connection *table =
        fd >= 0 && fd < MOST_DESCRIPTORS ? LB_ACQUIRE(state.tables[fd / PER_TABLE]) : NULL;
    return table && LB_LOAD(table[fd % PER_TABLE].is_followed) ? &table[fd % PER_TABLE] : NULL;
}

bool lb_is_connection(int fd) {
    return followed(fd);
}

static struct waiting *new_waiting(void) {
    if (!state.spare && state.waiting_made < MOST_WAITING) {
        struct waiting *made = lb_private_memory(WAITING_PER_TABLE * sizeof *made);
        for (int i = 0; made && i < WAITING_PER_TABLE; i++, state.waiting_made++) {
            made[i].next = state.spare;
            state.spare = &made[i];
        }
    }
    struct waiting *taken = state.spare;
    if (taken)
        state.spare = taken->next;
    return taken;
}

static void copy_method(char *to, const char *label, const char *rest) {
    snprintf(to, LB_ROUTE_BYTES, "%.*s%s", (int)strcspn(label, " "), label, rest);
}

/* A path becomes a label only once it has been answered, or a scanner would use them all up. */
static bool begin_request(struct connection *connection) {
    struct waiting *request = new_waiting();
    if (!request)
        return false;
    const char *label = connection->requests.label;
    char method[LB_ROUTE_BYTES];
    copy_method(method, label, "");
    uint64_t handle =
        lb_open_request(connection->requests.id, lb_is_label(label) ? label : method, true,
                        connection->requests.has_length ? connection->requests.left : 0);
    *request = (struct waiting){.handle = handle};
    memcpy(request->label, label, sizeof request->label);
    *(connection->oldest ? &connection->newest->next : &connection->oldest) = request;
    connection->newest = request;
    state.begun += !!handle;
    return true;
}

/* With LB_IN_FLIGHT it is not counted. */
static void end_request(struct connection *connection, enum lb_outcome outcome) {
    struct waiting *request = connection->oldest;
    char unmatched[LB_ROUTE_BYTES];
    const char *label = request->label;
    if (connection->status == 404 || connection->status == 405) {
        copy_method(unmatched, label, " (unmatched)");
        label = unmatched;
    } else if (outcome != LB_IN_FLIGHT && !state.is_marked_otherwise && !lb_is_label(label)) {
        bool has_succeeded = connection->status && connection->status < 300;
        lb_keep_fixed_segments(request->label, has_succeeded);
    }
    if (outcome == LB_IN_FLIGHT || state.is_marked_otherwise)
        lb_discard_request(request->handle);
    else
        lb_close_request(request->handle, label, outcome);
    connection->status = 0;
    connection->oldest = request->next;
    request->next = state.spare;
    state.spare = request;
}

static enum lb_outcome by_status(const struct connection *connection) {
    return connection->status >= 400 ? LB_ERROR : LB_OK;
}

static void let_go(struct connection *connection, enum lb_outcome outcome) {
    while (connection->oldest)
        end_request(connection, outcome);
    LB_STORE(connection->is_followed, false);
}

static void close_connection(struct connection *connection) {
    if (connection->oldest && lb_http_ends_at_close(&connection->replies))
        end_request(connection, by_status(connection));
    let_go(connection, LB_ABORTED);
}

static void pass_over(struct connection *connection, enum lb_http_event why) {
    if (why == LB_HTTP_UNREADABLE && !state.has_warned) {
        state.has_warned = true;
        lb_append_text(LB_TEXT_WARNING, 0, 0,
                       "--mark-http passed over connections that use TLS or HTTP/2. To mark their "
                       "requests, end those at a proxy, or give report a log with --requests.",
                       "");
    }
    let_go(connection, LB_IN_FLIGHT);
}

static void on_request_event(struct connection *connection, enum lb_http_event event) {
    if (event > LB_HTTP_END || (event == LB_HTTP_HEAD && !begin_request(connection)))
        pass_over(connection, event);
}

static void on_reply_event(struct connection *connection, enum lb_http_event event) {
    const struct waiting *request = connection->oldest;
    if (event > LB_HTTP_END || !request) {
        pass_over(connection, LB_HTTP_FOREIGN);
    } else if (event == LB_HTTP_HEAD) {
        connection->status = connection->replies.status;
        if (!strncmp(request->label, "HEAD ", 5))
            lb_http_expect_no_body(&connection->replies);
        bool is_tunnel = !strncmp(request->label, "CONNECT ", 8) && connection->status < 300;
        if (is_tunnel || connection->status == SWITCHING_PROTOCOLS)
            let_go(connection, LB_OK);
    } else if (connection->status >= 200) {
        end_request(connection, by_status(connection));
    }
}

static void parse(struct connection *connection, bool is_reply, const struct iovec *vectors,
                  size_t count, size_t total) {
    struct lb_http_parser *parser = is_reply ? &connection->replies : &connection->requests;
    for (size_t i = 0; i < count && total; i++) {
        struct lb_http_bytes bytes = {vectors[i].iov_base, LB_MIN(vectors[i].iov_len, total)};
        total -= bytes.size;
        enum lb_http_event event;
        while (connection->is_followed && (event = lb_http_next(parser, &bytes)))
            (is_reply ? on_reply_event : on_request_event)(connection, event);
    }
}

static struct lb_served unanswered(const struct connection *connection) {
    struct lb_served served = {0};
    for (const struct waiting *request = connection->oldest;
         request && served.count < LB_MOST_SERVED; request = request->next)
        served.handles[served.count++] = request->handle;
    return served;
}

/* Some servers close with a bare system call, so this does not wait for that. */
static void end_what_was_left(int next_fd) {
    if (!thread.left_request || thread.left_fd == next_fd)
        return;
    struct connection *left = followed(thread.left_fd);
    if (left && left->oldest && left->oldest->handle == thread.left_request)
        let_go(left, LB_ABORTED);
    thread.left_request = 0;
}

/* An adapter, or the server's own calls, know better. Both would count each request twice. */
static bool stands_down(void) {
    state.is_marked_otherwise |= lb_requests_begun() > state.begun;
    return state.is_marked_otherwise;
}

static pthread_key_t exit_key;
static bool has_exit_key;

/* A step that stayed open would keep its slot for good. */
static void end_thread(__attribute__((unused)) void *unused) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    lb_end_stretch(-1, &nobody);
    end_what_was_left(-1);
    lb_unlock();
}

__attribute__((constructor)) static void make_exit_key(void) {
    has_exit_key = !pthread_key_create(&exit_key, end_thread);
}

static void follow_call(int fd, bool is_reply, const struct iovec *vectors, size_t count,
                        ssize_t result) {
    bool is_gone = result < 0 ? errno == EPIPE || errno == ECONNRESET : !result && !is_reply;
    if (result <= 0 && !is_gone)
        return;
    LB_ENTER_OR_RETURN();
    lb_prepare_requests(!is_reply, 0);
    if (!thread.has_served && has_exit_key)
        pthread_setspecific(exit_key, &thread);
    lb_lock();
    struct connection *connection = followed(fd);
    if (connection && stands_down()) {
        lb_end_stretch(-1, &nobody);
        let_go(connection, LB_IN_FLIGHT);
    } else if (connection) {
        thread.has_served = true;
        end_what_was_left(fd);
        struct lb_served before = unanswered(connection);
        lb_end_stretch(fd, is_reply ? &before : &nobody);
        if (!is_gone)
            parse(connection, is_reply, vectors, count, result);
        struct lb_served after = unanswered(connection);
        lb_begin_stretch(after.count ? fd : -1, after.count ? &after : &before);
        if (is_gone && after.count) {
            thread.left_fd = fd;
            thread.left_request = after.handles[0];
        }
        if (result < 0 && lb_http_ends_at_close(&connection->replies))
            connection->replies = (struct lb_http_parser){.is_reply = true}; /* it did not end */
    }
    lb_unlock();
}

void lb_http_received(int fd, const struct iovec *vectors, size_t count, ssize_t result) {
    follow_call(fd, false, vectors, count, result);
}

void lb_http_sent(int fd, const struct iovec *vectors, size_t count, ssize_t result) {
    follow_call(fd, true, vectors, count, result);
}

void lb_http_closing(int fd) {
    LB_ENTER_OR_RETURN();
    if (syscall(SYS_getpid) != lb_header->pid) /* a vfork's child, whose descriptors are its own */
        return;
    lb_lock();
    struct connection *connection = followed(fd);
    if (connection && !stands_down() && thread.has_served) {
        struct lb_served served = unanswered(connection);
        lb_end_stretch(fd, &served);
        close_connection(connection);
        lb_begin_stretch(-1, &served);
    } else if (connection) {
        close_connection(connection);
    }
    lb_unlock();
}

void lb_http_waiting(void) {
    if (!thread.has_served)
        return;
    LB_ENTER_OR_RETURN();
    lb_lock();
    if ((thread.has_served = !stands_down())) {
        lb_note_event_loop();
        lb_end_stretch(-1, &nobody);
        end_what_was_left(-1);
        lb_begin_stretch(-1, &nobody);
    } else {
        lb_end_stretch(-1, &nobody);
    }
    lb_unlock();
}

void lb_http_note_descriptor(int fd, bool was_accepted) {
    if (fd < 0 || fd >= MOST_DESCRIPTORS || (!was_accepted && !followed(fd)))
        return;
    LB_ENTER_OR_RETURN();
    lb_lock();
    if (followed(fd))
        close_connection(followed(fd));
    struct connection **table = &state.tables[fd / PER_TABLE];
    if (was_accepted && !*table)
        LB_PUBLISH(*table, lb_private_memory(PER_TABLE * sizeof **table));
    if (was_accepted && *table && !stands_down()) {
        struct connection *connection = &(*table)[fd % PER_TABLE];
        connection->requests = (struct lb_http_parser){0};
        connection->replies = (struct lb_http_parser){.is_reply = true};
        LB_STORE(connection->is_followed, true);
    }
    lb_unlock();
}
