/* Reserves disk space for the file, directly or through the recorder's file broker. All of this may
 * be slow.
 *
 * No descriptor stays open, since servers close or count theirs. Space is reserved before it is
 * mapped, as a full disk would otherwise cause a SIGBUS. Several threads may be here at once, so
 * every operation is safe to repeat. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "core.h"

/* How long a thread waits for a recorder that is running: at first, and after it has been late. */
#define PATIENCE (250 * LB_MS)
#define SHORT_PATIENCE (25 * LB_MS)
/* The first file of an attach is opened on a thread of our own, which serves nobody. */
#define ATTACH_PATIENCE (1999 * LB_MS)
/* A rolling file never shrinks, so it leaves this share of its length for other processes. */
#define SHARE_LEFT 3

LB_PER_FILE struct lb_control *lb_control;
static LB_PER_FILE struct {
    bool control_is_read_only, recorder_was_late;
} storage;

static bool is_paused(int peer) {
    struct ucred recorder = {0};
    char path[32], stat[64];
    syscall(SYS_getsockopt, peer, SOL_SOCKET, SO_PEERCRED, &recorder,
            &(socklen_t){sizeof recorder});
    snprintf(path, sizeof path, "/proc/%d/stat", recorder.pid);
    lb_read_file(path, stat, sizeof stat);
    return strstr(stat, ") T ");
}

static bool await_answer(int peer) {
    uint64_t patience = LB_LOAD(storage.recorder_was_late) ? SHORT_PATIENCE : PATIENCE;
    if (LB_ATTACHED && !LB_ACQUIRE(lb_header))
        patience = ATTACH_PATIENCE;
    struct timespec left = {patience / LB_SECOND,
                            patience % LB_SECOND}; /* the kernel counts it down */
    struct pollfd wanted = {peer, POLLIN, 0};
    long ready;
    do
        ready = syscall(SYS_ppoll, &wanted, 1, &left, NULL, 0);
    while (ready < 0 && errno == EINTR);
    LB_STORE(storage.recorder_was_late, ready <= 0);
    return ready > 0;
}

/* The answer is a descriptor, or else an errno. */
static int receive_answer(int peer) {
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control;
    uint16_t error = 0;
    struct iovec data = {&error, sizeof error};
    struct msghdr answer = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    long received = syscall(SYS_recvmsg, peer, &answer, MSG_CMSG_CLOEXEC);
    if (received <= 0 || error)
        return -(error ?: EACCES);
    int fd = -EMFILE;
    if (CMSG_FIRSTHDR(&answer))
        memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    return fd;
}

/* A worker that dropped its privileges may not enter the capture. leakblame/record/file_broker.py
 * opens and lengthens the file for it. */
static int ask_recorder(const char *name, uint64_t length) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t address_bytes = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(lb_config.socket);
    memcpy(address.sun_path + 1, lb_config.socket, strlen(lb_config.socket));
    char question[96];
    int question_bytes =
        snprintf(question, sizeof question, "%s %llu", name, (unsigned long long)length);
    int peer = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (peer < 0)
        return -errno;
    int result = -ETIMEDOUT;
    if (syscall(SYS_connect, peer, &address, address_bytes))
        result = errno == EAGAIN ? -ETIMEDOUT : -errno;
    else if (!is_paused(peer) &&
             syscall(SYS_sendto, peer, question, question_bytes, MSG_NOSIGNAL, NULL, 0) > 0 &&
             await_answer(peer))
        result = receive_answer(peer);
    syscall(SYS_close, peer);
    return result;
}

static int close_and_fail(int fd, int error) {
    syscall(SYS_close, fd);
    return -error;
}

static int open_directly(const char *name, int flags, struct stat *info) {
    char path[sizeof lb_config.directory + 96];
    stpcpy(stpcpy(stpcpy(path, lb_config.directory), "/processes/"), name);
    int fd = syscall(SYS_openat, AT_FDCWD, path,
                     O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | flags, 0600);
    if (fd < 0)
        return -errno;
    if (syscall(SYS_fstat, fd, info) || !S_ISREG(info->st_mode))
        return close_and_fail(fd, ESTALE);
    return fd;
}

/* Whoever owns the file could cut it short under our mapping. */
static bool is_trusted(const struct stat *info) {
    return !info->st_uid || info->st_uid == geteuid();
}

