/* This process image's file: its creation and growth.
 *
 * No descriptor stays open, since servers close or count theirs. Growth opens the file again. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "core.h"

LB_PER_FILE struct lb_header *lb_header;
LB_PER_FILE struct lb_control *lb_control;
static LB_PER_FILE struct {
    char name[48];
    uint64_t length;
    pid_t owner;
    bool tried;
} file;

/* A worker that dropped its privileges may not enter the capture. The recorder opens for it. */
static int ask_recorder(const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(lb_config.socket);
    memcpy(address.sun_path + 1, lb_config.socket, length);
    int fd = -1, peer = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (peer < 0)
        return -1;
    struct timeval patience = {.tv_sec = 1};
    syscall(SYS_setsockopt, peer, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    syscall(SYS_setsockopt, peer, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof fd)];
    } control;
    char byte;
    struct iovec data = {&byte, 1};
    struct msghdr reply = {.msg_iov = &data,
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = sizeof control};
    if (!syscall(SYS_connect, peer, &address,
                 offsetof(struct sockaddr_un, sun_path) + 1 + length) &&
        syscall(SYS_sendto, peer, name, strlen(name), MSG_NOSIGNAL, NULL, 0) > 0) {
        long received;
        do
            received = syscall(SYS_recvmsg, peer, &reply, MSG_CMSG_CLOEXEC);
        while (received < 0 && errno == EINTR);
        if (received > 0 && CMSG_FIRSTHDR(&reply))
            memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    }
    syscall(SYS_close, peer);
    return fd;
}

static int open_file(const char *name, int flags) {
    char path[sizeof lb_config.directory + sizeof file.name + 16];
    stpcpy(stpcpy(stpcpy(path, lb_config.directory), "/processes/"), name);
    int fd = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
    return fd < 0 && errno != EMFILE ? ask_recorder(name) : fd;
}

/* Blocks are reserved before they are mapped: a full disk would otherwise be a SIGBUS. */
static bool reserve(int fd, size_t bytes) {
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && file.length + bytes > limit.rlim_cur)
        return false; /* writing past it raises SIGXFSZ */
    if (lb_config.controlled &&
        (!lb_control || __atomic_sub_fetch(&lb_control->room, bytes, __ATOMIC_RELAXED) < 0))
        return false;
    long result;
    do
        result = syscall(SYS_fallocate, fd, 0, file.length, bytes);
    while (result && errno == EINTR);
    if (!result || errno != EOPNOTSUPP)
        return !result;
    static char zeros[4096];
    for (size_t done = 0; done < bytes; done += sizeof zeros)
        if (syscall(SYS_pwrite64, fd, zeros, sizeof zeros, file.length + done) != sizeof zeros)
            return false;
    return true;
}

static void *map_and_close(int fd, size_t bytes, uint64_t offset) {
    long memory = syscall(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
    syscall(SYS_close, fd);
    return lb_own_memory((void *)memory, bytes);
}

static void *extend(size_t bytes, int flags) {
    int fd = open_file(file.name, flags);
    if (fd < 0)
        return NULL;
    if (!reserve(fd, bytes)) {
        syscall(SYS_close, fd);
        return NULL;
    }
    file.length += bytes;
    return map_and_close(fd, bytes, file.length - bytes);
}

/* After one failure the file stays as it is, so that the report has one moment to judge up to. */
struct lb_chunk *lb_add_chunk(enum lb_table table, size_t bytes) {
    LB_NEEDS_LOCK();
    if (lb_header->full_since)
        return NULL;
    bytes = (bytes + lb_config.page - 1) & ~(lb_config.page - 1);
    struct lb_chunk *chunk = extend(bytes, 0);
    if (!chunk) {
        lb_header->full_since = lb_now();
        return NULL;
    }
    chunk->bytes = bytes;
    LB_PUBLISH(chunk->table, table);
    return chunk;
}

static uint64_t start_ticks(void) {
    char stat[1024];
    lb_read_file("/proc/self/stat", stat, sizeof stat);
    const char *field = strrchr(stat, ')');
    for (int number = 2; field && number < 22; number++)
        field = strchr(field + 1, ' ');
    return field ? strtoull(field, NULL, 10) : 0;
}

static void describe_process(struct lb_header *header, uint64_t now) {
    header->format = LB_FORMAT;
    header->pid = lb_config.outer_pid ?: (uint32_t)getpid();
    header->ppid = lb_config.outer_pid ? lb_config.outer_ppid : (uint32_t)getppid();
    header->started = now;
    header->start_ticks = start_ticks();
    header->exit_code = -1;
    header->forked = lb_config.inherited;
    header->python = lb_config.python;
    header->notices = (LB_ATTACHED ? LB_NOTICE_ATTACHED : 0) |
                      (lb_config.own_malloc ? LB_NOTICE_OWN_MALLOC : 0) |
                      (lb_config.unknown_python ? LB_NOTICE_UNKNOWN_PYTHON : 0);
    const char *slash = lb_config.allocator_path ? strrchr(lb_config.allocator_path, '/') : NULL;
    lb_copy_text(header->allocator, sizeof header->allocator, slash ? slash + 1 : NULL);
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", header->executable,
            sizeof header->executable - 1);
    char command[sizeof header->command];
    size_t length = lb_read_file("/proc/self/cmdline", command, sizeof command);
    lb_mask_secrets(command, length);
    memcpy(header->command, command, length);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    memcpy(header->magic, LB_MAGIC, sizeof header->magic);
}

bool lb_open_file(void) {
    if (LB_ACQUIRE(file.tried))
        return LB_ACQUIRE(lb_header);
    lb_lock();
    if (!file.tried) {
        uint64_t now = lb_now();
        snprintf(file.name, sizeof file.name, "%d-%llu.lb", (int)lb_config.outer_pid ?: getpid(),
                 (unsigned long long)now);
        file.owner = getpid();
        int control = lb_config.controlled ? open_file("control", 0) : -1;
        if (control >= 0)
            lb_control = map_and_close(control, sizeof *lb_control, 0);
        bool has_room = !lb_config.controlled || (lb_control && LB_LOAD(lb_control->room) > 0);
        struct lb_header *header = has_room ? extend(lb_config.page, O_CREAT | O_EXCL) : NULL;
        if (header) {
            header->first_chunk = lb_config.page;
            describe_process(header, now);
        }
        LB_PUBLISH(lb_header, header);
        LB_PUBLISH(file.tried, true);
    }
    lb_unlock();
    return lb_header;
}

/* A vfork child shares its parent's. */
bool lb_is_own_file(void) {
    return file.owner == getpid();
}
