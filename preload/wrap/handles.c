/* Records which stacks create long-lived threads and descriptors. The recorder counts them.
 *
 * Neither close nor a thread's end is wrapped. Instead, the kernel reuses the lowest free
 * descriptor, and glibc reuses an ended thread's stack, and with it the thread's ID. So if a number
 * has not been handed out again while RECENT others were, it is taken to be still in use, and the
 * stack that last created it is logged. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "stack/stack.h"
#include "wrap.h"

#define RECENT 8
#define MOST_LOGGED 4096
/* Only counts near the highest so far can be piling up. One descriptor in four is enough. */
#define FIRST_THREAD 16
#define FIRST_DESCRIPTOR 64
#define NEAR_THE_HIGHEST 32
#define ONE_IN 4
#define CALLERS_FRAME 1024 /* bytes */

struct handle {
    uint64_t number, inode;
    uint32_t stack;
    int highest; /* the watch's, once this was made */
};

struct watch {
    struct handle recent[RECENT]; /* newest first */
    int highest, logged;
};

static LB_PER_FILE struct watch threads, descriptors;

static bool is_watched(struct watch *watch, int count, int first) {
    return count >= first && count >= LB_LOAD(watch->highest) - NEAR_THE_HIGHEST &&
           LB_LOAD(watch->logged) < MOST_LOGGED;
}

/* Returns the one that this pushes out, whose number is 0 if there is none. */
static struct handle remember(struct watch *watch, int count, struct handle made) {
    made.stack = lb_lock_at_origin().stack;
    made.highest = LB_MAX(watch->highest, count);
    int at = 0;
    while (at < RECENT - 1 && watch->recent[at].number != made.number)
        at++;
    struct handle oldest = watch->recent[at];
    memmove(watch->recent + 1, watch->recent, at * sizeof made);
    watch->recent[0] = made;
    LB_STORE(watch->highest, made.highest);
    lb_unlock();
    return oldest.number == made.number ? (struct handle){0} : oldest;
}

static void log_maker(struct watch *watch, enum lb_event_type type, struct handle lasting) {
    lb_lock();
    LB_STORE(watch->logged, watch->logged + 1);
    lb_append_event(type, lasting.number, 0, 0, lasting.stack, 0);
    lb_unlock();
}

static uint64_t inode_of(int fd) {
    struct stat info;
    return syscall(SYS_fstat, fd, &info) ? 0 : info.st_ino;
}

/* A handler runs with its signal blocked, perhaps on a small stack and amid a half-built frame. */
bool lb_may_be_in_a_handler(void) {
    uint64_t blocked;
    return syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, sizeof blocked) ||
           blocked & ~(1ull << (SIGPIPE - 1));
}

void (*lb_descriptor_observer)(int fd, bool was_accepted);

int lb_note_descriptor(int fd) {
    if (lb_descriptor_observer)
        lb_descriptor_observer(fd, false);
    if (lb_mix(fd, 0) % ONE_IN || !is_watched(&descriptors, fd, FIRST_DESCRIPTOR))
        return fd;
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    if (!visit.inside || lb_may_be_in_a_handler())
        return fd;
    struct handle made = {.number = fd, .inode = inode_of(fd)};
    struct handle lasting = remember(&descriptors, fd, made);
    /* Its number may since have gone to a call that is not wrapped. Checking that holds the file
     * for an instant, even if another thread closes it, so it is done only while numbers rise. */
    if (lasting.number && lasting.highest < LB_LOAD(descriptors.highest) &&
        inode_of(lasting.number) == lasting.inode)
        log_maker(&descriptors, LB_EVENT_DESCRIPTOR, lasting);
    return fd;
}

/* 0 if unknown. The folder has a link for each thread, beside the two that any folder has. */
static int count_threads(void) {
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    struct stat tasks;
    if (!visit.inside || syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0))
        return 0;
    return (int)tasks.st_nlink - 2;
}

/* The new thread may already have freed `*thread`, unless that is its maker's local variable.
 * Others are numbered by the count before them, which a thread that is slow to end can mislead. */
static void note_thread(int count, const pthread_t *thread) {
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    if (!visit.inside)
        return;
    bool is_local = (uintptr_t)thread - (uintptr_t)__builtin_frame_address(0) < CALLERS_FRAME;
    struct handle made = {.number = is_local ? *thread : (uint64_t)count};
    struct handle lasting = remember(&threads, count, made);
    if (lasting.number)
        log_maker(&threads, LB_EVENT_THREAD, lasting);
}

/* Looked up early: signal handlers call these, as do threads that a constructor waits for. */
// clang-format off
#define WRAPPED(X) \
    X(socket) X(socketpair) X(accept) X(accept4) X(dup) X(pipe) X(pipe2) X(eventfd) \
    X(epoll_create1) X(pthread_create)
// clang-format on
WRAPPED(LB_DECLARE_EARLY)

__attribute__((constructor)) static void find_next(void) {
    WRAPPED(LB_FIND_EARLY)
}

static int note_pair(int result, const int pair[2]) {
    for (int end = 0; !result && end < 2; end++)
        lb_note_descriptor(pair[end]);
    return result;
}

LB_EXPORT int socket(int domain, int type, int protocol) {
    return lb_note_descriptor(LB_EARLY(socket)(domain, type, protocol));
}

LB_EXPORT int socketpair(int domain, int type, int protocol, int pair[2]) {
    return note_pair(LB_EARLY(socketpair)(domain, type, protocol, pair), pair);
}

/* The report warns of a server that had connections and marked no request. */
static int note_accepted(int fd) {
    if (lb_note_descriptor(fd) < 0)
        return fd;
    if (lb_descriptor_observer)
        lb_descriptor_observer(fd, true);
    LB_ENTER_OR_RETURN(fd);
    __atomic_add_fetch(&lb_header->connections, 1, __ATOMIC_RELAXED);
    return fd;
}

LB_EXPORT int accept(int fd, __SOCKADDR_ARG address, socklen_t *length) {
    return note_accepted(LB_EARLY(accept)(fd, address, length));
}

LB_EXPORT int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags) {
    return note_accepted(LB_EARLY(accept4)(fd, address, length, flags));
}

LB_EXPORT int dup(int fd) {
    return lb_note_descriptor(LB_EARLY(dup)(fd));
}

LB_EXPORT int pipe(int pair[2]) {
    return note_pair(LB_EARLY(pipe)(pair), pair);
}

LB_EXPORT int pipe2(int pair[2], int flags) {
    return note_pair(LB_EARLY(pipe2)(pair, flags), pair);
}

LB_EXPORT int eventfd(unsigned count, int flags) {
    return lb_note_descriptor(LB_EARLY(eventfd)(count, flags));
}

LB_EXPORT int epoll_create1(int flags) {
    return lb_note_descriptor(LB_EARLY(epoll_create1)(flags));
}

LB_EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                             void *(*body)(void *), void *argument) {
    int count = count_threads();
    int error = LB_EARLY(pthread_create)(thread, attributes, body, argument);
    if (!error && is_watched(&threads, count, FIRST_THREAD))
        note_thread(count, thread);
    return error;
}
