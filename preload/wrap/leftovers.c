/* Records which stacks and requests start processes, and create files on a tmpfs. Both are memory
 * that no allocator hands out. The recorder sees which of them are still there.
 *
 * The first ALWAYS_LOGGED of each are logged. Later ones are spaced ever further apart, so that
 * the log grows with the logarithm of the run's length. */
#include <linux/magic.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "requests/requests.h"
#include "stack/stack.h"
#include "tail_call.h"
#include "wrap.h"

#define ALWAYS_LOGGED 1024

struct spacing {
    uint64_t count, first_time, next_time;
};

static LB_PER_FILE struct spacing children, files;

/* The event's `c` is how many there have been, logged or not. */
static void log_maker(struct spacing *spacing, enum lb_event_type type, uint64_t a, uint64_t b) {
    uint64_t count = __atomic_add_fetch(&spacing->count, 1, __ATOMIC_RELAXED), now = lb_now();
    if (count > ALWAYS_LOGGED && now < LB_LOAD(spacing->next_time))
        return;
    struct lb_origin origin = lb_lock_at_origin();
    spacing->first_time = spacing->first_time ?: now;
    LB_STORE(spacing->next_time, now + (now - LB_MIN(spacing->first_time, now)) / ALWAYS_LOGGED);
    lb_append_event(type, a, b, count, origin.stack, lb_request_for_event(origin.request));
    lb_unlock();
}

/* Crash handlers fork and open files, on a stack of their own that is too small to unwind on. */
static bool is_on_a_signal_stack(void) {
    stack_t current;
    return syscall(SYS_sigaltstack, NULL, &current) || current.ss_flags & SS_ONSTACK;
}

/* Called before the child exists, since nothing may follow vfork. The analyzer matches the two by
 * their times. Callers of vfork block every signal, so there the mask shows nothing. */
void lb_note_child(bool may_block_signals) {
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    if (visit.inside && !is_on_a_signal_stack() && (may_block_signals || !lb_may_be_in_a_handler()))
        log_maker(&children, LB_EVENT_CHILD, 0, 0);
}

/* On NFS or FUSE, fstatfs is a round trip. So the devices that are no tmpfs are remembered. */
static bool is_on_a_tmpfs(int fd, const struct stat *info) {
    static uint64_t others[16];
    uint64_t *other = &others[lb_mix(info->st_dev, 0) % LB_COUNT(others)];
    struct statfs filesystem;
    if (major(info->st_dev) || LB_LOAD(*other) == info->st_dev ||
        syscall(SYS_fstatfs, fd, &filesystem))
        return false;
    if (filesystem.f_type != TMPFS_MAGIC)
        LB_STORE(*other, info->st_dev);
    return filesystem.f_type == TMPFS_MAGIC;
}

void lb_note_created_file(int fd) {
    int error = errno;
    struct stat info;
    bool is_in_memory = LB_LOAD(lb_config.recording) && !syscall(SYS_fstat, fd, &info) &&
                        S_ISREG(info.st_mode) && is_on_a_tmpfs(fd, &info);
    errno = error;
    if (!is_in_memory)
        return;
    __attribute__((cleanup(lb_leave))) struct lb_visit visit = lb_enter_open_file();
    if (visit.inside && !is_on_a_signal_stack() && !lb_may_be_in_a_handler())
        log_maker(&files, LB_EVENT_FILE, info.st_dev, info.st_ino);
}

/* Looked up early: the loader's lock may be held for good in a forked child. */
#define WRAPPED(X) X(fork) X(vfork)
WRAPPED(LB_DECLARE_EARLY)

__attribute__((constructor)) static void find_next(void) {
    WRAPPED(LB_FIND_EARLY)
}

__attribute__((used)) static void *choose_fork(void) {
    lb_note_child(false);
    return LB_EARLY(fork);
}

__attribute__((used)) static void *choose_vfork(void) {
    lb_note_child(true);
    return LB_EARLY(vfork);
}

/* A vfork child runs on its parent's stack, and would overwrite a wrapper's frame. */
LB_TAIL_CALLER("fork");
LB_TAIL_CALLER("vfork");
