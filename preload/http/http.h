/* --mark-http: requests are found in what a server reads from, and writes to, the connections that
 * it has accepted. Only the shim that this flag preloads has this layer. */
#pragma once
#include <sys/uio.h>

#include "core/core.h"
#include "parser.h"

/* connections.c. Call each of these after the real call, except lb_http_waiting. */
bool lb_is_connection(int fd);
void lb_http_note_descriptor(int fd, bool was_accepted);
/* `result` is what the real call returned. A vector's base is NULL for bytes that cannot be
 * seen. */
void lb_http_received(int fd, const struct iovec *vectors, size_t count, ssize_t result);
void lb_http_sent(int fd, const struct iovec *vectors, size_t count, ssize_t result);
void lb_http_closing(int fd);
void lb_http_waiting(void); /* before a wait for several descriptors */

/* stretches.c. A stretch is a thread's time between two calls on connections. All of these need the
 * lock. */
#define LB_MOST_SERVED 32
struct lb_served {
    uint32_t count;
    uint64_t handles[LB_MOST_SERVED];
};
void lb_end_stretch(int fd, const struct lb_served *answered);
void lb_begin_stretch(int fd, const struct lb_served *served);
void lb_note_event_loop(void);
