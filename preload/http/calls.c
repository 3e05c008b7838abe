/* Wraps the socket calls for --mark-http. Each real call is made first, with its arguments
 * unchanged, and its result and errno are handed back unchanged. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "http.h"
#include "lookup/lookup.h"
#include "wrap/wrap.h"

/* What a program that was built with _FORTIFY_SOURCE calls. */
ssize_t __read_chk(int fd, void *data, size_t size, size_t room);
ssize_t __recv_chk(int fd, void *data, size_t size, size_t room, int flags);
int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room);

/* Looked up early: signal handlers call these. */
// clang-format off
#define WRAPPED(X) \
    X(read) X(__read_chk) X(readv) X(recv) X(__recv_chk) X(recvfrom) X(recvmsg) \
    X(write) X(writev) X(send) X(sendto) X(sendmsg) X(sendfile) X(sendfile64) \
    X(close) X(shutdown) X(epoll_wait) X(epoll_pwait) X(poll) X(__poll_chk) X(select)
// clang-format on
WRAPPED(LB_DECLARE_EARLY)

__attribute__((constructor)) static void find_next(void) {
    WRAPPED(LB_FIND_EARLY)
    lb_descriptor_observer = lb_http_note_descriptor;
}

/* A peek's bytes will be read again, but it may be how the server learns that a client has left. */
static ssize_t received_into(int fd, const struct iovec *vectors, size_t count, int flags,
                             ssize_t result) {
    bool is_not_of_the_stream = flags & (MSG_PEEK | MSG_OOB | MSG_ERRQUEUE) && result > 0;
    if (!lb_is_connection(fd) || is_not_of_the_stream)
        return result;
    if (flags & MSG_TRUNC && result > 0) /* they were thrown away */
        lb_http_received(fd, &(struct iovec){NULL, result}, 1, result);
    else if (result || (count && vectors->iov_len))
        lb_http_received(fd, vectors, count, result);
    return result;
}

static ssize_t received(int fd, void *data, size_t size, int flags, ssize_t result) {
    return received_into(fd, &(struct iovec){data, size}, 1, flags, result);
}

static ssize_t sent_from(int fd, const struct iovec *vectors, size_t count, ssize_t result) {
    if (lb_is_connection(fd))
        lb_http_sent(fd, vectors, count, result);
    return result;
}

static ssize_t sent(int fd, const void *data, ssize_t result) {
    return sent_from(fd, &(struct iovec){(void *)data, LB_MAX(result, 0)}, 1, result);
}

LB_EXPORT ssize_t read(int fd, void *data, size_t size) {
    return received(fd, data, size, 0, LB_EARLY(read)(fd, data, size));
}

LB_EXPORT ssize_t __read_chk(int fd, void *data, size_t size, size_t room) {
    return received(fd, data, size, 0, LB_EARLY(__read_chk)(fd, data, size, room));
}

LB_EXPORT ssize_t readv(int fd, const struct iovec *vectors, int count) {
    return received_into(fd, vectors, count, 0, LB_EARLY(readv)(fd, vectors, count));
}

LB_EXPORT ssize_t recv(int fd, void *data, size_t size, int flags) {
    return received(fd, data, size, flags, LB_EARLY(recv)(fd, data, size, flags));
}

LB_EXPORT ssize_t __recv_chk(int fd, void *data, size_t size, size_t room, int flags) {
    return received(fd, data, size, flags, LB_EARLY(__recv_chk)(fd, data, size, room, flags));
}

LB_EXPORT ssize_t recvfrom(int fd, void *data, size_t size, int flags, __SOCKADDR_ARG from,
                           socklen_t *length) {
    return received(fd, data, size, flags, LB_EARLY(recvfrom)(fd, data, size, flags, from, length));
}

/* After a failure the message may be no valid pointer. */
LB_EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags) {
    ssize_t result = LB_EARLY(recvmsg)(fd, message, flags);
    return result < 0 ? received(fd, NULL, 0, flags, result)
                      : received_into(fd, message->msg_iov, message->msg_iovlen, flags, result);
}

LB_EXPORT ssize_t write(int fd, const void *data, size_t size) {
    return sent(fd, data, LB_EARLY(write)(fd, data, size));
}

LB_EXPORT ssize_t writev(int fd, const struct iovec *vectors, int count) {
    return sent_from(fd, vectors, count, LB_EARLY(writev)(fd, vectors, count));
}

LB_EXPORT ssize_t send(int fd, const void *data, size_t size, int flags) {
    return sent(fd, data, LB_EARLY(send)(fd, data, size, flags));
}

LB_EXPORT ssize_t sendto(int fd, const void *data, size_t size, int flags, __CONST_SOCKADDR_ARG to,
                         socklen_t length) {
    return sent(fd, data, LB_EARLY(sendto)(fd, data, size, flags, to, length));
}

LB_EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    ssize_t result = LB_EARLY(sendmsg)(fd, message, flags);
    return result < 0 ? sent(fd, NULL, result)
                      : sent_from(fd, message->msg_iov, message->msg_iovlen, result);
}

LB_EXPORT ssize_t sendfile(int fd, int file, off_t *offset, size_t size) {
    return sent(fd, NULL, LB_EARLY(sendfile)(fd, file, offset, size));
}

LB_EXPORT ssize_t sendfile64(int fd, int file, off64_t *offset, size_t size) {
    return sent(fd, NULL, LB_EARLY(sendfile64)(fd, file, offset, size));
}

/* Before the call, since another thread may be given the number at once. */
LB_EXPORT int close(int fd) {
    if (lb_is_connection(fd))
        lb_http_closing(fd);
    return LB_EARLY(close)(fd);
}

LB_EXPORT int shutdown(int fd, int how) {
    if (how != SHUT_RD && lb_is_connection(fd))
        lb_http_closing(fd);
    return LB_EARLY(shutdown)(fd, how);
}

LB_EXPORT int epoll_wait(int fd, struct epoll_event *events, int most, int timeout) {
    lb_http_waiting();
    return LB_EARLY(epoll_wait)(fd, events, most, timeout);
}

LB_EXPORT int epoll_pwait(int fd, struct epoll_event *events, int most, int timeout,
                          const sigset_t *mask) {
    lb_http_waiting();
    return LB_EARLY(epoll_pwait)(fd, events, most, timeout, mask);
}

/* A thread that waits for one descriptor is only giving its connection a timeout. */
LB_EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout) {
    if (count > 1)
        lb_http_waiting();
    return LB_EARLY(poll)(fds, count, timeout);
}

LB_EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room) {
    if (count > 1)
        lb_http_waiting();
    return LB_EARLY(__poll_chk)(fds, count, timeout, room);
}

LB_EXPORT int select(int limit, fd_set *readable, fd_set *writable, fd_set *odd,
                     struct timeval *timeout) {
    int count = 0;
    for (int fd = 0; readable && fd < LB_MIN(limit, FD_SETSIZE) && count < 2; fd++)
        count += FD_ISSET(fd, readable);
    if (count > 1)
        lb_http_waiting();
    return LB_EARLY(select)(limit, readable, writable, odd, timeout);
}
