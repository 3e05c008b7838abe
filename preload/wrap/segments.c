/* Shared memory segments: who made, sized, mapped and unlinked each. Whether one is still held is
 * for the recorder to see, since descriptors are passed between processes. */
#include <fcntl.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "holders/holders.h"
#include "lookup/lookup.h"
#include "requests/requests.h"
#include "stack/stack.h"
#include "wrap.h"

#define FOLDER "/dev/shm/"
#define MOST_NAMED 4096
#define SYSTEM_V 0 /* in place of a device */

static LB_PER_FILE struct lb_map named;

static void log_event(int type, uint64_t device, uint64_t inode, uint64_t value, const char *name) {
    struct lb_origin origin = lb_lock_at_origin();
    uint32_t stack = type == LB_EVENT_SHM_UNLINKED ? 0 : origin.stack;
    uint64_t request = stack ? origin.request : 0, key = lb_mix(device, inode) | 1;
    if (named.count > MOST_NAMED)
        lb_map_clear(&named);
    if (!lb_map_get(&named, key) && lb_append_text(LB_TEXT_SEGMENT, inode, device, name, ""))
        lb_map_put(&named, key, 1);
    lb_append_event(type, device, inode, value, stack, lb_request_for_event(request));
    lb_unlock();
}

static bool is_in_folder(const char *path) {
    return path && !strncmp(path, FOLDER, strlen(FOLDER));
}

/* `opened_with` is the flags of the call that gave the descriptor, for LB_EVENT_SHM_OPENED. */
static void note_descriptor(int type, int fd, int opened_with) {
    LB_ENTER_OR_RETURN();
    struct stat info;
    struct statfs filesystem;
    char link[32], name[300];
    if (fd < 0 || syscall(SYS_fstatfs, fd, &filesystem) || filesystem.f_type != TMPFS_MAGIC ||
        syscall(SYS_fstat, fd, &info) || !S_ISREG(info.st_mode))
        return;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    long length = syscall(SYS_readlinkat, AT_FDCWD, link, name, sizeof name - 1);
    name[length < 0 ? 0 : length] = 0;
    if (!info.st_nlink && length > (long)strlen(" (deleted)"))
        name[length - strlen(" (deleted)")] = 0;
    if (!is_in_folder(name) && strncmp(name, "/memfd:", strlen("/memfd:")))
        return;
    if (!strcmp(name, "/memfd:java_heap")) /* ZGC's, which is no shared memory but the JVM's heap */
        return;
    bool created = opened_with & O_CREAT && (opened_with & O_EXCL || !info.st_size);
    if (type == LB_EVENT_SHM_MAPPED)
        lb_count_shared_mapping();
    log_event(type, info.st_dev, info.st_ino, type == LB_EVENT_SHM_OPENED ? created : info.st_size,
              name);
}

void lb_note_shared_mapping(int fd) {
    note_descriptor(LB_EVENT_SHM_MAPPED, fd, 0);
}

static int opened(int fd, int flags) {
    note_descriptor(LB_EVENT_SHM_OPENED, fd, flags);
    return fd;
}

/* Looked up ahead of time: allocators and signal handlers call these. */
static __typeof__(&open) next_open;
static __typeof__(&openat) next_openat;
static __typeof__(&unlink) next_unlink;

__attribute__((constructor)) static void find_next(void) {
    next_open = LB_NEXT(open);
    next_openat = LB_NEXT(openat);
    next_unlink = LB_NEXT(unlink);
}

#define MODE(flags)                                                                                \
    ({                                                                                             \
        va_list more_;                                                                             \
        va_start(more_, flags);                                                                    \
        mode_t mode_ = va_arg(more_, mode_t);                                                      \
        va_end(more_);                                                                             \
        mode_;                                                                                     \
    })

/* The path is read only once the kernel has accepted it. */
static int opened_by_path(int fd, const char *path, int flags) {
    if (lb_note_descriptor(fd) < 0 || !(flags & O_CREAT))
        return fd;
    if (is_in_folder(path))
        return opened(fd, flags);
    lb_note_created_file(fd);
    return fd;
}

LB_EXPORT int open(const char *path, int flags, ...) {
    int fd = next_open ? next_open(path, flags, MODE(flags))
                       : syscall(SYS_openat, AT_FDCWD, path, flags, MODE(flags));
    return opened_by_path(fd, path, flags);
}

LB_EXPORT int openat(int folder, const char *path, int flags, ...) {
    int fd = next_openat ? next_openat(folder, path, flags, MODE(flags))
                         : syscall(SYS_openat, folder, path, flags, MODE(flags));
    return opened_by_path(fd, path, flags);
}