static int map_control(void) {
    struct stat info;
    int fd = open_directly("control", 0, &info);
    if (fd >= 0 && (!is_trusted(&info) || info.st_size < (off_t)sizeof *lb_control))
        fd = close_and_fail(fd, EACCES);
    storage.control_is_read_only = fd < 0;
    if (fd < 0 && (fd = ask_recorder("control", 0)) < 0)
        return fd;
    struct lb_control *control = lb_map_shared(
        fd, 0, sizeof *lb_control, PROT_READ | (storage.control_is_read_only ? 0 : PROT_WRITE));
    syscall(SYS_close, fd);
    if (!control)
        return -ENOMEM;
    /* What a dead server left behind must not record into the capture of its next run. */
    if (!LB_ATTACHED && strncmp(control->socket, lb_config.socket, sizeof control->socket)) {
        syscall(SYS_munmap, control, sizeof *control);
        return -ESTALE;
    }
    lb_control = control;
    lb_lock();
    lb_own_memory(lb_control, sizeof *lb_control);
    lb_unlock();
    return 0;
}

/* A seccomp filter that the server added might kill it for making a socket. */
void *lb_map_shared_tables(void) {
    char status[4096];
    lb_read_file("/proc/thread-self/status", status, sizeof status);
    int fd = lb_has_own_filter(status) ? -EPERM : ask_recorder("tables", 0);
    if (fd < 0)
        return NULL;
    /* Once the recorder has gone, anyone may answer. What could be cut short would be a SIGBUS. */
    struct stat info;
    long seals = syscall(SYS_fcntl, fd, F_GET_SEALS);
    bool is_sound = seals > 0 && seals & F_SEAL_SHRINK && !syscall(SYS_fstat, fd, &info) &&
                    info.st_size >= (off_t)sizeof(struct lb_shared_tables);
    void *table =
        is_sound ? lb_map_shared(fd, 0, sizeof(struct lb_shared_tables), PROT_READ | PROT_WRITE)
                 : NULL;
    syscall(SYS_close, fd);
    return table;
}

/* Against --max-size or --rolling, if that leaves `for_others`. Negative bytes are given back. */
static bool charge(int64_t bytes, int64_t for_others) {
    if (!lb_control ||
        __atomic_sub_fetch(&lb_control->room, bytes, __ATOMIC_RELAXED) - for_others >=
            LB_LOAD(lb_control->granted) ||
        bytes < 0)
        return true;
    __atomic_add_fetch(&lb_control->room, bytes, __ATOMIC_RELAXED);
    return false;
}

/* For file systems without fallocate. Appending never overwrites what another thread has stored. */
static int append_zeros(int fd, uint64_t bytes) {
    static const char zeros[4096];
    syscall(SYS_fcntl, fd, F_SETFL, O_APPEND);
    for (uint64_t done = 0; done < bytes; done += sizeof zeros)
        if (syscall(SYS_write, fd, zeros, sizeof zeros) != sizeof zeros)
            return ENOSPC;
    return 0;
}

/* Gives 0 or an errno. */
static int lengthen(int fd, uint64_t from, uint64_t length) {
    struct rlimit limit;
    if (from >= length)
        return 0;
    /* Writing past it raises SIGXFSZ. Half, as another thread may be appending as much. */
    if (!getrlimit(RLIMIT_FSIZE, &limit) && length > limit.rlim_cur / 2)
        return EFBIG;
    if (!charge(length - from, lb_is_rolling() ? length / SHARE_LEFT : 0))
        return LB_NO_ROOM_LEFT;
    int error;
    do
        error = syscall(SYS_fallocate, fd, 0, from, length - from) ? errno : 0;
    while (error == EINTR);
    if (error == EOPNOTSUPP)
        error = append_zeros(fd, length - from);
    if (error)
        charge(from - length, 0);
    return error;
}

/* The name must still lead to the file that it led to at first. */
static int check_identity(int fd, uint64_t *inode) {
    struct stat info;
    if (syscall(SYS_fstat, fd, &info) || (*inode && info.st_ino != *inode))
        return close_and_fail(fd, ESTALE);
    if (!*inode)
        *inode = info.st_ino;
    return fd;
}

int lb_open_storage(const char *name, uint64_t length, uint64_t *inode) {
    LB_WITHOUT_LOCK();
    int fd = lb_config.controlled && !lb_control ? map_control() : 0;
    if (fd < 0)
        return fd;
    if (lb_control &&
        LB_LOAD(lb_control->room) - LB_LOAD(lb_control->granted) < (int64_t)lb_config.page)
        return -LB_NO_ROOM_LEFT;
    struct stat info;
    fd = storage.control_is_read_only ? -EACCES
                                      : open_directly(name, *inode ? 0 : O_CREAT | O_EXCL, &info);
    if (fd == -EMFILE || fd == -ENOSPC)
        return fd;
    if (fd < 0) {
        fd = ask_recorder(name, length);
        return fd < 0 ? fd : check_identity(fd, inode);
    }
    if ((fd = check_identity(fd, inode)) < 0)
        return fd;
    int error = lengthen(fd, info.st_size, length);
    return error ? close_and_fail(fd, error) : fd;
}