LB_EXPORT FILE *fopen(const char *path, const char *mode) {
    FILE *file = LB_NEXT(fopen)(path, mode);
    if (file)
        opened_by_path(fileno_unlocked(file), path, *mode == 'r' ? 0 : O_CREAT);
    return file;
}

LB_EXPORT int mkstemp(char *path) {
    return opened_by_path(LB_NEXT(mkstemp)(path), path, O_CREAT | O_EXCL);
}

LB_EXPORT int mkostemp(char *path, int flags) {
    return opened_by_path(LB_NEXT(mkostemp)(path, flags), path, O_CREAT | O_EXCL);
}

LB_EXPORT int shm_open(const char *name, int flags, mode_t mode) {
    return opened(lb_note_descriptor(LB_NEXT(shm_open)(name, flags, mode)), flags);
}

LB_EXPORT int memfd_create(const char *name, unsigned flags) {
    return opened(lb_note_descriptor(LB_NEXT(memfd_create)(name, flags)), O_CREAT | O_EXCL);
}

static int sized(int result, int fd) {
    if (!result)
        note_descriptor(LB_EVENT_SHM_SIZED, fd, 0);
    return result;
}

LB_EXPORT int ftruncate(int fd, off_t length) {
    return sized(LB_NEXT(ftruncate)(fd, length), fd);
}

LB_EXPORT int fallocate(int fd, int mode, off_t offset, off_t length) {
    return sized(LB_NEXT(fallocate)(fd, mode, offset, length), fd);
}

LB_EXPORT int posix_fallocate(int fd, off_t offset, off_t length) {
    return sized(LB_NEXT(posix_fallocate)(fd, offset, length), fd);
}

#define LARGE_FILE_ALIAS(name) LB_EXPORT __typeof__(name##64) name##64 __attribute__((alias(#name)))
LARGE_FILE_ALIAS(open);
LARGE_FILE_ALIAS(openat);
LARGE_FILE_ALIAS(fopen);
LARGE_FILE_ALIAS(mkstemp);
LARGE_FILE_ALIAS(mkostemp);
LARGE_FILE_ALIAS(ftruncate);
LARGE_FILE_ALIAS(fallocate);
LARGE_FILE_ALIAS(posix_fallocate);

/* The inode can be learnt only before the name goes. */
#define UNLINKING(path, call)                                                                      \
    ({                                                                                             \
        struct stat info_;                                                                         \
        int error_ = errno;                                                                        \
        bool known_ = is_in_folder(path) &&                                                        \
                      !syscall(SYS_newfstatat, AT_FDCWD, path, &info_, AT_SYMLINK_NOFOLLOW);       \
        errno = error_;                                                                            \
        int result_ = call;                                                                        \
        if (known_ && !result_ && S_ISREG(info_.st_mode) && info_.st_nlink == 1)                   \
            note(LB_EVENT_SHM_UNLINKED, info_.st_dev, info_.st_ino, 0, path);                      \
        result_;                                                                                   \
    })

static void note(int type, uint64_t device, uint64_t inode, uint64_t value, const char *name) {
    LB_ENTER_OR_RETURN();
    log_event(type, device, inode, value, name);
}

LB_EXPORT int unlink(const char *path) {
    return UNLINKING(path,
                     next_unlink ? next_unlink(path) : syscall(SYS_unlinkat, AT_FDCWD, path, 0));
}

LB_EXPORT int shm_unlink(const char *name) {
    char path[300];
    snprintf(path, sizeof path, FOLDER "%s", name + strspn(name, "/"));
    __auto_type next = LB_NEXT(shm_unlink);
    return UNLINKING(path, next(name));
}

static void note_system_v(int type, int id, uint64_t value) {
    char name[32];
    snprintf(name, sizeof name, "System V %d", id);
    note(type, SYSTEM_V, id, value, name);
}

LB_EXPORT int shmget(key_t key, size_t size, int flags) {
    int id = LB_NEXT(shmget)(key, size, flags), error = errno;
    struct shmid_ds info;
    if (id >= 0 && !LB_NEXT(shmctl)(id, IPC_STAT, &info)) {
        note_system_v(LB_EVENT_SHM_OPENED, id, info.shm_cpid == getpid() && !info.shm_atime);
        lb_count_shared_mapping();
        note_system_v(LB_EVENT_SHM_MAPPED, id, info.shm_segsz);
    }
    errno = error;
    return id;
}

LB_EXPORT int shmctl(int id, int command, struct shmid_ds *info) {
    int result = LB_NEXT(shmctl)(id, command, info);
    if (!result && command == IPC_RMID)
        note_system_v(LB_EVENT_SHM_UNLINKED, id, 0);
    return result;
}
